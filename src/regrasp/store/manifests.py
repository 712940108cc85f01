"""Manifests and dataset descriptions as JSON, and the migrations that bring old manifests forward."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from regrasp._version import __version__
from regrasp.model.dataset import Dataset
from regrasp.model.episode import CutOrigin, Episode
from regrasp.model.files import File
from regrasp.model.finding import Finding, plain_json
from regrasp.model.stream import Camera, Records, Stream, StreamSpec, VideoClip
from regrasp.model.validation import from_known_keys
from regrasp.store.errors import NewerStoreError
from regrasp.store.zipped import file_of


class StoredVideo(TypedDict):
    """A run of frames in a raw file."""

    sha256: str
    start: int
    count: int


class StoredSpec(TypedDict):
    """A `StreamSpec` as JSON. Its other fields are stored too, and need no conversion."""

    name: str
    role: str
    dtype: str
    shape: list[int]
    channels: list[str] | None
    unit: str | None
    units: NotRequired[list[str | None] | None]
    parts: dict[str, list[int]]
    ranges: dict[str, list[float | None]]


class StoredStream(StoredSpec):
    clock: str
    samples: int
    kind: str
    video: NotRequired[StoredVideo]
    edits: NotRequired[list[str]]


class StoredFinding(TypedDict):
    """A `Finding` as JSON. Its other fields are stored too, and the store does not read them."""

    check: str
    severity: str
    message: str
    stream: str | None


class StoredManifest(TypedDict):
    """A `Manifest` as JSON, with the episode's streams and findings. What is `null` is unknown.

    Attributes:
        start_ns, start_clock: The source's time at which the episode's clock reads zero, and what kind of clock that
            is.
        context, attributes: The context, and the source's other fields for the episode.
        lead, time_base, clock_fits, rate_is_assumed, cut: The stream that sets the pace, the clock that times are on,
            and the part of a long recording that it is.
        streams: For each: `name`, `role`, `dtype`, `shape`, `channels`, `unit`, `frame`, `parts`, `ranges`, `extra`,
            `units`, `convention`, `clock`, `samples` and `kind`, which is `signal`, `records`, `images`, `video` or
            `zip`. A `zip` is a raw object with an image file for each frame. A `video` has the raw file's `sha256`, the
            `start` and `count` of its frames in the order shown, and any `edits` to make to each.
        findings: What reading it showed, such as a missing video.
    """

    schema_version: int
    written_by: str
    id: str
    task: str
    regime: str
    embodiment: str | None
    simulated: bool | None
    rate_hz: float
    start_ns: int
    context: dict[str, Any]
    attributes: dict[str, Any]
    cut: NotRequired[CutOrigin | None]
    streams: list[StoredStream]
    findings: list[StoredFinding]


class StoredDataset(TypedDict):
    """A `Dataset` as JSON, with the fields that the store itself reads. Regrasp 0.1 wrote no `parts`."""

    format: str
    rate_hz: float
    streams: list[StoredSpec]
    optional_streams: list[str]
    absent_streams: list[str]
    findings: list[StoredFinding]
    declared_stats: object
    extra: dict[str, Any]
    parts: NotRequired[dict[str, str]]


SCHEMA_VERSION = 1
MIGRATIONS: dict[int, Callable[[StoredManifest], StoredManifest]] = {}
"""For each older schema version, the step to the next. They run on reading; stored manifests never change."""


def describe_episode(episode_id: str, episode: Episode, sha256_of: Mapping[File, str]) -> StoredManifest:
    manifest = episode.manifest
    document: StoredManifest = plain_json(
        {
            "schema_version": SCHEMA_VERSION,
            "written_by": __version__,
            "id": episode_id,
            **vars(manifest),
            "start_clock": episode.lead.clock,
            "findings": episode.findings,
        }
    )
    document["streams"] = [_describe_stream(stream, sha256_of) for stream in episode.streams.values()]
    return document


def parse_manifest(text: str, location: str) -> StoredManifest:
    document: StoredManifest = json.loads(text)
    if document["schema_version"] > SCHEMA_VERSION:
        raise NewerStoreError(
            f"{location}: episode {document['id']} was written by Regrasp {document['written_by']} with manifest "
            f"schema {document['schema_version']}, and Regrasp {__version__} reads up to {SCHEMA_VERSION}. "
            "Upgrade with `pip install --upgrade regrasp`."
        )
    for version in range(document["schema_version"], SCHEMA_VERSION):
        document = {**MIGRATIONS[version](document), "schema_version": version + 1}
    return document


def spec_of(document: StoredSpec) -> StreamSpec:
    """Stored keys are sorted, so its parts are put back in the order of their channels."""
    spec = StreamSpec.from_json(document)
    return replace(spec, parts=dict(sorted(spec.parts.items(), key=lambda item: item[1])))


def describe_dataset(dataset: Dataset) -> StoredDataset:
    """All that a reader said about the dataset as a whole, without its place, episodes and files."""
    left_out = ("location", "name", "episodes", "metadata_files", "other_files")
    document: StoredDataset = plain_json(
        {
            **{name: value for name, value in vars(dataset).items() if name not in left_out},
            "streams": list(dataset.streams.values()),
            "optional_streams": sorted(dataset.optional_streams),
            "absent_streams": sorted(dataset.absent_streams),
        }
    )
    return document


def dataset_of(document: StoredDataset, location: str) -> Dataset:
    return from_known_keys(
        Dataset,
        document,
        location=location,
        episodes=(),
        parts={},  # They belong to arrivals; see `source_parts`.
        streams={spec["name"]: spec_of(spec) for spec in document["streams"]},
        optional_streams=frozenset(document["optional_streams"]),
        absent_streams=frozenset(document["absent_streams"]),
        findings=[Finding.from_json(finding) for finding in document["findings"]],
    )


def _describe_stream(stream: Stream, sha256_of: Mapping[File, str]) -> StoredStream:
    document: StoredStream = plain_json({**vars(stream.spec), "clock": stream.clock, "samples": len(stream)})
    if not isinstance(stream, Camera):
        return {**document, "kind": "records" if isinstance(stream, Records) else "signal"}
    if (file := file_of(stream)) is None:
        return {**document, "kind": "images"}
    if not isinstance(clip := stream.frames, VideoClip):
        return {**document, "kind": "zip", "video": {"sha256": sha256_of[file], "start": 0, "count": len(stream)}}
    document |= {
        "kind": "video",
        "video": {"sha256": sha256_of[file], "start": int(clip.start), "count": int(clip.count)},
    }
    return {**document, "edits": plain_json(sorted(clip.edits))} if clip.edits else document
