"""Findings that only echo another one, and would hide the cause."""

from regrasp.model.finding import Finding, Severity

_OUTLIERS = "unusual_values unusual_noise unusual_duration"
_IDLE = "long_pause idle_start idle_end"
_CHANGES = "joint_offset joint_reversed joints_swapped units_changed"
_PAIRING = "foreign_video camera_lag foreign_actions action_lag"
_LEAPS = "spike jump stale_first_frame"
_SILENT = "dead_joint gripper_unresponsive"
_VIEW = "foreign_video camera_lag camera_moved unseen_scene"
_PICTURE = f"{_VIEW} flipped_video swapped_colours covered_lens exposure lost_focus lighting"

# A cause, and the checks that it is bound to set off. Earlier causes are applied first.
_ANYWHERE = {
    "too_short": f"{_OUTLIERS} {_CHANGES} {_PAIRING} {_PICTURE} cut_off dead_joint near_duplicate wrong_rate",
    "frozen_state": f"{_OUTLIERS} {_IDLE} {_CHANGES} {_PAIRING} {_LEAPS} {_SILENT} no_motion saturation cut_off",
    "no_motion": f"{_OUTLIERS} {_CHANGES} {_PAIRING} {_SILENT} cut_off covered_lens frozen_video gripper_chatter",
    "units_changed": f"{_OUTLIERS} {_IDLE} {_PAIRING} {_LEAPS} {_CHANGES} {_SILENT} cut_off "
    "out_of_range no_motion unseen_start",
    "joints_swapped": f"{_OUTLIERS} {_PAIRING} {_LEAPS} {_CHANGES} {_SILENT} cut_off unseen_start",
    "dead_joint": f"{_OUTLIERS} {_CHANGES} {_PAIRING} jump cut_off saturation",
    "gripper_unresponsive": "unusual_values cut_off foreign_video",
    "jump": "joint_reversed joint_offset unusual_values foreign_video",
    "gripper_chatter": "unusual_noise spike jump",
    "joint_reversed": f"{_PAIRING} unusual_values cut_off unseen_start",
    "joint_offset": "unusual_values cut_off unseen_start",
    "foreign_actions": "action_lag saturation",
    "saturation": "foreign_video foreign_actions",
    "unusual_noise": "foreign_video foreign_actions spike",
    "time_reversal": _PAIRING,
    "wrong_rate": _PAIRING,
    "time_gap": f"{_PAIRING} cut_off",
    "camera_skew": "camera_lag",
    "cameras_swapped": f"{_PICTURE} frozen_video",
    "near_duplicate": "cut_off unusual_duration",
    "cut_off": "unusual_duration unusual_values",
    **dict.fromkeys(_IDLE.split(), "unusual_duration"),
}
_IN_THE_SAME_CAMERA = {
    "video_length": _PICTURE,
    "duplicate_video": f"{_PICTURE} frozen_video",
    "black_video": _VIEW,
    "blank_video": _VIEW,
    "flipped_video": f"{_VIEW} covered_lens",
    "camera_moved": "foreign_video covered_lens",
    "covered_lens": f"{_VIEW} flipped_video swapped_colours frozen_video lighting",
    "exposure": f"{_VIEW} flipped_video swapped_colours frozen_video",
    "swapped_colours": "lighting",
    "frozen_video": _VIEW,
    "lost_focus": "foreign_video",
    "foreign_video": "frozen_video",
    "camera_lag": "frozen_video",
}


def without_symptoms(findings: list[Finding]) -> list[Finding]:
    left = findings
    for table in (_ANYWHERE, _IN_THE_SAME_CAMERA) if len(findings) > 1 else ():
        for check, symptoms in table.items():
            for cause in [finding for finding in left if finding.check == check and _can_explain(finding)]:
                hidden = set(symptoms.split()) - {check}
                left = [
                    f for f in left if f.check not in hidden or (table is not _ANYWHERE and f.stream != cause.stream)
                ]
    return left


def _can_explain(finding: Finding) -> bool:
    """A picture that rests briefly while the joints move is just what a late or foreign video shows."""
    return finding.severity is not Severity.INFO and finding.evidence.get("is_sure", True)
