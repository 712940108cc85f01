"""One commit of an ingest: some episodes, with their files, their arrivals and what the user labelled about them."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from operator import attrgetter
from typing import Any

from regrasp.catalog.lerobot_scores import DatasetScores, write_scores
from regrasp.catalog.recorded import recorded_labels, write_recorded
from regrasp.ingestion.filling import fill_in_labels
from regrasp.ingestion.incoming import Incoming, is_label
from regrasp.ingestion.items import IngestSettings, Item
from regrasp.ingestion.withheld import Withheld
from regrasp.model.files import File
from regrasp.model.stream import Camera, VideoClip
from regrasp.sources.reading import span_of
from regrasp.store.arrivals import (
    Arrival,
    Description,
    SourceFile,
)
from regrasp.store.blobs import find_blobs
from regrasp.store.deriving import derive, describe_source, write_packs
from regrasp.store.episodes import corrected, first_arrivals
from regrasp.store.errors import OvertakenError
from regrasp.store.keeping import FileKeeper
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.parts import source_parts
from regrasp.store.redaction import own_video
from regrasp.store.store import Change

_OLD_COLUMNS = ("pack", "frames", "given", "context", "task", "regime", "embodiment", "simulated")


class Batch:
    """Creating it writes the objects; `prepare` then fills a change with the rows that cite them."""

    def __init__(self, items: Sequence[Item], keeper: FileKeeper, withheld: Withheld, settings: IngestSettings) -> None:
        self._keeper, self._withheld, self._settings, self._snapshot = keeper, withheld, settings, keeper.snapshot
        self._rows: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self._replaces: dict[str, str] = {}
        self._metadata: dict[Incoming, list[tuple[str | None, File]]] = {}
        self._classify(items)
        self._secure_files(items)
        self._items = [item for item in items if item.problem is None]
        self._find_rereadings()
        self._datasets: dict[Incoming, Description] = {}
        self._add_arrivals()
        self._add_episodes()
        files = [
            file for group in (*(item.files for item in self._items), *self._metadata.values()) for _, file in group
        ]
        cited = {keeper.hashes.get(file) for file in files}
        self._blobs = [keeper.unsaved.pop(sha256) for sha256 in list(keeper.unsaved) if sha256 in cited]

    def prepare(self, change: Change, also: Callable[[Change], None]) -> None:
        base, start = change.base, self._snapshot
        fresh = [item for item in self._items if item.is_new and item.found]
        base.refuse_if_purged_since(start)
        if base.commit > start.commit and (
            base.table("episodes", ["id"], start.commit + 1, id=[item.id for item in self._items])
            or base.table("successions", ["old"], start.commit + 1, old=[i.old["id"] for i in self._items if i.old])
            or base.table("arrivals", ["episode"], start.commit + 1, episode=[item.id for item in self._items])
        ):
            raise OvertakenError(f"{base.location}: another command changed these episodes meanwhile. Run it again.")
        for table, rows in self._rows.items():
            change.rows[table] = list(rows)
        known = {row["id"] for row in base.rows("datasets", ["id"], id=[one.id for one in self._datasets.values()])}
        change.rows["datasets"] = [asdict(one) for one in self._datasets.values() if one.id not in known]
        kept = {sha256 for sha256, blob in find_blobs(base, [b.sha256 for b in self._blobs]).items() if blob.object}
        change.rows["blobs"] = [blob.to_row() for blob in self._blobs if blob.object or blob.sha256 not in kept]
        change.replaces |= self._replaces
        change.cites |= {blob.object for blob in self._blobs if blob.object} | {
            r["pack"] for r in self._rows["episodes"]
        }
        change.counts |= {
            "added": len(fresh),
            "superseded": len(self._rows["successions"]),
            "arrivals": len(self._rows["arrivals"]) - len(fresh),
            "healed": sum(item.is_packed and not item.is_new for item in self._items),
        }
        arrived = ((i, corrected(i.found.episode, i.context(self._settings))) for i in self._items if i.found)
        recorded = recorded_labels(
            base,
            {i.known_as: (own, i.incoming.dataset, i.ref.source_index) for i, own in arrived},
        )
        fill_in_labels(change, self._items, self._new_rows, recorded, self._settings)
        write_recorded(change, recorded)
        write_scores(change, self._scored())
        also(change)

    def _scored(self) -> dict[DatasetScores, dict[str, tuple[int, int]]]:
        """Also episodes that the store has, since scores come later. A cut one has other frame numbers."""
        scored: dict[DatasetScores, dict[str, tuple[int, int]]] = defaultdict(dict)
        for item in (item for item in self._items if item.incoming.scores and not span_of(item.ref)):
            if row := self._new_rows.get(item.id) or item.old:
                scored[item.incoming.scores][(item.old or row)["id"]] = item.ref.source_index, row["frames"]
        return scored

    def _classify(self, items: Sequence[Item]) -> None:
        snapshot, lineage = self._snapshot, Lineage(self._snapshot)
        recordings = {item.found.recording for item in items if item.found and item.found.recording}
        relatives = defaultdict(list)
        for row in snapshot.rows("episodes", ["id", "recording", "cameras"], recording=recordings):
            relatives[row["recording"]].append(row)
        ids = {item.id for item in items} | {row["id"] for rows in relatives.values() for row in rows}
        stored = episode_rows(snapshot, ids | set(map(lineage.current, ids)), _OLD_COLUMNS)
        packs = {item: snapshot.state.resolve(stored[item.id]["pack"]) for item in items if item.id in stored}
        unsound = self._keeper.unsound_objects({pack for item, pack in packs.items() if item.found})
        taken: set[str] = set()
        first_with = {recording: lineage.current(rows[0]["id"]) for recording, rows in relatives.items()}
        for item in items:
            if item.found and item.id not in stored and item.id not in taken:
                same = [
                    row
                    for row in relatives[item.found.recording]
                    if item.found.is_same_recording(row["recording"], row["cameras"])
                ]
                same = [row for row in same if row["id"] not in lineage.superseded]
                mine = {arrival.episode for arrival in item.earlier}
                if fuller := [
                    row for row in same if len(row["cameras"]) > len(item.found.cameras) and row["id"] in mine
                ]:
                    # The source has lost a video since. The store has it, so there is nothing to add.
                    item.id, item.found, item.unchanged = fuller[0]["id"], None, item.earlier[-1]
                else:
                    poorer = [r for r in same if len(r["cameras"]) < len(item.found.cameras) and r["id"] not in taken]
                    item.is_new = item.is_packed = True
                    item.old = stored[poorer[0]["id"]] if poorer else None
                    if item.found.recording:
                        item.resembles = first_with.get(item.found.recording)
                        first_with.setdefault(item.found.recording, item.id)
                    taken |= {item.id, *(row["id"] for row in poorer[:1])}
            if item.id in stored:
                item.old = stored[lineage.current(item.id)]
                is_current = item.old["id"] == item.id and item.id not in taken
                item.is_packed = bool(item.found) and is_current and packs.get(item) in unsound
                if item.is_packed:
                    taken.add(item.id)

    def _secure_files(self, items: Sequence[Item]) -> None:
        keeper, link = self._keeper, self._settings.link
        for item in items:
            item.files = self._files_of(item)
            hashes = {file.path: file.sha256 for file in item.unchanged.files} if item.unchanged else {}
            if item.unchanged and item.unchanged.signature == item.incoming.signature(item.ref) and not item.found:
                keeper.hashes |= {file: hashes[path] for path, file in item.files if path in hashes}
        made = {file for item in items for file in item.made}
        listed = [file for item in items for _, file in item.files]
        # A purge may have taken a shared file from an episode that the store has.
        needed = [
            file
            for item in items
            if item.is_packed or (self._settings.rescan and any(file in self._withheld for file in item.ref.files()))
            for _, file in item.files
        ]
        keeper.secure([f for f in needed if f not in made], [f for f in listed if f not in made], link=link)
        if made:  # They are in no source, so they cannot be linked.
            keeper.secure([file for file in needed if file in made], made)
        failed = set()
        for item in items:  # A duplicate fails with the episode that it repeats.
            problems = (keeper.problems[file] for _, file in item.files if file in keeper.problems)
            item.problem = item.problem or next(problems, None)
            if item.problem and item.is_new:
                failed.add(item.id)
            elif item.id in failed:
                item.problem = item.problem or "it repeats an episode that could not be read."

    def _find_rereadings(self) -> None:
        """The same files under a new ID are no new episode: the reader or the metadata was corrected."""
        lineage, old = Lineage(self._snapshot), {}
        for item in (
            item for item in self._items if item.is_new and item.earlier and not item.old and not span_of(item.ref)
        ):
            listing = self._listing(item.files)
            hashes = {file.sha256 for file in listing} if item.is_regrouped else set()
            if same := [
                one
                for one in item.earlier
                if one.files == listing or (one.files and hashes.issuperset(file.sha256 for file in one.files))
            ]:
                old[item] = lineage.current(same[-1].episode)
        stored = episode_rows(self._snapshot, set(old.values()), _OLD_COLUMNS)
        for item, episode in old.items():
            item.old = stored.pop(episode, None)

    def _files_of(self, item: Item) -> list[tuple[str | None, File]]:
        files = [(item.incoming.path_of(file), file) for file in item.ref.files()]
        withheld = {file for _, file in files if file in self._withheld and not self._settings.link}
        kept = [(path, file) for path, file in files if file not in withheld] + [(None, file) for file in item.made]
        if not withheld or item.found is None:
            return kept
        videos = {clip.file for clip in item.found.clips}
        copies = [(path, self._withheld.recordings(file, path)) for path, file in files if file in withheld - videos]
        if inseparable := [str(path) for path, copy in copies if copy is None]:
            if item.is_new:
                item.problem = f"{inseparable[0]} also holds a purged episode, and cannot be kept. Use --link."
            return [] if item.is_new else [(None, file) for file in item.made]
        kept += [(path, copy) for path, copy in copies if copy]
        streams = dict(item.found.episode.streams)
        for name, stream in streams.items():
            if isinstance(stream, Camera) and isinstance(stream.frames, VideoClip) and stream.frames.file in withheld:
                clip, _ = own_video(stream.frames, self._withheld.folder)
                streams[name] = replace(stream, frames=clip)
                kept.append((None, clip.file))
        item.found = replace(item.found, episode=replace(item.found.episode, streams=streams))
        return kept

    def _dataset(self, incoming: Incoming, *, is_needed: bool) -> Description:
        """Metadata files are small, and a rebuild needs them, so even `--link` copies them."""
        files: list[tuple[str | None, File]] = [
            (path, left)
            for path, file in incoming.dataset.metadata_files.items()
            if (left := self._withheld.metadata(file, path))
        ]
        self._metadata[incoming] = files
        self._keeper.secure([file for _, file in files] if is_needed else (), [file for _, file in files])
        description = describe_source(incoming.source, incoming.dataset.name, incoming.dataset, self._listing(files))
        if is_needed:
            self._datasets[incoming] = description
        return description

    def _listing(self, files: Sequence[tuple[str | None, File]]) -> list[SourceFile]:
        hashes = self._keeper.hashes
        return [SourceFile(path, hashes[file], file.size) for path, file in files if file in hashes]

    def _add_arrivals(self) -> None:
        first = first_arrivals(self._snapshot, [item.old["id"] for item in self._items if item.old and item.is_new])
        by_dataset = defaultdict(list)
        for item in self._items:
            by_dataset[item.incoming].append(item)
        for incoming, items in by_dataset.items():
            dataset = self._dataset(incoming, is_needed=any(item.is_packed for item in items))
            if incoming not in self._datasets and self._has_gained_files(dataset):
                self._dataset(incoming, is_needed=True)
            moved = self._newly_held_out(incoming, items)
            for item in items:
                given = item.context(self._settings).get("license")
                inherited = first[item.old["id"]].license if item.old and item.is_new else None
                arrival = item.unchanged or Arrival(
                    episode=item.id,
                    dataset=dataset.id,
                    source=incoming.source,
                    name=incoming.dataset.name,
                    source_index=item.ref.source_index,
                    revision=incoming.dataset.revision,
                    license=inherited or item.stated_license,
                    signature=incoming.signature(item.ref),
                    files=self._listing(item.files),
                )
                arrival = replace(arrival, episode=item.id, license=given or arrival.license)
                compared = ["episode", "files", *["license"] * bool(given), *["dataset"] * self._settings.rescan]
                if item.is_regrouped:  # Its files have other paths inside the larger dataset.
                    compared.remove("files")
                if item in moved:
                    arrival, compared = replace(arrival, dataset=dataset.id), [*compared, "dataset"]
                essence = attrgetter(*compared)
                if essence(arrival) not in map(essence, item.earlier):
                    self._rows["arrivals"].append(arrival.to_row())
                    if (item in moved or not item.unchanged) and incoming not in self._datasets:
                        self._dataset(incoming, is_needed=True)

    def _has_gained_files(self, dataset: Description) -> bool:
        """Scores and licence files lie outside `meta/`, and can come long after the episodes."""
        own = [asdict(file) for file in dataset.files if not str(file.path).startswith("meta/")]
        rows = self._snapshot.rows("datasets", ["name", "files"], source=[dataset.source]) if own else []
        last = [row["files"] for row in rows if row["name"] == dataset.name][-1:]
        return any(file not in files for files in last for file in own)

    def _newly_held_out(self, incoming: Incoming, items: Sequence[Item]) -> set[Item]:
        """A source can gain a split while the files of its episodes stay untouched."""
        held = [item for item in items if item.earlier and item.ref.source_index in incoming.dataset.parts]
        known = source_parts(self._snapshot, [item.id for item in held]) if held else {}
        return {item for item in held if item.id not in known}

    def _add_episodes(self) -> None:
        derived, settings, resolve = [], self._settings, self._snapshot.state.resolve
        for item in self._items:
            if item.is_packed and item.found:
                given = json.loads(item.old["given"]) if item.old else {}
                if item.is_new:
                    context = item.context(self._settings).items()
                    given = {
                        k: v for k, v in context if k != "license" and not is_label(k, settings.vocabulary)
                    } | given
                dataset = self._datasets[item.incoming].id
                derived.append(derive(item.found, dataset, given, self._keeper.hashes, settings.pseudonyms))
            if item.is_new and item.old:
                self._rows["successions"].append({"old": item.old["id"], "new": item.id})
        rows = write_packs(self._snapshot.backend, self._snapshot.state.generation, derived)
        self._new_rows = {row["id"]: row for row in rows}
        old_packs = {
            item.id: item.old["pack"] for item in self._items if item.old and item.is_packed and not item.is_new
        }
        # Writing a pack again often gives the same bytes, and then there is nothing to record.
        self._rows["episodes"] = [row for row in rows if row["pack"] != resolve(old_packs.get(row["id"], ""))]
        for pack in set(old_packs.values()):
            members = self._snapshot.rows("episodes", ["id", "videos"], pack=[pack])
            again = [self._new_rows.get(member["id"], {}) for member in members]
            is_covered = all(row.get("videos") == member["videos"] for row, member in zip(again, members, strict=True))
            if is_covered and len({row["pack"] for row in again}) == 1 and again[0]["pack"] != resolve(pack):
                self._replaces[resolve(pack)] = again[0]["pack"]
