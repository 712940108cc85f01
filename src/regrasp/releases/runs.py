"""Recording a run: its checkpoint's hashes, its results and its trials, and what it cites."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pyarrow as pa

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath
from regrasp.catalog.runs import hashes_of
from regrasp.catalog.trials import release_of
from regrasp.files.local import LocalFile
from regrasp.formats.sheets.reader import read_sheet
from regrasp.model.errors import RegraspError
from regrasp.releases.provenance import CheckpointData, contradiction
from regrasp.store.context import as_text, key_name, read_schema, typed_value
from regrasp.store.details import Details, Trial
from regrasp.store.errors import LabelError, located
from regrasp.store.objects import hash_file, sha256_of
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.records import read_record, read_summaries, write_record
from regrasp.store.store import Change, Snapshot

KINDS = ("training", "evaluation")
MAX_TRIALS = 100_000
MAX_CHECKPOINT_FILES = 10_000
_HASH = re.compile(r"(?:sha256:)?([0-9a-f]{64})")
_SUCCESS = {
    **dict.fromkeys(("true", "yes", "y", "1", "success", "pass", "ok"), True),
    **dict.fromkeys(("false", "no", "n", "0", "failure", "fail", "partial"), False),
}


@dataclass(frozen=True)
class NewRun:
    """As `record_run` takes it. `hashes` are the checkpoint's, and `data` is what that says it was trained on."""

    name: str
    release: str | None
    start: str | None
    kind: str | None
    checkpoint: FilePath | None
    hashes: list[str]
    data: CheckpointData | None


def write_run(change: Change, run: NewRun, details: Details) -> None:
    """What it does not say is taken from the run that it starts from, or else from the first with its checkpoint."""
    base, hashes = change.base, run.hashes
    same = [one for one in read_summaries(base, "run").values() if set(hashes) & hashes_of(one)]
    parent = read_record(base, "run", run.start) if run.start is not None else next(iter(same), None)
    if parent is None and (run.release is None or not hashes):
        raise RegraspError(
            "a run needs --release and --checkpoint, or an earlier run to take them from: give --from RUN."
        )
    own = hashes or (sorted(hashes_of(parent), key=lambda h: h != parent.details["checkpoint"]) if parent else [])
    cited = read_record(base, "release", release_of(parent) if parent and run.release is None else str(run.release))
    if run.data and (why := contradiction(base, run.data, cited)):
        raise RegraspError(f"{run.checkpoint}: {why}. Nothing was recorded. `regrasp trace` on it lists its episodes.")
    origin = Details(kind=run.kind or KINDS[bool(same or not hashes)], checkpoint=own[0], checkpoint_files=own[1:])
    parents = [*([parent] if parent else []), *same[:1]]
    cites = {f"release/{cited.name}": cited.version} | {f"run/{one.name}": one.version for one in parents}
    write_record(change, "run", run.name, cites=cites, details=origin | details)


def hash_checkpoint(checkpoint: FilePath) -> list[str]:
    """A folder's hash covers its files' names and hashes. Its weights are known by their own hash too."""
    path = Path(checkpoint).expanduser()
    if match := _HASH.fullmatch(os.fspath(checkpoint).lower()):
        return [f"sha256:{match[1]}"]
    if path.is_file():
        return [f"sha256:{hash_file(LocalFile.at(path))}"]
    files = {}
    for file in (file for file in (path.rglob("*") if os.fspath(checkpoint) else ()) if file.is_file()):
        if not any(part.startswith(".") for part in file.relative_to(path).parts):
            files[file.relative_to(path).as_posix()] = LocalFile.at(file)
        if len(files) > MAX_CHECKPOINT_FILES:
            raise RegraspError(f"{path}: has over {MAX_CHECKPOINT_FILES:,} files. Name one checkpoint's own folder.")
    if not files:
        raise RegraspError(f"{checkpoint}: is no file, no folder with files and no SHA-256. Check the path.")
    hashes = {name: hash_file(files[name]) for name in sorted(files)}
    whole = sha256_of(os.fsencode("".join(f"{digest}  {name}\n" for name, digest in hashes.items())))
    weights = [name for name in hashes if Path(name).name == "model.safetensors"]
    return [f"sha256:{digest}" for digest in (whole, *(hashes[name] for name in weights if len(weights) == 1))]


def checked_results(results: Mapping[str, float]) -> dict[str, float]:
    checked = {}
    for key, value in results.items():
        try:
            checked[key_name(key)] = number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise RegraspError(f"the result {key} is {value!r}. Give a number, as in loss=0.03 or success=0.94.")
        if key_name(key) in ("success", "success_rate") and not 0 <= number <= 1:
            raise RegraspError(f"the result {key} is {value}. Give a share from 0 to 1, as in {key}=0.94.")
    return checked


def read_trials(
    snapshot: Snapshot, trials: FilePath | Iterable[Mapping[str, object]], simulator: str | None
) -> list[Trial]:
    if isinstance(trials, str | os.PathLike):
        sheet, schema = read_sheet(os.fspath(trials), ("success", "outcome")), read_schema(snapshot)
        as_written = [name for name in sheet.columns if schema.is_text(name) or name in ("success", "outcome")]
        columns = {name: cells if name in as_written else sheet.typed(name) for name, cells in sheet.columns.items()}
        rows = [(sheet.where(n), {name: cells[n] for name, cells in columns.items()}) for n in range(len(sheet.lines))]
        if not rows:
            raise RegraspError(f"{trials}: has a header but no trials. Check that it is the right file.")
    else:
        rows = [(f"trial {number}", dict(trial)) for number, trial in enumerate(trials)]
    if len(rows) > MAX_TRIALS:
        raise RegraspError(f"a run holds at most {MAX_TRIALS:,} trials, and this has {len(rows):,}. Record several.")
    found, pseudonyms = list[Trial](), None
    known = EpisodeTable.read(snapshot, "false").table.schema if rows else ()
    numeric = {field.name for field in known if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)}
    for where, row in rows:
        with located(where):
            keys = {key: key_name(f"trial_{key}" if key in ("id", "duration_s", "frames") else key) for key in row}
            trial = {keys[key]: v for key, value in row.items() if (v := typed_value(keys[key], value)) is not None}
            for key in (key for key in numeric & trial.keys() if not isinstance(trial[key], int | float)):
                # It would match no training episode, and so pass for an unseen condition.
                raise LabelError(f"{key} is {trial[key]!r}, and the episodes have numbers there. Write a bare number.")
            outcome = trial.get("success", trial.get("outcome"))
            if (success := _SUCCESS.get(as_text(outcome).lower())) is None:
                raise LabelError(f"success is {'empty' if outcome is None else repr(outcome)}. Write true or false.")
        if "operator" in trial:
            pseudonyms = pseudonyms or load_pseudonyms(snapshot.backend)
            trial["operator"] = pseudonyms.of(trial["operator"])
        found.append(cast(Trial, {**({"simulator": simulator} if simulator else {}), **trial, "success": success}))
    return found
