"""A store's episodes as datasets, so that whatever reads a source can read a store."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, NamedTuple

import pyarrow as pa

from regrasp.model.dataset import Dataset
from regrasp.model.episode import TASK_STREAM, Episode, Regime
from regrasp.model.files import File
from regrasp.model.finding import Verdict
from regrasp.model.pickling import QuicklyPickled
from regrasp.model.stream import Records
from regrasp.store.annotations import CORRECTIONS, GATE, REVIEW, whole_values
from regrasp.store.arrivals import Description, SourceFile, read_descriptions
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, RawFile, find_blobs
from regrasp.store.context import FIELDS, UNIT_PREFIX
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import Lineage, episode_rows, short_name
from regrasp.store.manifests import StoredDataset, dataset_of
from regrasp.store.packs import read_episode
from regrasp.store.parts import source_parts
from regrasp.store.rows import EpisodeRow
from regrasp.store.store import Snapshot, to_json

_RATE_WAVER = 0.1


@dataclass(frozen=True, eq=False, slots=True)
class StoredEpisode(QuicklyPickled):
    """An `EpisodeRef` into a store.

    Attributes:
        verdict: A person's if there is one, else the gate's, else `None`.
    """

    id: str
    source_index: int
    verdict: Verdict | None
    license: str | None
    backend: Backend
    pack: str
    videos: Sequence[Blob]
    corrections: Mapping[str, Any]

    @property
    def archive(self) -> str | None:
        """Where its video is, if that has been archived."""
        return next((blob.archive for blob in self.videos if blob.archive), None)

    def files(self) -> Sequence[File]:
        return [blob.file(self.backend) for blob in self.videos]

    def load(self) -> Episode:
        """Read the episode, with corrections laid over it. Raises `ArchivedError` if its video is archived."""
        if self.archive:
            raise ArchivedError(
                f"episode {self.id} is archived at {self.archive}. "
                f"Bring it back with `regrasp archive --restore -e {self.id}`."
            )
        videos = {blob.sha256: RawFile(self.backend, blob) for blob in self.videos}
        for file in videos.values():
            file.reach()  # A broken link is the store's damage, and must not pass for a bad recording.
        return corrected(read_episode(self.backend, self.pack, self.id, videos), self.corrections)


@dataclass(frozen=True, eq=False)
class DatasetInStore(Dataset):
    episodes: Sequence[StoredEpisode]


def corrected(episode: Episode, corrections: Mapping[str, Any]) -> Episode:
    if not corrections:
        return episode
    fields = {key: value for key, value in corrections.items() if key in FIELDS and key != "license"}
    if "regime" in fields:
        fields["regime"] = Regime(fields["regime"] or Regime.UNKNOWN)
    streams = dict(episode.streams)
    if "task" in fields:
        fields["task"] = fields["task"] or ""
        if isinstance(tasks := streams.get(TASK_STREAM), Records):
            streams[TASK_STREAM] = replace(tasks, values=pa.array([fields["task"]] * len(tasks), pa.string()))
    for name, stream in streams.items():
        if UNIT_PREFIX + name in corrections:
            streams[name] = replace(stream, spec=replace(stream.spec, unit=corrections[UNIT_PREFIX + name]))
    context = {
        key: value
        for key, value in {**episode.manifest.context, **corrections}.items()
        if value is not None and key not in FIELDS and not key.startswith(UNIT_PREFIX)
    }
    return replace(episode, manifest=replace(episode.manifest, context=context, **fields), streams=streams)


def recorded_context(row: Mapping[str, Any]) -> dict[str, Any]:
    """An episode's context and fields as ingested, with no blank ones."""
    context = {**json.loads(row["context"]), **{key: row[key] for key in FIELDS if key in row}}
    return {
        key: value
        for key, value in context.items()
        if value not in (None, "") and (key, value) != ("regime", "unknown")
    }


def current_ids(snapshot: Snapshot) -> list[str]:
    superseded = Lineage(snapshot).superseded
    ids = snapshot.table("episodes", ["id"])["id"].to_pylist()
    return [episode_id for episode_id in dict.fromkeys(ids) if episode_id not in superseded]


class FirstArrival(NamedTuple):
    """Where an episode first came from, with the first licence that any of its arrivals states."""

    source: str
    name: str
    source_index: int
    license: str | None
    commit: int


def first_arrivals(snapshot: Snapshot, ids: Collection[str]) -> dict[str, FirstArrival]:
    rows = snapshot.table("arrivals", ["episode", "source", "name", "source_index", "license"], episode=ids)
    arrivals = map(FirstArrival, *(rows[name].to_pylist() for name in FirstArrival._fields))
    first: dict[str, FirstArrival] = {}
    for episode, arrival in zip(rows["episode"].to_pylist(), arrivals, strict=True):
        found = first.setdefault(episode, arrival)
        if arrival.license and not found.license:
            first[episode] = found._replace(license=arrival.license)
    return first


def stored_refs(snapshot: Snapshot, ids: Collection[str]) -> dict[str, StoredEpisode]:
    """By ID, in the order of their datasets."""
    return {ref.id: ref for dataset in stored_datasets(snapshot, ids) for ref in dataset.episodes}


def stored_datasets(snapshot: Snapshot, ids: Collection[str]) -> list[DatasetInStore]:
    """Group episodes by the dataset in which they first arrived."""
    rows = episode_rows(snapshot, ids, ["pack", "dataset", "videos"])
    arrivals = first_arrivals(snapshot, ids)
    refs = _refs(snapshot, rows, arrivals)
    described = read_descriptions(snapshot, id={row["dataset"] for row in rows.values()})
    documents = {one.id: json.loads(one.document) for one in described}
    metadata = _newest_files(snapshot, described)
    schemas = _schemas(documents)
    # A source that has grown was described several times; one that was overwritten uses its numbers again.
    groups: dict[tuple[str, str, str, int], dict[int, str]] = defaultdict(dict)
    for episode_id, row in rows.items():
        arrival, repeat = arrivals[episode_id], 0
        place = arrival.source, arrival.name, schemas[row["dataset"]]
        while arrival.source_index in groups[(*place, repeat)]:
            repeat += 1
        groups[(*place, repeat)][arrival.source_index] = episode_id
    datasets: dict[str, DatasetInStore] = {}
    blobs = find_blobs(snapshot, {file.sha256 for files in metadata.values() for file in files})
    held = source_parts(snapshot, ids)
    one_source = len({source for source, *_ in groups}) == 1
    for (source, name, *_), members in sorted(groups.items()):
        newest = max((rows[episode_id] for episode_id in members.values()), key=lambda row: row["commit"])
        dataset = dataset_of(documents[newest["dataset"]], f"{source}/{name}" if name else source)
        kept = {str(file.path): blobs[file.sha256] for file in metadata[newest["dataset"]] if file.sha256 in blobs}
        dataset = replace(dataset, metadata_files={path: blob.file(snapshot.backend) for path, blob in kept.items()})
        titles = chain(
            [name if one_source else short_name(source, name)], (f"{short_name(source, name)}-{n}" for n in count(2))
        )
        title = next(title for title in titles if title not in datasets)
        dataset = replace(dataset, parts={n: held[one] for n, one in members.items() if one in held})
        datasets[title] = _with_episodes(dataset, title, [refs[members[index]] for index in sorted(members)])
    return list(datasets.values())


def _newest_files(snapshot: Snapshot, described: Sequence[Description]) -> dict[str, Sequence[SourceFile]]:
    """A source can gain scores or a licence file later. They hold for old episodes while `meta/` is the same."""

    def state(one: Description) -> tuple[str, ...]:
        return one.source, one.name, *sorted(f.sha256 for f in one.files if str(f.path).startswith("meta/"))

    newest = {state(one): one.files for one in read_descriptions(snapshot, source={one.source for one in described})}
    return {one.id: newest[state(one)] for one in described}


def _schemas(documents: Mapping[str, StoredDataset]) -> dict[str, str]:
    """A rig's folder stays one dataset when a label first appears in it, or when its measured rate wavers."""
    rates: dict[str, list[float]] = defaultdict(list)
    schemas = {}
    for key, document in documents.items():
        optional, rate_hz = document["optional_streams"], document["rate_hz"]
        streams = to_json([s for s in document["streams"] if s["role"] != "label" or s["name"] not in optional])
        if document["format"] == "MCAP":
            rates[streams].append(rate_hz)
            rate_hz = next(hz for hz in rates[streams] if abs(hz - rate_hz) <= _RATE_WAVER * hz)
        schemas[key] = f"[{rate_hz},{streams}]"
    return schemas


def _refs(
    snapshot: Snapshot, rows: Mapping[str, EpisodeRow], arrivals: Mapping[str, FirstArrival]
) -> dict[str, StoredEpisode]:
    blobs = find_blobs(snapshot, {sha256 for row in rows.values() for sha256 in row["videos"]})
    corrections, gate, review = (whole_values(snapshot, name, rows) for name in (CORRECTIONS, GATE, REVIEW))
    lineage, refs = Lineage(snapshot), {}
    for episode_id, row in rows.items():
        current, arrival = lineage.current(episode_id), arrivals[episode_id]
        verdict = review.get(current, {}).get("verdict") or gate.get(episode_id, {}).get("verdict")
        refs[episode_id] = StoredEpisode(
            id=episode_id,
            source_index=arrival.source_index,
            verdict=Verdict(verdict) if verdict else None,
            license=corrections.get(current, {}).get("license", arrival.license),
            backend=snapshot.backend,
            pack=snapshot.state.resolve(row["pack"]),
            videos=[blobs[sha256] for sha256 in row["videos"]],
            corrections=corrections.get(current, {}),
        )
    return refs


def _with_episodes(dataset: Dataset, name: str, refs: list[StoredEpisode]) -> DatasetInStore:
    """A licence, embodiment or unit belongs to the dataset only while all its episodes agree on it."""

    def agreed(key: str, default: str | None) -> str | None:
        values = {ref.corrections.get(key, default) for ref in refs}
        return values.pop() if len(values) == 1 else None

    licenses = {ref.license for ref in refs}
    terms = sorted(f"({text})" if " " in text and len(licenses) > 1 else text for text in licenses if text)
    return replace(
        DatasetInStore(**vars(dataset)),
        name=name,
        episodes=refs,
        license=None if None in licenses else " AND ".join(terms),
        embodiment=agreed("embodiment", dataset.embodiment),
        streams={
            key: replace(spec, unit=agreed(UNIT_PREFIX + key, spec.unit)) for key, spec in dataset.streams.items()
        },
    )
