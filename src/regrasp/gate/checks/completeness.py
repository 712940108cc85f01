"""Episodes that are too short or have no instruction, and videos that do not match their table."""

from collections.abc import Iterator

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Guess
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import count_of


def check_completeness(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    yield from measured.findings
    yield from _too_short(measured, reference, limits)
    if not any(character.isalnum() for character in measured.task):
        yield Finding(
            "blank_task",
            Severity.WARNING if measured.has_task_field else Severity.INFO,
            "its instruction is blank" if measured.has_task_field else "it has no instruction",
            "task",
            evidence={"task": measured.task},
            remedy="Policies that follow language need one. Correct it in the review app, or give it the label `task`.",
        )
    for name, camera in measured.cameras.items():
        if difference := camera.frames - camera.expected_frames:
            evidence = {"frames": camera.frames, "expected_frames": camera.expected_frames}
            shorter_s = measured.duration_s * min(camera.frames / max(camera.expected_frames, 1), 1)
            yield Finding(
                "video_length",
                Severity.ERROR if abs(difference) > limits.length_slack_frames else Severity.WARNING,
                f"the video has {count_of(camera.frames, 'frame')} where the table needs {camera.expected_frames:,}",
                name,
                shorter_s,
                measured.duration_s,
                {**evidence, "limit": limits.length_slack_frames},
                "Frames may be paired with the wrong actions. A copy can keep only the time that both cover.",
            )


def duration_s(measured: Measurement, _: Peers) -> float:
    return measured.duration_s


def _too_short(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    """How long a task takes is for the user to say. Only a single frame is too short for any."""
    is_whole = measured.is_simulated and measured.is_terminated  # Nobody stops a simulator by accident.
    if is_whole or measured.duration_s >= limits.shortest_s - 1e-6:
        return
    is_declared, limit_s = limits.min_duration_s is not None, limits.shortest_s
    is_fact = measured.frames < 2 or (is_declared and not measured.is_rate_assumed)
    if not (is_fact or is_declared) and reference.task.is_enough:
        limit_s = min(limit_s, const.SHORT_SHARE * reference.task.usual(duration_s))
    if measured.duration_s < limit_s:
        yield (Finding if is_fact else Guess)(
            "too_short",
            Severity.ERROR if is_fact else Severity.WARNING,
            f"it has only {count_of(measured.frames, 'frame')}, and takes under {limit_s:.3g} s",
            start_s=0.0,
            end_s=measured.duration_s,
            evidence={"frames": measured.frames, "duration_s": measured.duration_s, "limit_s": limit_s},
            remedy="It was probably started by accident."
            + " If the task is that quick, set min_duration_s." * (not is_fact),
        )
