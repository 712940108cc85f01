"""`regrasp purge`: the one way in which data leaves a store."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from regrasp.catalog.copies import find_twins
from regrasp.catalog.lookup import EpisodeName, StorePath, select
from regrasp.engine.caches import clear_caches
from regrasp.files.cache import forget_episodes
from regrasp.gate.gating import compare_pictures
from regrasp.ingestion.purging import rewrite_files
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of
from regrasp.store import views
from regrasp.store.annotations import default_author
from regrasp.store.collecting import collect
from regrasp.store.context import plain_value
from regrasp.store.errors import OvertakenError, StoreError
from regrasp.store.lineage import Lineage, is_called
from regrasp.store.pseudonyms import load_pseudonyms, plain_name
from regrasp.store.purging import Purge, Reach, Rewrites, find_reach
from regrasp.store.records import records_citing
from regrasp.store.store import Change, Snapshot, Store, explained

_KIND, _NAME = "purge", "purges"


@dataclass(frozen=True)
class PurgeResult:
    """Attributes:
    episodes: Every ID that goes, among them those that the episodes had before a rebuild.
    look_alikes: Episodes that stay, and look like copies of one that goes: trimmed, resampled or encoded again,
        or other renderings of one simulation.
    neighbours: Episodes that stay, but shared a file with one that goes. The file is written again without it.
    unread: Files that stay, and may say more of the episodes than could be found in them.
    dropped: With `drop_shared`, the shared files that go whole.
    without_raw: The neighbours that lose their raw data with those.
    reencoded: Those neighbours whose video began between key frames, and had to be encoded anew.
    outside: Linked files, which still hold the data because sources are never changed.
    unreachable: Archives that still hold it; the next gc that reaches them deletes it there.
    """

    episodes: list[str] = field(default_factory=list)
    files: int = 0
    look_alikes: list[str] = field(default_factory=list)
    neighbours: list[str] = field(default_factory=list)
    reencoded: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    without_raw: list[str] = field(default_factory=list)
    commit: int | None = None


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
    chosen = _matching(opened.snapshot(), episodes, operator, site, source)
    if not dry_run and opened.snapshot().table("episodes", ["recording"], id=chosen)["recording"].null_count:
        compare_pictures(opened, progress)
    snapshot = opened.snapshot()
    lineage = Lineage(snapshot)
    ids = lineage.family(chosen)
    copies = {one for twins in find_twins(snapshot, progress) if not ids.isdisjoint(twins) for one in twins} - ids
    if look_alikes:
        ids, copies = ids | lineage.family(copies), set()
    outcomes: list[PurgeResult] = []

    def plan(base: Snapshot, folder: Path) -> tuple[Reach, Rewrites, PurgeResult]:
        reach = find_reach(base, ids)
        rewrites = rewrite_files(base, ids, reach, folder, drop_shared=drop_shared)
        if rewrites.inseparable and not drop_shared:
            raise StoreError(_refusal(rewrites))
        return reach, rewrites, replace(_preview(base, ids, reach, rewrites), look_alikes=sorted(copies))

    def prepare(change: Change) -> None:
        base = change.base
        base.refuse_if_purged_since(snapshot)
        if base.commit > snapshot.commit and Lineage(base).family(ids) != ids:
            raise OvertakenError(f"{opened.location}: these episodes were rebuilt meanwhile. Run the purge again.")
        reach, rewrites, result = plan(base, folder) if base.commit > snapshot.commit else planned
        purge = Purge(opened, change, ids, reach, folder)
        purge.prepare(rewrites)
        outcomes.append(replace(result, reencoded=sorted(purge.reencoded), commit=base.commit + 1))
        affected = {"releases": result.releases, "runs": result.runs, "without_raw": result.without_raw}
        number = change.add_document(_KIND, _NAME, {"reason": reason, "author": default_author(), **affected})
        rows = {row["id"]: row for row in base.rows("episodes", ["id", "recording", "cameras"], id=ids)}
        # Naming no pictures blocks the signals with any, and so the copies whose video was encoded again.
        spared = {row["recording"] for row in base.rows("episodes", ["recording"], id=copies)}
        rows = {key: row if row["recording"] in spared else {**row, "cameras": []} for key, row in rows.items()}
        origins = defaultdict(list)
        for row in base.rows("arrivals", ["episode", "signature", "source_index"], episode=ids):
            origins[row["episode"]].append(f"{row['signature']}:{row['source_index']}")
        change.rows["tombstones"] = [
            {**row, "episode": episode, "origins": origins[episode], "purge": number} for episode, row in rows.items()
        ]
        change.counts["purged"] = len(ids)

    with explained(opened.location), opened.backend.scratch() as folder:
        try:
            planned = plan(snapshot, folder)
            if dry_run or (confirm and not confirm(planned[2])):
                return planned[2]
            opened.commit("purge", prepare)
        finally:
            clear_caches()
    forget_episodes(ids)
    find_twins(opened.snapshot())  # Carries over what the catalog knows of the others, before it is swept.
    # What no commit cites could hold these episodes too: the catalog, and the leavings of interrupted writers.
    opened.checkpoint()
    return replace(outcomes[-1], unreachable=collect(opened, 0, scratch_grace_s=0).unreachable)


def _matching(
    snapshot: Snapshot, episodes: Sequence[EpisodeName], operator: str | None, site: str | None, source: str | None
) -> set[str]:
    ids = set(select(snapshot, episodes))
    rows = (
        views.find_episodes(snapshot, None, "id, operator, site, source").to_pylist()
        if operator or site or source
        else []
    )

    def having(key: str, *names: str) -> set[str]:
        wanted = set(map(plain_name, names))
        return {row["id"] for row in rows if plain_name(row[key] or "") in wanted}

    if operator:
        ids &= having("operator", operator, load_pseudonyms(snapshot.backend).of(operator))
    if site:
        ids &= having("site", site)
    if source:
        ids &= _arrived_from(snapshot, source) | having("source", source)
    if not ids:
        raise StoreError(
            f"{snapshot.location}: no episode matches, so nothing was purged. See `regrasp ls`. "
            "If a purge was interrupted, `regrasp gc --grace 0` finishes it."
        )
    return ids


def _arrived_from(snapshot: Snapshot, wanted: str) -> set[str]:
    arrivals, lineage = snapshot.rows("arrivals", ["episode", "source", "name"]), Lineage(snapshot)
    places = {place for place in {(row["source"], row["name"]) for row in arrivals} if is_called(*place, wanted)}
    meant = {source if is_called(source, "", wanted) else f"{source}/{name}" for source, name in places}
    if len({place.replace("\\", "/") for place in meant}) > 1:
        raise StoreError(f"{wanted}: could be {' or '.join(sorted(meant))}. Give its whole path.")
    return {lineage.current(row["episode"]) for row in arrivals if (row["source"], row["name"]) in places}


def _refusal(rewrites: Rewrites) -> str:
    others = sorted(set().union(*rewrites.inseparable.values()))
    return (
        f"{some_of(sorted(rewrites.inseparable))}: cannot be written again without what is to be purged, and also "
        f"holds the raw data of {count_of(len(others), 'other episode')} ({some_of(others)}). Nothing was purged. "
        "Purge those too, or add --drop-shared to delete the file: they then keep their signals, video and labels, "
        "but cannot be rebuilt."
    )


def _preview(snapshot: Snapshot, ids: set[str], reach: Reach, rewrites: Rewrites) -> PurgeResult:
    cited = records_citing(snapshot, ids)
    return PurgeResult(
        episodes=sorted(ids),
        files=sum(blob.object is not None for blob in reach.blobs.values()),
        neighbours=sorted(reach.neighbours),
        splits=cited["split"],
        releases=cited["release"],
        runs=cited["run"],
        outside=reach.outside,
        unread=sorted(rewrites.unread),
        dropped=sorted({*rewrites.inseparable, *rewrites.dropped}),
        without_raw=sorted(set().union(*rewrites.inseparable.values())),
    )
