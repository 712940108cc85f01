"""Which stored episodes their own sources hold out.

What a source holds out:
    LeRobot: The `splits` of `info.json` other than `train`, written like `6:9`, `80%:`, `0:3,7:9` or a list. A lone
        `train` holds out nothing, whatever its range.
    Robomimic: Masks named like `valid`, `test` or `better_valid`. Others, such as `20_percent`, are only subsets.
    RLDS: The splits other than `train`.
    Several datasets: `test/`, `val/` or `pick_valid.hdf5`, if `train/` or `pick_train.hdf5` lies beside it and is read
        too, or is in the store.
    An export: The part that its `meta/release.json` or `meta/part.json` names.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from regrasp.model.errors import RegraspError
from regrasp.model.parts import (
    RELEASE_FILE,
    TRAIN,
    part_name,
    part_of_masks,
    parts_of_folders,
    parts_of_ranges,
    parts_of_splits,
)
from regrasp.store.blobs import find_blobs
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.manifests import StoredDataset, StoredManifest
from regrasp.store.packs import read_manifests
from regrasp.store.rows import FileRow
from regrasp.store.store import Snapshot

_SHARD = re.compile(r"([^-]+)\.tfrecord")


class _Described(TypedDict):
    """A row of the table `datasets`, with its document parsed."""

    id: str
    source: str
    document: StoredDataset
    files: list[FileRow]


def source_parts(snapshot: Snapshot, ids: Collection[str] | None = None) -> dict[str, str]:
    """By current ID. The latest arrival from each place speaks for it, and one place that holds it out is enough."""
    datasets = snapshot.unordered("datasets", ["id", "source", "name", "document", "files"])
    folders = held_out_folders(snapshot)
    rows = (
        _Described(id=row["id"], source=row["source"], document=json.loads(row["document"]), files=row["files"])
        for row in _without_plain(datasets).to_pylist()
    )
    described = {row["id"]: row for row in rows if _may_hold_out(row)}
    sources = {row["source"] for row in described.values()} | {source for source, _ in folders}
    if not sources:
        return {}
    lineage, columns = Lineage(snapshot), ["episode", "dataset", "source", "name", "source_index"]
    match = {"source": sources} if ids is None else {"episode": lineage.family(ids)}
    table = snapshot.table("arrivals", columns, 1, **match)
    latest = {
        (lineage.current(episode), source, name, number): (episode, dataset)
        for episode, dataset, source, name, number in zip(*(table[key].to_pylist() for key in columns), strict=True)
    }
    members: dict[str, dict[int, str]] = defaultdict(dict)
    for (*_, number), (episode, dataset) in latest.items():
        members[dataset][number] = episode
    stated = {key: _stated(snapshot, row, members[key]) for key, row in described.items() if key in members}
    return {
        current: part
        for (current, source, name, number), (_, dataset) in latest.items()
        if (part := stated.get(dataset, {}).get(number) or folders.get((source, name)))
    }


def held_out_folders(snapshot: Snapshot) -> dict[tuple[str, str], str]:
    """By source and name. `test/` lies beside `train/` even if they were ingested one by one."""
    table = snapshot.unordered("datasets", ["source", "name"])
    pairs = zip(table["source"].to_pylist(), table["name"].to_pylist(), strict=True)
    places = {f"{source}/{name}": (source, name) for source, name in pairs}
    return {places[path]: part for path, part in parts_of_folders(places).items()}


def _without_plain(datasets: pa.Table) -> pa.Table:
    """That most have no parts shows without parsing them, since their keys are sorted."""
    stating = pc.match_substring_regex(datasets["document"], r'"parts":\{"[0-9]|"format":"(RLDS|LeRobot|[^"]*HDF5)')
    return datasets.filter(pc.and_not(stating, pc.match_substring(datasets["document"], '"parts":{},"rate_hz"')))


def _may_hold_out(dataset: _Described) -> bool:
    document = dataset["document"]
    if "parts" in document:
        return bool(document["parts"])
    splits = document["extra"].get("info", {}).get("splits")
    return (
        (isinstance(splits, dict) and bool(splits.keys() - {TRAIN}))
        or document["format"] == "RLDS"
        or (document["format"].endswith("HDF5") and not document["format"].startswith("ALOHA"))
        or any(file["path"] == RELEASE_FILE for file in dataset["files"])
    )


def _stated(snapshot: Snapshot, dataset: _Described, members: Mapping[int, str]) -> dict[int, str]:
    """A description without `parts` is from Regrasp 0.1, which kept only what they are read from."""
    document = dataset["document"]
    if "parts" in document:
        return {int(number): part for number, part in document["parts"].items()}
    if document["format"] == "RLDS":
        splits = defaultdict(set)
        for row in snapshot.rows("arrivals", ["source_index", "files"], dataset=[dataset["id"]]):
            if shard := _SHARD.search(" ".join(file["path"] or "" for file in row["files"])):
                splits[shard[1]].add(row["source_index"])
        return parts_of_splits(splits)
    if document["format"].endswith("HDF5"):
        masks = {
            n: manifest["attributes"].get("masks") for n, manifest in _manifests(snapshot, members, "masks").items()
        }
        return {
            n: part
            for n, own in masks.items()
            if isinstance(own, list) and (part := part_of_masks(list(map(str, own))))
        }
    if (part := _exported_part(snapshot, dataset["files"])) != TRAIN:
        return dict.fromkeys(members, part)
    info = document["extra"].get("info", {})
    cuts = {} if document["declared_stats"] else _manifests(snapshot, members, "end_ns")
    origins = {number: number for number in members}
    origins |= {number: cut["episode"] if (cut := one.get("cut")) else number for number, one in cuts.items()}
    last = [total - 1] if isinstance(total := info.get("total_episodes"), int) else []
    parts = parts_of_ranges(info.get("splits"), {*origins.values(), *last})[0]
    return {number: parts[origin] for number, origin in origins.items() if origin in parts}


def _manifests(snapshot: Snapshot, members: Mapping[int, str], key: str) -> dict[int, StoredManifest]:
    """Those that mention `key`, by number."""
    found: dict[str, StoredManifest] = {}
    for pack in {row["pack"] for row in episode_rows(snapshot, set(members.values()), ["pack"]).values()}:
        with suppress(RegraspError):  # Nothing can be trained on from a damaged pack, and queries must still work.
            texts = read_manifests(snapshot.backend, snapshot.state.resolve(pack))
            found |= {one["id"]: one for one in (json.loads(text) for text in texts if f'"{key}"' in text)}
    return {number: found[episode] for number, episode in members.items() if episode in found}


def _exported_part(snapshot: Snapshot, files: Sequence[FileRow]) -> str:
    for blob in find_blobs(snapshot, [file["sha256"] for file in files if file["path"] == RELEASE_FILE]).values():
        with (
            suppress(RegraspError, OSError, ValueError, KeyError, TypeError),
            blob.file(snapshot.backend).open() as stream,
        ):
            return part_name(str(json.load(stream)["part"]))
    return TRAIN
