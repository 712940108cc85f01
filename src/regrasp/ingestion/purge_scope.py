"""Which episodes a purge takes, and what it does to the rest of the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from regrasp.catalog.lookup import EpisodeName, select
from regrasp.ingestion.purge_outside import find_outside
from regrasp.model.wording import count_of, some_of
from regrasp.store import views
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, is_called
from regrasp.store.pseudonyms import load_pseudonyms, plain_name
from regrasp.store.purging import PurgeReach, Rewrites
from regrasp.store.records import records_citing
from regrasp.store.store import Snapshot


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
    originals: The other files that they were ingested from, which stay too.
    leftovers: What goes outside the store: unfinished copies, and the recordings that the LeRobot plug-in keeps.
    not_removed: Leftovers that a running command is writing, or that could not be deleted.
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
    originals: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    not_removed: list[str] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    without_raw: list[str] = field(default_factory=list)
    commit: int | None = None


def matching_episodes(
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


def inseparable_message(rewrites: Rewrites) -> str:
    others = sorted(set().union(*rewrites.inseparable.values()))
    return (
        f"{some_of(sorted(rewrites.inseparable))}: cannot be written again without what is to be purged, and also "
        f"holds the raw data of {count_of(len(others), 'other episode')} ({some_of(others)}). Nothing was purged. "
        "Purge those too, or add --drop-shared to delete the file: they then keep their signals, video and labels, "
        "but cannot be rebuilt."
    )


def preview(snapshot: Snapshot, ids: set[str], reach: PurgeReach, rewrites: Rewrites) -> PurgeResult:
    cited, elsewhere = records_citing(snapshot, ids), find_outside(snapshot.location, ids, reach)
    return PurgeResult(
        episodes=sorted(ids),
        files=sum(blob.object is not None for blob in reach.blobs.values()),
        neighbours=sorted(reach.neighbours),
        splits=cited["split"],
        releases=cited["release"],
        runs=cited["run"],
        outside=reach.outside,
        originals=elsewhere.originals,
        leftovers=elsewhere.leftovers,
        not_removed=elsewhere.in_use,
        unread=sorted(rewrites.unread),
        dropped=sorted({*rewrites.inseparable, *rewrites.dropped}),
        without_raw=sorted(set().union(*rewrites.inseparable.values())),
    )
