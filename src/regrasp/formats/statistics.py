"""Normalisation statistics. Quantiles are exact over the pooled values, in memory that does not grow with them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.moments import QUANTILES, Moments, Stats

_BLOCK_VALUES = 1 << 18
_SORTABLE_VALUES = 1 << 17
_BINS = 4096
_PICTURES_AT_ONCE = 16


def describe(streams: Mapping[str, NDArray[Any]]) -> dict[str, Stats]:
    """Statistics over the streams' shared first axis, all in one pass.

    NaN and infinity are left out; a channel with nothing else gives zeros.
    """
    matrix = np.hstack([values.reshape(len(values), -1) for values in streams.values()], dtype=np.float64)
    quantiles = np.zeros((len(QUANTILES), matrix.shape[1]))
    is_finite = np.isfinite(matrix)
    whole = is_finite.all(axis=0)
    quantiles[:, whole] = np.quantile(matrix[:, whole], list(QUANTILES.values()), axis=0)
    for channel in np.flatnonzero(~whole & is_finite.any(axis=0)):
        quantiles[:, channel] = np.quantile(matrix[is_finite[:, channel], channel], list(QUANTILES.values()))
    figures, start, found = _figures(Moments.of(matrix), quantiles), 0, {}
    for name, values in streams.items():
        found[name] = _stats(figures[:, start : start + values[0].size], values.shape[1:], len(values))
        start += values[0].size
    return found


def _figures(moments: Moments, quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
    figures = np.vstack([moments.low, moments.high, moments.mean, moments.std, quantiles])
    return np.where(np.isfinite(figures), figures, 0.0)


def _stats(figures: NDArray[np.float64], shape: tuple[int, ...], count: int) -> Stats:
    names = "min", "max", "mean", "std", *QUANTILES
    return {**dict(zip(names, figures.reshape(len(names), *shape).tolist(), strict=True)), "count": [count]}


class ValuePool:
    """Collects one stream's values in a scratch file, in blocks that are stored channel by channel."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._path, self._shape = path, shape
        self._waiting: list[NDArray[np.float64]] = []
        self._blocks: list[tuple[int, int]] = []  # Offset and rows.
        self._moments: Moments | None = None
        self._rows = self._waiting_values = 0

    def add(self, values: NDArray[Any]) -> None:
        matrix = values.reshape(len(values), -1).astype(np.float64)
        self._waiting_values += matrix.size
        self._rows += len(matrix)
        self._waiting.append(matrix)
        if self._waiting_values >= _BLOCK_VALUES:
            self._flush()

    def describe(self) -> Stats:
        self._flush()
        assert self._moments is not None
        quantiles = np.zeros((len(QUANTILES), len(self._moments.count)))
        for channel in np.flatnonzero(self._moments.count):
            count = int(self._moments.count[channel])
            positions = np.array(list(QUANTILES.values())) * (count - 1)
            ranks = np.stack([np.floor(positions), np.ceil(positions)]).astype(np.int64)
            low, high = self._moments.low[channel], self._moments.high[channel]
            below, above = self._select(int(channel), ranks.ravel(), low, high, count).reshape(2, -1)
            quantiles[:, channel] = below + (above - below) * (positions - ranks[0])
        return _stats(_figures(self._moments, quantiles), self._shape, self._rows)

    def _flush(self) -> None:
        if self._waiting:
            block, self._waiting, self._waiting_values = np.concatenate(self._waiting), [], 0
            self._moments = Moments.of(block).merged(self._moments)
            with self._path.open("ab") as stream:
                self._blocks.append((stream.tell(), len(block)))
                stream.write(block.T.tobytes())

    def _between(self, channel: int, low: float, high: float) -> Iterator[NDArray[np.float64]]:
        with self._path.open("rb") as stream:
            for offset, rows in self._blocks:
                stream.seek(offset + channel * rows * 8)
                values = np.frombuffer(stream.read(rows * 8))
                yield values[(values >= low) & (values <= high)]

    def _select(self, channel: int, ranks: NDArray[np.int64], low: float, high: float, count: int) -> NDArray[Any]:
        """The values at `ranks` among the `count` from `low` to `high`: narrow by histogram until they fit."""
        if low == high:
            return np.full(len(ranks), low)
        if count <= _SORTABLE_VALUES:
            return np.sort(np.concatenate(list(self._between(channel, low, high))))[ranks]
        share = np.linspace(0, 1, _BINS)[1:]
        edges = np.unique(np.clip(low * (1 - share) + high * share, np.nextafter(low, high), high))
        counts = np.zeros(len(edges) + 1, np.int64)
        lows, highs = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        for values in self._between(channel, low, high):
            bins = np.searchsorted(edges, values, side="right")
            counts += np.bincount(bins, minlength=len(counts))
            np.minimum.at(lows, bins, values)
            np.maximum.at(highs, bins, values)
        ends = np.cumsum(counts)
        bin_of_rank = np.searchsorted(ends, ranks, side="right")
        selected = np.empty(len(ranks))
        for b in np.unique(bin_of_rank):
            inside = bin_of_rank == b
            selected[inside] = self._select(
                channel, ranks[inside] - (ends[b] - counts[b]), lows[b], highs[b], counts[b]
            )
        return selected


@dataclass(frozen=True, eq=False)
class PixelCounts:
    """A histogram for each channel: of 8-bit levels, reported from 0 to 1, or of depths rounded to float16."""

    counts: NDArray[np.integer[Any]]
    frames: int

    @classmethod
    def of(cls, pictures: Iterable[NDArray[Any]]) -> "PixelCounts":
        """Pixels are picked, not averaged, which would shrink the deviation. NaN and infinity are left out."""
        counts: Any = 0
        frames = 0
        for _, alike in groupby(map(_picked, pictures), lambda own: (own.dtype, own.shape[1])):
            while some := list(islice(alike, _PICTURES_AT_ONCE)):
                picked = np.concatenate(some)
                levels = 256 if picked.dtype == np.uint8 else 1 << 15
                counts = counts + np.stack([np.bincount(channel, minlength=levels) for channel in picked.T])
                frames += len(some)
        return cls(counts.astype(np.min_scalar_type(counts.max())), frames)  # Each episode's are sent and spooled.

    def merged(self, other: "PixelCounts | None") -> "PixelCounts":
        if other is None:
            return self
        return PixelCounts(np.add(self.counts, other.counts, dtype=np.int64), self.frames + other.frames)

    def describe(self) -> Stats:
        codes = np.arange(self.counts.shape[1], dtype=np.uint16)
        levels = codes / 255 if len(codes) == 256 else np.nan_to_num(codes.view(np.float16)).astype(np.float64)
        total, running = self.counts.sum(axis=1, dtype=np.int64), self.counts.cumsum(axis=1, dtype=np.int64)
        mean = self.counts @ levels / total.clip(1)
        squares = (self.counts * (levels - mean[:, None]) ** 2).sum(axis=1)
        at = [levels[(running > ((total - 1) * q)[:, None]).argmax(axis=1)] for q in (0, 1, *QUANTILES.values())]
        moments = Moments(total, at[0], at[1], mean, squares)
        return _stats(_figures(moments, np.stack(at[2:])), (len(total), 1, 1), self.frames)


def _picked(pixels: NDArray[Any]) -> NDArray[Any]:
    """Rows of levels, or of the codes of depths as float16."""
    step = max(max(pixels.shape[:2]) // 150, 1)
    picked = pixels[::step, ::step].reshape(-1, pixels.shape[2])
    if picked.dtype == np.uint8:
        return picked
    depths = picked[np.isfinite(picked).all(axis=1)].astype(np.float64).clip(0, np.finfo(np.float16).max)
    return np.asarray(np.abs(depths), np.float16).view(np.uint16)
