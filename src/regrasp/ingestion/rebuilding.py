"""Deriving stored episodes again from their raw files, and committing those that come out differently."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from regrasp.catalog.lookup import workers_for
from regrasp.engine.pool import Failure, Pool
from regrasp.files.derived import DerivedFile
from regrasp.files.listed import ListedFolder
from regrasp.formats.collecting import describe
from regrasp.formats.registry import open_datasets
from regrasp.ingestion.incoming import Incoming
from regrasp.ingestion.passes import BATCH_BYTES, BATCH_EPISODES
from regrasp.ingestion.result import Skipped
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.files import File
from regrasp.model.progress import Progress
from regrasp.model.stream import VideoClip
from regrasp.rigs.registry import RigReference, newest_rig
from regrasp.sources.reading import PreparedEpisode, span_of, with_rate, with_rig
from regrasp.store.arrivals import (
    Arrival,
    Description,
    SourceFile,
    read_arrivals,
    read_descriptions,
)
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, RawFile, find_blobs, keep
from regrasp.store.deriving import Derived, Identified, derive, describe_source, identify_episode, write_packs
from regrasp.store.episodes import current_ids
from regrasp.store.errors import OvertakenError
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.manifests import StoredManifest, dataset_of, describe_episode
from regrasp.store.objects import hash_file
from regrasp.store.packs import Columns, columns_of, read_episode, read_manifest
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.store import Change, Snapshot, Store, explained, to_json
from regrasp.store.zipped import with_own_files

_LACKS_FILES = "the store no longer has all of its raw files, so it stays as it is."


@dataclass
class RebuildResult:
    """Attributes:
    superseded: The new ID of each episode whose recorded content came out differently.
    updated: Episodes that keep their ID, but whose manifest or other streams differ.
    """

    superseded: dict[str, str] = field(default_factory=dict)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def read_again(store: Store, incoming: Incoming, workers: int | None, progress: Progress) -> list[str]:
    """Apply an ingest's rig and rate to those of its episodes that came in without them."""
    snapshot, overrides = store.snapshot(), _reading_in(incoming.dataset.extra)
    arrivals = snapshot.rows("arrivals", ["episode", "name", "signature"], source=[incoming.source])
    signatures, lineage = set(map(incoming.signature, incoming.dataset.episodes)), Lineage(snapshot)
    own = (row for row in arrivals if row["name"] == incoming.dataset.name and row["signature"] in signatures)
    readings = _readings(snapshot, sorted({lineage.current(row["episode"]) for row in own}))
    ids = [episode for episode, reading in readings.items() if reading | overrides != reading]
    return rebuild(store, snapshot, ids, overrides, False, workers, progress).updated


@dataclass(frozen=True, eq=False)
class _Changed:
    """`made` has the files of pictures that the store does not have yet."""

    old: str
    derived: Derived
    dataset: Description
    made: Sequence[File]


class ReadOptions(TypedDict, total=False):
    """The rig and the rate with which a source is read."""

    rig: RigReference
    source_fps: float


def rebuild(
    store: Store,
    snapshot: Snapshot,
    ids: list[str],
    overrides: ReadOptions,
    dry_run: bool,
    workers: int | None,
    progress: Progress,
) -> RebuildResult:
    result, readings = RebuildResult(), _readings(snapshot, ids)
    groups = defaultdict(list)
    for arrival in _origins(snapshot, ids, result):
        groups[arrival.dataset, to_json(readings[arrival.episode] | overrides)].append(arrival)
    with Pool(workers_for(len(ids), workers)) as pool, explained(store.location), store.backend.scratch() as scratch:
        for (_, reading), arrivals in groups.items():
            batch: list[_Changed] = []
            size = 0
            for changed in _derive_again(snapshot, arrivals, json.loads(reading), pool, scratch, result):
                progress("Rebuilding", result.unchanged + len(result.updated) + len(result.superseded), len(ids))
                if changed and not dry_run:
                    batch.append(changed)
                    size += sum(column.nbytes for column in changed.derived.columns.values())
                if len(batch) >= BATCH_EPISODES or size > BATCH_BYTES:
                    _commit(store, snapshot, batch)
                    batch, size = [], 0
            _commit(store, snapshot, batch)
    return result


def _reading_in(extra: Mapping[str, Any]) -> ReadOptions:
    options: ReadOptions = {}
    for key in ("rig", "source_fps"):
        if key in extra:
            options[key] = extra[key]
    return options


def _readings(snapshot: Snapshot, ids: Sequence[str]) -> dict[str, ReadOptions]:
    """The rig and the rate with which each episode was last derived."""
    rows = episode_rows(snapshot, ids, ["dataset"])
    described = snapshot.rows("datasets", ["id", "document"], id={row["dataset"] for row in rows.values()})
    readings = {row["id"]: _reading_in(json.loads(row["document"])["extra"]) for row in described}
    return {episode: readings[row["dataset"]] for episode, row in rows.items()}


def _origins(snapshot: Snapshot, ids: list[str], result: RebuildResult) -> list[Arrival]:
    """Each episode's newest arrival of which the store has every file at hand."""
    arrivals = read_arrivals(snapshot, episode=ids)
    blobs = find_blobs(snapshot, {file.sha256 for row in arrivals for file in row.files})
    chosen, problems = {}, {}
    for row in arrivals:
        if any(file.path for file in row.files) and all(file.sha256 in blobs for file in row.files):
            try:
                for file in row.files:
                    RawFile(snapshot.backend, blobs[file.sha256]).reach()
                chosen[row.episode] = row
            except RegraspError as error:
                problems[row.episode] = str(error)
    lost = (episode for episode in ids if episode not in chosen)
    result.skipped += [Skipped(episode, problems.get(episode, "the store has no raw files of it.")) for episode in lost]
    return [chosen[episode] for episode in ids if episode in chosen]


def _raw_folder(snapshot: Snapshot, dataset: Description) -> ListedFolder:
    """The dataset as it arrived. Episodes that it had when it was last smaller are part of it too."""
    arrivals = [one for one in read_arrivals(snapshot, source=[dataset.source]) if one.name == dataset.name]
    own = [row for row in arrivals if row.dataset == dataset.id]
    numbers, last = {row.source_index for row in own}, own[-1].commit
    older = [r for r in arrivals if r.commit < last and r.source_index not in numbers]
    hashes = {
        file.path: file.sha256
        for files in (*(row.files for row in (*older, *own)), dataset.files)
        for file in files
        if file.path
    }
    blobs = find_blobs(snapshot, set(hashes.values()))
    files = {path: RawFile(snapshot.backend, blobs[sha256]) for path, sha256 in hashes.items() if sha256 in blobs}
    place = f"{dataset.source}/{dataset.name}".rstrip("/")
    return ListedFolder(place, {path: file for path, file in files.items() if _is_at_hand(file)})


def _is_at_hand(file: RawFile) -> bool:
    try:
        return bool(file.reach())
    except RegraspError:
        return False


def _derive_again(
    snapshot: Snapshot,
    arrivals: Sequence[Arrival],
    reading: ReadOptions,
    pool: Pool,
    scratch: Path,
    result: RebuildResult,
) -> Iterator[_Changed | None]:
    described = read_descriptions(snapshot, id=[arrivals[0].dataset])[0]
    folder, stored = _raw_folder(snapshot, described), episode_rows(snapshot, {row.episode for row in arrivals})
    packs = {episode: snapshot.state.resolve(row["pack"]) for episode, row in stored.items()}
    hashes: dict[File, str] = {file: file.blob.sha256 for file in folder.listing.values() if isinstance(file, RawFile)}
    try:
        rig = newest_rig(snapshot, reading["rig"]) if "rig" in reading else None
        datasets = open_datasets(folder, lambda location: rig.layout if rig else None)
        dataset = with_rate(max(datasets, key=lambda one: len(one.episodes)), reading.get("source_fps"))
        dataset = with_rate(dataset, rig.rate_hz if rig else None)
        refs = _refs_of(snapshot, dataset, arrivals, packs, hashes)
        dataset = replace(dataset, episodes=list(refs.values()))
        dataset = describe(dataset, dataset.optional_streams) if any(map(span_of, refs.values())) else dataset
        dataset = with_rig(dataset, rig) if rig and refs else dataset
    except RegraspError as error:
        result.skipped += [Skipped(episode, str(error)) for episode in stored]
        return
    result.skipped += [Skipped(episode, "the reader no longer finds it.") for episode in stored if episode not in refs]
    blobs = find_blobs(snapshot, {sha256 for row in stored.values() for sha256 in row["videos"]})
    listed = set(hashes.values())
    hashes |= {blob.file(snapshot.backend): sha256 for sha256, blob in blobs.items()}
    jobs = []
    for episode, ref in zip(refs, dataset.episodes, strict=True):
        videos = {sha256: blobs[sha256] for sha256 in stored[episode]["videos"]}
        jobs.append(_Rereading(ref, episode, packs[episode], videos, videos.keys() - listed))
    description = _redescribed(described, dataset, has_cuts=rig is None and any(job.unlisted for job in jobs))
    pseudonyms = load_pseudonyms(snapshot.backend)
    arrived = snapshot.table("arrivals", ["episode"], dataset=[described.id])["episode"].to_pylist()
    peers = set(arrived) - Lineage(snapshot).superseded.keys()
    run = partial(_Rereading.run, backend=snapshot.backend, scratch=scratch)
    for job, outcome in zip(jobs, pool.map(run, jobs), strict=True):
        if isinstance(outcome, Failure):
            result.skipped.append(Skipped(job.id, outcome.message))
            continue
        found, old = outcome
        hashes |= {file: hash_file(file) for file in found.made}
        derived = derive(found, description.id, json.loads(stored[job.id]["given"]), hashes, pseudonyms)
        made = [file for file in found.made if hashes[file] not in blobs]
        for file in set(found.made) - set(made):
            Path(file.location).unlink()
        if _is_same(derived, describe_episode(job.id, old, hashes), columns_of(old)):
            result.unchanged += 1
            yield None
        elif found.id != job.id and snapshot.table("tombstones", ["episode"], episode=[found.id]):
            result.skipped.append(Skipped(job.id, "it turns out to be an episode that was purged. Purge it too."))
        elif found.id != job.id and found.id in peers:  # Numbers go by position, and a purge took a file before it.
            result.skipped.append(Skipped(job.id, "the reader now finds another episode in its place."))
        else:
            if found.id == job.id:
                result.updated.append(job.id)
            else:
                result.superseded[job.id] = found.id
            yield _Changed(job.id, derived, description, made)


def _refs_of(
    snapshot: Snapshot,
    dataset: Dataset,
    arrivals: Sequence[Arrival],
    packs: Mapping[str, str],
    hashes: Mapping[File, str],
) -> dict[str, EpisodeRef]:
    """By its files where those tell it apart, since a recording's position depends on which others are at hand."""
    by_number, by_files = {ref.source_index: ref for ref in dataset.episodes}, defaultdict(list)
    for ref in dataset.episodes:
        by_files[frozenset(hashes.get(file) for file in ref.files())].append(ref)
    refs, at_hand = dict[str, EpisodeRef](), set().union(*by_files)
    for row in arrivals:
        origin = read_manifest(snapshot.backend, packs[row.episode], row.episode).get("cut")
        own, number = frozenset(file.sha256 for file in row.files if file.path), row.source_index
        same = by_files.get(own, [])
        ref_here = same[0] if len(same) == 1 else by_number.get(origin["episode"] if origin else number)
        # Once the parts of a bag are read as one, the numbers of the later parts belong to other recordings.
        if ref_here is not None and not (own <= at_hand and own.isdisjoint(map(hashes.get, ref_here.files()))):
            span = (origin["start_ns"], origin["end_ns"]) if origin else None
            is_plain = span is None and ref_here.source_index == number
            refs[row.episode] = (
                ref_here
                if is_plain
                else PreparedEpisode(ref_here, number, None, span, (origin and origin.get("facts")) or {})
            )
    return refs


@dataclass(frozen=True)
class _Rereading:
    """`unlisted` are videos that the reader cannot find: a purge cut them out of a shared file."""

    ref: EpisodeRef
    id: str
    pack: str
    videos: Mapping[str, Blob]
    unlisted: set[str]

    def run(self, backend: Backend, scratch: Path) -> tuple[Identified, Episode]:
        files = {sha256: blob.file(backend) for sha256, blob in self.videos.items()}
        old, new = read_episode(backend, self.pack, self.id, files), self.ref.load()
        cuts = {files[sha256] for sha256 in self.unlisted}
        carried = {c.spec.name: c for c in old.cameras if isinstance(c.frames, VideoClip) and c.frames.file in cuts}
        if _is_worse(new, old):
            raise DamagedFileError(_LACKS_FILES)
        is_in_a_bag = any(
            isinstance(c.frames, VideoClip) and isinstance(c.frames.file, DerivedFile) for c in new.cameras
        )
        if carried and not is_in_a_bag:
            findings = [f for f in new.findings if f.stream not in carried] + [
                f for f in old.findings if f.stream in carried
            ]
            streams = {**new.streams, **carried}
            ordered = {name: streams[name] for name in (*old.streams, *streams) if name in streams}
            new = replace(new, streams=ordered, findings=tuple(findings))
        found = identify_episode(new)
        episode, made = with_own_files(new, found.id, scratch)
        return replace(found, episode=episode, made=made), old


def _is_worse(new: Episode, old: Episode) -> bool:
    """Zarr reads the chunks that a store has lost as zeros."""
    return [f.message for f in new.findings if f.check == "missing_chunks"] != [
        f.message for f in old.findings if f.check == "missing_chunks"
    ]


def _redescribed(described: Description, dataset: Dataset, *, has_cuts: bool) -> Description:
    """What the reader says now, but the findings of the whole source, of which the store may hold only a part."""
    old = dataset_of(json.loads(described.document), dataset.location)
    cameras = {name: spec for name, spec in old.streams.items() if has_cuts and spec.is_camera}
    streams = {**cameras, **dataset.streams}
    first = () if "rig" in dataset.extra else old.streams
    new = replace(
        dataset,
        streams={name: streams[name] for name in (*first, *streams) if name in streams},
        absent_streams=dataset.absent_streams - cameras.keys(),
        findings=[f for f in old.findings if f.check != "assumed_rate" or dataset.rate_is_assumed],
        revision=old.revision,
    )
    return describe_source(described.source, described.name, new, described.files)


def _is_same(new: Derived, manifest: StoredManifest, columns: Columns) -> bool:
    def essence(document: StoredManifest) -> object:
        """Without the findings' wording, which names files by where they were read."""
        return {**document, "findings": sorted((f["check"], f["stream"] or "") for f in document["findings"])}

    def is_equal(name: str) -> bool:
        ours, theirs = new.columns[name], columns[name]
        if ours.type == theirs.type and pa.types.is_floating(ours.type):
            return np.array_equal(ours.to_numpy(False), theirs.to_numpy(False), equal_nan=True)
        return bool(ours.equals(theirs)) or repr(ours.to_pylist()) == repr(theirs.to_pylist())

    return (
        essence(new.manifest) == essence(manifest)
        and new.columns.keys() == columns.keys()
        and all(map(is_equal, columns))
    )


def _commit(store: Store, start: Snapshot, batch: Sequence[_Changed]) -> None:
    if not batch:
        return
    generation = store.snapshot().state.generation
    rows = write_packs(store.backend, generation, [changed.derived for changed in batch])
    renamed = {changed.old: changed.derived.row["id"] for changed in batch if changed.derived.row["id"] != changed.old}
    made = {
        changed.old: [keep(store.backend, file, generation) for file in changed.made]
        for changed in batch
        if changed.made
    }
    dataset = batch[0].dataset

    def prepare(change: Change) -> None:
        base = change.base
        base.refuse_if_purged_since(start)
        if base.table("successions", ["old"], start.commit + 1, old=[changed.old for changed in batch]):
            raise OvertakenError(f"{base.location}: another command replaced these episodes meanwhile. Run it again.")
        change.rows["episodes"] += rows
        change.rows["successions"] = [{"old": old, "new": new} for old, new in renamed.items()]
        for one in read_arrivals(base, episode=renamed.keys() | made.keys()):
            files = [*one.files, *(SourceFile(None, blob.sha256, blob.size) for blob in made.get(one.episode, ()))]
            arrival = replace(one, episode=renamed.get(one.episode, one.episode), files=files)
            change.rows["arrivals"].append(asdict(arrival))
        change.rows["blobs"] = [asdict(blob) for kept in made.values() for blob in kept]
        change.cites |= {row["object"] for row in change.rows["blobs"]}
        if not base.table("datasets", ["id"], id=[dataset.id]):
            change.rows["datasets"] = [asdict(dataset)]
        change.cites |= {row["pack"] for row in rows}
        change.counts |= {"superseded": len(renamed), "updated": len(batch) - len(renamed)}

    store.commit("rebuild", prepare)


def lacking_chunks(store: Store, snapshot: Snapshot, progress: Progress) -> list[str]:
    """Purges that record no `without_raw` took shared Zarr chunks and left no trace, so only reading shows it."""
    if all("without_raw" in row["document"] for row in snapshot.versions("purge", "purges")):
        return []
    buffers = [row["id"] for row in snapshot.rows("datasets") if "Zarr" in json.loads(row["document"])["format"]]
    ids = {row["id"] for row in snapshot.rows("episodes", ["id"], dataset=buffers)} & set(current_ids(snapshot))
    if not ids:
        return []
    read = rebuild(store, snapshot, sorted(ids), {}, True, None, progress)
    return [skipped.episode for skipped in read.skipped if _LACKS_FILES in skipped.reason]
