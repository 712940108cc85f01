"""A trainer's columns, files and notes. The defaults are those of LeRobot's DAgger."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.naming import ACTION, STATE
from regrasp.formats import control
from regrasp.formats.lerobot.target import Target
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.recovery.columns import tagged


@dataclass(frozen=True, eq=False)
class WrittenAttempt:
    """An episode as it is written.

    Attributes:
        is_human: Whether a person was in control, with shape `(frames,)`.
        policy: The policy that drove the other frames; `None` in teleoperation.
        outcome: `None` if it is unknown, or if this is a clip that stops before its episode does.
    """

    episode: Episode
    is_human: NDArray[np.bool_]
    policy: str | None
    outcome: str | None


@dataclass(frozen=True)
class Columns:
    """`frames` has an array with a row for each frame, of `object` for text; `fields` go in the episodes' table."""

    frames: dict[str, NDArray[Any]] = field(default_factory=dict)
    fields: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class ExportSummary:
    """What a trainer's notes go by. `has_clips` says that some episodes may stop before their recordings do."""

    target: Target
    unknown_outcomes: int
    has_clips: bool


class Trainer:
    """Override what differs. It is pickled for the workers.

    Attributes:
        weights_as: How it takes frame weights: `column`, `cuts` or `tags`.
        reward: The reward that it gets from a release that has none.
        wants_advantages: Whether it gets their columns unasked, if every episode has advantages.
        reads_tags: Whether the tags of `weights_as="tags"` go in the task.
        reads_language: Whether it gets phases and spans as language columns, which lerobot loads from 0.6 on.
        is_lerobot_train: Whether `lerobot-train` can train on its export.
    """

    weights_as = "cuts"
    reward: str | None = None
    wants_advantages = False
    reads_tags = True
    reads_language = True
    is_lerobot_train = True

    def refuse_unless_reads(self, to: str) -> None:
        """Raises `RegraspError` if the trainer cannot load the format that `--to` names."""

    def columns(self, attempt: WrittenAttempt) -> Columns:
        """Who was in control."""
        return Columns({control.INTERVENTION: attempt.is_human})

    def tag_columns(self, tasks: Sequence[str], is_positive: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
        """Which frames to do again."""
        return {TASK_STREAM: tagged(list(tasks), is_positive)}

    def add_files(self, folder: Path) -> None:
        """Called for each part, once it has the training part's statistics."""

    def notes(self, export: ExportSummary) -> Iterator[str]:
        if all(spec.name != ACTION for spec in export.target.written_specs):
            yield f"The trainers read {ACTION} and {STATE}. Make the release with --rename OLD={ACTION} and the like."


class NoPreset(Trainer):
    weights_as = "column"

    def notes(self, export: ExportSummary) -> Iterator[str]:
        return iter(())
