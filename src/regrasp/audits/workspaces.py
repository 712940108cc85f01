"""For each robot and task: where attempts start and grasp, and the gaps between them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regrasp.audits.common import runs_of
from regrasp.audits.robots import Fleet
from regrasp.catalog.episode_table import EpisodeTable, Floats, Ints
from regrasp.model.channels import words
from regrasp.model.episode import Episode
from regrasp.recovery.grasps import closes_upwards, swings
from regrasp.recovery.motion import EpisodeMotion, RobotBody, fit_body, motion_of

FEWEST_TO_JUDGE = 10
_FEWEST_IN_A_TASK, _MOST_WORKSPACES, _MOST_ATTEMPTS, _MOST_ROWS, _MOST_GAPS = 3, 12, 120, 300, 2
_FITTED_ON = 30
_AWAY = 0.2  # Of an episode's furthest reach.
_ARM_JOINTS, _PLACING_JOINTS = 7, 3
_NARROW = 0.1  # Of the joints' travel.
_LEAST_GAP, _BEYOND_CHANCE = 0.15, 1.3


@dataclass(frozen=True, eq=False)
class NamedMotion:
    """`labels` has what each channel is called, by its key."""

    motion: EpisodeMotion
    labels: Mapping[str, str]


@dataclass(frozen=True)
class PlacedAttempt:
    """`start` and `grasp` are values of the workspace's two `axes`. `name` is one that commands take."""

    episode: str
    name: str
    start: list[float]
    grasp: list[float]
    grasp_s: float


@dataclass(frozen=True)
class WorkspaceGap:
    """An empty ellipse `between` two attempts' grasps."""

    between: list[PlacedAttempt]
    centre: list[float]
    radii: list[float]


@dataclass(frozen=True)
class Workspace:
    """One robot's episodes of one task. Tasks with very few episodes are together under the task `None`.

    `attempts` is a sample of those that did not fail. Unless it `has_grasps`, their furthest reach stands in.
    """

    robot: str
    task: str | None
    episodes: int
    usable: int
    axes: list[str] = field(default_factory=list)
    has_grasps: bool = False
    is_narrow: bool = False
    attempts: list[PlacedAttempt] = field(default_factory=list)
    gaps: list[WorkspaceGap] = field(default_factory=list)

    @property
    def verb(self) -> str:
        return "grasp" if self.has_grasps else "reach"


def activities_of(table: EpisodeTable, fleet: Fleet) -> Ints:
    """A number for each robot and task, which is even where it stands for several small tasks."""
    pairs = fleet.codes * (len(table) + 1) + table.codes("task") + 1
    _, own, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return np.where(sizes[own] >= _FEWEST_IN_A_TASK, 2 * pairs + 1, 2 * fleet.codes)


def named_motion(episode: Episode) -> NamedMotion | None:
    if (motion := motion_of(episode)) is None:
        return None
    labels, step = {}, -(-len(motion.values) // _MOST_ROWS)
    for channel in motion.channels:
        stream, _, number = channel.key.rpartition(":")
        spec = episode.streams[stream].spec
        labels[channel.key] = spec.channel_name(int(number)) if spec.channels else f"{stream}[{number}]"
    return NamedMotion(replace(motion, values=motion.values[::step].copy(), rate_hz=motion.rate_hz / step), labels)


def find_workspaces(table: EpisodeTable, fleet: Fleet, motions: Mapping[int, NamedMotion]) -> list[Workspace]:
    """The largest first. `motions` is by row."""
    activities, tasks, found = activities_of(table, fleet), table.codes("task"), []
    is_failed = table.equals("outcome", "failure", "partial")
    groups = runs_of(table, activities, ~table.equals("regime", "play"))
    for rows in sorted(groups, key=len, reverse=True)[:_MOST_WORKSPACES]:
        is_one_task = tasks[rows[0]] >= 0 and (tasks[rows] == tasks[rows[0]]).all()
        task = table.groups("task").names[tasks[rows[0]]] if is_one_task else None
        workspace = Workspace(fleet.names[fleet.codes[rows[0]]], task, len(rows), int(table.is_usable[rows].sum()))
        own = {row: motions[row] for row in rows.tolist() if row in motions and not is_failed[row]}
        usual = Counter(tuple(one.motion.channels) for one in own.values()).most_common(1)
        alike = [(row, one) for row, one in own.items() if tuple(one.motion.channels) == usual[0][0]]
        found.append(_mapped(workspace, table, dict(alike[:: -(-len(alike) // _MOST_ATTEMPTS)])) if own else workspace)
    return found


def _mapped(workspace: Workspace, table: EpisodeTable, named: Mapping[int, NamedMotion]) -> Workspace:
    motions, labels = {row: one.motion for row, one in named.items()}, next(iter(named.values())).labels
    body = fit_body([*motions.values()][:: -(-len(motions) // _FITTED_ON)])
    if len(body.keys) < 2 or body.is_velocity:
        return workspace
    moments = _grasp_rows(body, motions)
    if not (has_grasps := 2 * len(moments) > len(motions)):
        moments = {row: int(_reach(body, motion).argmax()) for row, motion in motions.items()}
    starts, grasps = np.stack([motions[row].columns(body.keys)[[0, at]] for row, at in moments.items()], axis=1)
    shown = _axes([labels[key] for key in body.keys], grasps / body.scales)
    attempts = [
        PlacedAttempt(table.ids[row], table.name_of(row), start.tolist(), grasp.tolist(), at / motions[row].rate_hz)
        for (row, at), start, grasp in zip(moments.items(), starts[:, shown], grasps[:, shown], strict=True)
    ]
    scales, is_judged = np.array(body.scales)[shown], len(attempts) >= FEWEST_TO_JUDGE
    extent = float(np.diff(np.quantile(grasps[:, shown] / scales, [0.1, 0.9], axis=0), axis=0).max()) / 0.8
    return replace(
        workspace,
        axes=[labels[body.keys[number]] for number in shown],
        has_grasps=has_grasps,
        is_narrow=is_judged and extent < _NARROW,
        attempts=attempts,
        gaps=list(_gaps(attempts, scales * extent)) if is_judged and extent >= _NARROW else [],
    )


def _reach(body: RobotBody, motion: EpisodeMotion) -> Floats:
    pose = body.pose(motion)
    return np.asarray(np.linalg.norm(pose - pose[0], axis=1))


def _grasp_rows(body: RobotBody, motions: Mapping[int, EpisodeMotion]) -> dict[int, int]:
    """Each episode's first closing away from its start."""
    found: dict[int, int] = {}
    for gripper in body.grippers:
        moves = {key: [*swings(one.smoothed(gripper.level(one)))] for key, one in motions.items()}
        upwards = closes_upwards(gripper, motions.values(), is_alone=len(body.grippers) == 1)
        for key, own in moves.items():
            reach = _reach(body, motions[key])
            for row in (stop - 1 for way, _, stop in own if (way > 0) == upwards):
                if reach[row] > _AWAY * reach.max():
                    found[key] = min(row, found.get(key, row))
    return found


def _axes(labels: Sequence[str], grasps: Floats) -> list[int]:
    """The hand's x and y. Else the joint in which grasps differ most, and the one that adds most to that.

    A wrist turns the hand and does not place it. Where names do not tell, it is what follows an arm's first joints.
    """
    position = [[n for n, label in enumerate(labels) if words(label)[-1:] == (axis,)] for axis in "xy"]
    if all(len(found) == 1 for found in position):
        return [found[0] for found in position]
    is_wrist = np.array(["wrist" in words(label) for label in labels])
    if not 0 < is_wrist.sum() < len(labels) - 1:
        is_wrist = np.arange(len(labels)) % max(len(labels) // -(-len(labels) // _ARM_JOINTS), 2) >= _PLACING_JOINTS
    centred = grasps - np.median(grasps, axis=0)
    first = int(np.where(is_wrist, -1, np.abs(centred).mean(axis=0)).argmax())
    rest = centred - centred[:, [first]] @ np.linalg.lstsq(centred[:, [first]], centred, rcond=None)[0]
    is_wrist[first] = True
    return [first, int(np.where(is_wrist, -1, np.abs(rest).mean(axis=0)).argmax())]


def _gaps(attempts: Sequence[PlacedAttempt], size: Floats) -> Iterator[WorkspaceGap]:
    """The widest empty circles that two grasps span, if they are wider than an even scatter would leave."""
    places = np.array([one.grasp for one in attempts]) / size
    least = max(_LEAST_GAP, _BEYOND_CHANCE * np.sqrt(np.log(len(places)) / np.pi / len(places)))
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    has_company = (apart < least).sum(axis=1) > 2  # A stray grasp is no edge of the workspace.
    pairs = np.argwhere(np.triu(apart > 2 * least) & has_company & has_company[:, None])
    centres, radii = places[pairs].mean(axis=1), apart[*pairs.T] / 2
    is_open = np.linalg.norm(centres[:, None] - places, axis=2).min(axis=1) > radii - 1e-9
    for _ in range(_MOST_GAPS):
        if is_open.any():
            best = (radii * is_open).argmax()
            is_open &= np.linalg.norm(centres - centres[best], axis=1) > radii + radii[best]
            ends = [attempts[number] for number in pairs[best]]
            yield WorkspaceGap(ends, (centres[best] * size).tolist(), (radii[best] * size).tolist())
