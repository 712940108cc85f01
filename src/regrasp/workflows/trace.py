"""`regrasp trace`: from a checkpoint back to its episodes, and from an episode to all that used it."""

import os
import re
from pathlib import Path

from regrasp.catalog.licenses import parse_use
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.runs import hashes_of
from regrasp.exports.address import SCHEME, ReleaseAddress
from regrasp.exports.trained import LostDatasetError, training_data
from regrasp.formats.lerobot.checkpoint import TRAIN_CONFIG, read_train_config
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of
from regrasp.releases.provenance import ProvenanceReport, provenance_of, provenance_without_store
from regrasp.releases.runs import hash_checkpoint
from regrasp.releases.uses import EpisodeUses, uses_of
from regrasp.store.errors import StoreError
from regrasp.store.lineage import parse_number
from regrasp.store.records import read_summaries
from regrasp.store.store import MARKER, backend_at

_HASH_START = re.compile(r"(?:sha256:)?([0-9a-f]{12,64})")


def trace(
    subject: FilePath | int, *, use: str | None = None, dataset: FilePath | None = None, store: StorePath = None
) -> ProvenanceReport | EpisodeUses:
    """Follow a run, a release, a checkpoint (a path or its hash) or an episode; a name is tried in that order.

    For an episode, the result lists the `splits`, `releases` and `runs` that used it, and the run that it is a
    `rollout_of`. For the others it is a provenance report: the `runs`, their `releases`, the `episodes` trained on,
    and their `licensing` as it is known today, for `use` or else the releases' own.

    A checkpoint of `lerobot-train` says itself what it read, and needs neither a run nor a store. `dataset` is where
    that is now, if it has moved.
    """
    name = str(subject) if isinstance(subject, int) else os.fspath(subject)
    config, use = read_train_config(name), use and parse_use(use)
    if dataset is not None and config is None:
        raise RegraspError(f"{name}: has no {TRAIN_CONFIG}, so --dataset does nothing. Leave it out.")
    if config and store is None and backend_at(None).size(MARKER) is None:
        if not (config.root or "").startswith(SCHEME):
            return provenance_without_store(training_data(config, dataset, None))
        store = ReleaseAddress.parse(str(config.root)).store
    snapshot = snapshot_of(store)
    runs = read_summaries(snapshot, "run")
    if name in runs:
        return provenance_of(snapshot, runs, [runs[name]], [], use)
    if f"release/{name}" in snapshot.state.versions:
        return provenance_of(snapshot, runs, [], [name], use)
    is_path = bool(name) and Path(name).expanduser().exists()
    start = _HASH_START.fullmatch(name.lower())
    if is_path or start:
        wanted = (f"sha256:{start[1]}",) if start else tuple(hash_checkpoint(name))
        found = [run for run in runs.values() if any(digest.startswith(wanted) for digest in hashes_of(run))]
        try:
            if (data := training_data(config, dataset, store) if config else None) or found:
                return provenance_of(snapshot, runs, found, [], use, data)
        except LostDatasetError as error:
            if not found or dataset is not None:
                raise
            report = provenance_of(snapshot, runs, found, [], use)
            return {**report, "notes": [f"This rests on the recorded run alone, because {error}", *report["notes"]]}
        if not parse_number(name):
            raise RegraspError(
                f"{name}: no run has the checkpoint {wanted[0]}. It has changed since, or was never recorded with "
                "`regrasp run record`."
            )
    if not (parse_number(name) or re.match(r"e\d+-", name)):
        known = some_of([*runs, *snapshot.names("release")], 10) or "none"
        raise StoreError(f"{name!r} is no run, release, checkpoint or episode. The runs and releases are: {known}.")
    return uses_of(snapshot, runs, name)
