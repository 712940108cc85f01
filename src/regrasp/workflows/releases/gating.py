"""Bringing the gate's verdicts up to date before a split or a release."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from regrasp.curate.repairs import plan_repairs
from regrasp.model.progress import Progress
from regrasp.quality.limits import Limits
from regrasp.store import annotations
from regrasp.store.annotations import GATE, REVIEW
from regrasp.store.errors import ArchivedError
from regrasp.store.store import Snapshot, Store
from regrasp.workflows.store.check import check_store


@dataclass(frozen=True)
class Mended:
    """An episode's verdict once it is repaired, and what its release keeps of that."""

    verdict: str
    recipe: Mapping[str, Any]


def run_gate(store: Store, repairs: Collection[str], workers: int | None, progress: Progress) -> dict[str, Mended]:
    """Only what has not been measured is read. The limits are those of the store's last check."""
    try:
        checked = check_store(store.location, limits=_last_limits(store.snapshot()), workers=workers, progress=progress)
    except ArchivedError:  # Its episodes then count as not checked.
        return {}
    plans = {str(result.id): (plan, result) for plan, result in plan_repairs(checked, repairs).values() if plan}
    people = annotations.whole_values(store.snapshot(), REVIEW, plans)
    mended = {}
    for episode, (plan, result) in plans.items():
        verdict = people.get(episode, {}).get("verdict") or result.verdict.value
        mended[episode] = Mended(verdict, {"repairs": plan.to_json(), "verdict": verdict})
    return mended


def _last_limits(snapshot: Snapshot) -> Limits:
    last = snapshot.document(annotations.KIND, GATE)
    sections = last["document"].get("details", {}).get("limits", {}) if last else {}
    saved = {key: value for entries in sections.values() for key, value in entries.items()}
    ranges = {
        stream: {channel: tuple(pair) for channel, pair in pairs.items()}
        for stream, pairs in sections.get("ranges", {}).items()
        if isinstance(pairs, dict)
    }
    return Limits(**{key: saved[key] for key in Limits().numbers() if key in saved}, ranges=ranges)
