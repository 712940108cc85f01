"""What people have said of a store's episodes, beside what was proposed for them before."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.phases import as_proposed, corrected, phase_spans, read_marks
from regrasp.formats.control import Stretch
from regrasp.proposals.checking import MODES, OUTCOMES, PHASES, Proposal, Standing, Subject, standing
from regrasp.proposals.timelines import agree
from regrasp.store import annotations
from regrasp.store.adoption import ADOPTED
from regrasp.store.annotations import KIND, PROPOSALS, Label
from regrasp.store.store import Snapshot

OUTCOME, MODE = "proposed_outcome", "proposed_failure_mode"
FAILURE_GROUP, TAKEOVER_GROUP = "failure_group", "takeover_group"
MOMENT, FAILURE_PHASE, DOUBT_AT = "failure_s", "failure_phase", "phase_doubt_s"
READ_COMMIT = "commit "
_SAME_PHASE_EXAMPLES, _SHARE_OF_FULLEST = 3, 0.5


@dataclass(frozen=True)
class Group:
    """Like failures or takeovers. `members` are episodes, each with a moment, and the first is the most typical."""

    name: str
    key: str
    members: Sequence[tuple[str, float]]


class Evidence:
    """A proposal stays as it was once a person has labelled its episode, so that the two can be compared.

    Attributes:
        outcomes, modes: Without those that were adopted unseen, which check nothing and teach nothing.
        adopted: The outcome of each episode that has such a one.
    """

    def __init__(self, snapshot: Snapshot, table: EpisodeTable, ids: Collection[str]) -> None:
        self.table, self.marks = table, read_marks(snapshot, ids)
        self.proposals = annotations.read_set(snapshot, PROPOSALS, episodes=ids)
        versions = snapshot.versions(KIND, PROPOSALS) if self.proposals else ()
        self._made_from = {row["version"]: _made_from(row) for row in versions}
        self.durations = dict(zip(table.ids, table.values("duration_s"), strict=True))
        self.outcomes, self.adopted = _known_and_adopted(table, "outcome")
        self.modes, _ = _known_and_adopted(table, "failure_mode")

    def name(self, episode: str) -> str:
        return self.table.name_of(self.table.row_of[episode])

    def whole(self, episode: str) -> Mapping[str, Any]:
        labels = self.proposals.get(episode)
        return labels[0].values if labels and labels[0].is_whole else {}

    def seen(self, episode: str) -> list[Label]:
        """The phases that were proposed without the person's marks, though a refit may have been saved after them."""
        spans = as_proposed(self.proposals.get(episode, ()))
        is_seen = episode in self.marks and all(
            self._made_from[x.version or 0] < self.marks[episode].commit for x in spans
        )
        return spans if is_seen else []

    def examples(self, ids: Sequence[str]) -> dict[str, list[Stretch]]:
        """The newest first. A few spans with nothing around them are no example, unless the examples are all so."""
        marked = sorted((one for one in ids if one in self.marks), key=lambda one: (-self.marks[one].commit, one))
        spans = {one: corrected(phase_spans(self.seen(one)), self.marks[one].spans) for one in marked}
        covered = {one: min(sum(x.end_s - x.start_s for x in spans[one]) / self.durations[one], 1) for one in marked}
        least = _SHARE_OF_FULLEST * max(covered.values(), default=0)
        has_several = any(len({span.name for span in own}) > 1 for own in spans.values())
        if not has_several:
            return spans if len(spans) >= _SAME_PHASE_EXAMPLES else {}
        return {one: own for one, own in spans.items() if covered[one] >= least}

    def checks(self, subject: Subject, ids: Sequence[str]) -> dict[str, Proposal]:
        found, examples = {}, self.examples(ids) if subject is PHASES else {}
        for episode in ids:
            whole, is_right = self.whole(episode), None
            doubt, confidence, check = (whole.get(key) for key in subject.keys)
            if subject is OUTCOMES and self.outcomes[episode]:
                is_right = (self.outcomes[episode] == "success") == (whole.get(OUTCOME) == "success")
            elif subject is MODES and self.modes[episode]:
                is_right = self.modes[episode] == whole.get(MODE)
            elif episode in examples:
                is_right = agree(phase_spans(as_proposed(self.proposals.get(episode, ()))), examples[episode])
            if isinstance(doubt, int | float) and isinstance(confidence, int | float):
                found[episode] = Proposal(doubt, confidence, str(check) if check else None, is_right)
        return found

    def standing(self, subject: Subject, ids: Sequence[str]) -> Standing | None:
        labelled = len(self.examples(ids)) if subject is PHASES else sum(bool(self.outcomes[one]) for one in ids)
        return standing(checks, labelled) if (checks := self.checks(subject, ids)) else None

    def groups(self, ids: Sequence[str]) -> list[Group]:
        """The largest first. A group is named after its most typical member."""
        members: dict[tuple[str, str], list[tuple[str, float]]] = {}
        for label in (label for episode in ids for label in self.proposals.get(episode, ())):
            for key in (key for key in (FAILURE_GROUP, TAKEOVER_GROUP) if key in label.values):
                time_s = label.values.get(MOMENT, self.durations[label.episode]) if label.is_whole else label.start_s
                members.setdefault((label.values[key], key), []).append((label.episode, time_s or 0))
        found = [
            Group(name, key, sorted(own, key=lambda member: name != group_name(key, member[0], member[1])))
            for (name, key), own in members.items()
        ]
        return sorted(found, key=lambda group: (-len(group.members), group.name))


def _made_from(version: Mapping[str, Any]) -> int:
    """The commit that a version of the proposals had read."""
    cited = (text.removeprefix(READ_COMMIT) for text in version["document"]["inputs"][:1])
    return next((int(text) for text in cited if text.isdecimal()), version["commit"])


def _known_and_adopted(table: EpisodeTable, key: str) -> tuple[dict[str, str | None], dict[str, str]]:
    values = dict(zip(table.ids, table.values(key), strict=True))
    marks = zip(table.ids, table.values(ADOPTED[key]), strict=True)
    adopted = {episode: mark for episode, mark in marks if mark and mark == values[episode]}
    return values | dict.fromkeys(adopted), adopted


def group_name(key: str, episode: str, time_s: float) -> str:
    return f"f{episode[3:9]}" if key == FAILURE_GROUP else f"t{episode[3:9]}-{round(time_s)}"
