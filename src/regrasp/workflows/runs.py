"""`regrasp run`: the record of training runs and evaluations."""

import logging
from collections.abc import Iterable, Mapping

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.runs import RunJudge, RunReport, RunSummary, hashes_of, summary_of
from regrasp.exports.trained import LostDatasetError, training_data
from regrasp.formats.lerobot.checkpoint import TRAIN_CONFIG, read_train_config
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.releases.runs import KINDS, NewRun, checked_results, hash_checkpoint, read_trials, write_run
from regrasp.store.annotations import default_author
from regrasp.store.context import plain_value
from regrasp.store.details import Details
from regrasp.store.records import read_record, read_summaries, refuse_if_taken
from regrasp.store.store import Store, refuse_bad_name


def record_run(
    name: str,
    *,
    release: str | None = None,
    checkpoint: FilePath | None = None,
    dataset: FilePath | None = None,
    start: str | None = None,
    kind: str | None = None,
    results: Mapping[str, float] | None = None,
    trials: FilePath | Iterable[Mapping[str, object]] = (),
    simulator: str | None = None,
    message: str = "",
    is_verified: bool = False,
    store: StorePath = None,
) -> RunReport:
    """Record a run for good, and return what `regrasp run show` says of it.

    Args:
        checkpoint: A file, a folder or a SHA-256. Only its hash is kept. One of `lerobot-train` says what it was
            trained on: that is the default for `release`, and a release that contradicts it is refused.
        dataset: Where that checkpoint's dataset is now, if it has moved.
        start: The run whose checkpoint this one evaluates or trains further. Its release is the default.
        kind: `training` or `evaluation`. By default it is an evaluation if it brings no new checkpoint.
        results: Figures by name. `success` is a share from 0 to 1.
        trials: A sheet, or mappings, with `success` and any context for each trial.
        simulator: Where the trials and results come from, if not from hardware.
        is_verified: The caller is the trainer, and read the release itself. `trace` calls any other run unverified,
            unless its checkpoint led to its dataset.
    """
    refuse_bad_name(name)
    if kind not in (None, *KINDS):
        raise RegraspError(f"--kind {kind}: that is no kind of run. {suggestion(str(kind), KINDS)}")
    opened = Store.open(store)
    refuse_if_taken(opened.snapshot(), "run", name)
    simulator = plain_value("the simulator", simulator)
    details: Details = {
        "results": checked_results(results or {}),
        "trials": read_trials(opened.snapshot(), trials, simulator),
        "simulator": simulator,
        "author": default_author(),
        "message": plain_value("the message", message) or "",
    }
    hashes = hash_checkpoint(checkpoint) if checkpoint is not None else []
    is_new = not any(set(hashes) & hashes_of(run) for run in read_summaries(opened.snapshot(), "run").values())
    config = read_train_config(checkpoint) if checkpoint is not None else None
    if dataset is not None and config is None:
        raise RegraspError(f"--dataset does nothing without a --checkpoint that has a {TRAIN_CONFIG}. Leave it out.")
    data = None
    try:
        data = training_data(config, dataset, store) if config and (is_new or kind == "training") else None
    except LostDatasetError as error:
        if dataset is not None:
            raise
        logging.getLogger(__name__).warning("The release is taken on your word, because %s", error)
    details["is_verified"] = is_verified or data is not None
    run = NewRun(name, release or (data.release if data else None), start, kind, checkpoint, hashes, data)
    opened.commit("run", lambda change: write_run(change, run, details))
    return get_run(name, store=store)


def get_run(name: str, *, store: StorePath = None) -> RunReport:
    """`places` has, for hardware and each simulator, success under conditions seen and unseen in training."""
    snapshot = snapshot_of(store)
    run = read_record(snapshot, "run", name)
    table = EpisodeTable.read(snapshot, None if run.details.get("trials") else "false")
    return RunJudge(snapshot, table).describe(run)


def list_runs(*, store: StorePath = None) -> list[RunSummary]:
    return [summary_of(run) for run in read_summaries(snapshot_of(store), "run").values()]
