"""`regrasp run`: the record of training runs and evaluations."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.trials import Trial, by_place, release_of, seen_and_unseen, success_of, trained_on
from regrasp.files.local import LocalFile
from regrasp.formats.sheets.reader import read_sheet
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import suggestion
from regrasp.store.annotations import default_author
from regrasp.store.context import as_text, key_name, plain_value, read_schema, typed_value
from regrasp.store.errors import LabelError, located
from regrasp.store.lineage import Lineage
from regrasp.store.objects import hash_file, sha256_of
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.records import Record, read_record, read_summaries, refuse_if_taken, write_record
from regrasp.store.store import Change, Snapshot, Store, refuse_bad_name

KINDS = ("training", "evaluation")
MAX_TRIALS = 100_000
MAX_CHECKPOINT_FILES = 10_000
_HASH = re.compile(r"(?:sha256:)?([0-9a-f]{64})")
_SUCCESS = {
    **dict.fromkeys(("true", "yes", "y", "1", "success", "pass", "ok"), True),
    **dict.fromkeys(("false", "no", "n", "0", "failure", "fail", "partial"), False),
}


def record_run(
    name: str,
    *,
    release: str | None = None,
    checkpoint: FilePath | None = None,
    start: str | None = None,
    kind: str | None = None,
    results: Mapping[str, float] | None = None,
    trials: FilePath | Iterable[Trial] = (),
    simulator: str | None = None,
    message: str = "",
    store: StorePath = None,
) -> dict[str, Any]:
    """Record a run for good, and return what `regrasp run show` says of it.

    Args:
        checkpoint: A file, a folder or a SHA-256. Only its hash is kept.
        start: The run whose checkpoint this one evaluates or trains further. Its release is the default.
        kind: `training` or `evaluation`. By default it is an evaluation if it brings no new checkpoint.
        results: Figures by name. `success` is a share from 0 to 1.
        trials: A sheet, or mappings, with `success` and any context for each trial.
        simulator: Where the trials and results come from, if not from hardware.
    """
    refuse_bad_name(name)
    if kind not in (None, *KINDS):
        raise RegraspError(f"--kind {kind}: that is no kind of run. {suggestion(str(kind), KINDS)}")
    opened = Store.open(store)
    refuse_if_taken(opened.snapshot(), "run", name)
    simulator = plain_value("the simulator", simulator)
    details = {
        "results": _checked_results(results or {}),
        "trials": [{"simulator": simulator, **t} if simulator else t for t in _read_trials(opened.snapshot(), trials)],
        "simulator": simulator,
        "author": default_author(),
        "message": plain_value("the message", message) or "",
    }
    hashes = hash_checkpoint(checkpoint) if checkpoint is not None else []

    def prepare(change: Change) -> None:
        same = [run for run in read_summaries(change.base, "run").values() if set(hashes) & hashes_of(run)]
        parent = read_record(change.base, "run", start) if start is not None else next(iter(same), None)
        if parent is None and (release is None or not hashes):
            raise RegraspError(
                "a run needs --release and --checkpoint, or an earlier run to take them from: give --from RUN."
            )
        own = hashes or (sorted(hashes_of(parent), key=lambda h: h != parent.details["checkpoint"]) if parent else [])
        cited = read_record(change.base, "release", release_of(parent) if parent and release is None else str(release))
        facts = {"kind": kind or KINDS[bool(same or not hashes)], "checkpoint": own[0], "checkpoint_files": own[1:]}
        parents = [*([parent] if parent else []), *same[:1]]
        cites = {f"release/{cited.name}": cited.version} | {f"run/{run.name}": run.version for run in parents}
        write_record(change, "run", name, cites=cites, details={**facts, **details})

    opened.commit("run", prepare)
    return get_run(name, store=store)


def get_run(name: str, *, store: StorePath = None) -> dict[str, Any]:
    """`places` has, for hardware and each simulator, success under conditions seen and unseen in training."""
    snapshot = snapshot_of(store)
    run = read_record(snapshot, "run", name)
    facts = EpisodeTable.read(snapshot, None if run.details.get("trials") else "false")
    return RunJudge(snapshot, facts).describe(run)


def list_runs(*, store: StorePath = None) -> list[dict[str, Any]]:
    return [summary_of(run) for run in read_summaries(snapshot_of(store), "run").values()]


def summary_of(run: Record) -> dict[str, Any]:
    shown = {key: run.details.get(key) for key in ("kind", "checkpoint", "results", "simulator", "author", "message")}
    starts = [key.removeprefix("run/") for key in run.cites if key.startswith("run/")]
    success = success_of(run.details.get("trials", ()))
    return {"name": run.name, "release": release_of(run), "from": starts, **shown, "success": success}


def hashes_of(run: Record) -> set[str]:
    return set(filter(None, [run.details.get("checkpoint"), *run.details.get("checkpoint_files", ())]))


def runs_behind(snapshot: Snapshot, policies: set[str]) -> dict[str, Record]:
    """A policy cites a run by its name or by its checkpoint's hash."""
    runs = read_summaries(snapshot, "run")
    known = {digest.removeprefix("sha256:"): run for run in reversed(runs.values()) for digest in hashes_of(run)} | runs
    return {name: run for name in policies if (run := known.get(name.removeprefix("sha256:")))}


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


class RunJudge:
    """Sets runs' trials against their training data, with the context that the store has today."""

    def __init__(self, snapshot: Snapshot, facts: EpisodeTable) -> None:
        self.runs = read_summaries(snapshot, "run")
        self._snapshot, self._facts = snapshot, facts
        self._trained: dict[str, list[str]] = {}

    def describe(self, run: Record) -> dict[str, Any]:
        releases = trained_on(run, self.runs)
        ids = {episode for name in releases for episode in self._training_part(name)}
        trained: Mask = self._facts.mask_of(ids)
        places = by_place(run.details.get("trials", ()))
        return {
            **summary_of(run),
            "trained_on": releases,
            "training_episodes": len(ids),
            "places": {place: seen_and_unseen(trials, self._facts, trained) for place, trials in places.items()},
        }

    def _training_part(self, release: str) -> list[str]:
        if release not in self._trained:
            ids = read_record(self._snapshot, "release", release).parts.get(TRAIN, [])
            self._trained[release] = list(map(Lineage(self._snapshot).current, ids))
        return self._trained[release]


def _checked_results(results: Mapping[str, Any]) -> dict[str, float]:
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


def _read_trials(snapshot: Snapshot, trials: FilePath | Iterable[Trial]) -> list[dict[str, Any]]:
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
    found, pseudonyms = [], None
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
        found.append({**trial, "success": success})
    return found
