"""`regrasp loop show`: a loop's rounds, and how each policy compares with the one before."""

from typing import Any

from regrasp.reports.loop_report import write_loop_report
from regrasp.workflows.loop.ledger import REPORT_FILE, Ledger
from regrasp.workflows.policies.workplace import local_folder
from regrasp.workflows.recovery.interventions import count_help
from regrasp.workflows.store.common import FilePath, StorePath, snapshot_of


def show_loop(folder: FilePath, *, store: StorePath = None) -> dict[str, Any]:
    return standing(Ledger.read(local_folder(folder), store))


def standing(ledger: Ledger) -> dict[str, Any]:
    """It also writes the loop's page."""
    found = ledger.to_json() | count_help(snapshot_of(ledger.store), ledger.where)
    found |= {"where": ledger.where, "report": str(ledger.folder / REPORT_FILE)}
    write_loop_report(found, ledger.folder)
    return found
