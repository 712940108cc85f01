"""Deriving one dataset's stored episodes again from its raw files, and telling which come out differently."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from regrasp.engine.pool import Failure, Pool
from regrasp.files.derived import DerivedFile
from regrasp.formats.array_file import TO_BE_CUT
from regrasp.formats.collecting import describe
from regrasp.formats.registry import open_datasets
from regrasp.ingestion.raw_folders import raw_folder, refs_of
from regrasp.ingestion.result import Skipped
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.rigs.registry import RigReference, newest_rig
from regrasp.sources.reading import span_of, with_rate, with_rig
from regrasp.store.arrivals import (
    Arrival,
    Description,
    read_descriptions,
)
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, RawFile, find_blobs
from regrasp.store.deriving import Derived, Identified, derive, describe_source, identify_episode
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.manifests import StoredManifest, dataset_of, describe_episode
from regrasp.store.objects import hash_file
from regrasp.store.packs import Columns, columns_of, read_episode
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.store import Snapshot
from regrasp.store.zipped import with_own_files

LACKS_FILES = "the store no longer has all of its raw files, so it stays as it is."


class ReadOptions(TypedDict, total=False):
    """The rig and the rate with which a source is read."""

    rig: RigReference
    source_fps: float


@dataclass
class RebuildResult:
    """What reading episodes again made of them.

    Attributes:
        superseded: The new ID of each episode whose recorded content came out differently.
        updated: Episodes that keep their ID, but whose manifest or other streams differ.
    """

    superseded: dict[str, str] = field(default_factory=dict)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ChangedEpisode:
    """`made` has the files of pictures that the store does not have yet."""

    old: str
    derived: Derived
    dataset: Description
    made: Sequence[File]


def derive_again(
    snapshot: Snapshot,
    arrivals: Sequence[Arrival],
    reading: ReadOptions,
    pool: Pool,
    scratch: Path,
    result: RebuildResult,
) -> Iterator[ChangedEpisode | None]:
    described = read_descriptions(snapshot, id=[arrivals[0].dataset])[0]
    folder, stored = raw_folder(snapshot, described), episode_rows(snapshot, {row.episode for row in arrivals})
    packs = {episode: snapshot.state.resolve(row["pack"]) for episode, row in stored.items()}
    hashes: dict[File, str] = {file: file.blob.sha256 for file in folder.listing.values() if isinstance(file, RawFile)}
    try:
        rig = newest_rig(snapshot, reading["rig"]) if "rig" in reading else None
        datasets = open_datasets(folder, lambda location: (rig.layout if rig else None) or TO_BE_CUT)
        dataset = with_rate(max(datasets, key=lambda one: len(one.episodes)), reading.get("source_fps"))
        dataset = with_rate(dataset, rig.rate_hz if rig else None)
        refs = refs_of(snapshot, dataset, arrivals, packs, hashes)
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
            yield ChangedEpisode(job.id, derived, description, made)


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
            raise DamagedFileError(LACKS_FILES)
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
