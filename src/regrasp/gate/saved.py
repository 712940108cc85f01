"""Running the gate on a store, for commands that rely on its saved verdicts."""

import warnings
from typing import Literal

from regrasp.catalog.lookup import StorePath, workers_for
from regrasp.engine.pool import Pool
from regrasp.gate.limits import GivenLimits
from regrasp.gate.record import has_todays_rules, is_gated, was_checked
from regrasp.gate.result import CheckResult
from regrasp.gate.run import run_gate
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.sources.store import StoreSource
from regrasp.store.episodes import current_ids
from regrasp.store.errors import ArchivedError
from regrasp.store.store import Store


def check_store(
    store: StorePath = None,
    *,
    limits: GivenLimits = None,
    video: bool = True,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> CheckResult:
    """Open a store and run the gate on it."""
    with Pool(workers) as pool:
        return run_gate(StoreSource.open(store), limits, pool, progress, video=video)


def update_verdicts(
    store: StorePath,
    workers: int | None = None,
    progress: Progress = no_progress,
    *,
    when: Literal["old_rules", "outdated", "needed"] = "old_rules",
) -> None:
    """Check a store again if its saved verdicts call for it.

    Args:
        when: `old_rules` is when other rules than today's gave them. `outdated` is also when the store has changed
            since; if that check fails, the old verdicts stay, with a warning. `needed` is also when there are none.
    """
    snapshot = Store.open(store).snapshot()
    if when != "needed" and not was_checked(snapshot):
        return
    if (has_todays_rules(snapshot) if when == "old_rules" else is_gated(snapshot)) or not (
        ids := current_ids(snapshot)
    ):
        return
    try:
        check_store(
            store, workers=workers_for(len(ids), workers) if when == "old_rules" else workers, progress=progress
        )
    except RegraspError as error:
        if when == "outdated":  # A training machine may only be allowed to read the store.
            warnings.warn(f"The verdicts of the last check are used, as a new one failed: {error}", stacklevel=5)
        elif not isinstance(error, ArchivedError):
            raise
