"""`regrasp run`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.flags import CommandGroup, numbers
from regrasp.cli.options import JsonFlag, MessageOption, StoreOption
from regrasp.cli.output import print_table, say
from regrasp.cli.terminal import print_json
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.catalog.runs import RunReport, RunSummary
    from regrasp.catalog.trials import KeyResults

app = CommandGroup("Record training runs and evaluations, each with the release that it used.", name="run")

RunArgument = Annotated[str, typer.Argument(help="The run's name.")]
_SHORT_HASH = len("sha256:") + 12

DatasetOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="Where a LeRobot checkpoint's dataset is now, if it has moved.")
]


class RunFlags(TypedDict):
    release: Annotated[str | None, typer.Option(metavar="NAME", help="The release that it used.")]
    checkpoint: Annotated[
        str | None, typer.Option(metavar="PATH", help="A file, a folder or a SHA-256. Only the hash is kept.")
    ]
    dataset: DatasetOption
    start: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="The run whose checkpoint it evaluates or trains on.")
    ]
    kind: Annotated[
        str | None, typer.Option(help="training or evaluation. With no new checkpoint it is an evaluation.")
    ]
    simulator: Annotated[
        str | None, typer.Option(metavar="NAME", help="The simulator that it was tested in, if not on hardware.")
    ]
    message: MessageOption
    store: StoreOption


@app.command()
def record(
    name: RunArgument,
    flags: RunFlags,
    result: Annotated[
        list[str] | None, typer.Option(metavar="KEY=NUMBER", help="Such as loss=0.03 or success=0.94. Repeatable.")
    ] = None,
    trials: Annotated[
        str | None, typer.Option(metavar="FILE", help="A sheet with success and context, a row for each trial.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Record a training run or an evaluation.

    A run holds up to 100,000 trials. A checkpoint of `lerobot-train` says what it read, so the release is taken from
    it, and a release whose training part lacks any of its episodes is refused. If its dataset is gone, or the
    checkpoint is of another kind, your word is taken, and `regrasp trace` calls the run unverified.
    """
    from regrasp.workflows.runs import record_run

    found = record_run(name, results=numbers("--result", result), trials=() if trials is None else trials, **flags)
    (print_json if as_json else _print_run)(found)


@app.command()
def show(name: RunArgument, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Show a run, with its success under conditions that training had and lacked."""
    from regrasp.workflows.runs import get_run

    (print_json if as_json else _print_run)(get_run(name, store=store))


@app.command("list")
def list_all(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the runs, oldest first."""
    from regrasp.workflows.runs import list_runs

    rows = list_runs(store=store)
    if as_json:
        print_json(rows)
    elif rows:
        print_runs(rows)
    else:
        say("There is no run yet. Record one with `regrasp run record NAME --release NAME --checkpoint PATH`.")


def _print_run(run: "RunReport") -> None:
    from regrasp.reports.figures import success_text

    say(f"Run {run['name']}: {run['kind']} against release {run['release']}, checkpoint {run['checkpoint']}")
    say(f"  trained on {count_of(run['training_episodes'], 'episode')} of {', '.join(run['trained_on'])}")
    say(*(f"  {key}: {value:g}" for key, value in (run["results"] or {}).items()))
    for place, found in run["places"].items():
        say("", f"Success on {place}: {success_text(found['all'])}")
        together: KeyResults = {"key": "all together", "seen": found["seen"], "unseen": found["unseen"]}
        rows = [
            {"condition": row["key"], "seen": success_text(row["seen"]), "unseen": success_text(row["unseen"])}
            for row in [together] * (len(found["keys"]) > 1) + found["keys"]
        ]
        if rows:
            print_table(("condition", "seen", "unseen"), rows, "  ")
        if others := found["not_in_training_context"]:
            say(f"  The training episodes do not record {', '.join(others)}.")


def print_runs(runs: Sequence["RunSummary"], *more: str) -> None:
    from regrasp.reports.figures import success_text

    rows = [
        {
            **run,
            "checkpoint": (run["checkpoint"] or "")[:_SHORT_HASH],
            "success": success_text(run["success"]) if run["success"]["trials"] else "",
            "results": [f"{key}={value:g}" for key, value in (run["results"] or {}).items()],
        }
        for run in runs
    ]
    print_table(("name", "kind", "release", "from", "checkpoint", *more, "success", "results"), rows)
