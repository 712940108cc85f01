"""Decoding a camera once, for every check that needs its pictures."""

from collections.abc import Iterator

import numpy as np

from regrasp.model.stream import Camera, Role
from regrasp.quality.limits import Limits
from regrasp.quality.measure.series import Array, runs
from regrasp.quality.measurement import Pictures, Span
from regrasp.video.decode import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, pictures

_BLANK_SPREAD = 4  # Levels between a featureless frame's darkest and brightest cell.
# A repeated picture still flickers at each key frame, but by less than this in most cells.
_FROZEN_FLICKER = 2
_FROZEN_FLICKERING_CELLS = 0.002
_SHORTEST_FROZEN_FRAMES = 3
_MOST_SPANS = 20


def measure_pictures(camera: Camera, is_brisk: Array, rate_hz: float, limits: Limits) -> Pictures:
    """`is_brisk` says for each frame whether the robot moves. Raises `UndecodableFrameError`."""
    cells = np.empty((len(camera), THUMBNAIL_HEIGHT * THUMBNAIL_WIDTH), np.uint8)
    for number, picture in enumerate(pictures(camera)):
        cells[number] = picture.thumbnail().ravel()
    times_s = camera.times_s

    def span(start: int, stop: int) -> Span:
        return float(times_s[start]), float(times_s[stop - 1] + 1 / rate_hz)

    if camera.spec.role is Role.DEPTH:  # Near scenes are dark and flat by nature.
        return Pictures((), (), (), is_still=False)
    is_black = cells.max(axis=1) <= limits.black_level
    is_blank = ~is_black & (np.ptp(cells, axis=1) <= _BLANK_SPREAD)
    unchanged = list(_unchanged(_halved(cells)))
    frozen = [
        (*span(start, stop), float(is_brisk[start + 1 : stop].sum() / rate_hz))
        for start, stop in unchanged
        if not (is_black | is_blank)[start] and is_brisk[start + 1 : stop].any()
    ]
    return Pictures(
        black=_longest([span(*run) for run in runs(is_black)]),
        blank=_longest([span(*run) for run in runs(is_blank)]),
        frozen=sorted(frozen, key=lambda entry: -entry[2])[:_MOST_SPANS],
        is_still=unchanged == [(0, len(cells))],
    )


def _halved(cells: Array) -> Array:
    """Larger cells, in which the encoder's own flicker averages out."""
    grid = cells.reshape(len(cells), THUMBNAIL_HEIGHT // 2, 2, THUMBNAIL_WIDTH // 2, 2).astype(np.uint16)
    return np.asarray((grid[:, :, 0] + grid[:, :, 1]).sum(axis=-1, dtype=np.uint16) // 4).reshape(len(cells), -1)


def _longest(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span[0] - span[1])[:_MOST_SPANS]


def _unchanged(cells: Array) -> Iterator[tuple[int, int]]:
    """Runs of frames that match their first, so that a slow change ends a run too."""
    start, most = 0, _FROZEN_FLICKERING_CELLS * cells.shape[1]
    anchor = cells[0].astype(np.int16)
    for frame in range(1, len(cells) + 1):
        if frame < len(cells) and np.count_nonzero(np.abs(cells[frame] - anchor) > _FROZEN_FLICKER) <= most:
            continue
        if frame - start >= _SHORTEST_FROZEN_FRAMES:
            yield start, frame
        start, anchor = frame, cells[min(frame, len(cells) - 1)].astype(np.int16)
