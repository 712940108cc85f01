"""Making the next version of the set `proposals`, task by task."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.phases import EpisodePhases, named_phases
from regrasp.catalog.recorded import Happenings
from regrasp.engine.pool import Pool
from regrasp.model.progress import Progress
from regrasp.model.wording import some_of
from regrasp.proposals.checking import OUTCOMES, PHASES, Standing
from regrasp.proposals.evidence import READ_COMMIT, Evidence, Group
from regrasp.proposals.reading import TrajectoryReader
from regrasp.proposals.timelines import MOST_PHASES, usual_order
from regrasp.recovery.phasing import Task
from regrasp.store import annotations
from regrasp.store.annotations import PROPOSALS, Label, Labels, Provenance
from regrasp.store.store import Change, Snapshot

KIND = "proposing"


@dataclass(frozen=True)
class Wishes:
    """What is asked for beside phases from signals. A task remembers it."""

    pictures: bool = False
    outcomes: bool = False


@dataclass(frozen=True)
class TaskProposals:
    """Where a task's labels stand. `example` is one of its episodes, and `notes` say what to mark next."""

    task: str
    example: str
    episodes: int
    wishes: Wishes
    names: Sequence[str]
    phases: Standing | None
    outcomes: Standing | None
    groups: Sequence[Group]
    notes: Sequence[str] = ()


def summarise(snapshot: Snapshot, evidence: Evidence, task: Task, notes: Sequence[str] = ()) -> TaskProposals:
    examples = evidence.examples(task.ids)
    if partial := [evidence.name(one) for one in task.ids if one in evidence.marks and one not in examples]:
        notes = [*notes, f"Too little is marked in episode {some_of(partial)} for an example. Mark all its phases."]
    phases, outcomes = (evidence.standing(subject, task.ids) for subject in (PHASES, OUTCOMES))
    names, wishes = usual_order([*examples.values()]), _remembered(snapshot, task)
    return TaskProposals(
        task.task, task.ids[0], len(task.ids), wishes, names, phases, outcomes, evidence.groups(task.ids), notes
    )


class Proposer:
    """Attributes:
    phases: As they will stand, for the episodes whose tasks have examples.
    notes: By the task's key.
    """

    def __init__(self, snapshot: Snapshot, table: EpisodeTable, tasks: Sequence[Task]) -> None:
        self._snapshot, self._tasks = snapshot, [task for task in tasks if not task.is_play]
        self._evidence = Evidence(snapshot, table, [episode for task in self._tasks for episode in task.ids])
        self._labels: Labels = {episode: [] for episode in self._evidence.proposals}
        self._wishes: dict[str, Wishes] = {}
        self._inputs: list[str] = []
        self.phases: dict[str, EpisodePhases] = {}
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.skipped: dict[str, str] = {}

    def run(
        self, asked: Mapping[str, bool], happenings: Mapping[str, Happenings], pool: Pool, progress: Progress
    ) -> None:
        """`asked` has the wishes that were given. Recorded phases and lone corrections get no proposed phases."""
        evidence, table = self._evidence, self._evidence.table
        fragments = set(table.ids_at(table.equals("correction_only", "true")))
        for task in self._tasks:
            wishes = self._wishes[task.key] = replace(_remembered(self._snapshot, task), **asked)
            whole = [one for one in task.ids if one not in fragments]
            open_ids = [one for one in whole if one in evidence.marks or not happenings.get(one, Happenings()).phases]
            examples, notes = evidence.examples(open_ids), self.notes[task.key]
            if (count := len(usual_order([*examples.values()]))) > MOST_PHASES:
                notes.append(
                    f"Its examples have {count} phases, and at most {MOST_PHASES} are carried. Use fewer names."
                )
                examples = {}
            if not (examples or wishes.outcomes):
                continue
            reader = TrajectoryReader(self._snapshot, task, pool, progress)
            if reader.body is None and not wishes.pictures:
                notes.append("No state or action of it moves, so nothing is proposed without --pictures.")
                continue
            from regrasp.proposals.outcomes import outcome_examples, propose_outcomes  # scikit-learn is slow to import.
            from regrasp.proposals.phases import MOST_EXAMPLES, propose_phases

            if examples:
                self._add(propose_phases(reader, evidence, open_ids, notes, wishes.pictures))
                own = {episode: self._labels[episode] for episode in open_ids if episode in self._labels}
                self.phases |= named_phases(self._snapshot, own, evidence.marks)
                self.skipped |= reader.skipped
                self._inputs += [f"phases of {one} in {evidence.marks[one].source}" for one in examples][:MOST_EXAMPLES]
            if wishes.outcomes:
                if wishes.pictures:
                    reader.embed(task.ids, notes, throughout=reader.pictures is not None)
                self._add(propose_outcomes(reader, evidence, task.ids, happenings, self.phases, notes))
                self._inputs += [f"outcome of {episode}" for episode in outcome_examples(evidence, task.ids)]
                self.skipped |= reader.skipped

    def save(self, change: Change) -> int | None:
        for task in self._tasks:
            if self._wishes[task.key] != _remembered(change.base, task):
                change.add_document(KIND, task.key, asdict(self._wishes[task.key]))
        inputs = [f"{READ_COMMIT}{self._snapshot.commit}", *self._inputs]
        provenance = Provenance(f"regrasp annotate {__version__}", "model", inputs, "from examples")
        return annotations.write_version(change, PROPOSALS, self._labels, provenance)

    def summaries(self, saved: Snapshot) -> list[TaskProposals]:
        """Of the tasks that have anything to tell, once `saved` holds the new version."""
        told = self._evidence.marks.keys() | self._labels.keys()
        tasks = [task for task in self._tasks if self.notes[task.key] or not told.isdisjoint(task.ids)]
        evidence = Evidence(saved, self._evidence.table, [one for task in tasks for one in task.ids]) if tasks else None
        return [summarise(saved, evidence, task, self.notes[task.key]) for task in tasks if evidence]

    def _add(self, labels: Iterable[Label]) -> None:
        by_episode = defaultdict(list)
        for label in labels:
            by_episode[label.episode].append(label)
        for episode, own in by_episode.items():
            merged = annotations.merged(self._labels.get(episode, []), own)
            # A span that stays keeps its version, which shows that it was there before a person's mark.
            kept = {(x.place, repr(x.values)): x for x in own if x.version}
            self._labels[episode] = [kept.get((x.place, repr(x.values)), x) for x in merged]


def _remembered(snapshot: Snapshot, task: Task) -> Wishes:
    row = snapshot.document(KIND, task.key)
    return Wishes(**row["document"]) if row else Wishes()
