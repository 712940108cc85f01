"""The rigs that a store has registered, and finding a rig by file or name."""

import json
import os
from collections.abc import Iterable
from typing import TypedDict

from regrasp.files.text import read_text
from regrasp.model.errors import RigError
from regrasp.model.wording import suggestion
from regrasp.rigs.schema import MAX_RIG_BYTES, Rig, parse_rig, starter_texts
from regrasp.store.store import MARKER, Change, Snapshot, Store, backend_at

KIND = "rig"


def load_rig(name: str, store: str | os.PathLike[str] | None = None) -> tuple[Rig, str]:
    """A file, else a rig that the store has registered, else a starter; with its text."""
    if "://" in name or os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (they never raise)
        text = read_text(name, MAX_RIG_BYTES)
        return parse_rig(text, name), text
    snapshot, starters = snapshot_if_any(store), starter_texts()
    if snapshot and (row := snapshot.document(KIND, name)):
        rig = Rig.model_validate(row["document"]["rig"])
        return rig, row["document"]["text"] or json.dumps(rig.to_json(), indent=2) + "\n"
    if name not in starters:
        known = [*(snapshot.names(KIND) if snapshot else ()), *starters]
        raise RigError(f"{name}: is no file, and no rig has that name. {suggestion(name, known)}")
    return parse_rig(starters[name], name), starters[name]


def register(change: Change, rigs: Iterable[Rig], text: str | None = None) -> None:
    for rig in rigs:
        newest = change.base.document(KIND, rig.name)
        if newest is None or newest["document"]["rig"] != rig.to_json():
            change.add_document(KIND, rig.name, {"rig": rig.to_json(), "text": text})


class RigReference(TypedDict):
    """The part of a dataset's note on its rig by which the rig is found again."""

    name: str


def newest_rig(snapshot: Snapshot, used: RigReference) -> Rig:
    """The rig with which a dataset was ingested, as it has been corrected since."""
    row = snapshot.document(KIND, used["name"])
    return Rig.model_validate(row["document"]["rig"] if row else used)


def snapshot_if_any(store: str | os.PathLike[str] | None) -> Snapshot | None:
    backend = backend_at(store)
    return None if backend.size(MARKER) is None else Store.open(backend).snapshot()
