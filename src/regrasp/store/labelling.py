"""Checking labels, and adding them to the sets in which they belong."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from regrasp.model.finding import Verdict
from regrasp.model.wording import suggestion
from regrasp.store import adoption, annotations, views
from regrasp.store.annotations import (
    AUTHOR_KINDS,
    CORRECTIONS,
    DEFAULT_SET,
    GATE,
    REVIEW,
    Label,
    Labels,
    Place,
    Provenance,
)
from regrasp.store.context import FIELDS, STANDARD_KEYS, UNIT_PREFIX, key_name, plain_value, read_schema
from regrasp.store.episodes import recorded_context
from regrasp.store.errors import LabelError, located
from regrasp.store.lineage import Lineage, episode_rows, resolve_names
from regrasp.store.listings import past_values
from regrasp.store.outcomes import needs_outcome, with_implied
from regrasp.store.pseudonyms import load_pseudonyms, names_person
from regrasp.store.rows import EpisodeRow
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import Vocabulary, spelling, vocabulary_of

PLACE_KEYS = ("start_s", "end_s", "frame")


def accept_value(key: str, value: Any, vocabulary: Vocabulary) -> Any:
    value = plain_value(key, value)
    if value is not None and key == "verdict":
        if (verdict := spelling(str(value))) not in list(Verdict):
            raise LabelError(f"there is no verdict {value!r}. {suggestion(verdict, map(str, Verdict))}")
        return verdict
    return vocabulary.accept(key, value) if value is not None and key in vocabulary.terms else value


def add_labels(
    change: Change,
    labels: Sequence[Label],
    provenance: Provenance,
    into: str | None = None,
    *,
    wipe: bool = False,
    origins: Sequence[str] = (),
) -> dict[str, int]:
    """Returns the new version of each set that changed. With `wipe`, an episode's other labels there are dropped.

    With no set named, a verdict goes to `review`, context to `corrections`, and the rest to `labels`.
    `origins` has each label's file and line, for messages.
    """
    check_writable(into, provenance)
    base = change.base
    lineage, vocabulary, schema = Lineage(base), vocabulary_of(change), read_schema(base)
    ids = {name: lineage.current(found) for name, found in resolve_names(base, (x.episode for x in labels)).items()}
    rows = episode_rows(base, set(ids.values()), ["duration_s", "frames", "context", "streams"])
    corrections = annotations.whole_values(base, CORRECTIONS, rows)
    by_set: dict[str, Labels] = defaultdict(lambda: defaultdict(list))
    pseudonyms = None
    for number, label in enumerate(labels):
        row = rows[ids[label.episode]]
        context = {*FIELDS, *STANDARD_KEYS, *schema.keys, *recorded_context(row), *corrections.get(row["id"], ())}
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        with located(origins[number]) if origins else nullcontext():
            place = _checked_place(label, row)
            for key, value in ((key_name(key), value) for key, value in label.values.items()):
                name = _set_for(key, label, into, provenance, key in context, key in vocabulary.terms)
                if name != CORRECTIONS:
                    value = accept_value(key, value, vocabulary)
                else:
                    value = schema.accept(_checked_unit(key, row), value)
                if value is not None and names_person(key):
                    pseudonyms = pseudonyms or load_pseudonyms(base.backend)
                    value = pseudonyms.among({key: value})[key]
                values[name][key] = value
        for name, found in values.items():
            by_set[name][row["id"]].append(Label(row["id"], found, *place))
    for name, own in by_set.items():
        _add_implied(base, name, own)
        adoption.add_marks(base, name, own)
    versions = {name: merge_into(change, name, found, provenance, wipe=wipe) for name, found in by_set.items()}
    return {name: version for name, version in versions.items() if version}


def standing_outcomes(base: Snapshot, ids: Sequence[str]) -> dict[str, str]:
    """Whoever gave them: the source, a model or a person."""
    if not ids:
        return {}
    rows = views.query(base, "SELECT id, outcome FROM episodes", only=Lineage(base).family(ids)).to_pylist()
    return {row["id"]: row["outcome"] for row in rows if row["outcome"]}


def _add_implied(base: Snapshot, name: str, labels: Labels) -> None:
    given = {one: {k: v for x in own if x.is_whole for k, v in x.values.items()} for one, own in labels.items()}
    asking = [episode for episode, values in given.items() if needs_outcome(values)]
    standing, before = standing_outcomes(base, asking), annotations.whole_values(base, name, asking) if asking else {}
    for episode, values in given.items():
        whole = with_implied(values, standing.get(episode), before.get(episode, {}).get("outcome"))
        labels[episode] += [Label(episode, whole)] if whole != values else []


def merge_into(change: Change, name: str, labels: Labels, provenance: Provenance, *, wipe: bool = False) -> int | None:
    """Lay labels that are known to be valid over a set. In `corrections`, a blank hides the recorded value."""
    old = {} if wipe else annotations.read_set(change.base, name, episodes=labels)
    new = {
        episode: annotations.merged(old.get(episode, []), found, keep_blanks=name == CORRECTIONS)
        for episode, found in labels.items()
    }
    if provenance.kind != "person":
        new = _under_peoples_word(change.base, name, new, provenance)
    return annotations.write_version(change, name, new, provenance)


def check_writable(name: str | None, provenance: Provenance) -> None:
    if provenance.kind not in AUTHOR_KINDS:
        raise LabelError(f"an author's kind cannot be {provenance.kind!r}. {suggestion(provenance.kind, AUTHOR_KINDS)}")
    for text in (provenance.author, provenance.message, *provenance.inputs):
        plain_value("the author, message or input", text)
    if name == GATE:
        raise LabelError(f"only `regrasp check` writes the set {GATE}. To overrule it, label with verdict=pass.")
    if name == REVIEW and provenance.kind != "person":
        raise LabelError(f"the set {REVIEW} holds people's verdicts. Give a {provenance.kind}'s opinion another key.")


def _under_peoples_word(base: Snapshot, name: str, new: Labels, provenance: Provenance) -> Labels:
    """A rule or a model may add keys to a person's label. It changes none of that person's, and it stays theirs."""
    every = base.versions(annotations.KIND, name)
    versions = [x for x in every if x["document"]["author_kind"] == "person"]
    if not versions:
        return new
    by_people, peoples_versions = ({row[key] for row in versions} for key in ("commit", "version"))
    old, past = annotations.read_set(base, name, episodes=new), past_values(base, new, [name])
    commits = {x["version"]: x["commit"] for x in every}
    written = {(x.episode, x.place): commits[x.version or 0] for found in old.values() for x in found}
    for change in annotations.compare(old, new):
        place = change.start_s, change.end_s, change.frame
        history = past.get((change.episode, place, change.key))
        if change.before is not None and history and history[-1][0] in by_people:
            if (commit := written[change.episode, place]) < history[-1][0] and commit not in by_people:
                continue  # A person's undo gave it back to the rule or model that wrote it.
            remedy = "Leave that episode out" + ("" if name == CORRECTIONS else ", or name another set with --in")
            raise LabelError(
                f"a person gave episode {change.episode} {change.key} {change.before!r} in the set {name}, and a "
                f"{provenance.kind} does not overrule a person. Nothing was labelled. {remedy}."
            )
    kept = {(x.episode, x.place): x.version for found in old.values() for x in found if x.version in peoples_versions}
    return {one: [replace(x, version=kept.get((one, x.place), x.version)) for x in found] for one, found in new.items()}


def _set_for(
    key: str, label: Label, into: str | None, provenance: Provenance, is_context: bool, has_terms: bool
) -> str:
    if key in ("episode", *PLACE_KEYS):
        raise LabelError(f"{key} says where a label applies, so it cannot be a key. Use -e, --span or --frame.")
    if has_terms and into == CORRECTIONS:
        raise LabelError(f"{key} is a label, and {CORRECTIONS} holds context. Leave out --in, or name another set.")
    is_context = (is_context or key.startswith(UNIT_PREFIX)) and not has_terms
    is_decision = key == "verdict" or (key == annotations.TRIM and label.end_s is not None)
    home = REVIEW if is_decision else CORRECTIONS if is_context and label.is_whole else None
    name = into or home or DEFAULT_SET
    if home not in (None, name):
        raise LabelError(f"{key} belongs in the set {home}, not in {name}. Leave out --in, and it goes there.")
    if (name == CORRECTIONS or key == "verdict") and not label.is_whole:
        raise LabelError(f"{key} applies to a whole episode here, so it cannot have a span or a frame.")
    if name == REVIEW:
        check_writable(name, provenance)
    return name


def _checked_unit(key: str, row: EpisodeRow) -> str:
    streams = [stream["name"] for stream in row["streams"]]
    if key.startswith(UNIT_PREFIX) and (stream := key.removeprefix(UNIT_PREFIX)) not in streams:
        raise LabelError(f"episode {row['id']} has no stream {stream!r}. {suggestion(stream, streams)}")
    return key


def _checked_place(label: Label, row: EpisodeRow) -> Place:
    start_s, end_s, frame = label.place
    if frame is not None:
        if (start_s, end_s) != (None, None):
            raise LabelError(f"episode {label.episode}: a label has a span or a frame, not both. Give one.")
        if not 0 <= frame < row["frames"] or frame != int(frame):
            raise LabelError(f"episode {label.episode} has frames 0 to {row['frames'] - 1}, so no frame {frame}.")
        return None, None, int(frame)
    if label.is_whole:
        return label.place
    # People round the end up, so half a second beyond it still counts as the end.
    if (
        start_s is None
        or end_s is None
        or not (0 <= start_s < min(end_s, row["duration_s"]) and end_s <= row["duration_s"] + 0.5)
    ):
        raise LabelError(
            f"episode {label.episode} runs from 0 to {row['duration_s']:.2f} s, so {start_s} to {end_s} is no span "
            "of it. Give a start and a later end, in seconds from the episode's start."
        )
    return float(start_s), min(float(end_s), row["duration_s"]), None
