"""`regrasp purge`: the one way in which data leaves a store."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from regrasp.catalog.copies import find_twins
from regrasp.catalog.lookup import EpisodeName, StorePath
from regrasp.engine.caches import clear_caches
from regrasp.files.cache import forget_episodes
from regrasp.files.scratch import remove_abandoned_scratch
from regrasp.gate.gating import compare_pictures
from regrasp.ingestion.purge_outside import remove_leftovers
from regrasp.ingestion.purge_scope import PurgeResult, inseparable_message, matching_episodes, preview
from regrasp.ingestion.purging import rewrite_files
from regrasp.model.progress import Progress, no_progress
from regrasp.store.annotations import default_author
from regrasp.store.collecting import collect
from regrasp.store.context import plain_value
from regrasp.store.errors import OvertakenError, StoreError
from regrasp.store.lineage import Lineage
from regrasp.store.purging import Purge, PurgeReach, Rewrites, find_reach, tombstones
from regrasp.store.store import Change, Snapshot, Store, explained

_KIND, _NAME = "purge", "purges"


def purge_episodes(
    reason: str,
    *,
    store: StorePath = None,
    episodes: Sequence[EpisodeName] = (),
    operator: str | None = None,
    site: str | None = None,
    source: str | None = None,
    look_alikes: bool = False,
    drop_shared: bool = False,
    dry_run: bool = False,
    confirm: Callable[[PurgeResult], bool] | None = None,
    progress: Progress = no_progress,
) -> PurgeResult:
    """Remove, for good, every copy of the episodes that meet all the given conditions, and block their return.

    Args:
        reason: Kept in the store's history, so it should name no person.
        operator: A name or its pseudonym.
        source: A source's path or its last folders, or the name that was given to it.
        look_alikes: Also purge the episodes that look like copies of these.
        drop_shared: Delete the shared files that cannot be written without these episodes. Otherwise such a raw
            file stops the purge, and such a side file is named.
        confirm: Shown what would go; unless it returns true, nothing does.
    """
    if not plain_value("the reason", reason):
        raise StoreError("a purge needs a reason, which is kept in the log. Give --reason.")
    for name, value in {"operator": operator, "site": site, "source": source}.items():
        if value is not None and not value.strip():  # An unset shell variable must not widen a purge.
            raise StoreError(f"--{name} is empty. Give a value, or leave the option out.")
    if not (episodes or operator or site or source):
        raise StoreError("nothing was named to purge. Give --episode, --operator, --site or --source.")
    opened = Store.open(store)
    chosen = matching_episodes(opened.snapshot(), episodes, operator, site, source)
    if not dry_run and opened.snapshot().table("episodes", ["recording"], id=chosen)["recording"].null_count:
        compare_pictures(opened, progress)
    snapshot = opened.snapshot()
    lineage = Lineage(snapshot)
    ids = lineage.family(chosen)
    copies = {one for twins in find_twins(snapshot, progress) if not ids.isdisjoint(twins) for one in twins} - ids
    if look_alikes:
        ids, copies = ids | lineage.family(copies), set()

    def plan(base: Snapshot, folder: Path) -> tuple[PurgeReach, Rewrites, PurgeResult]:
        reach = find_reach(base, ids)
        rewrites = rewrite_files(base, ids, reach, folder, drop_shared=drop_shared)
        if rewrites.inseparable and not drop_shared:
            raise StoreError(inseparable_message(rewrites))
        return reach, rewrites, replace(preview(base, ids, reach, rewrites), look_alikes=sorted(copies))

    def prepare(change: Change) -> PurgeResult:
        base = change.base
        if base.commit > snapshot.commit and Lineage(base).family(ids) != ids:
            raise OvertakenError(f"{opened.location}: these episodes were rebuilt meanwhile. Run the purge again.")
        reach, rewrites, result = plan(base, folder) if base.commit > snapshot.commit else planned
        purge = Purge(opened, change, ids, reach, folder)
        purge.prepare(rewrites)
        affected = {"releases": result.releases, "runs": result.runs, "without_raw": result.without_raw}
        number = change.add_document(_KIND, _NAME, {"reason": reason, "author": default_author(), **affected})
        change.rows["tombstones"] = [asdict(one) for one in tombstones(base, ids, copies, number)]
        change.counts["purged"] = len(ids)
        return replace(result, reencoded=sorted(purge.reencoded), commit=base.commit + 1)

    with explained(opened.location), opened.backend.scratch() as folder:
        try:
            planned = plan(snapshot, folder)
            if dry_run or (confirm and not confirm(planned[2])):
                return planned[2]
            stuck = remove_leftovers(planned[2].leftovers)  # First, since no gc would finish this part.
            purged = opened.apply("purge", prepare, since=snapshot)
        finally:
            clear_caches()
    forget_episodes(ids)
    remove_abandoned_scratch()
    find_twins(opened.snapshot())  # Carries over what the catalog knows of the others, before it is swept.
    # What no commit cites could hold these episodes too: the catalog, and the leavings of interrupted writers.
    opened.checkpoint()
    return replace(
        purged,
        originals=planned[2].originals,
        leftovers=[path for path in planned[2].leftovers if path not in stuck],
        not_removed=[*planned[2].not_removed, *stuck],
        unreachable=collect(opened, 0, scratch_grace_s=0).unreachable,
    )
