"""Findings that only echo another one, and would hide the cause."""

from collections import Counter
from collections.abc import Collection, Sequence

from regrasp.gate import constants as const
from regrasp.gate.result import RUINS_TRAINING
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
    "frozen_state": f"{_OUTLIERS} {_IDLE} {_CHANGES} {_PAIRING} {_LEAPS} {_SILENT} no_motion saturation cut_off "
    "several_attempts",
    "zero_filled": f"{_OUTLIERS} {_CHANGES} {_SILENT} jump foreign_actions frozen_actions action_lag saturation",
    "several_attempts": "unusual_duration unusual_noise jump foreign_actions frozen_actions action_lag",
    "frozen_actions": f"{_OUTLIERS} {_CHANGES} jump foreign_actions action_lag",
    "no_motion": f"{_OUTLIERS} {_PAIRING} {_SILENT} joint_offset joint_reversed joints_swapped cut_off covered_lens "
    "frozen_video gripper_chatter",
    "units_changed": f"{_OUTLIERS} {_IDLE} {_PAIRING} {_LEAPS} {_CHANGES} {_SILENT} cut_off "
    "out_of_range no_motion unseen_start",
    "joints_swapped": f"{_OUTLIERS} {_PAIRING} {_LEAPS} {_CHANGES} {_SILENT} cut_off unseen_start",
    "unusual_noise": "foreign_video foreign_actions",
    "foreign_actions": f"{_SILENT} action_lag saturation",
    "dead_joint": f"{_CHANGES} foreign_video cut_off",
    "gripper_unresponsive": "unusual_values foreign_video",
    "jump": "foreign_video",
    "joint_reversed": f"{_PAIRING} unusual_values cut_off unseen_start",
    "joint_offset": "unusual_values cut_off unseen_start",
    "saturation": "foreign_video",
    "time_reversal": _PAIRING,
    "wrong_rate": _PAIRING,
    "time_gap": f"{_PAIRING} cut_off",
    "camera_skew": "camera_lag",
    "cameras_swapped": f"{_PICTURE} frozen_video stale_pictures",
    "near_duplicate": "cut_off unusual_duration",
    "cut_off": "unusual_duration unusual_values",
    **dict.fromkeys(_IDLE.split(), "unusual_duration"),
}
_IN_THE_SAME_CAMERA = {
    "video_length": _PICTURE,
    "duplicate_video": f"{_PICTURE} frozen_video",
    "black_video": _VIEW,
    "blank_video": _VIEW,
    "flipped_video": "unseen_scene covered_lens",
    "camera_moved": "foreign_video covered_lens stale_pictures",
    "covered_lens": f"{_VIEW} stale_pictures flipped_video swapped_colours frozen_video lighting",
    "exposure": "foreign_video unseen_scene swapped_colours frozen_video",
    "swapped_colours": "lighting",
    "frozen_video": "foreign_video camera_moved unseen_scene stale_pictures",
    "lost_focus": "foreign_video",
    "foreign_video": "frozen_video",
    "camera_lag": "frozen_video",
}


_IN_THE_SAME_CHANNEL = {
    "dead_joint": "jump saturation unusual_values",
    "jump": "joint_reversed joint_offset unusual_values",
    "gripper_chatter": "unusual_noise spike jump",
    "unusual_noise": "spike",
}
_EXPLAIN_ONLY_AS_ERRORS = ("video_length", "time_gap")
_LEARNED_BY_THE_NORMS = frozenset(
    {"black_video", "blank_video", "frozen_video", "exposure", "lost_focus", "video_length", "camera_skew"}
    | {"wrong_rate", "gripper_unresponsive", "dead_joint", "gripper_chatter", "near_duplicate", *_IDLE.split()}
)


def find_shared(findings: Sequence[list[Finding]], share: float) -> set[tuple[str, str | None]]:
    """The `traits` for `without_symptoms`, from each episode's findings."""
    counts = Counter(key for own in findings for key in {(f.check, f.stream) for f in own})
    least = max(const.FEWEST_IN_A_GROUP, share * len(findings))
    return {key for key, count in counts.items() if count >= least and key[0] in _LEARNED_BY_THE_NORMS}


def without_symptoms(findings: list[Finding], traits: Collection[tuple[str, str | None]] = ()) -> list[Finding]:
    """`traits` are the checks and streams that the peers share. The norms allow for those, so they explain nothing."""
    left = findings
    for table, is_related in (
        (_ANYWHERE, lambda one, other: True),
        (_IN_THE_SAME_CHANNEL, _share_a_channel),
        (_IN_THE_SAME_CAMERA, lambda one, other: one.stream == other.stream),
    ):
        for check, symptoms in table.items() if len(left) > 1 else ():
            hidden = set(symptoms.split()) - {check}
            for cause in [f for f in left if f.check == check and (check, f.stream) not in traits and _can_explain(f)]:
                left = [f for f in left if f.check not in hidden or not is_related(cause, f) or _outlasts(f, cause)]
    return left


def _outlasts(finding: Finding, cause: Finding) -> bool:
    """A guess may turn out to be no fault. So a grave one must not hide an error, nor a mild one a sure stall."""
    if (RUINS_TRAINING in cause.evidence or cause.check == "gripper_chatter") and finding.severity is Severity.ERROR:
        return True
    if (cause.check, finding.check) == ("camera_moved", "stale_pictures"):  # A bump under way looks like a late cut.
        return not (cause.start_s and finding.evidence.get("may_be_real"))
    if (cause.check, finding.check) == ("unusual_noise", "foreign_actions"):  # One channel cannot put most joints off.
        return len(cause.evidence.get("channels", ())) == 1
    is_mild_light = cause.check == "exposure" and not cause.evidence.get("is_extreme")
    is_mild = is_mild_light or cause.check in _PAIRING.split()
    return is_mild and finding.check == "frozen_video" and finding.evidence.get("is_sure", True)


def _share_a_channel(one: Finding, other: Finding) -> bool:
    """In any stream, since a joint's state and its command go wrong together."""
    return one.evidence.get("channel") in (other.evidence.get("channel"), *other.evidence.get("channels", ()))


def _can_explain(finding: Finding) -> bool:
    """A brief fault spoils no other check; and a picture that rests briefly is just what a late video shows."""
    least = Severity.ERROR if finding.check in _EXPLAIN_ONLY_AS_ERRORS else Severity.WARNING
    return finding.severity.rank >= least.rank and finding.evidence.get("is_sure", True)
