"""Inferring scenes and sessions from pictures and times.

Rules:
    A scene: Nine frames of the steadiest camera give a median picture of 16 by 12 cells. Two episodes share a scene
        unless 12% of the cells have no match in colour within four cells, or up to 30% where a scene's own episodes
        differ much. Sharing is passed on. Brightness makes no difference, up to a factor of 2.5.
    A session, with start times: It ends at a pause of 30 minutes on that rig. A start time is the context key
        `started_at` (ISO 8601, in UTC unless it says otherwise), or else the recording's own if that is a date.
    A session, without: It is a run of neighbouring episodes. It ends where the scene changes, or where five episodes
        differ clearly from the five before.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.episode_table import EpisodeTable, Ints
from regrasp.splits.backdrop import HEIGHT, WIDTH, Backdrop

SESSION_GAP_S = 1800
_LEVEL = 110.0  # Every picture is brought to this brightness, so that a dimmed room is the same scene.
_MOST_DIMMING = 2.5
_SAME_COLOUR = np.array([16.0, 5.0, 5.0], "f4")  # In Y, Cb and Cr.
_GREY = np.array([0, 128, 128])
# Shares of the cells that differ: always one scene, at most one scene, and close enough for a stray to join.
_OTHER_SCENE_SHARE, _WIDEST_SHARE, _STRAY_SHARE = 0.12, 0.3, 0.22
_MOST_STRAYS, _CLUTTER_FACTOR = 2, 3
_NEAREST = 16
_REACH = 4
_CELLS = np.pad(np.arange(WIDTH * HEIGHT).reshape(HEIGHT, WIDTH), _REACH, mode="edge")
_AROUND = np.array(
    [
        _CELLS[y : y + HEIGHT, x : x + WIDTH].ravel()
        for y, x in np.ndindex(2 * _REACH + 1, 2 * _REACH + 1)
        if np.hypot(y - _REACH, x - _REACH) <= _REACH
    ]
)
_WINDOW = 5
_SHIFT_FACTOR, _LEAST_SHIFT = 1.5, 3.0


def steadiest_views(backdrops: Sequence[Mapping[str, Backdrop]]) -> list[Backdrop | None]:
    """One camera for all episodes that have the same cameras: the one whose picture changes least."""
    unrest: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for cameras in backdrops:
        unrest[tuple(cameras)].update({name: int(view.unrest.sum()) + 1 for name, view in cameras.items()})
    chosen = {names: min(names, key=totals.__getitem__) for names, totals in unrest.items() if names}
    return [cameras[chosen[tuple(cameras)]] if cameras else None for cameras in backdrops]


def infer_scenes(views: Sequence[Backdrop | None]) -> Ints:
    """A number for each episode's scene, or -1.

    Two episodes share a scene unless a good part of their pictures differs by more than the steadier one changes.
    Sharing is passed on, so a scene that drifts stays one. Only episodes unlike all earlier ones are compared with.
    """
    rows = [row for row, view in enumerate(views) if view]
    colours, slack = np.empty((2, len(rows), WIDTH * HEIGHT, 3), "f4")
    levels, lengths = np.empty(len(rows), "f4"), np.empty(len(rows), "f4")
    leaders: list[int] = []
    links: list[tuple[float, int, int]] = []
    for row, view in zip(rows, filter(None, views), strict=True):
        own = len(leaders)
        levels[own] = max(float(np.median(view.colours[:, 0])), 10)
        gain = _LEVEL / levels[own] / _SAME_COLOUR
        colours[own], slack[own] = (view.colours - _GREY) * gain, view.unrest * gain
        lengths[own] = np.square(colours[own]).sum()
        flat = colours.reshape(len(colours), -1)
        near = np.argsort(lengths[:own] - 2 * flat[:own] @ flat[own])[:_NEAREST]
        allowed = 1 + np.minimum(slack[near], slack[own])
        pair = colours[near], colours[own : own + 1]
        shares = np.maximum(_share_unlike(pair[0], pair[1], allowed), _share_unlike(pair[1], pair[0], allowed))
        shares += np.abs(np.log(levels[near] / levels[own])) > np.log(_MOST_DIMMING)
        links += [(share, row, leaders[n]) for share, n in zip(shares, near, strict=True) if share < _WIDEST_SHARE]
        if shares.min(initial=1) > _OTHER_SCENE_SHARE / 6:
            leaders.append(row)
    scenes = _joined(len(views), links)
    return np.where([view is not None for view in views], scenes, -1)


def infer_sessions(table: EpisodeTable, views: Sequence[Backdrop | None], scenes: Ints) -> Ints:
    """A number for each episode's session, or -1. `table` is in the order of the sources' own numbers.

    Where start times are known, a session ends at a long pause on that rig. Elsewhere it is a run of neighbouring
    episodes, and ends where the scene changes or the picture changes for good.
    """
    sessions, starts = np.full(len(table), -1), table.started_s
    timed, rigs = np.flatnonzero(np.isfinite(starts)), table.codes("rig") * len(table) + table.codes("embodiment")
    timed = timed[np.lexsort((starts[timed], rigs[timed]))]
    pauses = starts[timed][1:] - (starts + table.numbers("duration_s"))[timed][:-1]
    sessions[timed] = np.cumsum(np.append(0, (pauses > SESSION_GAP_S) | (np.diff(rigs[timed]) != 0)))[: len(timed)]
    rest = np.flatnonzero((sessions < 0) & (scenes >= 0))
    places = np.stack([scenes, table.codes("source_path"), table.codes("dataset")])[:, rest]
    for run in np.split(rest, np.flatnonzero(np.diff(places).any(axis=0)) + 1) if len(rest) else ():
        colours = np.stack([view.colours for view in (views[row] for row in run) if view])
        for members in np.split(run, _lasting_changes(colours)):
            sessions[members] = len(table) + members[0]
    return sessions


def with_names(numbers: Ints, earlier: Sequence[str | None], noun: str) -> list[str | None]:
    """A group keeps the name that most of its episodes had, so that names mean the same as the data grows."""
    votes = Counter(pair for pair in zip(numbers.tolist(), earlier, strict=True) if pair[0] >= 0 and pair[1])
    names: dict[int, str | None] = {-1: None}
    taken = set()
    for (number, name), _ in votes.most_common():
        if number not in names and name not in taken:
            names[number] = name
            taken.add(name)
    endings = (name.rpartition("-")[2] for name in set(earlier) if name)
    last = max((int(ending) for ending in endings if ending.isdecimal()), default=0)
    fresh = [number for number in dict.fromkeys(numbers.tolist()) if number not in names]
    names |= {number: f"{noun}-{last + 1 + count:03d}" for count, number in enumerate(fresh)}
    return [names[number] for number in numbers.tolist()]


def _share_unlike(one: NDArray[Any], other: NDArray[Any], allowed: NDArray[Any]) -> NDArray[Any]:
    """A cell may match any that is near, so that moved objects and a nudged camera make no other scene."""
    is_unlike: Any = False
    for channel in range(3):
        is_unlike = is_unlike | (
            np.abs(one[:, None, :, channel] - other[:, _AROUND, channel]) > allowed[:, None, :, channel]
        )
    return np.asarray(is_unlike.all(axis=1).mean(axis=1))


def _joined(count: int, links: list[tuple[float, int, int]]) -> Ints:
    """Join the closest first. A group whose own episodes differ, as when large objects move, accepts more difference.

    So does a group of one or two, which may only have a hand or a person in view.
    """
    roots, sizes, totals = list(range(count)), [1] * count, [0.0] * count

    def root_of(row: int) -> int:
        while roots[row] != row:
            row = roots[row]
        return row

    def accepted(root: int) -> float:
        usual = _CLUTTER_FACTOR * totals[root] / max(sizes[root] - 1, 1)
        return max(usual, _STRAY_SHARE if sizes[root] <= _MOST_STRAYS else _OTHER_SCENE_SHARE)

    for share, *ends in sorted(links):
        small, large = sorted(map(root_of, ends), key=sizes.__getitem__)
        is_stray = sizes[small] <= _MOST_STRAYS and share < _STRAY_SHARE
        if small != large and (is_stray or share < min(accepted(small), accepted(large))):
            roots[small] = large
            sizes[large] += sizes[small]
            totals[large] += totals[small] + share
    return np.array([root_of(row) for row in range(count)])


def _lasting_changes(colours: NDArray[Any]) -> list[int]:
    """Where the episodes before differ from those after by clearly more than they do among themselves."""
    scores = np.zeros(len(colours))
    for middle in range(_WINDOW, len(colours) - _WINDOW + 1):
        window = colours[middle - _WINDOW : middle + _WINDOW].astype(np.int16)
        apart = np.median(np.abs(window[:, None] - window).max(axis=-1), axis=-1)
        across = apart[:_WINDOW, _WINDOW:].mean()
        within = (apart[:_WINDOW, :_WINDOW].sum() + apart[_WINDOW:, _WINDOW:].sum()) / (2 * _WINDOW * (_WINDOW - 1))
        scores[middle] = across - within if across > max(_SHIFT_FACTOR * within, within + _LEAST_SHIFT) else 0
    changes = []
    while scores.any():
        changes.append(best := int(scores.argmax()))
        scores[max(best - _WINDOW + 1, 0) : best + _WINDOW] = 0
    return sorted(changes)
