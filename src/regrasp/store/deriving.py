"""From an episode that a reader gave to the pack and the row that the store keeps."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.stream import Role, VideoClip
from regrasp.store.arrivals import Description, SourceFile
from regrasp.store.backends.base import Backend
from regrasp.store.context import STANDARD_KEYS, as_text, key_name, typed_value
from regrasp.store.episodes import corrected
from regrasp.store.errors import LabelError
from regrasp.store.manifests import StoredManifest, describe_dataset, describe_episode
from regrasp.store.objects import PACKS, put_bytes, sha256_of
from regrasp.store.packs import Columns, columns_of, encode_pack, layout_of
from regrasp.store.pseudonyms import Pseudonyms
from regrasp.store.rows import EpisodeRow
from regrasp.store.store import to_json
from regrasp.store.zipped import with_own_files
from regrasp.video.identity import fingerprint

_OPERATOR_KEYS = ("operator", "operator_name", "operator_id")


@dataclass(frozen=True, eq=False)
class Identified:
    """An episode with its ID, and the hashes by which its copies are known.

    Attributes:
        recording: A hash of the signals alone; `None` if they never change, and so tell nothing apart.
        cameras: A hash of each camera's pictures.
        made: The files that were made for pictures that are no files in the source.
    """

    id: str
    recording: str | None
    cameras: list[str]
    episode: Episode
    made: Sequence[File] = ()

    def is_same_recording(self, recording: str | None, cameras: Collection[str]) -> bool:
        """Whether these hashes are this episode's, but for videos that one of the two lacks."""
        mine, theirs = set(self.cameras), set(cameras)
        return self.recording is not None and self.recording == recording and (mine <= theirs or theirs <= mine)

    @property
    def clips(self) -> list[VideoClip]:
        return [camera.frames for camera in self.episode.cameras if isinstance(camera.frames, VideoClip)]


@dataclass(frozen=True, eq=False)
class Derived:
    """An episode that is ready to be packed. `row` lacks only the pack's name."""

    row: EpisodeRow
    manifest: StoredManifest
    columns: Columns


def identify(ref: EpisodeRef) -> Identified:
    return identify_episode(ref.load())


def identify_for_keeping(ref: EpisodeRef, folder: Path) -> Identified:
    found = identify(ref)
    episode, made = with_own_files(found.episode, found.id, folder)
    return replace(found, episode=episode, made=made)


def identify_episode(episode: Episode) -> Identified:
    parts = fingerprint(episode.as_recorded or episode)
    signals = (episode.as_recorded or episode).signals(Role.STATE, Role.ACTION)
    moves = any(np.any(np.nan_to_num(signal.values[1:]) != np.nan_to_num(signal.values[:-1])) for signal in signals)
    recording = sha256_of(f"{parts.signals}\0{parts.clock}".encode())[:32] if moves else None
    return Identified(parts.episode_id, recording, sorted(digest[:32] for digest in parts.cameras.values()), episode)


def derive(
    found: Identified, dataset_id: str, given: Mapping[str, Any], hashes: Mapping[File, str], pseudonyms: Pseudonyms
) -> Derived:
    """`given` is what the user said at ingest. It outranks the source, and is kept for a rebuild to apply again."""
    episode = corrected(_with_context(found.episode, pseudonyms), given)
    manifest = describe_episode(found.id, episode, hashes)
    row: EpisodeRow = {
        "id": found.id,
        "dataset": dataset_id,
        "recording": found.recording,
        "cameras": found.cameras,
        "videos": videos_in(manifest),
        "task": manifest["task"],
        "regime": manifest["regime"],
        "embodiment": manifest["embodiment"],
        "simulated": manifest["simulated"],
        "rate_hz": manifest["rate_hz"],
        "start_ns": manifest["start_ns"],
        "duration_s": episode.duration_s,
        "frames": len(episode.lead),
        "context": to_json(manifest["context"]),
        "given": to_json(given),
        "streams": manifest["streams"],
    }
    return Derived(row, manifest, columns_of(episode))


def videos_in(manifest: StoredManifest) -> list[str]:
    return sorted({stream["video"]["sha256"] for stream in manifest["streams"] if "video" in stream})


def write_packs(backend: Backend, generation: int, episodes: Sequence[Derived]) -> list[EpisodeRow]:
    """Store the episodes, and return their rows. Datasets never share a pack, so one source can heal it."""
    groups = defaultdict(list)
    for derived in episodes:
        groups[derived.row["dataset"], layout_of(derived.columns)].append(derived)
    packs: dict[str, str] = {}
    for members in groups.values():
        key = put_bytes(backend, PACKS, encode_pack([(one.manifest, one.columns) for one in members]), generation)
        packs |= {derived.row["id"]: key for derived in members}
    return [{**derived.row, "pack": packs[derived.row["id"]]} for derived in episodes]


def describe_source(source: str, name: str, dataset: Dataset, files: Sequence[SourceFile]) -> Description:
    """Its ID hashes all the rest."""
    description = Description("", source, name, to_json(describe_dataset(dataset)), files)
    content = {key: value for key, value in asdict(description).items() if key != "id"}
    return replace(description, id=sha256_of(to_json(content).encode())[:32])


def _with_context(episode: Episode, pseudonyms: Pseudonyms) -> Episode:
    """Lift the context that a source keeps among its per-episode fields."""
    manifest = episode.manifest
    attributes, context, lifted = dict(manifest.attributes), {}, {}
    for name, value in manifest.attributes.items():
        key = "operator" if name.lower() in _OPERATOR_KEYS else name.lower()
        if key == "operator" and value is not None:
            attributes[name] = pseudonyms.of(as_text(value))
        if key in (*STANDARD_KEYS, "regime", "simulated"):
            with suppress(LabelError):  # It stays among the attributes.
                lifted[key] = typed_value(key, value)
    for name, value in manifest.context.items():
        try:
            context[key_name(name)] = typed_value(key_name(name), value)
        except LabelError:
            attributes[name] = value
    known = {key: value for key, value in {**lifted, **context}.items() if value is not None}
    manifest = replace(manifest, attributes=pseudonyms.among(attributes), context={})
    return corrected(replace(episode, manifest=manifest), pseudonyms.among(known))
