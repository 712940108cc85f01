"""`regrasp rig`: draft a rig, register it in a store, and find it again."""

import os
from pathlib import Path
from typing import TypedDict

from regrasp.catalog.lookup import StorePath
from regrasp.engine.caches import clear_caches
from regrasp.files.locations import open_folder
from regrasp.files.single import read_file
from regrasp.formats.registry import open_datasets
from regrasp.model.errors import RigError
from regrasp.model.wording import some_of
from regrasp.rigs.drafting import MAX_URDF_BYTES, draft_from_recording, draft_from_urdf
from regrasp.rigs.registry import KIND, load_rig, register, snapshot_if_any
from regrasp.rigs.schema import starter_texts
from regrasp.sources.reading import loadable
from regrasp.store.store import Store


class AddedRig(TypedDict):
    name: str
    version: int
    is_new: bool


class RigSummary(TypedDict):
    """`joints` and `cameras` are counts, and `calibration` is the newest one's ID."""

    name: str
    version: int | None
    embodiment: str | None
    joints: int
    cameras: int
    calibration: str | None


def add_rig(name: str | os.PathLike[str], *, store: StorePath = None) -> AddedRig:
    """Register a rig file as the next version of the rig that it names, unless it says nothing new."""
    rig, text = load_rig(os.fspath(name), store)
    opened = Store.open(store, create=True)
    entry = opened.commit(KIND, lambda change: register(change, [rig], text))
    return {"name": rig.name, "version": len(opened.snapshot().versions(KIND, rig.name)), "is_new": entry is not None}


def list_rigs(*, store: StorePath = None) -> list[RigSummary]:
    """The store's rigs, then the starters, which have no version."""
    snapshot = snapshot_if_any(store)
    versions = {name: len(snapshot.versions(KIND, name)) for name in snapshot.names(KIND)} if snapshot else {}
    rigs = [load_rig(name, store)[0] for name in dict.fromkeys([*versions, *starter_texts()])]
    return [
        {
            "name": rig.name,
            "version": versions.get(rig.name),
            "embodiment": rig.embodiment,
            "joints": len(rig.joints),
            "cameras": len(rig.cameras),
            "calibration": max(rig.calibrations, key=lambda record: record.since_s).id if rig.calibrations else None,
        }
        for rig in rigs
    ]


def draft_rig(source: str | os.PathLike[str]) -> str:
    """The text of a rig file, from a recording or a URDF."""
    source = os.fspath(source)
    if source.lower().endswith((".urdf", ".xacro", ".xml")):
        return draft_from_urdf(read_file(source, MAX_URDF_BYTES), source)
    try:
        datasets = [dataset for dataset in open_datasets(open_folder(source)) if dataset.episodes]
        if len({tuple(dataset.streams) for dataset in datasets}) > 1:
            raise RigError(f"{source}: holds unlike datasets ({some_of(d.name for d in datasets)}). Name one of them.")
        episode = next(loadable(datasets[0]), None) or datasets[0].episodes[0].load()
        return draft_from_recording(datasets[0], episode, Path(source).name.partition(".")[0])
    finally:
        clear_caches()
