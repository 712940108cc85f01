"""Removing every copy of some episodes: their rows at every commit, their packs' rows, and their part of raw files."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.store import blobs, log, tables
from regrasp.store.archives import announced
from regrasp.store.arrivals import Arrival, SourceFile, Tombstone, read_arrivals
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, find_blobs
from regrasp.store.deriving import videos_in
from regrasp.store.errors import DamagedStoreError
from regrasp.store.health import is_intact
from regrasp.store.lineage import episode_rows
from regrasp.store.manifests import StoredManifest, StoredVideo
from regrasp.store.objects import PACKS, put_bytes
from regrasp.store.packs import HEAL, read_manifest, rewrite_pack
from regrasp.store.redaction import own_video
from regrasp.store.rows import ArrivalRow, DatasetRow, EpisodeRow, FileRow
from regrasp.store.store import Change, Snapshot, Store, to_json


@dataclass(frozen=True)
class PurgeReach:
    """Where some episodes' data is.

    Attributes:
        blobs: The raw files that hold any of them.
        shared: Those of the files that the store keeps and that hold other episodes too.
        videos: Those of the shared files that episodes play their video from.
        neighbours: The other episodes in the shared files.
        outside: Linked files. They are sources, which are never changed.
    """

    arrivals: list[Arrival]
    blobs: dict[str, Blob]
    shared: set[str]
    videos: set[str]
    neighbours: set[str]
    outside: list[str]


class FileVersion(NamedTuple):
    """One version of one file of a dataset. The same bytes elsewhere are another file, with other episodes."""

    source: str
    name: str
    path: str
    sha256: str


@dataclass(frozen=True)
class Rewrites:
    """Shared files without the episodes that go; `None` where nothing is left.

    Attributes:
        metadata: For each description of a dataset, the files that change, by path.
        inseparable: Raw files that cannot be written without them, with the other episodes in each.
        unread: Files that are not understood in full, and so may say more of them.
        dropped: Such metadata files that go whole instead.
    """

    raw: dict[FileVersion, File | None] = field(default_factory=dict)
    metadata: dict[str, dict[str, File | None] | None] = field(default_factory=dict)
    inseparable: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    unread: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)


def file_version(arrival: Arrival, file: SourceFile) -> FileVersion:
    return FileVersion(arrival.source, arrival.name, file.path or "", file.sha256)


def find_reach(snapshot: Snapshot, ids: Collection[str]) -> PurgeReach:
    arrivals = read_arrivals(snapshot, episode=ids)
    hashes = {file.sha256 for arrival in arrivals for file in arrival.files}
    found = find_blobs(snapshot, hashes)
    kept = {sha256 for sha256, blob in found.items() if blob.object}
    others = {sha256: holders - set(ids) for sha256, holders in blobs.holders_of(snapshot, kept).items()}
    shared = {sha256 for sha256, holders in others.items() if holders}
    neighbours = set().union(*others.values())
    rows = snapshot.rows("episodes", ["videos"], id={*ids, *neighbours})
    videos = shared & {sha256 for row in rows for sha256 in row["videos"]}
    outside = sorted({row["link"] for row in snapshot.rows("blobs", ["link"], sha256=hashes) if row["link"]})
    return PurgeReach(arrivals, found, shared, videos, neighbours, outside)


def checked_file(backend: Backend, blob: Blob) -> File:
    """Once a shared file is replaced, ingesting the source again can no longer heal it."""
    holder, key = blob.holder(backend), str(blob.object)
    if not is_intact(holder, key):
        raise DamagedStoreError(
            f"{holder.location}/{key}: other episodes share this file, and it is missing or corrupt. "
            f"Nothing was purged. {HEAL}"
        )
    return holder.file(key, blob.size)


class Purge:
    """Writes the replacements, and fills `change` with what swaps them in. It deletes nothing itself."""

    def __init__(self, store: Store, change: Change, ids: set[str], reach: PurgeReach, folder: Path) -> None:
        self._store, self._change, self._base = store, change, change.base
        self._ids, self._reach, self._folder = ids, reach, folder
        self._cuts: dict[str, SourceFile] = {}
        self._new: dict[str, Blob] = {}
        self._videos: dict[str, File] = {}
        self.reencoded: set[str] = set()

    def prepare(self, rewrites: Rewrites) -> None:
        untouched = self._rewrite_arrivals(self._rewrite_packs(), rewrites)
        metadata, in_use = self._rewrite_datasets(rewrites)
        for table in ("annotations", "measurements"):
            self._drop(table, "episode", self._ids)
        self._drop_raw(metadata, untouched | in_use)
        self._change.rows["blobs"] = [asdict(blob) for blob in self._new.values()]
        self._change.cites |= {str(blob.object) for blob in self._new.values()}

    def _rewrite_packs(self) -> dict[str, list[SourceFile]]:
        """Give each neighbour video files of its own. Returns them, by episode."""
        base, resolve = self._base, self._base.state.resolve
        rows = base.rows("episodes", ["id", "pack", "videos"], id=self._ids | self._reach.neighbours)
        rows = [row for row in rows if row["id"] in self._ids or self._reach.shared.intersection(row["videos"])]
        own_videos: dict[str, list[SourceFile]] = defaultdict(list)
        videos = {}
        for row in (row for row in rows if row["id"] not in self._ids):
            manifest = read_manifest(base.backend, resolve(row["pack"]), row["id"])
            for video in (stream["video"] for stream in manifest["streams"] if "video" in stream):
                if video["sha256"] in self._reach.shared:
                    own_videos[row["id"]].append(self._cut(row["id"], video))
            videos[row["id"], row["pack"]] = videos_in(self._with_cuts(manifest))
        for pack in {resolve(row["pack"]) for row in rows}:
            aliases = [pack, *(old for old, new in base.state.replaced.items() if new == pack)]
            if any(row["id"] not in self._ids for row in base.rows("episodes", ["id"], pack=aliases)):
                content = rewrite_pack(base.backend, pack, self._ids, self._with_cuts)
                self._replace(pack, put_bytes(base.backend, PACKS, content, base.state.generation))
            else:
                self._change.rows["condemned"].append({"object": pack})

        def edit(row: EpisodeRow) -> EpisodeRow | None:
            own = videos.get((row["id"], row["pack"]), row["videos"])
            return None if row["id"] in self._ids else {**row, "videos": own}

        self._edit("episodes", {row["commit"] for row in rows}, edit)
        return own_videos

    def _cut(self, episode_id: str, video: StoredVideo) -> SourceFile:
        if to_json(video) not in self._cuts:
            if video["sha256"] not in self._videos:
                self._videos[video["sha256"]] = checked_file(self._base.backend, self._reach.blobs[video["sha256"]])
            source = self._videos[video["sha256"]]
            clip, is_reencoded = own_video(VideoClip(source, video["start"], video["count"]), self._folder)
            self._cuts[to_json(video)] = self._keep(clip.file, None)
            if is_reencoded:
                self.reencoded.add(episode_id)
        return self._cuts[to_json(video)]

    def _with_cuts(self, manifest: StoredManifest) -> StoredManifest:
        for stream in manifest["streams"]:
            if cut := self._cuts.get(to_json(stream.get("video"))):
                stream["video"] = {**stream["video"], "sha256": cut.sha256, "start": 0}
        return manifest

    def _rewrite_arrivals(self, own_videos: dict[str, list[SourceFile]], rewrites: Rewrites) -> set[str]:
        """Returns the hashes of the files that neighbours keep as they are."""
        arrivals = read_arrivals(self._base, episode=self._ids | self._reach.neighbours)
        swaps = {place: self._keep(copy, place.path or None) for place, copy in rewrites.raw.items() if copy}

        def edit(row: ArrivalRow) -> ArrivalRow | None:
            arrival = Arrival.from_row(row)
            if arrival.episode in self._ids:
                return None
            # A file that is dropped stays listed, so that a rebuild knows that it lacks something.
            kept = [file for file in arrival.files if file.sha256 not in self._reach.videos]
            cuts = own_videos.get(arrival.episode, []) if len(kept) < len(arrival.files) else []
            files = [swaps.get(file_version(arrival, file), file) for file in kept] + cuts
            return {**row, "files": [file.to_row() for file in files]}

        self._edit("arrivals", {arrival.commit for arrival in arrivals}, edit)
        places = {file_version(one, file) for one in arrivals if one.episode not in self._ids for file in one.files}
        return {place.sha256 for place in places - rewrites.raw.keys()} - self._reach.videos

    def _rewrite_datasets(self, rewrites: Rewrites) -> tuple[set[str], set[str]]:
        """Metadata files describe episodes too. Returns the hashes of those that go, and of those that stay."""
        rows = self._base.rows("datasets", ["id", "files"])
        edited: dict[str, list[FileRow] | None] = {row["id"]: row["files"] for row in rows}
        for dataset, copies in rewrites.metadata.items():
            swaps: dict[str | None, FileRow | None] = {
                path: self._keep(copy, path).to_row() if copy else None for path, copy in (copies or {}).items()
            }
            files = [swap for file in edited[dataset] or () if (swap := swaps.get(file["path"], file))]
            edited[dataset] = None if copies is None else files

        def edit(row: DatasetRow) -> DatasetRow | None:
            return None if (files := edited[row["id"]]) is None else {**row, "files": files}

        self._edit("datasets", {row["commit"] for row in rows if row["id"] in rewrites.metadata}, edit)
        after = {file["sha256"] for files in edited.values() for file in files or ()}
        return {file["sha256"] for row in rows for file in row["files"]} - after, after

    def _drop_raw(self, metadata: set[str], untouched: set[str]) -> None:
        linked = {sha256 for sha256, blob in self._reach.blobs.items() if blob.link}
        going = (self._reach.blobs.keys() | metadata) - untouched - self._new.keys()
        elsewhere = blobs.holders_of(self._base, going & linked | going - self._reach.blobs.keys())
        going -= {sha256 for sha256, held in elsewhere.items() if held - self._ids}
        rows = self._base.rows("blobs", sha256=going)
        places = {(row["object"], row["archive"]) for row in rows if row["object"]}
        places |= set(announced(self._base.backend, going))
        self._change.rows["condemned"] += [{"object": key, "archive": archive} for key, archive in places]
        self._drop("blobs", "sha256", going)

    def _keep(self, file: File, path: str | None) -> SourceFile:
        blob = replace(blobs.keep(self._base.backend, file, self._base.state.generation), signature=None)
        self._new[blob.sha256] = blob
        return SourceFile(path, blob.sha256, blob.size)

    def _drop(self, table: str, column: str, values: Collection[str]) -> None:
        commits = self._base.unordered(table, [column], 1, **{column: values})["commit"].unique().to_pylist()
        self._edit(table, commits, lambda row: None if row[column] in values else row)

    def _edit(self, table: str, commits: Iterable[int], edit: Callable[[Any], Any]) -> None:
        """Rewrite the rows that these commits added to `table`. `edit` gives a row, or `None` to remove it."""
        state = self._base.state
        entries = (log.read_entry(self._base.backend, commit)[0] for commit in commits)
        for key in {state.resolve(entry.tables[table].object) for entry in entries}:
            old = self._base.catalog.segment(state, table, key).to_pylist()
            if (new := [row for row in map(edit, old) if row]) != old:
                self._replace(key, self._store.put_table(tables.encode_rows(table, new), set()))

    def _replace(self, old: str, new: str) -> None:
        if old != new:
            self._change.replaces[old] = new
            self._change.cites.add(new)
            self._change.rows["condemned"].append({"object": old})


def tombstones(base: Snapshot, ids: set[str], copies: set[str], number: int) -> list[Tombstone]:
    """What blocks the episodes' return. `copies` look like them, and stay."""
    # Naming no pictures blocks the signals with any, and so the copies whose video was encoded again.
    spared = {row["recording"] for row in base.rows("episodes", ["recording"], id=copies)}
    origins = defaultdict(list)
    for arrival in read_arrivals(base, episode=ids):
        origins[arrival.episode].append(f"{arrival.signature}:{arrival.source_index}")
    return [
        Tombstone(one, row["recording"], row["cameras"] if row["recording"] in spared else [], origins[one], number)
        for one, row in episode_rows(base, ids, ["recording", "cameras"]).items()
    ]
