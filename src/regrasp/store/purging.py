"""Removing every copy of some episodes: their rows at every commit, their packs' rows, and their part of raw files."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.store import blobs, log, tables
from regrasp.store.archives import announced
from regrasp.store.blobs import Blob, find_blobs
from regrasp.store.deriving import videos_in
from regrasp.store.errors import DamagedStoreError
from regrasp.store.health import is_intact
from regrasp.store.manifests import Document
from regrasp.store.objects import PACKS, put_bytes
from regrasp.store.packs import HEAL, read_manifest, rewrite_pack
from regrasp.store.redaction import own_video, without_episodes
from regrasp.store.store import Change, Snapshot, Store, to_json
from regrasp.store.tables import Row

Edit = Callable[[Row], Row | None]


@dataclass(frozen=True)
class Reach:
    """Where some episodes' data is.

    Attributes:
        numbers: For each raw file that holds any of them, their numbers in it.
        shared: Those of the files that the store keeps and that hold other episodes too.
        neighbours: The other episodes in the shared files.
        outside: Linked files. They are sources, which are never changed.
    """

    arrivals: list[Row]
    numbers: dict[str, set[int]]
    blobs: dict[str, Blob]
    shared: set[str]
    neighbours: set[str]
    outside: list[str]


def find_reach(snapshot: Snapshot, ids: Collection[str]) -> Reach:
    arrivals = snapshot.rows("arrivals", episode=ids)
    numbers = defaultdict(set)
    for arrival in arrivals:
        for file in arrival["files"]:
            numbers[file["sha256"]].add(arrival["source_index"])
    found = find_blobs(snapshot, numbers)
    kept = {sha256 for sha256, blob in found.items() if blob.object}
    others = {sha256: holders - set(ids) for sha256, holders in blobs.holders_of(snapshot, kept).items()}
    shared = {sha256 for sha256, holders in others.items() if holders}
    outside = sorted({row["link"] for row in snapshot.rows("blobs", ["link"], sha256=numbers) if row["link"]})
    return Reach(arrivals, numbers, found, shared, set().union(*others.values()), outside)


class Purge:
    """Writes the replacements, and fills `change` with what swaps them in. It deletes nothing itself."""

    def __init__(self, store: Store, change: Change, ids: set[str], reach: Reach, folder: Path) -> None:
        self._store, self._change, self._base = store, change, change.base
        self._ids, self._reach, self._folder = ids, reach, folder
        self._cuts: dict[str, Row] = {}
        self._new: dict[str, Blob] = {}
        self._checked: set[str] = set()
        self.reencoded: set[str] = set()

    def prepare(self) -> None:
        own_videos = self._rewrite_packs()
        self._rewrite_arrivals(own_videos)
        metadata = self._rewrite_datasets()
        for table in ("annotations", "measurements"):
            self._edit(table, self._base.rows(table, ["episode"], episode=self._ids), self._unless_purged)
        self._drop_raw(metadata)
        self._change.rows["blobs"] = [asdict(blob) for blob in self._new.values()]
        self._change.cites |= {str(blob.object) for blob in self._new.values()}

    def _unless_purged(self, row: Row) -> Row | None:
        return None if row["episode"] in self._ids else row

    def _rewrite_packs(self) -> dict[str, list[Row]]:
        """Give each neighbour video files of its own. Returns them, by episode."""
        base, resolve = self._base, self._base.state.resolve
        rows = base.rows("episodes", ["id", "pack", "videos"], id=self._ids | self._reach.neighbours)
        rows = [row for row in rows if row["id"] in self._ids or self._reach.shared.intersection(row["videos"])]
        own_videos: dict[str, list[Row]] = defaultdict(list)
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

        def edit(row: Row) -> Row | None:
            return (
                None
                if row["id"] in self._ids
                else {**row, "videos": videos.get((row["id"], row["pack"]), row["videos"])}
            )

        self._edit("episodes", rows, edit)
        return own_videos

    def _cut(self, episode_id: str, video: Document) -> Row:
        if to_json(video) not in self._cuts:
            source = self._readable(self._reach.blobs[video["sha256"]])
            clip, is_reencoded = own_video(VideoClip(source, video["start"], video["count"]), self._folder)
            self._cuts[to_json(video)] = {"path": None, **self._keep(clip.file)}
            if is_reencoded:
                self.reencoded.add(episode_id)
        return self._cuts[to_json(video)]

    def _with_cuts(self, manifest: Document) -> Document:
        for stream in manifest["streams"]:
            if cut := self._cuts.get(to_json(stream.get("video"))):
                stream["video"] = {**stream["video"], "sha256": cut["sha256"], "start": 0}
        return manifest

    def _rewrite_arrivals(self, own_videos: dict[str, list[Row]]) -> None:
        rows = self._base.rows("arrivals", ["files"], episode=self._ids | self._reach.neighbours)
        paths = {file["sha256"]: file["path"] for row in rows for file in row["files"]}
        swaps = {
            sha256: self._redacted(self._reach.blobs[sha256], paths[sha256] or "", self._reach.numbers[sha256])
            for sha256 in self._reach.shared
        }

        def edit(row: Row) -> Row | None:
            if row["episode"] in self._ids:
                return None
            if not any(file["sha256"] in swaps for file in row["files"]):
                return row
            kept = [{**file, **swap} for file in row["files"] if (swap := swaps.get(file["sha256"], file))]
            return {**row, "files": kept + own_videos.get(row["episode"], [])}

        self._edit("arrivals", rows, edit)

    def _rewrite_datasets(self) -> set[str]:
        """Metadata files describe episodes too. Returns the hashes of those that were there before."""
        numbers = defaultdict(set)
        for arrival in self._reach.arrivals:
            numbers[arrival["source"], arrival["name"]].add(arrival["source_index"])
        rows = self._base.rows("datasets", source={source for source, _ in numbers})
        rows = [row for row in rows if (row["source"], row["name"]) in numbers]
        members = self._base.rows("arrivals", ["episode", "dataset", "source_index"], dataset=[r["id"] for r in rows])
        members = [member for member in members if member["episode"] not in self._ids]
        derived = self._base.rows("episodes", ["id", "dataset"], dataset=[row["id"] for row in rows])
        in_use = {row["dataset"] for row in (*members, *(row for row in derived if row["id"] not in self._ids))}
        found = find_blobs(self._base, {file["sha256"] for row in rows for file in row["files"]})
        edited: dict[str, Row | None] = {}
        for row in rows:
            staying = {member["source_index"] for member in members if member["dataset"] == row["id"]}
            going = numbers[row["source"], row["name"]] - staying
            files = (
                {**file, **(self._redacted(found[file["sha256"]], file["path"], going) or {})} for file in row["files"]
            )
            edited[row["id"]] = {"files": list(files)} if row["id"] in in_use else None

        def edit(row: Row) -> Row | None:
            changes = edited.get(row["id"], {})
            return None if changes is None else {**row, **changes}

        self._edit("datasets", rows, edit)
        remaining = (edit(row) for row in self._base.rows("datasets", ["id", "files"]))
        return found.keys() - {file["sha256"] for row in remaining if row for file in row["files"]}

    def _drop_raw(self, metadata: set[str]) -> None:
        linked = {sha256 for sha256, blob in self._reach.blobs.items() if blob.link}
        still_linked = {sha256 for sha256, held in blobs.holders_of(self._base, linked).items() if held - self._ids}
        going = (self._reach.blobs.keys() - still_linked | metadata) - self._new.keys()
        rows = self._base.rows("blobs", sha256=going)
        places = {(row["object"], row["archive"]) for row in rows if row["object"]}
        places |= set(announced(self._base.backend, going))
        self._change.rows["condemned"] += [{"object": key, "archive": archive} for key, archive in places]
        self._edit("blobs", rows, lambda row: None if row["sha256"] in going else row)

    def _redacted(self, blob: Blob, name: str, numbers: Collection[int]) -> Row | None:
        copy = without_episodes(self._readable(blob), name, numbers, self._folder) if numbers else None
        return None if copy is None else self._keep(copy)

    def _readable(self, blob: Blob) -> File:
        """Checked first: once it is replaced, ingesting the source again can no longer heal it."""
        holder, key = blob.holder(self._base.backend), str(blob.object)
        if key not in self._checked and not is_intact(holder, key):
            raise DamagedStoreError(
                f"{holder.location}/{key}: other episodes share this file, and it is missing or corrupt. "
                f"Nothing was purged. {HEAL}"
            )
        self._checked.add(key)
        return holder.file(key, blob.size)

    def _keep(self, file: File) -> Row:
        blob = replace(blobs.keep(self._base.backend, file, self._base.state.generation), signature=None)
        self._new[blob.sha256] = blob
        return {"sha256": blob.sha256, "size": blob.size}

    def _edit(self, table: str, affected: Iterable[Row], edit: Edit) -> None:
        """Rewrite the parts of `table` that hold the `affected` rows."""
        state = self._base.state
        entries = (log.read_entry(self._base.backend, commit)[0] for commit in {row["commit"] for row in affected})
        for key in {state.resolve(entry.tables[table].object) for entry in entries}:
            old = self._base.catalog.segment(state, table, key).to_pylist()
            if (new := [row for row in map(edit, old) if row]) != old:
                self._replace(key, self._store.put_table(tables.encode_rows(table, new)))

    def _replace(self, old: str, new: str) -> None:
        if old != new:
            self._change.replaces[old] = new
            self._change.cites.add(new)
            self._change.rows["condemned"].append({"object": old})
