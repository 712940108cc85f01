"""Which raw files a retention rule moves to an archive."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from regrasp.store import log
from regrasp.store.blobs import Blob, find_blobs, holders_of
from regrasp.store.episodes import first_arrivals
from regrasp.store.lineage import Lineage
from regrasp.store.records import released_episodes
from regrasp.store.store import Snapshot


@dataclass(frozen=True)
class ArchiveResult:
    """What a retention rule moved to an archive, and what it left.

    Attributes:
        episodes: Those of which a file moved.
        released: Episodes that meet the rule but stay, because a release cites them.
        shared: Episodes that meet the rule, but have a file that stays because another episode needs it.
    """

    episodes: list[str] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    released: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)


def ingested_before(snapshot: Snapshot, ids: list[str], age: timedelta | None) -> set[str]:
    if age is None:
        return set(ids)
    lineage, ingested = Lineage(snapshot), dict[str, int]()
    for episode, arrival in first_arrivals(snapshot, lineage.family(ids)).items():
        ingested.setdefault(lineage.current(episode), arrival.commit)
    times = {commit: log.read_entry(snapshot.backend, commit)[0].time for commit in set(ingested.values())}
    return {episode for episode, commit in ingested.items() if datetime.now(UTC) - times[commit] >= age}


def files_to_archive(snapshot: Snapshot, ids: set[str], include_released: bool) -> tuple[list[Blob], ArchiveResult]:
    lineage = Lineage(snapshot)
    released = set() if include_released else ids & set(map(lineage.current, released_episodes(snapshot)))
    chosen = lineage.family(ids - released)
    hot = [blob for blob in blobs_of(snapshot, chosen) if blob.object and not blob.archive]
    holders = holders_of(snapshot, [blob.sha256 for blob in hot])
    moving = [blob for blob in hot if holders[blob.sha256] <= chosen]
    shared = {episode for held in holders.values() if not held <= chosen for episode in held & ids - released}
    return moving, replace(result_of(moving, holders), released=sorted(released), shared=sorted(shared))


def blobs_of(snapshot: Snapshot, ids: Collection[str]) -> list[Blob]:
    arrivals = snapshot.rows("arrivals", ["files"], episode=ids)
    return list(find_blobs(snapshot, {file["sha256"] for row in arrivals for file in row["files"]}).values())


def result_of(blobs: Sequence[Blob], holders: dict[str, set[str]]) -> ArchiveResult:
    episodes = {episode for blob in blobs for episode in holders[blob.sha256]}
    return ArchiveResult(sorted(episodes), len(blobs), sum(blob.size for blob in blobs))
