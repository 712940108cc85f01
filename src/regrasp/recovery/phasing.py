"""Finding the phases of a store's episodes, task by task."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.parts import held_out_by_any
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.control import PHASE, Stretch
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import some_of
from regrasp.recovery.motion import EpisodeMotion, motion_of
from regrasp.recovery.phases import Phase, Script, find_phases, fit_script, phase_before
from regrasp.recovery.signals import measure_signals
from regrasp.store.episodes import StoredEpisode, stored_refs
from regrasp.store.lineage import episode_rows
from regrasp.store.objects import sha256_of
from regrasp.store.store import Change, Snapshot, Store, to_json
from regrasp.store.vocabulary import join_words, vocabulary_of

KIND = "phases"
_FITTED_ON = 60
_FEWEST_GOOD = 3
_MOST_STATE_VALUES = 64
_GUIDES, _GUIDE_MOMENTS, _NEIGHBOURS = 20, 100, 5


@dataclass(frozen=True)
class Task:
    """The episodes of one instruction on one robot. Once a phase has a name, the script no longer changes."""

    key: str
    task: str
    embodiment: str | None
    is_play: bool
    ids: Sequence[str]
    script: Script | None = None
    names: Mapping[int, str] = field(default_factory=dict)

    def title(self, number: int) -> str:
        return self.names.get(number) or (self.script.describe(number) if self.script else "")

    def save(self, change: Change) -> None:
        assert self.script
        document = {"script": asdict(self.script), "names": {str(n): name for n, name in self.names.items()}}
        saved = change.base.document(KIND, self.key)
        if saved is None or to_json(saved["document"]) != to_json(document):
            change.add_document(KIND, self.key, document)


@dataclass(frozen=True)
class MeasuredPhases:
    """For each moment that was asked for, `states` has the body's channels, and `places` is its `RobotBody.place`.

    `grasps` and `releases` are named after their arms.
    """

    phases: Sequence[Phase]
    signals: Mapping[str, Any]
    states: Sequence[Sequence[float]]
    places: Sequence[Sequence[float]] = ()
    grasps: Sequence[Stretch] = ()
    releases: Sequence[Stretch] = ()


class PhaseFinder:
    """`table` is the whole store's, so that a selection is numbered as its task is."""

    def __init__(self, snapshot: Snapshot, table: EpisodeTable, pool: Pool, progress: Progress) -> None:
        self._snapshot, self._table, self._pool, self._progress = snapshot, table, pool, progress
        self._is_fragment = table.equals("correction_only", "true")
        self._flaws = (
            table.mask_of(held_out_by_any(snapshot)),
            self._is_fragment,
            table.equals("verdict", "reject"),
            table.equals("outcome", "failure", "partial"),
            table.equals("regime", "intervention"),
        )
        self.skipped: dict[str, str] = {}

    def tasks(self, wanted: Collection[str], *, refit: bool = False) -> list[Task]:
        """The tasks that have any of `wanted`, each with its script unless no episode's motion can be read."""
        tasks = [
            task for task in tasks_of(self._snapshot, self._table) if any(episode in wanted for episode in task.ids)
        ]
        saved = {task.key: row["document"] for task in tasks if (row := self._snapshot.document(KIND, task.key))}
        named = {key: document for key, document in saved.items() if document["names"] and not refit}
        examples = {task.key: self._examples(task) for task in tasks if task.key not in named}
        refs = self._refs([episode for ids in examples.values() for episode in ids])
        outcomes = self._run("Learning phases", _motion, list(refs.values()))
        for position, task in enumerate(tasks):
            if task.key in named:
                names = {int(number): name for number, name in named[task.key]["names"].items()}
                script = TypeAdapter(Script).validate_python(named[task.key]["script"])
                tasks[position] = replace(task, script=script, names=names)
            elif motions := [found for _ in examples[task.key] if isinstance(found := next(outcomes), EpisodeMotion)]:
                tasks[position] = replace(task, script=fit_script(motions))
        return tasks

    def measure(self, tasks: Sequence[Task], moments: Mapping[str, Sequence[float]]) -> dict[str, MeasuredPhases]:
        """The episodes in `moments`. Those that cannot be measured are noted in `skipped`."""
        chosen = {episode: task for task in tasks for episode in task.ids if episode in moments}
        refs, found = self._refs(list(chosen)), {}
        jobs = [(refs[e], task.script, self._has_phases(e, task), moments[e]) for e, task in chosen.items()]
        for episode, outcome in zip(chosen, self._run("Annotating", _measure, jobs), strict=True):
            if isinstance(outcome, MeasuredPhases):
                found[episode] = outcome
            else:
                self.skipped[episode] = outcome.message if isinstance(outcome, Failure) else outcome
        return found

    def locate(
        self, tasks: Sequence[Task], measured: Mapping[str, MeasuredPhases], ids: Collection[str]
    ) -> dict[str, int]:
        """The phase at each lone correction's first moment: that of the nearest states in its task's whole episodes."""
        found, wanted, durations = {}, measured.keys() & set(ids), self._table.values("duration_s")
        shares = (np.arange(_GUIDE_MOMENTS) + 0.5) / _GUIDE_MOMENTS
        for task in (task for task in tasks if task.script and not task.script.body.is_velocity):
            own = [episode for episode in task.ids if episode in wanted]
            guides = [e for e in self._examples(task) if self._has_phases(e, task) and e not in wanted] if own else []
            moments = {e: (shares * durations[self._table.row_of[e]]).tolist() for e in guides[:_GUIDES]}
            guide_phases = self.measure([task], moments) if moments else {}
            numbers = [
                phase_before(one.phases, time_s) or 1 for e, one in guide_phases.items() for time_s in moments[e]
            ]
            places = np.array([place for one in guide_phases.values() for place in one.places])
            for episode in own if places.size else ():
                distances = np.linalg.norm(places - measured[episode].places[0], axis=1)
                votes = Counter(numbers[row] for row in np.argsort(distances, kind="stable")[:_NEIGHBOURS])
                found[episode] = votes.most_common(1)[0][0]
        return found

    def _has_phases(self, episode: str, task: Task) -> bool:
        """A correction that was saved alone starts anywhere in its task."""
        return not task.is_play and not self._is_fragment[self._table.row_of[episode]]

    def _examples(self, task: Task) -> list[str]:
        """The cleanest that there are enough of, spread over the task."""
        table, rows = self._table, np.array([self._table.row_of[episode] for episode in task.ids])
        for is_unfit in self._flaws:
            if np.count_nonzero(~is_unfit[rows]) >= min(_FEWEST_GOOD, (len(rows) + 1) // 2):
                rows = rows[~is_unfit[rows]]
        return sorted(table.ids[row] for row in rows)[:_FITTED_ON]  # IDs are hashes, so the first are a fair sample.

    def _refs(self, ids: Sequence[str]) -> dict[str, StoredEpisode]:
        refs = stored_refs(self._snapshot, ids)
        return {episode: refs[episode] for episode in ids}

    def _run(self, stage: str, function: Any, items: Sequence[Any]) -> Iterator[Any]:
        if items:
            self._progress(stage, 0, len(items))
        for done, outcome in enumerate(self._pool.map(function, items), 1):
            self._progress(stage, done, len(items))
            yield outcome


def tasks_of(snapshot: Snapshot, table: EpisodeTable) -> Iterator[Task]:
    groups, streams = defaultdict(list), episode_rows(snapshot, table.ids, ["streams"])
    columns = table.ids, table.values("task"), table.values("embodiment"), table.equals("regime", "play").tolist()
    for episode, task, embodiment, is_play in zip(*columns, strict=True):
        layout = sorted(
            (s["name"], s["shape"]) for s in streams[episode]["streams"] if s["role"] in ("state", "action")
        )
        groups["" if is_play else task or "", embodiment, is_play, to_json(layout)].append(episode)
    for identity, ids in groups.items():
        yield Task(sha256_of(to_json(identity).encode())[:16], identity[0], identity[1], identity[2], ids)


def with_phase_names(tasks: Sequence[Task], names: Mapping[int, str], store: Store) -> Task:
    """New words join the vocabulary."""
    if len(tasks) > 1:
        raise RegraspError(
            f"--name is for one task on one robot, and {len(tasks)} are selected: "
            f"{some_of(repr(task.task) for task in tasks)}. Choose with --where."
        )
    task, terms = tasks[0], {}
    count = task.script.count if task.script and not task.is_play else 0
    for number in (number for number in names if not 1 <= number <= count):
        raise RegraspError(f"--name {number}: {task.task!r} has {count} phases. `regrasp annotate` lists them.")

    def join(change: Change) -> None:
        for number, name in names.items():
            term = join_words(change, {PHASE: name})[PHASE]
            terms[number] = vocabulary_of(change).accept(PHASE, term)

    store.commit("vocab", join)
    return replace(task, names={**task.names, **terms})


def _motion(ref: StoredEpisode) -> EpisodeMotion | None:
    return motion_of(ref.load())


def _measure(job: tuple[StoredEpisode, Script | None, bool, Sequence[float]]) -> MeasuredPhases | str:
    ref, script, has_phases, moments = job
    motion = _motion(ref)
    if motion is None or script is None:
        return "it has no states or actions, or too few samples of them"
    if not script.body.fits(motion):
        return "it lacks channels that its task's phases were found in"
    phases = find_phases(script, motion) if has_phases else []
    rows = [min(round(moment * motion.rate_hz), len(motion.values) - 1) for moment in moments]
    states = motion.columns(script.body.keys[:_MOST_STATE_VALUES])[rows].tolist()
    places = script.body.place(motion)[rows].tolist() if rows else []
    moves: dict[bool, list[Stretch]] = {True: [], False: []}
    for which, move in script.hand_moves(motion):
        # Labels at one place merge, so each arm's span ends a millisecond before that of the arm before.
        end_s = min(move.stop / motion.rate_hz, motion.duration_s) - which / 1000
        arm = script.body.grippers[which].name.removesuffix(" gripper")
        moves[move.is_grasp].append(Stretch(move.first / motion.rate_hz, end_s, arm))
    return MeasuredPhases(phases, measure_signals(script, motion, phases), states, places, moves[True], moves[False])
