"""`regrasp rig`: draft a rig, register it in a store, and find it again."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from regrasp.catalog.lookup import StorePath
from regrasp.engine.caches import clear_caches
from regrasp.files.locations import open_folder
from regrasp.files.single import read_file
from regrasp.formats.registry import open_datasets
from regrasp.model.errors import RigError
from regrasp.model.wording import some_of, suggestion
from regrasp.rigs.drafting import MAX_URDF_BYTES, draft_from_recording, draft_from_urdf
from regrasp.rigs.schema import MAX_RIG_BYTES, Rig, parse_rig, starter_texts
from regrasp.sources.reading import loadable
from regrasp.store import MARKER
from regrasp.store.store import Change, Snapshot, Store, backend_at

KIND = "rig"


def load_rig(name: str, store: StorePath = None) -> tuple[Rig, str]:
    """A file, else a rig that the store has registered, else a starter; with its text."""
    if "://" in name or os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (they never raise)
        content = read_file(name, MAX_RIG_BYTES)
        return parse_rig(content, name), content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    snapshot, starters = _snapshot(store), starter_texts()
    if snapshot and (row := snapshot.document(KIND, name)):
        rig = Rig.model_validate(row["document"]["rig"])
        return rig, row["document"]["text"] or json.dumps(rig.to_json(), indent=2) + "\n"
    if name not in starters:
        known = [*(snapshot.names(KIND) if snapshot else ()), *starters]
        raise RigError(f"{name}: is no file, and no rig has that name. {suggestion(name, known)}")
    return parse_rig(starters[name].encode(), name), starters[name]


def add_rig(name: str | os.PathLike[str], *, store: StorePath = None) -> dict[str, Any]:
    """Register a rig file as the next version of the rig that it names, unless it says nothing new."""
    rig, text = load_rig(os.fspath(name), store)
    opened = Store.open(store, create=True)
    entry = opened.commit(KIND, lambda change: register(change, [rig], text))
    return {"name": rig.name, "version": len(opened.snapshot().versions(KIND, rig.name)), "is_new": entry is not None}


def register(change: Change, rigs: Iterable[Rig], text: str | None = None) -> None:
    for rig in rigs:
        newest = change.base.document(KIND, rig.name)
        if newest is None or newest["document"]["rig"] != rig.to_json():
            change.add_document(KIND, rig.name, {"rig": rig.to_json(), "text": text})


def newest_rig(snapshot: Snapshot, used: dict[str, Any]) -> Rig:
    """The rig with which a dataset was ingested, as it has been corrected since."""
    row = snapshot.document(KIND, used["name"])
    return Rig.model_validate(row["document"]["rig"] if row else used)


def list_rigs(*, store: StorePath = None) -> list[dict[str, Any]]:
    """The store's rigs, then the starters, which have no version."""
    snapshot = _snapshot(store)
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


def _snapshot(store: StorePath) -> Snapshot | None:
    backend = backend_at(store)
    return None if backend.size(MARKER) is None else Store.open(backend).snapshot()
