"""Training samples: stretches of episodes, played forwards, rewound, with pauses, or not at all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.learn.encoders import Array
from regrasp.learn.settings import CLIP, MOST_STAGES, Training
from regrasp.learn.videos import GRADES, Video, rows_at
from regrasp.recovery.takeovers import LEAD_UP_S, follow_takeovers

_CEILINGS = {"partial": 0.7, "failure": 0.4}
_MARGIN = 0.1
_CUT_SHORT, _REWOUND, _STILL, _PAUSED, _FAILED, _MIMED = 0.3, 0.8, 0.15, 0.3, 0.5, 0.15

VideoFrame = tuple[Video, int]


@dataclass(frozen=True)
class Comparison:
    """Progress at the frame `higher` exceeds that at `lower` by at least `margin`."""

    higher: VideoFrame
    lower: VideoFrame
    margin: float


@dataclass(frozen=True, eq=False)
class Window:
    """`CLIP` frames of a video with their targets, which are NaN where unknown.

    Attributes:
        orders: `(clips, CLIP)` positions in `rows`. The first clip plays them all, forwards.
        ceiling: The most progress that a frame can have.
    """

    video: Video
    rows: Array
    orders: Array
    progress: Array
    ceiling: Array
    stages: Array

    @property
    def grade(self) -> float:
        """Its episode's place in `GRADES`; NaN if that is unknown, or the window stops before the end."""
        is_graded = self.video.grade in GRADES and self.rows[-1] == len(self.video) - 1
        return GRADES.index(self.video.grade) if is_graded else np.nan


def comparisons_of(videos: Sequence[Video], rankings: Sequence[tuple[str, str, bool]]) -> list[Comparison]:
    """Rankings are (better, worse, is_tie). What leads to a takeover gains nothing, and its correction gains."""
    ends = {video.episode: (video, len(video) - 1) for video in videos}
    found = []
    for better, worse, is_tie in rankings:
        if better in ends and worse in ends:
            found.append(Comparison(ends[better], ends[worse], 0 if is_tie else _MARGIN))
            found += [Comparison(ends[worse], ends[better], 0)] * is_tie
    for video in videos:
        for one in follow_takeovers(video.takeovers, float(video.times_s[-1]), video.outcome, LEAD_UP_S):
            before, start, end = rows_at(video.times_s, np.array([one.lead_up_s, one.start_s, one.end_s])).tolist()
            # A lead-up that reaches back to the start holds the good beginning too.
            found += [Comparison((video, before), (video, start), 0)] * (0 < before < start)
            found += [Comparison((video, end), (video, start), _MARGIN / 2)] * (0 < start < end)
    return found


class Sampler:
    """Draws tasks evenly, so that one with many episodes does not drown the others."""

    def __init__(
        self, videos: Sequence[Video], comparisons: Sequence[Comparison], training: Training, rng: np.random.Generator
    ) -> None:
        self._comparisons, self._training, self._rng = comparisons, training, rng
        groups: dict[str, dict[str, list[Video]]] = defaultdict(lambda: defaultdict(list))
        for video in videos:
            if video.grade == "success":
                groups["outside" if video.is_outside else "good"][video.task].append(video)
            elif video.outcome in _CEILINGS:
                groups["mimed" if video.is_mime else "failed"][video.task].append(video)
        self._groups = {name: list(tasks.values()) for name, tasks in groups.items()}
        outside = training.outside_share if "outside" in groups else 0
        real = sum(not video.is_mime for video in videos)
        failed, own = min(_FAILED, sum(map(len, self._groups.get("failed", ()))) / max(real, 1)), 1 - outside
        shares = {"outside": outside + 1e-9, "good": own * (1 - failed), "failed": own * failed, "mimed": own * _MIMED}
        self._shares = np.array([shares[name] for name in self._groups])

    def batch(self, size: int) -> tuple[list[Window], list[float]]:
        """Windows, and the margins of the comparisons, whose pairs of windows come first."""
        rng, windows = self._rng, []
        count = min(len(self._comparisons), max(size // 8, 1))
        compared = [self._comparisons[number] for number in rng.integers(len(self._comparisons) or 1, size=count)]
        for one in compared:
            windows += [self._window(video, row) for video, row in (one.higher, one.lower)]
        for name in rng.choice(list(self._groups), size - len(windows), p=self._shares / self._shares.sum()):
            videos = self._groups[name][rng.integers(len(self._groups[name]))]
            video = videos[rng.integers(len(videos))]
            # In use, an early frame is judged with a denser clip than a late one.
            is_short = len(video) > CLIP and rng.random() < _CUT_SHORT
            end = int(rng.integers(CLIP, len(video))) if is_short else len(video)
            windows.append(self._window(video, end - 1))
        return windows, [one.margin for one in compared]

    def _window(self, video: Video, end: int) -> Window:
        count = min(end + 1, CLIP)
        steps = np.linspace(0, end, count)
        steps[1:-1] += self._rng.uniform(-0.5, 0.5, max(count - 2, 0)) * (end + 1 - count) / count
        rows = np.rint(steps).astype(int)[np.arange(CLIP).clip(max=count - 1)]
        orders = [np.arange(CLIP), *(self._order(count) for _ in range(self._training.clips - 1))]
        return Window(video, rows, np.stack(orders), *targets(video, rows))

    def _order(self, count: int) -> Array:
        """A frame that is seen again keeps its target, so progress must fall when the video runs backwards."""
        rng = self._rng
        if self._training.rewind and rng.random() < _STILL:
            return np.zeros(CLIP, int)
        order = np.arange(count)
        if self._training.rewind and rng.random() < _REWOUND:
            turn = int(rng.integers(count // 3, count))
            order = np.concatenate([order[: turn + 1], order[:turn][::-1][: rng.integers(1, turn + 2)]])
        if rng.random() < _PAUSED:
            order = np.repeat(order, 1 + (np.arange(len(order)) == rng.integers(len(order))) * rng.integers(2, 10))
        kept = min(len(order), CLIP)
        return np.asarray(order[evenly(len(order), kept)][np.arange(CLIP).clip(max=kept - 1)])


def targets(video: Video, rows: Array) -> tuple[Array, Array, Array]:
    """Progress, its ceiling, and how much of each stage is done."""
    times_s, first_s, last_s = video.times_s[rows], video.times_s[0], video.times_s[-1]
    progress, ceiling = np.full((2, len(rows)), np.nan, np.float32)
    stages = np.full((len(rows), MOST_STAGES), np.nan, np.float32)
    is_last = rows == len(video) - 1
    if video.is_demonstration:
        progress[:] = (times_s - first_s) / max(last_s - first_s, 1e-9)
        for stage in (stage for stage in video.stages if stage.number <= MOST_STAGES):
            stages[:, stage.number - 1] = np.interp(times_s, [stage.start_s, min(stage.end_s, last_s)], [0, 1])
    if video.grade == "success":
        progress[is_last] = 1
    elif video.outcome in _CEILINGS:
        ceiling[is_last] = _CEILINGS[video.outcome]
    progress[rows == 0] = 0
    return progress, ceiling, stages


def evenly(length: int, count: int) -> Array:
    return np.asarray(np.rint(np.arange(count) * ((length - 1) / max(count - 1, 1))).astype(int))


def history(length: int) -> Array:
    """The clip whose last output scores the newest of `length` frames."""
    return evenly(length, min(length, CLIP))


def padded(clips: Sequence[Array]) -> tuple[Array, tuple[Array, Array]]:
    """The clips at one length, and the index of each one's last frame."""
    lengths = np.array([len(clip) for clip in clips])
    rows = [clip[np.arange(lengths.max()).clip(max=len(clip) - 1)] for clip in clips]
    return np.stack(rows), (np.arange(len(clips)), lengths - 1)
