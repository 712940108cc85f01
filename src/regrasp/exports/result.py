"""What a conversion did."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from regrasp.exports.job import Written
from regrasp.gate.result import CheckResult
from regrasp.model.dataset import episode_label


@dataclass(frozen=True)
class LeftOut:
    """`cause` is `dropped`, `unwritable`, `held_out`, `failure`, `partial`, `play`, or a verdict that was not kept."""

    dataset: str
    source_index: int
    cause: str
    reason: str

    @property
    def label(self) -> str:
        return episode_label(self.dataset, self.source_index)


@dataclass(frozen=True, eq=False)
class ConvertResult:
    """Episode `n` of the copy is `written[n]`. `check` is the gate's result, if verdicts chose the episodes."""

    destination: str
    format: str
    rate_hz: float | None
    written: Sequence[Written]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]
    train_command: str | None
    is_source_damaged: bool
    check: CheckResult | None

    @property
    def is_clean(self) -> bool:
        """Whether nothing was rejected, nothing had to be skipped, and the source was whole."""
        return not self.is_source_damaged and all(left.cause not in ("reject", "unwritable") for left in self.left_out)

    def to_json(self) -> dict[str, Any]:
        return {
            "destination": self.destination,
            "format": self.format,
            "rate_hz": self.rate_hz,
            "episodes": [{"episode_index": number, **asdict(written)} for number, written in enumerate(self.written)],
            "left_out": [asdict(left) for left in self.left_out],
            "notes": list(self.notes),
            "train_command": self.train_command,
        }
