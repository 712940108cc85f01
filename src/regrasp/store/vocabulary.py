"""The terms that labels may use. A term is added, retired or mapped forward; its meaning never changes."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from regrasp.model.validation import adapter
from regrasp.model.wording import some_of, suggestion
from regrasp.store.errors import LabelError, StoreError
from regrasp.store.store import Change, Snapshot

KIND, NAME = "vocabulary", "terms"

_OPEN_KEYS = ("phase", "failure_mode", "takeover_reason")
_SLIP_LIKENESS = 0.88
_STARTER = {
    "outcome": {
        "success": "The task was completed",
        "partial": "Some of the task's steps were completed",
        "failure": "The task was not completed",
    },
    "failure_mode": {
        "missed_grasp": "The gripper closed without holding the object",
        "slip": "The object moved in the gripper, but stayed in it",
        "drop": "The object left the gripper before it was meant to",
        "collision": "The robot or its load hit something",
        "misplacement": "The object was released in the wrong place or pose",
        "misalignment": "Parts that had to fit did not line up",
        "wrong_object": "The robot handled another object than the one named",
        "stall": "The robot stopped making progress",
        "timeout": "The time ran out while the robot was still making progress",
        "safety_stop": "A limit or an emergency stop ended the attempt",
        "hardware_fault": "A part of the rig failed",
    },
    "takeover_reason": {
        "imminent_collision": "The robot was about to hit something",
        "missed_grasp": "A grasp had failed or was about to",
        "dropped_object": "The object had been dropped",
        "off_course": "The robot was moving away from the goal",
        "wrong_object": "The robot was going for another object",
        "stalled": "The robot had stopped making progress",
        "needs_precision": "The step needed finer motion than the policy showed",
        "accidental": "The takeover was not meant",
    },
    "phase": {
        "idle": "Nothing moves",
        "approach": "Moving towards the object",
        "grasp": "Closing on the object",
        "lift": "Raising the object",
        "transport": "Carrying the object",
        "align": "Lining up with the goal",
        "place": "Setting the object down or inserting it",
        "release": "Letting go",
        "retreat": "Moving away",
        "recover": "Undoing a mistake",
        "reset": "Preparing the scene for the next attempt",
    },
}


@dataclass(frozen=True)
class Term:
    meaning: str
    retired: bool = False
    maps_to: str | None = None


@dataclass(frozen=True)
class Vocabulary:
    """`terms` has the terms of each label key that it governs; other keys take any value."""

    version: int
    terms: Mapping[str, Mapping[str, Term]]

    def accept(self, key: str, value: object) -> str:
        """The term in its own spelling, if it is in use."""
        term = spelling(str(value))
        found = self._term(key, term)
        if found.retired:
            instead = f"Use {self.forward(key, term)}." if found.maps_to else suggestion(term, self.in_use(key))
            raise LabelError(f"{key} {term} is retired. {instead}")
        return term

    def forward(self, key: str, term: str) -> str:
        """What a label with `term` counts as today."""
        while (found := self.terms.get(key, {}).get(term)) and found.maps_to:
            term = found.maps_to
        return term

    def words(self, key: str, term: str) -> str:
        """As a person wrote it, which `join_words` keeps as the meaning. Any other term has spaces for underscores."""
        found = self.terms[key].get(term)
        return found.meaning if found and term_for(found.meaning) == term else term.replace("_", " ")

    def in_use(self, key: str) -> list[str]:
        return [name for name, term in self.terms[key].items() if not term.retired]

    def added(self, key: str, name: str, meaning: str, *, new_key: bool = False) -> "Vocabulary":
        term = spelling(name)
        if not new_key:
            self._require_key(key)
        if not re.fullmatch(r"\w{1,64}", term) or not meaning.strip():
            raise LabelError(
                f"{name!r}: a term needs a meaning, and a name of up to 64 letters, digits and underscores."
            )
        existing = self.terms.get(key, {}).get(term)
        if existing and existing != Term(meaning):
            raise LabelError(
                f"{key} {term} {'was retired, and meant' if existing.retired else 'already means'} "
                f"{existing.meaning!r}, and terms are never redefined. Add a new term, and map this one to it."
            )
        return self._with(key, term, Term(meaning))

    def retired(self, key: str, name: str, maps_to: str | None = None) -> "Vocabulary":
        self._require_key(key)
        term = spelling(name)
        found, target = self._term(key, term), None if maps_to is None else self.accept(key, maps_to)
        if target == term:
            raise LabelError(f"{key} {term} cannot be mapped to itself. Name another term.")
        if found.maps_to and found.maps_to != target:
            raise LabelError(f"{key} {term} is already mapped to {found.maps_to}, and that stays. Map that one onward.")
        return self._with(key, term, replace(found, retired=True, maps_to=target))

    def _with(self, key: str, name: str, term: Term) -> "Vocabulary":
        return replace(self, terms={**self.terms, key: {**self.terms.get(key, {}), name: term}})

    def _require_key(self, key: str) -> None:
        if key not in self.terms:
            raise LabelError(f"the vocabulary has no key {key!r}. {suggestion(key, self.terms)} --new-key starts one.")

    def _term(self, key: str, term: str) -> Term:
        if term not in self.terms[key]:
            nearest = difflib.get_close_matches(term, self.in_use(key), n=3, cutoff=0.5)
            choices = f"The nearest: {', '.join(nearest)}" if nearest else f"It has {some_of(self.in_use(key), 20)}"
            raise LabelError(
                f"{key} {term!r} is not in the vocabulary. {choices}. To add it, use `regrasp vocab add {key}`."
            )
        return self.terms[key][term]


def spelling(text: str) -> str:
    """`Missed grasp` and `missed-grasp` are `missed_grasp`."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def term_for(words: str) -> str:
    """`Lift the cup, slowly` is `lift_the_cup_slowly`."""
    return re.sub(r"[\W_]+", "_", words.lower()).strip("_")


def read_vocabulary(snapshot: Snapshot, version: int | None = None) -> Vocabulary:
    row = snapshot.document(KIND, NAME, version)
    if row is not None:
        return _parsed(row["version"], row["document"]["terms"])
    if version not in (None, 1):
        raise StoreError(f"the vocabulary has no version {version}; the newest is {read_vocabulary(snapshot).version}.")
    return Vocabulary(1, {key: {name: Term(text) for name, text in terms.items()} for key, terms in _STARTER.items()})


def vocabulary_of(change: Change) -> Vocabulary:
    """With the terms that this change adds."""
    if own := [row for row in change.rows["documents"] if row["kind"] == KIND]:
        return _parsed(own[-1]["version"], json.loads(own[-1]["document"])["terms"])
    return read_vocabulary(change.base)


def join_words(change: Change, values: Mapping[str, Any]) -> dict[str, Any]:
    """A person's own words for a phase, a failure mode or a reason become a term, unless they misspell one."""
    joined = dict(values)
    for key in (key for key in _OPEN_KEYS if isinstance(values.get(key), str) and values[key].strip()):
        vocabulary, words = vocabulary_of(change), " ".join(values[key].split())
        term = joined[key] = term_for(words)
        if not any(term == known or _misspells(term, known) for known in vocabulary.terms[key]):
            write_vocabulary(change, pin_vocabulary(change).added(key, term or words, words), "a person's own words")
    return joined


def _misspells(term: str, known: str) -> bool:
    """By a slip in one word, or in where the words part. `pour_2` and `left_holds` are no slips of their fellows."""
    if term.count("_") != known.count("_"):
        return term.replace("_", "") == known.replace("_", "") and term.replace("_", "").isalpha()
    odd = [pair for pair in zip(term.split("_"), known.split("_"), strict=True) if pair[0] != pair[1]]
    return len(odd) == 1 and odd[0][0].isalpha() and difflib.SequenceMatcher(None, *odd[0]).ratio() >= _SLIP_LIKENESS


def pin_vocabulary(change: Change) -> Vocabulary:
    """The vocabulary in force. The starter is saved on first use, so that a later release cannot alter it."""
    vocabulary = vocabulary_of(change)
    if change.next_version(KIND, NAME) == 1:
        write_vocabulary(change, vocabulary, "the starter")
    return vocabulary


def write_vocabulary(change: Change, vocabulary: Vocabulary, message: str) -> int:
    return change.add_document(KIND, NAME, {"terms": asdict(vocabulary)["terms"], "message": message})


def _parsed(version: int, terms: object) -> Vocabulary:
    vocabulary: Vocabulary = adapter(Vocabulary).validate_python({"version": version, "terms": terms})
    return vocabulary
