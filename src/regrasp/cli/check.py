"""`regrasp check` and `regrasp limits`."""

from pathlib import Path
from typing import Annotated

import typer

from regrasp.cli.next_steps import option_words
from regrasp.cli.options import (
    SOURCE_HELP,
    FalseAlarmsOption,
    JsonFlag,
    LimitsOption,
    RayOption,
    ReportOption,
    StoreOption,
    WorkersOption,
)
from regrasp.cli.recipe_options import ReadingFlags
from regrasp.cli.terminal import EXIT_FLAGGED, cluster_at, print_json, show_progress
from regrasp.engine.imports import lasting_imports
from regrasp.model.errors import RegraspError

_WORKER_MODULES = ("regrasp.gate.measure.episode", "regrasp.gate.judge", "regrasp.formats.lerobot.reader")


def check(
    source: Annotated[str | None, typer.Argument(help=f"{SOURCE_HELP}. By default, the store.")] = None,
    report: ReportOption = None,
    against: Annotated[
        str | None, typer.Option(metavar="TRAINING", help="Also say how it differs from this training dataset.")
    ] = None,
    limits: LimitsOption = None,
    false_alarms: FalseAlarmsOption = None,
    *,
    reading: ReadingFlags,
    video: Annotated[bool, typer.Option(help="Check the pictures too, which takes most of the time.")] = True,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say which episodes are fit to train on, and why the rest are not."""
    from regrasp.engine.processes import start_workers_early

    start_workers_early(1 if ray else workers, _WORKER_MODULES)
    with lasting_imports():
        from regrasp.cli.check_summary import print_check
        from regrasp.workflows.check import check as run_check

    if source is not None and store is not None:
        raise RegraspError("Give either SOURCE or --store. To add a source to a store, run `regrasp ingest`.")
    source, options = source or store, option_words({**reading, "limits": limits, "false_alarms": false_alarms})
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable, write_report

        refuse_unwritable(report, source or "")
    with cluster_at(ray), show_progress() as progress:
        result = run_check(
            source,
            against=against,
            limits=limits,
            false_alarms=false_alarms,
            video=video,
            workers=workers,
            progress=progress,
            **reading,
        )
        if report is not None:
            write_report(result, report, options=options, progress=progress)
    if as_json:
        print_json(result.to_json())
    else:
        print_check(result, report, options)
    raise typer.Exit(0 if result.is_clean else EXIT_FLAGGED)


def limits(
    file: Annotated[Path | None, typer.Argument(help="Show this file's limits over the others.")] = None,
    defaults: Annotated[bool, typer.Option("--defaults", help="Show the defaults, whatever the store keeps.")] = False,
    store: StoreOption = None,
) -> None:
    """Print the limits that `check` uses, as a TOML file to edit: the store's, or else the defaults."""
    from regrasp.catalog.lookup import snapshot_of
    from regrasp.gate.limits import as_limits
    from regrasp.gate.record import saved_limits
    from regrasp.store.store import MARKER, backend_at

    if defaults and store is not None:
        raise RegraspError("Give either --defaults or --store.")
    has_store = not defaults and (store is not None or backend_at(None).size(MARKER) is not None)
    print(as_limits(file, saved_limits(snapshot_of(store)) if has_store else None).to_toml(), end="")
