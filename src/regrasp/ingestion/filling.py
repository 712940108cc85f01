"""Saving the context and the labels that come with an ingest's episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from regrasp.catalog.carried import CarriedFields, carried_labels
from regrasp.ingestion.incoming import is_label
from regrasp.ingestion.items import IngestSettings, Item
from regrasp.store import annotations
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, REVIEW, Label, Labels
from regrasp.store.context import ContextSchema
from regrasp.store.episodes import first_arrivals, recorded_context
from regrasp.store.errors import LabelError
from regrasp.store.labelling import merge_into, standing_outcomes
from regrasp.store.outcomes import is_contradictory, needs_outcome, with_implied
from regrasp.store.rows import EpisodeRow
from regrasp.store.store import Change
from regrasp.store.vocabulary import Vocabulary


def fill_in_labels(
    change: Change,
    items: Sequence[Item],
    new_rows: Mapping[str, EpisodeRow],
    recorded: Labels,
    settings: IngestSettings,
) -> None:
    """Fill in what the store does not know yet. What it knows, only `label` changes."""
    base, ids = change.base, {item: item.known_as for item in items}
    labelled = {
        name: annotations.whole_values(base, name, set(ids.values())) for name in (CORRECTIONS, DEFAULT_SET, REVIEW)
    }
    licenses = first_arrivals(base, [ids[item] for item in items if item.old])
    additions: dict[str, Labels] = defaultdict(dict)
    known: dict[str, dict[str, Any]] = {}
    decided = {(episode, key) for found in labelled.values() for episode, values in found.items() for key in values}
    carried = {one: CarriedFields.of(item.found.episode.manifest.attributes) for item, one in ids.items() if item.found}
    for name, label in carried_labels(base, carried):
        additions[name].setdefault(label.episode, []).append(label)
    contexts = {
        item: {**carried.get(one, CarriedFields()).context, **item.context(settings)} for item, one in ids.items()
    }
    outcomes = {one: x.values.get("outcome") for one, own in recorded.items() for x in own if x.is_whole}
    outcomes |= standing_outcomes(base, [ids[item] for item in ids if item.old and needs_outcome(contexts[item])])
    for item, episode in ids.items():
        context, item.notes = contexts[item], []
        if episode not in known:
            stated = licenses[episode].license if episode in licenses else None
            row = {"license": stated or context.get("license") or item.stated_license}
            known[episode] = recorded_context({**(new_rows.get(item.id) or item.old or {"context": "{}"}), **row})
            for values in labelled.values():
                known[episode] |= values.get(episode, {})
        outcome = None if (episode, "outcome") in decided else outcomes.get(episode)
        for key, value in with_implied(context, outcome or known[episode].get("outcome"), None).items():
            if value is None and known[episode].get(key) is None:
                continue
            # A manifest's own outcome gives way to a person's.
            is_first_label = is_label(key, settings.vocabulary) and (episode, key) not in decided
            is_open = known[episode].get(key) is None or (is_first_label and known[episode][key] != value)
            if is_open and not is_contradictory({**known[episode], key: value}):
                decided.add((episode, key))
                known[episode][key] = value
                item.notes += [] if item.is_new else [("filled", key)]
                name = _set_for(key, settings.vocabulary)
                additions[name].setdefault(episode, []).append(Label(episode, {key: value}))
            elif known[episode].get(key) != value:
                item.notes.append(("differs", key))
        item.missing = settings.schema.missing(known[episode])
        item.notes += [("not_allowed", key) for key in _not_allowed(known[episode], settings.schema)]
    for name, labels in additions.items():
        merge_into(change, name, labels, settings.provenance)


def _set_for(key: str, vocabulary: Vocabulary) -> str:
    if key == "verdict":
        return REVIEW
    return DEFAULT_SET if is_label(key, vocabulary) else CORRECTIONS


def _not_allowed(context: Mapping[str, Any], schema: ContextSchema) -> list[str]:
    keys = []
    for key in context.keys() & schema.keys.keys() - {"license"}:
        try:
            schema.accept(key, context[key])
        except LabelError:
            keys.append(key)
    return keys
