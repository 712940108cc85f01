"""Proposals that a person adopted without opening their episodes.

Such a label counts as any other does, but is no evidence that the proposal was right. It has a second key that says so,
until the person labels that episode itself.
"""

import re
from collections.abc import Mapping
from typing import Any

from regrasp.store import annotations
from regrasp.store.annotations import KIND, PROPOSALS, Label, Labels
from regrasp.store.store import Snapshot

ADOPTED = {"outcome": "adopted_outcome", "failure_mode": "adopted_failure_mode"}
MOST_UNASKED = 10
"""More episodes than this, which the queue did not ask for and which all get their proposals, were not opened."""
_PROPOSED = re.compile(r"\b(proposed_\w+|(outcome|failure_mode)_(confidence|doubt)|failure_(group|phase|s))\b", re.I)


def selects_by_proposals(where: str | None) -> bool:
    return bool(where and _PROPOSED.search(where))


def as_adopted(values: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, **{mark: values[key] for key, mark in ADOPTED.items() if values.get(key)}}


def add_marks(base: Snapshot, name: str, labels: Labels) -> None:
    """Add to the labels that are being written to the set `name` whether their outcomes and modes are adopted."""
    given = {one: {k: v for x in own if x.is_whole for k, v in x.values.items()} for one, own in labels.items()}
    given = {episode: values for episode, values in given.items() if values.keys() & ADOPTED.keys()}
    if not given or f"{KIND}/{PROPOSALS}" not in base.state.versions:
        return
    proposed, before = (annotations.whole_values(base, own, given) for own in (PROPOSALS, name))
    copied = {key: _copied(key, given, proposed, before) for key in ADOPTED}
    for episode, values in given.items():
        marks = {mark: values[key] if episode in copied[key] else values.get(mark) for key, mark in ADOPTED.items()}
        if marks[ADOPTED["failure_mode"]]:  # The outcome that it implies is no better known.
            marks[ADOPTED["outcome"]] = values.get("outcome", before.get(episode, {}).get(ADOPTED["outcome"]))
        if "failure_mode" not in values:
            del marks[ADOPTED["failure_mode"]]
        if "outcome" in values or values["failure_mode"]:
            labels[episode].append(Label(episode, marks))


def _copied(key: str, *by_episode: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The episodes whose `key` is copied from the proposals, as it may be in a sheet or a script."""
    given, proposed, before = by_episode
    answered = {episode for episode, old in before.items() if key in old and ADOPTED[key] not in old}
    new = {one for one, own in proposed.items() if f"proposed_{key}" in own and given[one].get(key)} - answered
    unasked = [episode for episode in new if not proposed[episode].get("outcome_check")]
    is_copy = len(unasked) > MOST_UNASKED and all(
        given[one][key] == proposed[one][f"proposed_{key}"] for one in unasked
    )
    return {one for one in new if given[one][key] == proposed[one][f"proposed_{key}"]} if is_copy else set()
