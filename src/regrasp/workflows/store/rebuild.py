"""`regrasp rebuild`: derive episodes again from the raw files, with today's readers."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from regrasp.engine.pool import Failure, Pool
from regrasp.files.listed import ListedFolder
from regrasp.formats.registry import open_datasets
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.files import File
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import VideoClip
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, RawFile, find_blobs
from regrasp.store.deriving import Derived, Identified, dataset_row, derive, identify_episode, write_packs
from regrasp.store.errors import OvertakenError
from regrasp.store.lineage import episode_rows
from regrasp.store.manifests import Document, dataset_of, describe_episode
from regrasp.store.packs import Columns, columns_of, read_episode
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.store import Change, Snapshot, Store, explained
from regrasp.store.tables import Row, among
from regrasp.workflows.store.common import EpisodeName, StorePath, select, workers_for
from regrasp.workflows.store.intake.passes import BATCH_BYTES, BATCH_EPISODES
from regrasp.workflows.store.intake.result import Skipped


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


def rebuild_episodes(
    *,
    store: StorePath = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    dry_run: bool = False,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> RebuildResult:
    """Derive episodes again, by default all. Labels and splits follow a new ID; releases keep the old episode."""
    opened = Store.open(store)
    snapshot, result = opened.snapshot(), RebuildResult()
    ids = select(snapshot, episodes, where)
    with Pool(workers_for(len(ids), workers)) as pool, explained(opened.location):
        for dataset_id, numbers in _origins(snapshot, ids, result).items():
            batch: list[tuple[str, Derived, Row]] = []
            size = 0
            for changed in _derive_again(snapshot, dataset_id, numbers, pool, result):
                progress("Rebuilding", result.unchanged + len(result.updated) + len(result.superseded), len(ids))
                if changed and not dry_run:
                    batch.append(changed)
                    size += sum(column.nbytes for column in changed[1].columns.values())
                if len(batch) >= BATCH_EPISODES or size > BATCH_BYTES:
                    _commit(opened, snapshot, batch)
                    batch, size = [], 0
            _commit(opened, snapshot, batch)
    return result


def _origins(snapshot: Snapshot, ids: list[str], result: RebuildResult) -> dict[str, dict[int, str]]:
    """By dataset and number: each episode's newest arrival of which the store has every file at hand."""
    arrivals = snapshot.rows("arrivals", ["episode", "dataset", "source_index", "files"], episode=ids)
    blobs = find_blobs(snapshot, {file["sha256"] for row in arrivals for file in row["files"]})
    chosen, problems = {}, {}
    for row in arrivals:
        if all(file["sha256"] in blobs for file in row["files"]):
            try:
                for file in row["files"]:
                    RawFile(snapshot.backend, blobs[file["sha256"]]).reach()
                chosen[row["episode"]] = row
            except RegraspError as error:
                problems[row["episode"]] = str(error)
    origins: dict[str, dict[int, str]] = defaultdict(dict)
    for episode in ids:
        if episode in chosen:
            origins[chosen[episode]["dataset"]][chosen[episode]["source_index"]] = episode
        else:
            result.skipped.append(Skipped(episode, problems.get(episode, "the store has no raw files of it.")))
    return origins


def _raw_folder(snapshot: Snapshot, dataset: Row) -> ListedFolder:
    """The dataset as it arrived. Episodes that it had when it was last smaller are part of it too."""
    table = snapshot.table("arrivals", ["dataset", "name", "source_index", "files"], source=[dataset["source"]])
    arrivals = table.filter(among(table["name"], [dataset["name"]])).to_pylist()
    own = [row for row in arrivals if row["dataset"] == dataset["id"]]
    numbers, last = {row["source_index"] for row in own}, own[-1]["commit"]
    older = [r for r in arrivals if r["commit"] < last and r["source_index"] not in numbers]
    hashes = {file["path"]: file["sha256"] for row in (*older, *own, dataset) for file in row["files"] if file["path"]}
    blobs = find_blobs(snapshot, set(hashes.values()))
    files = {path: RawFile(snapshot.backend, blobs[sha256]) for path, sha256 in hashes.items() if sha256 in blobs}
    place = f"{dataset['source']}/{dataset['name']}".rstrip("/")
    return ListedFolder(place, {path: file for path, file in files.items() if _is_at_hand(file)})


def _is_at_hand(file: RawFile) -> bool:
    try:
        return bool(file.reach())
    except RegraspError:
        return False


def _derive_again(
    snapshot: Snapshot, dataset_id: str, numbers: Mapping[int, str], pool: Pool, result: RebuildResult
) -> Iterator[tuple[str, Derived, Row] | None]:
    """For each episode that differs: its old ID, its new form, and the description of its dataset."""
    described = snapshot.rows("datasets", id=[dataset_id])[0]
    folder, stored = _raw_folder(snapshot, described), episode_rows(snapshot, set(numbers.values()))
    try:
        dataset = open_datasets(folder)[0]
    except RegraspError as error:
        result.skipped += [Skipped(episode, str(error)) for episode in numbers.values()]
        return
    refs = {ref.source_index: ref for ref in dataset.episodes}
    result.skipped += [
        Skipped(episode, "the reader no longer finds it.") for n, episode in numbers.items() if n not in refs
    ]
    blobs = find_blobs(snapshot, {sha256 for row in stored.values() for sha256 in row["videos"]})
    hashes: dict[File, str] = {file: file.blob.sha256 for file in folder.listing.values() if isinstance(file, RawFile)}
    listed = set(hashes.values())
    hashes |= {blob.file(snapshot.backend): sha256 for sha256, blob in blobs.items()}
    jobs = []
    for number, episode in numbers.items():
        if number in refs:
            videos = {sha256: blobs[sha256] for sha256 in stored[episode]["videos"]}
            pack = snapshot.state.resolve(stored[episode]["pack"])
            jobs.append(_Job(refs[number], episode, pack, videos, videos.keys() - listed))
    row = _redescribed(described, dataset, has_cuts=any(job.unlisted for job in jobs))
    pseudonyms = load_pseudonyms(snapshot.backend)
    for job, outcome in zip(jobs, pool.map(partial(_Job.run, backend=snapshot.backend), jobs), strict=True):
        if isinstance(outcome, Failure):
            result.skipped.append(Skipped(job.id, outcome.message))
            continue
        found, old = outcome
        derived = derive(found, row["id"], json.loads(stored[job.id]["given"]), hashes, pseudonyms)
        if _is_same(derived, describe_episode(job.id, old, hashes), columns_of(old)):
            result.unchanged += 1
            yield None
        elif found.id != job.id and snapshot.table("tombstones", ["episode"], episode=[found.id]):
            result.skipped.append(Skipped(job.id, "it turns out to be an episode that was purged. Purge it too."))
        else:
            if found.id == job.id:
                result.updated.append(job.id)
            else:
                result.superseded[job.id] = found.id
            yield job.id, derived, row


@dataclass(frozen=True)
class _Job:
    """`unlisted` are videos that the reader cannot find: a purge cut them out of a shared file."""

    ref: EpisodeRef
    id: str
    pack: str
    videos: Mapping[str, Blob]
    unlisted: set[str]

    def run(self, backend: Backend) -> tuple[Identified, Episode]:
        files = {sha256: blob.file(backend) for sha256, blob in self.videos.items()}
        old, new = read_episode(backend, self.pack, self.id, files), self.ref.load()
        cuts = {files[sha256] for sha256 in self.unlisted}
        carried = {c.spec.name: c for c in old.cameras if isinstance(c.frames, VideoClip) and c.frames.file in cuts}
        if carried:
            findings = [f for f in new.findings if f.stream not in carried] + [
                f for f in old.findings if f.stream in carried
            ]
            streams = {**new.streams, **carried}
            ordered = {name: streams[name] for name in (*old.streams, *streams) if name in streams}
            new = replace(new, streams=ordered, findings=tuple(findings))
        return identify_episode(new), old


def _redescribed(described: Row, dataset: Dataset, *, has_cuts: bool) -> Row:
    """What the reader says now, but the findings of the whole source, of which the store may hold only a part."""
    old = dataset_of(json.loads(described["document"]), dataset.location)
    cameras = {name: spec for name, spec in old.streams.items() if has_cuts and spec.is_camera}
    streams = {**cameras, **dataset.streams}
    new = replace(
        dataset,
        streams={name: streams[name] for name in (*old.streams, *streams) if name in streams},
        absent_streams=dataset.absent_streams - cameras.keys(),
        findings=old.findings,
        revision=old.revision,
    )
    return dataset_row(described["source"], described["name"], new, described["files"])


def _is_same(new: Derived, manifest: Document, columns: Columns) -> bool:
    def essence(document: Document) -> Document:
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


def _commit(store: Store, start: Snapshot, batch: Sequence[tuple[str, Derived, Row]]) -> None:
    if not batch:
        return
    rows = write_packs(store.backend, store.snapshot().state.generation, [derived for _, derived, _ in batch])
    renamed = {old: derived.row["id"] for old, derived, _ in batch if derived.row["id"] != old}
    dataset = batch[0][2]

    def prepare(change: Change) -> None:
        base = change.base
        base.refuse_if_purged_since(start)
        if base.table("successions", ["old"], start.commit + 1, old=[old for old, _, _ in batch]):
            raise OvertakenError(f"{base.location}: another command superseded these episodes meanwhile. Run it again.")
        change.rows["episodes"] = rows
        change.rows["successions"] = [{"old": old, "new": new} for old, new in renamed.items()]
        change.rows["arrivals"] = [
            {**row, "episode": renamed[row["episode"]]} for row in base.rows("arrivals", episode=renamed)
        ]
        if not base.table("datasets", ["id"], id=[dataset["id"]]):
            change.rows["datasets"] = [dataset]
        change.cites |= {row["pack"] for row in rows}
        change.counts |= {"superseded": len(renamed), "updated": len(batch) - len(renamed)}

    store.commit("rebuild", prepare)
