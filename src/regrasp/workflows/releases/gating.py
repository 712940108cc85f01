"""Bringing the gate's verdicts up to date before a split or a release."""

from collections.abc import Collection, Mapping
from typing import Any

from regrasp.curate.repairs import plan_repairs
from regrasp.engine.pool import Pool
from regrasp.model.progress import Progress
from regrasp.quality.limits import Limits
from regrasp.store import annotations
from regrasp.store.annotations import GATE
from regrasp.store.episodes import current_ids
from regrasp.store.errors import ArchivedError
from regrasp.store.store import Snapshot, Store
from regrasp.workflows.store.check import check_store, is_gated

Mended = Mapping[str, Any]
"""An episode's `repairs`, and its `verdict` once they are made; empty if it needs none."""


def run_gate(store: Store, repairs: Collection[str], workers: int | None, progress: Progress) -> dict[str, Mended]:
    """Only what has not been measured is read. The limits are those of the store's last check.

    An episode that was archived before it was measured is not in the result.
    """
    if not repairs and is_gated(snapshot := store.snapshot()):
        return {episode: {} for episode in current_ids(snapshot)}
    try:
        checked = check_store(store.location, limits=last_limits(store.snapshot()), workers=workers, progress=progress)
    except ArchivedError:  # All of them were.
        return {}
    with Pool(workers) as pool:
        plans = plan_repairs(checked, repairs, pool, progress)
    return {
        str(result.id): {"repairs": plan.to_json(), "verdict": result.verdict.value} if plan else {}
        for plan, result in plans.values()
    }


def last_limits(snapshot: Snapshot) -> Limits:
    last = snapshot.document(annotations.KIND, GATE)
    sections = last["document"].get("details", {}).get("limits", {}) if last else {}
    saved = {key: value for entries in sections.values() for key, value in entries.items()}
    ranges = {
        stream: {channel: tuple(pair) for channel, pair in pairs.items()}
        for stream, pairs in sections.get("ranges", {}).items()
        if isinstance(pairs, dict)
    }
    return Limits(**{key: saved[key] for key in Limits().numbers() if key in saved}, ranges=ranges)
