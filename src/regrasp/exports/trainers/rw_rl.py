"""RW-RL, which numbers each takeover and lists its frames."""

from collections.abc import Iterator

import numpy as np

from regrasp.align.series import runs
from regrasp.exports.trainers.base import Columns, ExportSummary, Trainer, WrittenAttempt
from regrasp.formats import control
from regrasp.recovery.columns import RANGE_FIELDS


class RwRl(Trainer):
    reads_language = False

    def columns(self, attempt: WrittenAttempt) -> Columns:
        is_human, found = attempt.is_human, super().columns(attempt)
        spans = [(int(first), int(stop)) for first, stop in runs(is_human)]
        segments = np.full(len(is_human), -1)
        for number, (first, stop) in enumerate(spans):
            segments[first:stop] = number
        found.frames[control.CONTROL_SOURCE] = np.where(is_human, control.INTERVENTION, "policy").astype(object)
        found.frames[control.SEGMENT] = segments
        ranges = [
            {"segment_index": n, "start_frame": first, "end_frame": stop - 1} for n, (first, stop) in enumerate(spans)
        ]
        found.fields.update(zip(RANGE_FIELDS, (ranges, bool(spans), len(spans), int(is_human.sum())), strict=True))
        return found

    def notes(self, export: ExportSummary) -> Iterator[str]:
        """It reads columns of any name."""
        return iter(())
