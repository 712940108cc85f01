"""Decoding a camera once, for every check that needs its pictures."""

from collections.abc import Iterator

import numpy as np

from regrasp.align.series import Array, at_places, runs
from regrasp.gate import constants as const
from regrasp.gate.imaging import pool
from regrasp.gate.limits import Limits
from regrasp.gate.measure.flow import measure_flow
from regrasp.gate.measure.looks import fine_detail, measure_looks, sampled_frames
from regrasp.gate.measure.updates import update_period
from regrasp.gate.measurement import Pictures, Span
from regrasp.model.stream import Camera, Role
from regrasp.video.decode import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, pictures


def measure_pictures(camera: Camera, places: Array, rate_hz: float, limits: Limits) -> Pictures:
    """`places` are the frame numbers of the grid's rows. Raises `UndecodableFrameError`."""
    greys = np.empty((len(camera), THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), np.uint8)
    is_depth = camera.spec.role is Role.DEPTH
    sampled = set() if is_depth else set(sampled_frames(len(camera), rate_hz))
    colours, details = {}, {}
    for number, picture in enumerate(pictures(camera)):
        greys[number] = picture.thumbnail()
        if number in sampled:
            colours[number], details[number] = picture.colour_thumbnail(), fine_detail(picture.preview())
    if is_depth:  # Near scenes are dark and flat by nature.
        return Pictures((), (), (), (), is_still=False)
    times_s = camera.times_s

    def span(start: int, stop: int) -> Span:
        return float(times_s[start]), float(times_s[stop - 1] + 1 / rate_hz)

    brightest, darkest = greys.max(axis=(1, 2)), greys.min(axis=(1, 2))
    is_black = brightest <= limits.black_level
    is_shown = ~is_black & (brightest - darkest > const.BLANK_LEVELS)
    # In larger cells the encoder's own flicker averages out. Small pictures flicker more.
    chunks = np.array_split(greys, len(greys) // const.CHUNK_FRAMES + 1)
    cells = np.concatenate([pool(chunk, 2) for chunk in chunks]).reshape(len(greys), -1)
    cells *= min(camera.spec.shape[0] * camera.spec.shape[1] / const.USUAL_PIXELS, 1) ** 0.3
    steps = _change(cells[1:], cells[:-1])

    def is_one_picture(start: int, stop: int) -> bool:
        """A small or dim thing may move unseen by the grey cells."""
        inside = [colours[number] for number in colours if start <= number < stop]
        return len(inside) < 2 or np.ptp(inside, axis=0).max() <= const.FAINT_LEVELS

    unchanged = [run for run in _unchanged(cells, steps) if is_one_picture(*run)]
    stalls = [(a, b) for a, b in _stalls(cells, steps, rate_hz) if is_shown[[a, b]].all() and is_one_picture(a, b)]
    shown = [number for number in colours if is_shown[number]]
    quarters = pool(greys[: int(places.max()) + 2][:, :, 8:56], 24).reshape(-1, 4)
    return Pictures(
        black=_longest([span(*run) for run in runs(is_black)]),
        blank=_longest([span(*run) for run in runs(~is_black & ~is_shown)]),
        frozen=_longest([span(a, b) for a, b in unchanged if is_shown[a]]),
        stalls=_longest([span(*run) for run in stalls]),
        is_still=unchanged == [(0, len(cells))],
        looks=measure_looks(
            times_s[shown], greys[shown], np.stack([colours[n] for n in shown]), [details[n] for n in shown]
        )
        if shown
        else None,
        flow=measure_flow(greys, places) if len(greys) > 1 and len(places) > 1 else None,
        quarters=at_places(quarters, places),
        update_hz=_update_hz(steps, rate_hz),
        stale=_stale(greys, is_shown, times_s, rate_hz),
    )


def _update_hz(steps: Array, rate_hz: float) -> float:
    """A repeated picture differs from the last by far less than the new ones around it do."""
    padded = np.pad(steps, 2)
    nearby = np.max([padded[i : i + len(steps)] for i in range(5)], axis=0)
    is_new = steps > np.maximum(const.FLICKER_LEVELS, nearby / const.LEAP_OVER_BEFORE)
    period = update_period(is_new, is_new & (steps > const.LEAP_LEVELS))
    return rate_hz / period if period > 1 else 0.0


def _stale(greys: Array, is_shown: Array, times_s: Array, rate_hz: float) -> tuple[int, float, float, bool] | None:
    """A cut near the start that no change of light explains. The robot may be under way, so only quiet cells count."""
    near = const.PASSING_ROWS
    frames = greys[: min(round(const.QUEUE_S * rate_hz) + near, len(greys) * 3 // 4) + 1].astype(np.float32)
    if len(greys) < const.FEWEST_ROWS or len(frames) <= near + 1:
        return None
    changes = pool(np.abs(np.diff(frames, axis=0)), const.CELL).reshape(len(frames) - 1, -1)
    padded = np.pad(changes, ((near, 0), (0, 0)))
    around = [padded[start : len(padded) - 2 * near + start] for start in range(2 * near + 1)]
    own = around.pop(near)
    limits = const.STANDS_OUT * np.array(around)
    sizes = _change(own * (own > limits.max(axis=0)), np.zeros(1))
    cut = int(sizes.argmax())
    if not is_shown[cut : cut + 2].all() or (times_s[cut + 1] - times_s[cut]) * rate_hz > const.ONE_SKIPPED:
        return None
    before, after = (frame - frame.mean() for frame in frames[cut : cut + 2])
    relit = pool(np.abs(before * np.sum(before * after) / (np.sum(before**2) + 1e-9) - after), const.CELL)
    is_cut = sizes[cut] > const.LEAP_LEVELS and _change(relit.ravel(), np.zeros(1)) > sizes[cut] / 2
    stands_out = any(over(own[cut]) > over(limits[:, cut], axis=1).max() for over in (np.mean, np.max))
    is_plain = bool(stands_out and cut < max(const.STALE_S * rate_hz, 2))
    return (cut + 1, float(times_s[cut + 1]), float(sizes[cut]), is_plain) if is_cut else None


def _longest(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span[0] - span[1])[: const.MOST_SPANS]


def _change(one: Array, other: Array) -> Array:
    """The mean difference in the few cells that differ most, since an arm may fill little of the picture."""
    busiest = np.partition(np.abs(one - other), -const.BUSIEST_CELLS)[..., -const.BUSIEST_CELLS :]
    return np.asarray(busiest.mean(axis=-1))


def _unchanged(cells: Array, steps: Array) -> Iterator[tuple[int, int]]:
    """Runs of frames that match their first, so that a slow change ends a run too."""
    for start, last in runs(steps <= const.FLICKER_LEVELS):
        while last + 1 - start >= const.FROZEN_FRAMES:
            stop = start + 1
            while stop <= last:
                is_same = _change(cells[stop : min(stop + 16, last + 1)], cells[start]) <= const.FLICKER_LEVELS
                stop += len(is_same) if is_same.all() else int(is_same.argmin())
                if not is_same.all():
                    break
            if stop - start >= const.FROZEN_FRAMES:
                yield start, stop
            start = stop


def _stalls(cells: Array, steps: Array, rate_hz: float) -> Iterator[tuple[int, int]]:
    """Runs of one picture that end in a leap, as the camera catches up. No starting motion looks like that."""
    is_leap = (steps[1:] > const.LEAP_LEVELS) & (steps[1:] > const.LEAP_OVER_BEFORE * steps[:-1])
    for last in (np.flatnonzero(is_leap) + 1).tolist():
        flicker, start = min(float(steps[last]) / const.LEAP_OVER_BEFORE, const.MOST_FLICKER_LEVELS), last
        if last < 2 or max(steps[last - 1], _change(cells[last - 2], cells[last])) >= flicker:
            continue  # Cameras that give each picture twice leap all the time.
        while start > 0 and _change(cells[start - 1], cells[last]) < flicker:
            start -= 1
        entry = float(steps[start - 1]) if start else np.inf
        # Over the whole picture, since the busiest cells change as much in a small step as in a large one.
        leap, *after = np.abs(np.diff(cells[last : last + 4], axis=0)).mean(axis=1)
        catches_up = not after or leap > const.LEAP_OVER_AFTER * np.mean(after)
        # A short one must also begin abruptly, or it is a rest that something sudden ends.
        is_abrupt = entry > max(const.FLICKER_LEVELS, 2 * float(np.median(steps[start : last + 1])))
        shortest = const.FROZEN_FRAMES if is_abrupt else max(const.LONG_STALL_S * rate_hz, const.FROZEN_FRAMES)
        if last + 1 - start >= shortest and (catches_up or np.inf > entry > const.LEAP_OVER_BEFORE * flicker):
            yield start, last + 1
