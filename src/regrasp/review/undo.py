"""Taking a decision back, by a new version that leaves alone whatever anyone has said since."""

from typing import Any

from regrasp.review.decisions import Opinion, SavedDecision, newest_value, opinions_of, save
from regrasp.review.index import ACTION, Index
from regrasp.review.session import ReviewSession
from regrasp.store import annotations
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, REVIEW, Label, Labels, Provenance
from regrasp.store.errors import LabelError
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import JUDGED, own_set
from regrasp.store.store import Change

_ABSENT = object()
PlacedValues = dict[tuple[tuple[float | None, float | None, int | None], str], Any]


def undo(session: ReviewSession, reviewer: str, commit: int) -> SavedDecision:
    own, touched = own_set(reviewer), set[str]()

    def prepare(change: Change, index: Index) -> None:
        base = change.base
        versions = _versions_of(index, commit, own)
        rows = base.at(commit).unordered("annotations", ["episode"], commit)
        touched.update(map(Lineage(base).current, rows["episode"].to_pylist()))
        ids = sorted(touched)
        provenance = Provenance(reviewer, "person", [f"commit {commit}"], f"undo commit {commit}")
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
                for spot in old.keys() | new.keys():
                    was, became = old.get(spot, _ABSENT), new.get(spot, _ABSENT)
                    if was == became or values.get(spot, _ABSENT) != became:
                        continue
                    if name in (REVIEW, DEFAULT_SET) and spot[0] == (None, None, None) and spot[1] in JUDGED:
                        opinions = [one.get(episode, []) for one in (earlier, others_then, others)]
                        was = _standing(spot[1], was, own_before.get(episode, {}).get(spot[1]), *opinions)
                    values[spot] = was
                restored[episode] = _labels(episode, values, now.get(episode, []), keep_blanks=name == CORRECTIONS)
            annotations.write_version(change, name, restored, provenance)

    return save(session, prepare, touched)


def _versions_of(index: Index, commit: int, own: str) -> dict[str, int]:
    versions = {name: number for (name, number), version in index.versions.items() if version.commit == commit}
    if not versions or index.entry(commit).action != ACTION:
        raise LabelError(f"commit {commit} is no decision made here. `regrasp label restore` takes back others.")
    if own_set(author := index.versions[next(iter(versions.items()))].author) != own:
        raise LabelError(f"commit {commit} is {author}'s, who alone can undo it. To overrule it, decide again.")
    return versions


def _standing(
    key: str, was: Any, own_was: Any, earlier: list[Opinion], others_then: list[Opinion], others: list[Opinion]
) -> Any:
    """What others have said since, or else the old value, unless those who gave that have withdrawn it."""
    then = {author: values.get(key) for author, values in others_then}
    if fresh := newest_value([one for one in others if one.values.get(key) != then.get(one.reviewer)], key):
        return fresh
    is_held = was == own_was or any(values.get(key) == was for _, values in others)
    is_withdrawn = not is_held and any(values.get(key) == was for _, values in earlier)
    return newest_value(others, key) if is_withdrawn else was


def _values(labels: list[Label]) -> PlacedValues:
    return {(label.place, key): value for label in labels for key, value in label.values.items()}


def _labels(episode: str, values: PlacedValues, now: list[Label], *, keep_blanks: bool) -> list[Label]:
    """Those that do not change keep their version, and so their author."""
    singles = [Label(episode, {key: value}, *place) for (place, key), value in values.items() if value is not _ABSENT]
    unchanged = {label.place: label for label in now}
    merged = annotations.merged([], singles, keep_blanks=keep_blanks)
    return [unchanged[label.place] if unchanged.get(label.place) == label else label for label in merged]
