"""Episodes that are too short or have no instruction, and videos that do not match their table."""

from collections.abc import Iterator

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Reference
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import count_of


def check_completeness(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    yield from measured.findings
    is_whole = measured.is_simulated and measured.is_terminated  # Nobody stops a simulator by accident.
    if measured.duration_s < limits.min_duration_s - 1e-6 and not is_whole:
        yield Finding(
            "too_short",
            Severity.WARNING if measured.is_rate_assumed else Severity.ERROR,
            f"it has {count_of(measured.frames, 'frame')}, {measured.duration_s:.2g} s; "
            f"the limit is {limits.min_duration_s:g} s",
            start_s=0.0,
            end_s=measured.duration_s,
            evidence={"frames": measured.frames, "duration_s": measured.duration_s, "limit_s": limits.min_duration_s},
            remedy="It was probably started by accident.",
        )
    if not any(character.isalnum() for character in measured.task):
        yield Finding(
            "blank_task",
            Severity.WARNING if measured.has_task_field else Severity.INFO,
            "its instruction is blank" if measured.has_task_field else "it has no instruction",
            "task",
            evidence={"task": measured.task},
            remedy="Policies that follow language need one.",
        )
    for name, camera in measured.cameras.items():
        if difference := camera.frames - camera.expected_frames:
            shorter_s = measured.duration_s * min(camera.frames / max(camera.expected_frames, 1), 1)
            yield Finding(
                "video_length",
                Severity.ERROR if abs(difference) > limits.length_slack_frames else Severity.WARNING,
                f"the video has {count_of(camera.frames, 'frame')} where the table needs {camera.expected_frames:,}",
                name,
                shorter_s,
                measured.duration_s,
                {
                    "frames": camera.frames,
                    "expected_frames": camera.expected_frames,
                    "limit": limits.length_slack_frames,
                },
                "Frames may be paired with the wrong actions. regrasp convert cuts all streams to the shorter.",
            )
