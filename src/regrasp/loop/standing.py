"""`regrasp loop show`: a loop's rounds, and how each policy compares with the one before."""

from collections.abc import Mapping

from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.trials import trained_on
from regrasp.learn.workplace import local_folder
from regrasp.loop.ledger import REPORT_FILE, Ledger
from regrasp.model.errors import RegraspError
from regrasp.releases.trainable import refuse_unless_trainable
from regrasp.reports.loop_report import write_loop_report
from regrasp.reports.loop_state import LoopState, Round
from regrasp.store.records import Record, read_summaries
from regrasp.store.store import Store
from regrasp.workflows.interventions import count_help


def show_loop(folder: FilePath, *, store: StorePath = None) -> LoopState:
    return standing(Ledger.read(local_folder(folder), store))


def standing(ledger: Ledger) -> LoopState:
    """It also writes the loop's page."""
    snapshot = snapshot_of(ledger.store)
    found: LoopState = {
        **ledger.to_json(),
        **count_help(snapshot, ledger.where),
        "where": ledger.where,
        "report": str(ledger.folder / REPORT_FILE),
    }
    runs = read_summaries(snapshot, "run")
    rounds = [_with_run(one, runs, ledger.title(one["round"])) for one in ledger.rounds]
    found["rounds"] = [*rounds[:-1], *(_without_unsafe_command(ledger, one) for one in rounds[-1:])]
    write_loop_report(found, ledger.folder)
    return found


def _with_run(current: Round, runs: Mapping[str, Record], name: str) -> Round:
    """`policy train` and `run record` put a round's run in the store, and not in the ledger."""
    is_trained = name in runs and current.get("release") in trained_on(runs[name], runs)
    return {**current, "run": name} if is_trained else current


def _without_unsafe_command(ledger: Ledger, current: Round) -> Round:
    """An export stays as it was written, whatever has been rejected or held out since."""
    try:
        if current.get("train_command") and not current.get("run"):
            refuse_unless_trainable(Store.open(ledger.store), current["release"], ledger.options.split)
    except RegraspError as error:
        return {
            **current,
            "train_command": None,
            "notes": [*current["notes"], f"No training command is printed: {error}"],
        }
    return current
