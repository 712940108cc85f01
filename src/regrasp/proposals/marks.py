"""Saving what a person says by example: marked phases, accepted proposals and the names of groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, select
from regrasp.catalog.phases import corrected, phase_spans, read_named_phases
from regrasp.catalog.recorded import read_happenings
from regrasp.formats.control import PHASE, REASON, Stretch
from regrasp.model.wording import suggestion
from regrasp.proposals.checking import PHASES
from regrasp.proposals.evidence import FAILURE_GROUP, Evidence
from regrasp.store import annotations, labelling
from regrasp.store.adoption import MOST_UNASKED, as_adopted
from regrasp.store.annotations import DEFAULT_SET, PROPOSALS, Label, Provenance
from regrasp.store.context import read_schema
from regrasp.store.errors import LabelError, located
from regrasp.store.lineage import episode_rows, source_numbers
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import join_words, read_vocabulary, spelling

_SAME_END_S = 0.5
_MARK = re.compile(r"\s*(\d{1,9}(?:\.\d*)?)(?:\s*-\s*(\d{1,9}(?:\.\d*)?))?\s+(\S.*?)\s*")


def parse_marks(text: str) -> list[Label]:
    """`3=0 reach for the cup, 2.1 grasp, 3-7.5 pour`."""
    episode, _, rest = text.partition("=")
    matches = [_MARK.fullmatch(part) for part in rest.split(",")]
    if not episode.strip() or not all(matches):
        raise LabelError(
            f"--mark {text!r}: write an episode, and then when each phase starts and its name, as in "
            '"3=0 reach for the cup, 2.1 grasp, 3 pour".'
        )
    return [
        Label(episode.strip(), {PHASE: one[3]}, float(one[1]), float(one[2]) if one[2] else None)
        for one in filter(None, matches)
    ]


def read_examples(snapshot: Snapshot, path: FilePath) -> list[Label]:
    """A sheet with `episode`, `start_s` and `phase`. Rows with no times may give an outcome and a failure mode."""
    sheet, labels = EpisodeSheet.read(path), []
    sheet.refuse_if_one_off(lambda dataset: source_numbers(snapshot, dataset))
    if not sheet.cells.keys() & {PHASE, "outcome", "failure_mode"}:
        raise LabelError(f"{path}: has no column phase, outcome or failure_mode. Phases need start_s too.")
    for row in sheet.rows(read_schema(snapshot), read_vocabulary(snapshot)):
        values = dict(row.values)
        start_s, end_s = (values.pop(key, None) for key in ("start_s", "end_s"))
        with located(row.where):
            if not isinstance(end_s, int | float | None) or (PHASE in values and not isinstance(start_s, int | float)):
                raise LabelError("a phase needs its start_s, and may have an end_s. Give seconds, such as 1.5.")
        labels += [Label(row.episode, values, start_s, end_s)] if values else []
    return labels


def save_marks(change: Change, table: EpisodeTable, labels: Sequence[Label], provenance: Provenance) -> dict[str, int]:
    """New words join the vocabulary. Phases from end to end replace an episode's marks, and others correct them.

    `table` has the episodes among which a number is looked up first.
    """
    ids = _ids(change.base, table, [str(label.episode) for label in labels])
    labels = [replace(label, episode=ids[str(label.episode)]) for label in labels]
    phases = sorted((x for x in labels if x.values.get(PHASE) and x.start_s is not None), key=_beginning)
    others = [label for label in labels if not label.values.get(PHASE) or label.start_s is None]
    rows = episode_rows(change.base, set(ids.values()), ["duration_s"])
    old = annotations.read_set(change.base, DEFAULT_SET, episodes={label.episode for label in phases})
    proposed = read_named_phases(change.base, {label.episode for label in phases})
    phases, others = ([replace(x, values=join_words(change, x.values)) for x in own] for own in (phases, others))
    given, kept = list[Label](), list[Label]()
    for episode, group in groupby(phases, lambda label: label.episode):
        new, earlier, last_s = [*group], old.get(episode, []), rows[episode]["duration_s"]
        named = proposed[episode].spans if episode in proposed else ()
        around = phase_spans(earlier), [Stretch(x.start_s, x.end_s, x.name) for x in named]
        new = [x if x.end_s is not None else replace(x, end_s=_end_of(x, new, *around) or last_s) for x in new]
        given += new
        kept += _left_of(earlier, new)
    for (episode, *place), same in groupby(given, lambda label: (label.episode, *label.place)):
        if len({spelling(str(label.values[PHASE])) for label in same}) > 1:
            raise LabelError(f"episode {episode} has two phases from {place[0]:g} to {place[1]:g} s. Keep one.")
    # A span that stays as it is keeps its author.
    staying = {(x.episode, x.place, x.values.get(PHASE)) for x in (*kept, *given)}
    marked = (x for own in old.values() for x in own if x.end_s and PHASE in x.values)
    blanks = [replace(x, values={PHASE: None}) for x in marked if (x.episode, x.place, x.values[PHASE]) not in staying]
    return labelling.add_labels(change, [*blanks, *kept, *given, *others], provenance)


def _end_of(mark: Label, new: Sequence[Label], earlier: Sequence[Stretch], proposed: Sequence[Stretch]) -> float | None:
    """Of a mark that has only a start. The last of a correction ends as its phase did. `None` is the episode's end."""
    start_s, starts_s = mark.start_s or 0, [label.start_s or 0 for label in new]
    if later := [own for own in starts_s if own > start_s]:
        return min(later)
    spans = sorted(earlier or proposed, key=lambda span: span.start_s)
    ends_s = [span.end_s for span in spans if span.name == mark.values[PHASE] and span.end_s > start_s]
    is_anew = len(new) > 1 or not (earlier or ends_s)
    is_from_the_top = is_anew and bool(spans) and min(starts_s) <= spans[0].start_s + _SAME_END_S
    if is_from_the_top and not earlier:
        return None
    return next(iter(ends_s or [x.start_s for x in spans if x.start_s > start_s and not is_from_the_top]), None)


def _left_of(old: Sequence[Label], new: Sequence[Label]) -> list[Label]:
    """What stays of one episode's earlier marks."""
    earlier, marked = phase_spans(old), phase_spans(new)
    if not (earlier and marked) or (
        min(x.start_s for x in marked) <= min(x.start_s for x in earlier)
        and max(x.end_s for x in marked) >= max(x.end_s for x in earlier) - _SAME_END_S
    ):
        return []
    left = (span for span in corrected(earlier, marked) if span not in marked)
    return [Label(old[0].episode, {PHASE: span.name}, span.start_s, span.end_s) for span in left]


def accepted(snapshot: Snapshot, table: EpisodeTable, episodes: Sequence[str]) -> Iterator[Label]:
    """Their phases as they stand, to become a person's own."""
    ids = _ids(snapshot, table, episodes) if episodes else {}
    phases = read_named_phases(snapshot, set(ids.values())) if ids else {}
    proposed = annotations.whole_values(snapshot, PROPOSALS, set(ids.values())) if ids else {}
    if (unasked := sum(PHASES.keys[2] not in own for own in proposed.values())) > MOST_UNASKED:
        raise LabelError(
            f"--accept: the queue did not ask for {unasked} of these episodes, and each would count as checked. Accept "
            f"only those that you opened, up to {MOST_UNASKED} at once. Proposed phases count without it."
        )
    for name, episode in ids.items():
        if episode not in phases:
            raise LabelError(
                f"--accept {name}: no phases are proposed for it. Mark an example of its task with --mark."
            )
        yield from (Label(episode, {PHASE: one.name}, one.start_s, one.end_s) for one in phases[episode].spans)


def named_groups(snapshot: Snapshot, table: EpisodeTable, names: Mapping[str, str]) -> Iterator[Label]:
    """A failure mode or a takeover's reason for each member that has none yet."""
    evidence = Evidence(snapshot, table, table.ids)
    groups = {group.name: group for group in evidence.groups(table.ids)}
    rows = zip(table.ids, table.values("failure_mode"), table.values("outcome"), strict=True)
    explained = {episode for episode, mode, outcome in rows if mode or outcome == "success"}
    for name, words in names.items():
        if name not in groups:
            remedy = suggestion(name, groups) if groups else "`regrasp annotate --outcomes` finds groups."
            raise LabelError(f"--name {name}: is no phase's number and no group. {remedy}")
        members = groups[name].members
        if groups[name].key == FAILURE_GROUP:
            for episode in (one for one, _ in members if one not in explained):
                outcome = {} if evidence.outcomes[episode] else as_adopted({"outcome": "failure"})
                yield Label(episode, {"failure_mode": words, **outcome})
            continue
        happenings = read_happenings(snapshot, {episode for episode, _ in members})
        for episode, start_s in members:
            spans = (span for span in happenings[episode].takeovers if span.start_s == start_s and not span.name)
            yield from (Label(episode, {REASON: words}, span.start_s, span.end_s) for span in spans)


def _beginning(label: Label) -> tuple[str, float | None]:
    return label.episode, label.start_s


def _ids(snapshot: Snapshot, table: EpisodeTable, names: Sequence[str]) -> dict[str, str]:
    numbered: dict[str, list[str]] = {}
    for episode, number in zip(table.ids, table.values("source_index"), strict=True):
        numbered.setdefault(str(number), []).append(episode)
        numbered[episode] = [episode]
    return {
        name: (own if len(own := numbered.get(name, [])) == 1 else select(snapshot, [name]))[0] for name in {*names}
    }
