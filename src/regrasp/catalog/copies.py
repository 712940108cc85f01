"""Which of a store's episodes are copies of one another: exact, trimmed, resampled or encoded again.

It goes by the stored signals, so it needs no check and no raw file. A large store keeps the answer in its catalog.

Two episodes are copies if:
    Their signals are equal: That is their states and actions, whatever their video.
    One repeats the other's motion: Their states, or without those their actions, overlap for 1 s and 30% of the shorter
        one, with the robot moving. Every channel agrees within 0.2% of its travel, plus its noise. The channels have
        the same order, and the same units or declared ones that were converted to SI.
    Their pictures agree: They have no moving signals, and their first cameras show the same course of brightness. This
        needs the gate, which `split create`, `split audit` and `purge` then run.
    They have the same video: The gate finds this by its hash. `split create` runs it if up to 2,000 episodes are
        unchecked, and warns if more are.
    Both are copies of a third: The dataset, the robot's name, the task and the order of ingest play no part.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from regrasp.align.choosing import main_streams
from regrasp.align.series import Array, fill_invalid
from regrasp.align.units import in_si, to_si
from regrasp.catalog.episode_table import EpisodeTable, Groups, Ints
from regrasp.catalog.fingerprints import LANDMARK_WIDTH, CopyFinder, Trajectory, find_landmarks
from regrasp.engine.pool import Failure, Pool
from regrasp.engine.spool import Spooled, SpoolFolder
from regrasp.model.channels import channel_words, is_force, is_velocity
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Role, Signal
from regrasp.store import landmarks, views
from regrasp.store.backends.base import Backend
from regrasp.store.landmarks import Sketch
from regrasp.store.lineage import Lineage
from regrasp.store.packs import read_signals
from regrasp.store.store import Snapshot

# Pictures have to be decoded to be compared, and only the gate does that.
_BY_PICTURES = """SELECT episode, evidence ->> 'original_id' AS original, check_name FROM findings
    WHERE check_name IN ('duplicate_video', 'near_duplicate') AND original IS NOT NULL"""
_MOST_CHANNELS = 256
_MANY_EPISODES = 1000  # Fewer are read before workers would have started.
_Name = TypeVar("_Name", int, str)


def find_twins(snapshot: Snapshot, progress: Progress = no_progress, workers: int | None = 1) -> list[list[str]]:
    """Sets of episodes that are copies of one another, or of one same episode. `workers` read many that are new."""
    lineage, rows = Lineage(snapshot), snapshot.unordered("episodes", ["id", "recording"])
    links = _links(snapshot.head, progress, workers)
    held = set(rows["id"].to_pylist())
    pairs = [(one, other) for one in held for other in links.get(one) or () if other in held]
    pairs += [
        (row["episode"], row["original"])
        for row in views.query(snapshot, _BY_PICTURES).to_pylist()
        if row["original"] in held and (row["check_name"] == "duplicate_video" or links.get(row["episode"]) is None)
    ]
    recordings = rows.drop_null()
    if len(recordings["recording"].unique()) < len(recordings):
        for ids in recordings.group_by("recording").aggregate([("id", "list")])["id_list"].to_pylist():
            pairs += [(ids[0], other) for other in ids[1:]]
    return _connected([(lineage.current(one), lineage.current(other)) for one, other in pairs])


def landmarks_of(episode: Episode) -> list[Array]:
    """What `copies_among` needs of an episode that is in no store."""
    return [find_landmarks(path) for path in _paths(episode)]


def copies_among(marks: Mapping[int, Sequence[Array]], load: Callable[[int], Episode]) -> list[list[int]]:
    """The same relation as `find_twins`, among numbered episodes. `load` reads one of them again."""
    owners = [(number, place) for number, own in marks.items() for place in range(len(own))]
    paths_of = lru_cache(maxsize=256)(lambda number: list(_paths(load(number))))
    finder = CopyFinder(lambda position: paths_of(owners[position][0])[owners[position][1]])
    matches = finder.match([marks[number][place] for number, place in owners]) if owners else ()
    return _connected([(owners[match.earlier][0], owners[match.later][0]) for match in matches])


def _connected(pairs: Sequence[tuple[_Name, _Name]]) -> list[list[_Name]]:
    names, ends = np.unique(np.array(pairs), return_inverse=True)
    ends, sets = ends.ravel(), dict[int, list[_Name]]()
    for name, root in zip(names.tolist(), components(len(names), ends[::2], ends[1::2]).tolist(), strict=True):
        sets.setdefault(root, []).append(name)
    return [members for members in sets.values() if len(members) > 1]


def _links(head: Snapshot, progress: Progress, workers: int | None) -> dict[str, list[str] | None]:
    """The episodes that each one repeats; `None` where it has no path to tell by."""
    rows = head.table("episodes", ["id", "pack"])
    ids, packs, commits = (rows[name].to_pylist() for name in ("id", "pack", "commit"))
    pack_of, commit_of = dict(zip(ids, packs, strict=True)), dict(zip(ids, commits, strict=True))
    if (links := landmarks.read_links(head, commit_of)) is not None:
        return links

    kept: dict[str, Spooled[list[Trajectory]] | None] = {}

    @lru_cache(maxsize=256)
    def paths_of(episode: str) -> list[Trajectory] | None:
        own = kept.get(episode)
        return own.load() if own else _stored_paths(head.backend, head.state.resolve(pack_of[episode]), episode)

    sketches = landmarks.read_sketches(head, commit_of)
    known, waiting = list(sketches), [episode for episode in commit_of if episode not in sketches]
    with Pool(workers if len(waiting) >= _MANY_EPISODES else 1) as pool:
        places = ((head.state.resolve(pack_of[episode]), episode) for episode in waiting)
        outcomes = pool.map(partial(_sketch, head.backend, pool.spool if waiting else None), places)
        for done, (episode, found) in enumerate(zip(waiting, outcomes, strict=True), 1):
            if isinstance(found, Failure):
                raise RegraspError(f"{episode}: cannot be compared with the others: {found.message}")
            if found is not None:
                sketches[episode], kept[episode] = Sketch(commit_of[episode], found[0], []), found[1]
            progress("Looking for copies", done, len(waiting))
        pool.close()
        _find_repeats(sketches, known, paths_of)
    landmarks.save_sketches(head, sketches)
    return {episode: sketch.repeats if sketch.landmarks else None for episode, sketch in sketches.items()}


def _find_repeats(
    sketches: Mapping[str, Sketch], known: Sequence[str], paths_of: Callable[[str], list[Trajectory] | None]
) -> None:
    """Fill in `repeats`. The sketches that are `known` come first, and have been compared with one another."""
    owners = [(episode, n) for episode, sketch in sketches.items() for n in range(len(sketch.landmarks))]
    marks = [sketches[episode].landmarks[n].reshape(-1, LANDMARK_WIDTH) for episode, n in owners]

    def load(number: int) -> Trajectory | None:
        episode, place = owners[number]
        own = paths_of(episode)
        return own[place] if own else None

    finder = CopyFinder(load)
    first_new = sum(len(sketches[episode].landmarks) for episode in known)
    if first_new < len(marks):
        finder.add(marks[:first_new])
        for match in finder.match(marks[first_new:]):
            sketches[owners[match.later][0]].repeats.append(owners[match.earlier][0])


def _stored_paths(backend: Backend, pack: str, episode: str) -> list[Trajectory] | None:
    with suppress(DamagedFileError):  # `verify` reports it, and it is tried again once it is healed.
        return list(_paths(read_signals(backend, pack, episode)))
    return None


def _sketch(
    backend: Backend, spool: SpoolFolder | None, place: tuple[str, str]
) -> tuple[list[Array], Spooled[list[Trajectory]] | None] | None:
    """The landmarks, and the paths set aside: the pairs to compare lie far apart, and a pack is slow to read so."""
    if (paths := _stored_paths(backend, *place)) is None:
        return None
    return [find_landmarks(path).ravel() for path in paths], spool.keep(paths) if spool else None


def _paths(episode: Episode) -> Iterator[Trajectory]:
    """The states, else the actions, as they are and in SI units.

    Where the clock is uneven, a copy may have kept either the times or the rows.
    """
    specs = {signal.spec.name: signal.spec for signal in episode.signals() if len(signal) > 1}
    for role in (Role.STATE, Role.ACTION):
        signals = [s for name in main_streams(specs, role) if isinstance(s := episode.streams[name], Signal)]
        if not signals:
            continue
        times_s, first = np.maximum.accumulate(signals[0].times_s), signals[0].times_ns
        is_si = all(in_si(unit)[1] == 1 for signal in signals for unit in set(signal.spec.channel_units))
        forms = [signals] if is_si else [signals, [*map(to_si, signals)]]
        tables = [np.hstack([_positions(signal, first) for signal in form])[:, :_MOST_CHANNELS] for form in forms]
        if np.ptp(tables[0], axis=0).any():
            yield from (Trajectory(times_s, values) for values in tables)
            steady_s = times_s[0] + np.arange(len(times_s)) / episode.manifest.rate_hz
            if episode.manifest.lead is None and np.abs(times_s - steady_s).max() > 0.1 / episode.manifest.rate_hz:
                yield from (Trajectory(steady_s, values) for values in tables)
            return


def _positions(signal: Signal, times_ns: Array) -> Array:
    """At those times, and without forces and measured velocities, which are mostly noise."""
    names = [channel_words(signal.spec, channel) for channel in range(min(signal.spec.width, _MOST_CHANNELS))]
    is_state = signal.spec.role is Role.STATE
    kept = [n for n, name in enumerate(names) if not (is_force(name) or (is_state and is_velocity(name)))]
    values = fill_invalid(signal.matrix[:, kept])
    if np.array_equal(signal.times_ns, times_ns):
        return values
    return Trajectory(np.maximum.accumulate(signal.times_ns), values).at(times_ns)


def twin_groups(table: EpisodeTable, twins: list[list[str]]) -> Groups:
    found = [(table.row_of[one], code) for code, ids in enumerate(twins) for one in ids if one in table.row_of]
    rows, codes = np.array(found, np.int64).reshape(-1, 2).T
    return Groups([ids[0] for ids in twins], rows, codes)


def components(count: int, one: Ints, other: Ints) -> Ints:
    """For each of `count` nodes, the lowest node that the links from `one` to `other` connect it with."""
    roots = np.arange(count)
    while (apart := roots[one] != roots[other]).any():
        ends = roots[one[apart]], roots[other[apart]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
