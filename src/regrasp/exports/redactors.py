"""What is private in a copy's sources and on this machine."""

import getpass
import json
import socket
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from regrasp.exports.privacy import Redactor
from regrasp.formats.lerobot.episode import LeRobotEpisode
from regrasp.sources.reading import unwrapped
from regrasp.sources.source import Source
from regrasp.store.annotations import CORRECTIONS, default_author, read_set
from regrasp.store.pseudonyms import export_pseudonyms, user_pseudonyms
from regrasp.store.store import Snapshot


def redactor_for(source: Source) -> Redactor:
    datasets = [dataset for dataset in source.datasets if dataset.episodes]
    places = [dataset.location for dataset in datasets]
    named: list[Any] = [[dataset.extra for dataset in datasets], places, _this_machine()]
    if store := source.store:
        pseudonyms, places = export_pseudonyms(store.backend), [*places, store.location]
    else:
        pseudonyms, refs = user_pseudonyms(), (unwrapped(ref) for dataset in datasets for ref in dataset.episodes)
        # LeRobot lists each episode's fields, so a name that only one has is known in all the others.
        named += [ref.attributes for ref in refs if isinstance(ref, LeRobotEpisode)]
    named += map(_people_in, source.stores())
    local = [place for place in places if not place.startswith("hf://") and len(PurePath(place).parts) > 1]
    return Redactor(pseudonyms, places={place: PurePath(place).name for place in local}).knowing(named)


def _this_machine() -> dict[str, list[str]]:
    users, host = [default_author()], socket.gethostname()
    with suppress(OSError, KeyError, ImportError):
        users.append(getpass.getuser())
    return {"users": users, "hosts": [host, host.partition(".")[0]]}


def _people_in(snapshot: Snapshot) -> list[Any]:
    """The store's context and the people who signed its labels and records."""
    contexts = snapshot.table("episodes", ["context"])["context"].unique().to_pylist()
    corrections = [label.values for labels in read_set(snapshot, CORRECTIONS).values() for label in labels]
    documents = map(json.loads, snapshot.table("documents", ["document"])["document"].to_pylist())
    signed = [
        {key: document.get(key) for key in ("author", "approved_by")}
        for document in documents
        if document.get("kind") not in ("rule", "model")
    ]
    return [contexts, corrections, signed]
