"""An episode's frames on a steady clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Resampling:
    """Which sample of each stream each output frame holds.

    Attributes:
        rows: The sample of the episode's lead stream, for each frame.
        source_times_s: When the source says that sample was taken.
        is_retimed: Whether `frame / rate` differs from those times.
        cut_rows: Rows at the end that were left out because another stream had ended.
        is_interpolated: Whether frames lie between the samples, so that `rows` only counts them.
        bridged_s: The longest gap that was bridged, in each stream that has one.
        trimmed_s: The time at the ends that not all streams cover.
        rules: The rules that each stream's channels followed, unless every row stayed as it was.
    """

    rows: NDArray[np.intp]
    samples: Mapping[str, NDArray[np.intp]]
    source_times_s: NDArray[np.float64]
    is_retimed: bool
    cut_rows: int
    is_interpolated: bool = False
    bridged_s: Mapping[str, float] = field(default_factory=dict)
    trimmed_s: float = 0.0
    rules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def samples_of(self, name: str) -> NDArray[np.intp]:
        """The stream's sample for each frame. A signal has a row for each frame already."""
        return self.samples.get(name, np.arange(len(self)))

    @property
    def repeated_rows(self) -> int:
        return int(np.count_nonzero(np.diff(self.rows) == 0))

    @property
    def dropped_rows(self) -> int:
        return int(np.maximum(np.diff(self.rows) - 1, 0).sum())

    @property
    def longest_hold(self) -> int:
        """The most frames in a row that hold one sample."""
        return int(np.bincount(self.rows).max())
