"""Following a fixed camera's view from episode to episode, to see when it moved.

Views are compared by what stays put, so moving objects are no moved camera. A move is named only against a view that is
the rule, and not in a bare scene. A near view that many episodes share is a second set-up, and only a note.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from statistics import mode

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.checks.mounting import MOVED_REMEDY
from regrasp.gate.imaging import Movement, find_movement
from regrasp.gate.limits import Limits
from regrasp.gate.measure.looks import scenery
from regrasp.gate.measurement import Array, Looks
from regrasp.model.finding import Finding, Severity


@dataclass(eq=False)
class _Viewpoint:
    """`template` follows slow drift. `origin` is the view from which this one is displaced by `step`, if any."""

    template: Array
    example_id: str
    origin: "_Viewpoint | None" = None
    step: Movement | None = None
    positions: list[int] = field(default_factory=list)

    @property
    def root(self) -> "_Viewpoint":
        view = self
        while view.origin is not None:
            view = view.origin
        return view


class Views:
    """Shown one camera's episodes in order, it sorts them into views."""

    def __init__(self, camera: str, limits: Limits) -> None:
        self.camera, self._limit = camera, limits.camera_move_share
        self._views: list[_Viewpoint] = []
        self._recent: list[_Viewpoint] = []
        self._positions: list[int] = []
        self._order: list[_Viewpoint] = []
        self._steps: list[Movement] = []

    def add(self, position: int, episode_id: str, looks: Looks, flip: tuple[int, int] = (1, 1)) -> None:
        """`flip` has the steps along rows and columns that turn a flipped picture back."""
        view = self._place(scenery(looks)[:: flip[0], :: flip[1]], episode_id)
        view.positions.append(position)
        self._positions.append(position)
        self._order.append(view)
        self._recent = [view, *(other for other in self._recent if other is not view)][: const.REMEMBERED_VIEWS]

    def _place(self, picture: Array, episode_id: str) -> _Viewpoint:
        same: list[tuple[float, _Viewpoint]] = []
        displaced: list[tuple[_Viewpoint, Movement]] = []
        for view in self._recent:
            moved = find_movement(view.template, picture, good_match=const.GOOD_MATCH if len(displaced) < 2 else 0)
            if view is self._recent[0] and moved.match > const.SAME_SCENE:
                self._steps.append(moved)
            if moved.size <= self._limit or not moved.is_whole:
                same.append((moved.match, view))
            elif moved.match > const.SAME_SCENE:
                displaced.append((view, moved))
            if same and same[-1][0] > const.GOOD_MATCH:
                break
        match, nearest = max(same, key=lambda entry: entry[0], default=(0, None))
        best = max((moved.match for _, moved in displaced), default=0)
        if nearest is not None and match > max(const.SAME_VIEW, const.MOST_SHARE * best):
            memory = min(len(nearest.positions) + 1, const.FEWEST_IN_A_GROUP)
            nearest.template = nearest.template + (picture - nearest.template) / memory
            return nearest
        rivals = (entry for entry in displaced if entry[1].match > const.MOST_SHARE * best)
        origin, step = max(rivals, key=lambda entry: len(entry[0].positions), default=(None, None))
        self._views.append(_Viewpoint(picture, episode_id, origin, step))
        return self._views[-1]

    def findings(self) -> Iterator[tuple[int | None, Finding]]:
        """For each episode that is not in the commonest view of its scene; for `None`, if no view is the rule."""
        # A head or a base that never stands quite the same has a wobble of its own.
        sizes = np.array([step.size for step in self._steps] if len(self._steps) > 3 else [0])
        ordinary = sizes[sizes <= max(self._limit, np.quantile(sizes, 0.3))]
        limit = max(self._limit, const.STANDS_OUT * float(np.quantile(ordinary, 0.9)))
        episodes = sum(len(view.positions) for view in self._views)
        scenes: dict[_Viewpoint, list[_Viewpoint]] = {}
        for view in self._views:
            scenes.setdefault(view.root, []).append(view)
        strays, settled, common = [], 0, min(const.SETUP_EPISODES, const.SETUP_SHARE * episodes)
        for views in scenes.values():
            main, at_home = max(views, key=lambda view: len(view.positions)), 0
            for view in views:
                found = None if view is main else self._displacement(view, main, views, limit)
                is_setup = len(view.positions) >= common or self._is_stage(view)
                if found is None:
                    at_home += len(view.positions) * (is_setup or len(views) > 1)
                else:
                    settled += len(view.positions) * (is_setup and len(view.positions) >= const.FEWEST_IN_A_GROUP)
                    is_mild = is_setup and found.evidence["moved_share"] < const.LARGE_MOVE_SHARE
                    strays.append((view, replace(found, severity=Severity.INFO) if is_mild else found))
            settled += at_home * (at_home >= max(common, const.FEWEST_IN_A_GROUP))
        astray = sum(len(view.positions) for view, finding in strays if finding.severity is not Severity.INFO)
        is_restless = settled < const.SETTLED_SHARE * episodes or astray > const.SETUP_SHARE * episodes
        if len(self._views) > const.FEW_VIEWS and is_restless:
            message = f"the camera or the scene changes often ({len(self._views):,} views), so no move is flagged"
            yield (
                None,
                Finding("varied_views", Severity.INFO, message, self.camera, evidence={"views": len(self._views)}),
            )
        else:
            yield from ((position, finding) for view, finding in strays for position in view.positions)

    def _is_stage(self, view: _Viewpoint) -> bool:
        """Whether the rig went on from this view to yet another, and not back."""
        first, last = (bisect_left(self._positions, position) for position in (view.positions[0], view.positions[-1]))
        before, after = self._order[max(first - 5, 0) : first], self._order[last + 1 : last + 6]
        has_moved_on = bool(before and after) and mode(before) is not mode(after)
        return has_moved_on and len(view.positions) >= const.FEWEST_IN_A_GROUP

    def _displacement(
        self, view: _Viewpoint, main: _Viewpoint, scene: list[_Viewpoint], limit: float
    ) -> Finding | None:
        """Against the largest view that it borders on."""
        if view.step and main.step and view.origin is main.origin and (view.step - main.step).size <= limit:
            return None
        borders = [(other, other.step.reversed()) for other in scene if other.origin is view and other.step]
        borders += [(view.origin, view.step)] if view.origin and view.step else []
        other, moved = max(borders, key=lambda border: len(border[0].positions))
        if moved.size <= limit:
            return None
        finding = moved_finding(self.camera, moved, limit, "other episodes", other.example_id)
        # If the move explains only part of the change, the robot may have turned or the furniture been shifted.
        due = const.MOST_SHARE * (1 - moved.size) * float(np.median([step.match for step in self._steps] or [0]))
        is_sure = moved.match >= due or moved.size > const.LARGE_MOVE_SHARE
        return finding if is_sure else replace(finding, severity=Severity.INFO)


def moved_finding(camera: str, moved: Movement, limit: float, against: str, compare_id: str) -> Finding:
    evidence = {"moved_share": moved.size, **asdict(moved), "limit_share": limit, "compare_id": compare_id}
    message = f"the view has moved, compared with {against}: {moved.describe()}"
    return Finding("camera_moved", Severity.WARNING, message, camera, evidence=evidence, remedy=MOVED_REMEDY)
