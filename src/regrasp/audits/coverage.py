"""Where the robot starts and where it goes, from a sample of the episodes' states."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from regrasp.audits.common import Diagnosis, Section, runs_of, without_doubted
from regrasp.audits.robots import Fleet
from regrasp.catalog.episode_table import EpisodeTable, Floats, Ints, Mask
from regrasp.model.channels import channel_words, is_force, is_velocity
from regrasp.model.episode import Episode
from regrasp.model.stream import Role

SAMPLE = 600
_STEPS = 48
_MOST_CHANNELS = 256
_FORCE_WORDS = {"effort", "efforts", "torque", "torques", "tau", "force", "wrench", "load", "current"}
_DIRECTIONS, _BINS, _MAP_BINS = 3, 8, 28
_MOST_ROBOTS = 4
_NARROW_STARTS = 0.05


@dataclass(frozen=True, eq=False)
class PoseTrack:
    """`poses` has the state's positions at even steps through an episode. Forces are from their value at its start."""

    channels: tuple[str, ...]
    poses: Floats
    usual_force: float
    peak_force: float


@dataclass(frozen=True)
class StateMap:
    """The cells that tasks and play visit along the two main directions, and the starts there, from 0 to 1."""

    bins: int
    task: list[list[int]]
    play: list[list[int]]
    starts: list[list[float]]


@dataclass(frozen=True)
class RobotCoverage:
    """`start_spread` is the share of a typical joint's range that the starts span."""

    embodiment: str
    episodes: int
    play_episodes: int
    channels: int
    variance_share: float
    cells: int
    visited: int
    added_by_play: int | None
    start_cells: int
    start_spread: float
    map: StateMap


@dataclass(frozen=True)
class Coverage:
    sample: int
    robots: list[RobotCoverage]


def choose_sample(table: EpisodeTable, activities: Ints) -> Ints:
    """IDs are hashes, so the lowest are a fair sample that changes little as the store grows.

    Operators, robots, tasks and play take turns, so that a small group is seen too.
    """
    lots = np.argsort(np.argsort(np.array(table.ids)))
    groups = np.where(table.equals("regime", "play"), 0, table.codes("operator") + 2)
    turns = np.full(len(table), np.inf)
    kinds = activities * (groups.max() + 1) + groups
    for rows in runs_of(table, kinds, without_doubted(table, ~table.equals("verdict", "reject"), activities)):
        turns[rows[np.argsort(lots[rows])]] = np.arange(len(rows))
    chosen = np.lexsort((lots, turns))[:SAMPLE]
    return np.asarray(chosen[np.isfinite(turns[chosen])])


def track_of(episode: Episode) -> PoseTrack:
    names, poses, forces = [], [np.zeros((_STEPS, 0))], []
    for signal in episode.signals(Role.STATE, Role.OTHER):
        if len(signal) < 2 or signal.spec.width > _MOST_CHANNELS:
            continue
        words, matrix = [channel_words(signal.spec, n) for n in range(signal.spec.width)], signal.matrix
        if signal.spec.role is Role.STATE:
            channels = [n for n, own in enumerate(words) if not is_force(own) and not is_velocity(own)]
            names += [f"{signal.spec.name}[{n}]" for n in channels]
            poses.append(matrix[np.linspace(0, len(matrix) - 1, _STEPS).astype(int)][:, channels])
        if channels := [n for n, own in enumerate(words) if own & _FORCE_WORDS]:
            forces.append(np.linalg.norm(np.nan_to_num(matrix[:, channels] - matrix[0, channels]), axis=1))
    usual, peak = (float(forces[0].mean()), float(np.quantile(forces[0], 0.99))) if forces else (np.nan, np.nan)
    return PoseTrack(tuple(names), np.hstack(poses), usual, peak)


def audit_coverage(table: EpisodeTable, tracks: Mapping[int, PoseTrack], fleet: Fleet) -> Section[Coverage]:
    """`tracks` is by row. Each robot is measured alone, against what its own episodes reach."""
    robots, is_play = defaultdict(list), table.equals("regime", "play")
    for row, track in tracks.items():
        if track.channels and np.isfinite(track.poses).all():
            robots[fleet.names[fleet.codes[row]], track.channels].append(row)
    largest = sorted(robots.items(), key=lambda item: -len(item[1]))[:_MOST_ROBOTS]
    found = [
        robot
        for (embodiment, _), rows in largest
        if len(rows) > 2 and (robot := _cover(embodiment, np.stack([tracks[row].poses for row in rows]), is_play[rows]))
    ]
    return Section(Coverage(sample=len(tracks), robots=found), list(_diagnose(found)))


def _cover(embodiment: str, poses: Floats, is_play: Mask) -> RobotCoverage | None:
    """Channels are scaled to their range and turned to their main directions, where a grid counts what is visited.

    The grid spans only what was visited, so it compares parts of one audit, and not two audits.
    """
    low, high = np.quantile(poses.clip(-1e30, 1e30), [0.005, 0.995], axis=(0, 1))
    scaled = ((poses - low) / np.where(high > low, high - low, np.inf)).clip(0, 1)
    is_smooth = np.square(np.diff(scaled, axis=1)).mean(axis=(0, 1)) < scaled.var(axis=(0, 1))  # Noise alone is not.
    if is_smooth.sum() < 2:
        return None
    scaled = scaled[..., is_smooth]
    centred = scaled - scaled.mean(axis=(0, 1))
    variances, directions = np.linalg.eigh(np.cov(centred.reshape(-1, centred.shape[-1]).T))
    turned = centred @ directions[:, ::-1][:, :_DIRECTIONS]
    places = (turned - turned.min(axis=(0, 1))) / (np.ptp(turned, axis=(0, 1)) + 1e-9)
    cells = (places * _BINS).astype(int) @ _BINS ** np.arange(places.shape[-1])
    task, play = (set(cells[chosen].ravel().tolist()) for chosen in (~is_play, is_play))
    starts = ~is_play if (~is_play).any() else is_play
    flat = (places[..., :2] * _MAP_BINS).astype(int)
    return RobotCoverage(
        embodiment=embodiment,
        episodes=int((~is_play).sum()),
        play_episodes=int(is_play.sum()),
        channels=int(is_smooth.sum()),
        variance_share=float(variances[-_DIRECTIONS:].sum() / variances.sum()),
        cells=_BINS ** places.shape[-1],
        visited=len(task),
        added_by_play=len(play - task) if play else None,
        start_cells=len(set(cells[starts, 0].tolist())),
        start_spread=float(np.median(np.diff(np.quantile(scaled[starts, 0], [0.05, 0.95], axis=0), axis=0))),
        map=StateMap(
            bins=_MAP_BINS,
            task=np.unique(flat[~is_play].reshape(-1, 2), axis=0).tolist(),
            play=np.unique(flat[is_play].reshape(-1, 2), axis=0).tolist(),
            starts=places[starts, 0, :2].round(3).tolist(),
        ),
    )


def _diagnose(robots: list[RobotCoverage]) -> Iterator[Diagnosis]:
    for robot in robots:
        if robot.start_spread < _NARROW_STARTS and robot.episodes >= 10:
            yield Diagnosis(
                "one_start_pose",
                f"On {robot.embodiment}, every episode starts in nearly the same pose. If the policy will start "
                "from other poses too, record some that do.",
                is_problem=False,
            )
