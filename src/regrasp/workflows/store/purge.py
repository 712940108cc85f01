"""`regrasp purge`: the one way in which data leaves a store."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from regrasp.engine.caches import clear_caches
from regrasp.files.cache import forget_episodes
from regrasp.store import views
from regrasp.store.annotations import default_author
from regrasp.store.collecting import collect
from regrasp.store.context import plain_value
from regrasp.store.errors import OvertakenError, StoreError
from regrasp.store.lineage import Lineage, is_called
from regrasp.store.pseudonyms import load_pseudonyms, plain_name
from regrasp.store.purging import Purge, find_reach
from regrasp.store.records import records_citing
from regrasp.store.store import Change, Snapshot, Store, explained
from regrasp.workflows.store.common import EpisodeName, StorePath, select

_KIND, _NAME = "purge", "purges"


@dataclass(frozen=True)
class PurgeResult:
    """Attributes:
    episodes: Every ID that goes, among them those that the episodes had before a rebuild.
    look_alikes: Episodes that stay, and have the same signals as one that goes but other pictures: copies
        whose video was encoded again, or other renderings of one simulation.
    neighbours: Episodes that stay, but shared a file with one that goes, and so get files of their own.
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
    dry_run: bool = False,
    confirm: Callable[[PurgeResult], bool] | None = None,
) -> PurgeResult:
    """Remove, for good, every copy of the episodes that meet all the given conditions, and block their return.

    Args:
        reason: Kept in the store's history, so it should name no person.
        operator: A name or its pseudonym.
        source: A source's path or its last folders, or the name that was given to it.
        look_alikes: Also purge the episodes that have the same signals as these, but other pictures.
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
    snapshot = opened.snapshot()
    ids = Lineage(snapshot).family(_matching(snapshot, episodes, operator, site, source))
    if look_alikes:
        ids |= Lineage(snapshot).family(_look_alikes(snapshot, ids))
    result = _preview(snapshot, ids)
    if dry_run or (confirm and not confirm(result)):
        return result
    outcomes = []

    def prepare(change: Change) -> None:
        base = change.base
        base.refuse_if_purged_since(snapshot)
        if base.commit > snapshot.commit and Lineage(base).family(ids) != ids:
            raise OvertakenError(f"{opened.location}: these episodes were rebuilt meanwhile. Run the purge again.")
        with explained(opened.location), opened.backend.scratch() as folder:
            try:
                purge = Purge(opened, change, ids, find_reach(base, ids), folder)
                purge.prepare()
            finally:
                clear_caches()
        outcomes.append(replace(_preview(base, ids), reencoded=sorted(purge.reencoded), commit=base.commit + 1))
        affected = {"releases": outcomes[-1].releases, "runs": outcomes[-1].runs}
        number = change.add_document(_KIND, _NAME, {"reason": reason, "author": default_author(), **affected})
        rows = {row["id"]: row for row in base.rows("episodes", ["id", "recording", "cameras"], id=ids)}
        # Naming no pictures blocks the signals with any, and so the copies whose video was encoded again.
        spared = {row["recording"] for row in base.rows("episodes", ["recording"], id=outcomes[-1].look_alikes)}
        rows = {key: row if row["recording"] in spared else {**row, "cameras": []} for key, row in rows.items()}
        origins = defaultdict(list)
        for row in base.rows("arrivals", ["episode", "signature", "source_index"], episode=ids):
            origins[row["episode"]].append(f"{row['signature']}:{row['source_index']}")
        change.rows["tombstones"] = [
            {**row, "episode": episode, "origins": origins[episode], "purge": number} for episode, row in rows.items()
        ]
        change.counts["purged"] = len(ids)

    opened.commit("purge", prepare)
    forget_episodes(ids)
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


def _look_alikes(snapshot: Snapshot, ids: set[str]) -> set[str]:
    recordings = {row["recording"] for row in snapshot.rows("episodes", ["recording"], id=ids) if row["recording"]}
    lineage = Lineage(snapshot)
    return {lineage.current(row["id"]) for row in snapshot.rows("episodes", ["id"], recording=recordings)} - ids


def _preview(snapshot: Snapshot, ids: set[str]) -> PurgeResult:
    reach, cited = find_reach(snapshot, ids), records_citing(snapshot, ids)
    return PurgeResult(
        episodes=sorted(ids),
        files=sum(blob.object is not None for blob in reach.blobs.values()),
        look_alikes=sorted(_look_alikes(snapshot, ids)),
        neighbours=sorted(reach.neighbours),
        splits=cited["split"],
        releases=cited["release"],
        runs=cited["run"],
        outside=reach.outside,
    )
