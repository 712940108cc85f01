"""`regrasp trace`: from a checkpoint back to its episodes, and from an episode to all that used it."""

import os
import re
from pathlib import Path

from regrasp.catalog.licenses import parse_use
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.runs import hashes_of
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of
from regrasp.releases.provenance import EpisodeUses, ProvenanceReport, provenance_of, uses_of
from regrasp.releases.runs import hash_checkpoint
from regrasp.store.errors import StoreError
from regrasp.store.lineage import parse_number
from regrasp.store.records import read_summaries

_HASH_START = re.compile(r"(?:sha256:)?([0-9a-f]{12,64})")


def trace(
    subject: FilePath | int, *, use: str | None = None, store: StorePath = None
) -> ProvenanceReport | EpisodeUses:
    """Follow a run, a release, a checkpoint (a path or its hash) or an episode; a name is tried in that order.

    For an episode, the result lists the `splits`, `releases` and `runs` that used it, and the run that it is a
    `rollout_of`. For the others it is a provenance report: the `runs`, their `releases`, the `episodes` trained on,
    and their `licensing` as it is known today, for `use` or else the releases' own.
    """
    name = str(subject) if isinstance(subject, int) else os.fspath(subject)
    snapshot, use = snapshot_of(store), use and parse_use(use)
    runs = read_summaries(snapshot, "run")
    if name in runs:
        return provenance_of(snapshot, runs, [runs[name]], [], use)
    if f"release/{name}" in snapshot.state.versions:
        return provenance_of(snapshot, runs, [], [name], use)
    is_path = bool(name) and Path(name).expanduser().exists()
    start = _HASH_START.fullmatch(name.lower())
    if is_path or start:
        wanted = (f"sha256:{start[1]}",) if start else tuple(hash_checkpoint(name))
        if found := [run for run in runs.values() if any(digest.startswith(wanted) for digest in hashes_of(run))]:
            return provenance_of(snapshot, runs, found, [], use)
        if not parse_number(name):
            raise RegraspError(
                f"{name}: no run has the checkpoint {wanted[0]}. It has changed since, or was never recorded with "
                "`regrasp run record`."
            )
    if not (parse_number(name) or re.match(r"e\d+-", name)):
        known = some_of([*runs, *snapshot.names("release")], 10) or "none"
        raise StoreError(f"{name!r} is no run, release, checkpoint or episode. The runs and releases are: {known}.")
    return uses_of(snapshot, runs, name)
