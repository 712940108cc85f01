"""Manifests and dataset descriptions as JSON, and the migrations that bring old manifests forward."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from regrasp._version import __version__
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode, Manifest, Regime
from regrasp.model.files import File
from regrasp.model.finding import Finding, plain_json
from regrasp.model.stream import Camera, Records, Role, Stream, StreamSpec, VideoClip
from regrasp.store.errors import NewerStoreError
from regrasp.store.zipped import file_of

Document = dict[str, Any]

SCHEMA_VERSION = 1
MIGRATIONS: dict[int, Callable[[Document], Document]] = {}
"""For each older schema version, the step to the next. They run on reading; stored manifests never change."""


def describe_episode(episode_id: str, episode: Episode, sha256_of: Mapping[File, str]) -> Document:
    manifest = episode.manifest
    document: Document = plain_json(
        {
            "schema_version": SCHEMA_VERSION,
            "written_by": __version__,
            "id": episode_id,
            **vars(manifest),
            "start_clock": episode.lead.clock,
            "streams": [_describe_stream(stream, sha256_of) for stream in episode.streams.values()],
            "findings": [finding.to_json() for finding in episode.findings],
        }
    )
    return document


def parse_manifest(text: str, location: str) -> Document:
    document: Document = json.loads(text)
    if document["schema_version"] > SCHEMA_VERSION:
        raise NewerStoreError(
            f"{location}: episode {document['id']} was written by Regrasp {document['written_by']} with manifest "
            f"schema {document['schema_version']}, and Regrasp {__version__} reads up to {SCHEMA_VERSION}. "
            "Upgrade with `pip install --upgrade regrasp`."
        )
    for version in range(document["schema_version"], SCHEMA_VERSION):
        document = {**MIGRATIONS[version](document), "schema_version": version + 1}
    return document


def manifest_of(document: Document) -> Manifest:
    return Manifest(**{**_fields_of(Manifest, document), "regime": Regime(document["regime"])})


def spec_of(document: Document) -> StreamSpec:
    channels = document["channels"]
    typed = {
        "role": Role(document["role"]),
        "shape": tuple(document["shape"]),
        "channels": None if channels is None else tuple(channels),
        "parts": {name: tuple(part) for name, part in sorted(document["parts"].items(), key=lambda item: item[1])},
        "units": tuple(document["units"]) if document.get("units") else None,
        "ranges": {
            int(channel): (-math.inf if low is None else low, math.inf if high is None else high)
            for channel, (low, high) in document["ranges"].items()
        },
    }
    return StreamSpec(**{**_fields_of(StreamSpec, document), **typed})


def describe_dataset(dataset: Dataset) -> Document:
    """All that a reader said about the dataset as a whole, without its place, episodes and files."""
    left_out = ("location", "name", "episodes", "metadata_files", "other_files")
    document: Document = plain_json(
        {
            **{name: value for name, value in vars(dataset).items() if name not in left_out},
            "streams": [vars(spec) for spec in dataset.streams.values()],
            "optional_streams": sorted(dataset.optional_streams),
            "absent_streams": sorted(dataset.absent_streams),
            "findings": [finding.to_json() for finding in dataset.findings],
            "parts": {str(number): part for number, part in dataset.parts.items()},
        }
    )
    return document


def dataset_of(document: Document, location: str) -> Dataset:
    typed = {
        "location": location,
        "episodes": (),
        "parts": {},  # They belong to arrivals; see `source_parts`.
        "streams": {spec["name"]: spec_of(spec) for spec in document["streams"]},
        "optional_streams": frozenset(document["optional_streams"]),
        "absent_streams": frozenset(document["absent_streams"]),
        "findings": [Finding.from_json(finding) for finding in document["findings"]],
    }
    return Dataset(**{**_fields_of(Dataset, document), **typed})


def _describe_stream(stream: Stream, sha256_of: Mapping[File, str]) -> Document:
    document = {**vars(stream.spec), "clock": stream.clock, "samples": len(stream)}
    if not isinstance(stream, Camera):
        return {**document, "kind": "records" if isinstance(stream, Records) else "signal"}
    if (file := file_of(stream)) is None:
        return {**document, "kind": "images"}
    if not isinstance(clip := stream.frames, VideoClip):
        return {**document, "kind": "zip", "video": {"sha256": sha256_of[file], "start": 0, "count": len(stream)}}
    video = {"sha256": sha256_of[file], "start": clip.start, "count": clip.count}
    return {**document, "kind": "video", "video": video} | ({"edits": sorted(clip.edits)} if clip.edits else {})


def _fields_of(kind: type, document: Document) -> Document:
    return {field.name: document[field.name] for field in fields(kind) if field.name in document}
