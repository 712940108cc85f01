"""Refusing a write that would replace something which its author never saw."""

from collections.abc import Iterator, Sequence
from typing import cast

from regrasp.review.index import Index
from regrasp.review.payloads import SpanLabel, Write
from regrasp.store import annotations
from regrasp.store.annotations import DEFAULT_SET, REVIEW, TRIM, Label, LabelChange, Place
from regrasp.store.context import as_text
from regrasp.store.errors import LabelError
from regrasp.store.lineage import Lineage
from regrasp.store.rows import AnnotationRow
from regrasp.store.store import Change

_Address = tuple[str, str, Place, str]
"""A set, an episode, a place in it, and a key."""


class StaleError(LabelError):
    """The store is no longer as the reviewer saw it. Sending the same write again will not help."""


def refuse_if_stale(change: Change, index: Index, write: Write) -> None:
    """Only the values that `change` alters count, so agreeing with a colleague, or labelling another key, is fine."""
    base, known = change.base, set(write.own_commits)
    if write.seen is None or all(commit in known for commit in range(write.seen + 1, base.commit + 1)):
        return
    lineage = Lineage(base)
    family = lineage.family(row["episode"] for row in change.rows["annotations"])
    later = base.rows("annotations", ["episode"], write.seen + 1, episode=family)
    if not (ids := lineage.family(row["episode"] for row in later if row["commit"] not in known)):
        return
    own = (row for row in change.rows["annotations"] if row["episode"] in ids)
    written = [cast(AnnotationRow, {**row, "commit": base.commit + 1}) for row in own]
    unseen: dict[_Address, tuple[object, str]] = {}
    for row, one in _changes([*annotations.read_rows(base, episode=ids), *written], lineage):
        address = row["set_name"], one.episode, (one.start_s, one.end_s, one.frame), one.key
        if row["commit"] <= write.seen or row["commit"] in known:
            unseen.pop(address, None)
        elif row["commit"] <= base.commit:
            shown = unseen[address][0] if address in unseen else one.before
            unseen[address] = shown, index.versions[row["set_name"], row["version"]].author
        elif address in unseen and unseen[address][0] != one.before:
            now = "nothing" if one.before is None else repr(as_text(one.before)[:80])
            raise StaleError(
                f"since you saw {index.episode(one.episode).title}, {unseen[address][1]} has changed its "
                f"{one.key.replace('_', ' ')} to {now}. Look at it, and decide again."
            )


def refuse_bad_move(index: Index, episode: str, spans: Sequence[SpanLabel]) -> None:
    """A move takes a span's values from one place and gives them to another. It must neither copy nor overwrite."""
    origins = [span for span in spans if set(span.values.values()) == {None}]
    targets = [span for span in spans if any(span.values.keys() == one.values.keys() for one in origins)]
    if not (targets := [span for span in targets if span not in origins]):
        return
    name, duration_s = REVIEW if TRIM in origins[0].values else DEFAULT_SET, index.episode(episode).facts["duration_s"]
    stored = annotations.read_set(index.snapshot, name, episodes=[episode]).get(episode, [])
    held = {label.place: label.values for label in stored}

    def held_at(span: SpanLabel) -> set[str]:
        return set(held.get((span.start_s, min(span.end_s, duration_s), None), ()))

    if not all(held_at(span) >= span.values.keys() for span in origins):
        raise StaleError("that span is no longer where you saw it. Choose it again.")
    if any(map(held_at, targets)):
        raise StaleError("another span has just those ends, and would be lost. Choose other ends, or remove it first.")


def _changes(rows: Sequence[AnnotationRow], lineage: Lineage) -> Iterator[tuple[AnnotationRow, LabelChange]]:
    last: dict[tuple[str, str], list[Label]] = {}
    for row in (row for row in rows if row["set_name"] != annotations.GATE):
        episode = lineage.current(row["episode"])
        before, after = last.get((row["set_name"], episode), []), annotations.labels_in(episode, row)
        last[row["set_name"], episode] = after
        yield from ((row, one) for one in annotations.compare({episode: before}, {episode: after}))
