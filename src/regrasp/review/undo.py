"""Taking a decision back, by a new version that leaves alone whatever anyone has said since."""

from dataclasses import replace
from typing import Any

from regrasp.review.decisions import Opinion, SavedDecision, newest_value, opinions_of, save
from regrasp.review.index import ACTION, UNDO, Index
from regrasp.review.session import ReviewSession
from regrasp.store import annotations
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, REVIEW, TRIM, WHOLE, Label, Labels, Place, Provenance
from regrasp.store.errors import LabelError
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import JUDGED, UNSURE, own_set
from regrasp.store.outcomes import is_contradictory
from regrasp.store.store import Change

_ABSENT = object()
_OUTCOME = ((WHOLE, "outcome"), (WHOLE, "failure_mode"))
Spot = tuple[Place, str]
PlacedValues = dict[Spot, Any]


def undo(session: ReviewSession, reviewer: str, commit: int, only: str | None = None) -> SavedDecision:
    """With `only`, for that one of the commit's episodes."""
    own, touched = own_set(reviewer), set[str]()

    def prepare(change: Change, index: Index) -> None:
        base = change.base
        versions = _versions_of(index, commit, own)
        rows = base.at(commit).unordered("annotations", ["episode"], commit)
        touched.update(map(Lineage(base).current, rows["episode"].to_pylist()))
        if only is not None:
            touched.intersection_update([index.episode(only).id])
        ids = sorted(touched)
        provenance = Provenance(reviewer, "person", [f"commit {commit}"], f"{UNDO}{commit}")
        earlier, others_then, others = (
            opinions_of(index, base.at(commit - 1), ids),
            opinions_of(index, base.at(commit - 1), ids, but=own),
            opinions_of(index, base, ids, but=own),
        )
        own_before = annotations.whole_values(base.at(commit - 1), own, ids)
        for name, version in versions.items():
            before, after, now = (annotations.read_set(base, name, one, ids) for one in (version - 1, version, None))
            restored: Labels = {}
            for episode in ids:
                old, new, values = (_values(labels.get(episode, [])) for labels in (before, after, now))
                back = {spot: old.get(spot, _ABSENT) for spot in _undoable(old, new, values)}
                for spot in (spot for spot in back if name in (REVIEW, DEFAULT_SET) and spot[0] == WHOLE):
                    if (key := spot[1]) in JUDGED:
                        opinions = [one.get(episode, []) for one in (earlier, others_then, others)]
                        back[spot] = _standing(key, back[spot], own_before.get(episode, {}).get(key), *opinions)
                if _is_contradictory(values | back) and not _is_contradictory(old):
                    back = {spot: was for spot, was in back.items() if spot not in _OUTCOME}
                restored[episode] = _labels(
                    episode, values | back, before.get(episode, []), now.get(episode, []), name == CORRECTIONS
                )
            annotations.write_version(change, name, restored, provenance)

    return save(session, prepare, touched)


def _versions_of(index: Index, commit: int, own: str) -> dict[str, int]:
    versions = {name: number for (name, number), version in index.versions.items() if version.commit == commit}
    if not versions or index.entry(commit).action != ACTION:
        raise LabelError(f"commit {commit} is no decision made here. `regrasp label restore` takes back others.")
    if own_set(author := index.versions[next(iter(versions.items()))].author) != own:
        raise LabelError(f"commit {commit} is {author}'s, who alone can undo it. To overrule it, decide again.")
    return versions


def _undoable(old: PlacedValues, new: PlacedValues, now: PlacedValues) -> set[Spot]:
    """What changed from `old` to `new`, and has stayed so. Spans go back all or none, or one would double."""

    def changed(one: PlacedValues, other: PlacedValues) -> set[Spot]:
        return {spot for spot in one.keys() | other.keys() if one.get(spot, _ABSENT) != other.get(spot, _ABSENT)}

    spots, since = changed(old, new), changed(new, now)
    spans = {spot for spot in spots if spot[0] != WHOLE}
    is_trimmed_again = all(any(key == TRIM for _, key in some) for some in (spans, since))
    return spots - since - (spans if spans & since or is_trimmed_again else set())


def _is_contradictory(values: PlacedValues) -> bool:
    return is_contradictory({spot[1]: values[spot] for spot in _OUTCOME if values.get(spot, _ABSENT) is not _ABSENT})


def _standing(
    key: str, was: Any, own_was: Any, earlier: list[Opinion], others_then: list[Opinion], others: list[Opinion]
) -> Any:
    """What others have said since, or else the old value, unless those who gave that have withdrawn it."""
    then = {author: values.get(key) for author, values in others_then}
    fresh = newest_value([one for one in others if one.values.get(key) != then.get(one.reviewer)], key)
    if fresh and ((key, fresh) != UNSURE or was is _ABSENT):
        return fresh
    is_held = was == own_was or any(values.get(key) == was for _, values in others)
    is_withdrawn = not is_held and any(values.get(key) == was for _, values in earlier)
    return newest_value(others, key) if is_withdrawn else was


def _values(labels: list[Label]) -> PlacedValues:
    return {(label.place, key): value for label in labels for key, value in label.values.items()}


def _labels(
    episode: str, values: PlacedValues, before: list[Label], now: list[Label], keep_blanks: bool
) -> list[Label]:
    """One that is as it was gets its old version back, and so its author. One that others added to stays theirs."""
    singles = [Label(episode, {key: value}, *place) for (place, key), value in values.items() if value is not _ABSENT]
    old, present = ({label.place: label for label in labels} for labels in (before, now))
    labels = []
    for label in annotations.merged([], singles, keep_blanks=keep_blanks):
        was, is_now = old.get(label.place), present.get(label.place)
        source = was if was == label != is_now else is_now or was
        labels.append(replace(label, version=source.version if source else None))
    return labels
