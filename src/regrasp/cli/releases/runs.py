"""`regrasp run` and `trace`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from regrasp.cli.episode_titles import short
from regrasp.cli.flags import CommandGroup, Default, pairs
from regrasp.cli.options import JsonFlag, SheetFlags, StoreOption
from regrasp.cli.output import hand_over, print_table, say, some_episodes
from regrasp.cli.releases.licenses import print_licensing
from regrasp.cli.terminal import EXIT_FLAGGED, print_json
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.catalog.runs import RunReport, RunSummary
    from regrasp.catalog.trials import KeyResults
    from regrasp.releases.provenance import ProvenanceReport
    from regrasp.releases.uses import EpisodeUses

app = CommandGroup("Record training runs and evaluations, each with the release that it used.", name="run")

RunArgument = Annotated[str, typer.Argument(help="The run's name.")]
_SHORT_HASH = len("sha256:") + 12
_MOST_LISTED = 200
_EPISODE_COLUMNS = ("id", "license", "episode_index", "source", "source_index", "operator", "scene")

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
    kind: Annotated[str | None, typer.Option(help="training, or evaluation if it has no new checkpoint.")]
    simulator: Annotated[str | None, typer.Option(metavar="NAME", help="If it was not tested on hardware.")]
    message: Annotated[str, typer.Option("--message", "-m", help="Such as the model and its settings."), Default("")]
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

    results: dict[str, Any] = pairs(result)
    found = record_run(name, results=results, trials=() if trials is None else trials, **flags)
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
        _print_runs(rows)
    else:
        say("There is no run yet. Record one with `regrasp run record NAME --release NAME --checkpoint PATH`.")


def trace(
    subject: Annotated[
        str, typer.Argument(metavar="WHAT", help="A checkpoint's path or hash, a run, a release, or an episode.")
    ],
    use: Annotated[str | None, typer.Option(help="research or commercial; by default the release's.")] = None,
    dataset: DatasetOption = None,
    *,
    sheet: SheetFlags,
    as_json: JsonFlag = False,
) -> None:
    """Give a checkpoint's provenance and licences, or list all that used an episode.

    For a LeRobot checkpoint, or the folder of its run, it lists each episode that was trained on, with its number,
    source, operator and scene. If the dataset has moved or is on the Hub, give --dataset. That needs no store, but with
    one it also says which episodes are held out. It exits with 1 if a recorded run is wrong, or if a licence forbids
    the use.
    """
    from regrasp.workflows.trace import trace as run_trace

    found = run_trace(subject, use=use, dataset=dataset, store=sheet["store"])
    if "episode" in found:
        if sheet["output"] is not None:
            raise RegraspError("--output lists a checkpoint's episodes. For an episode, use --json.")
        (print_json if as_json else _print_uses)(found)
        return
    hand_over(_EPISODE_COLUMNS, found["episodes"], False, sheet)
    (print_json if as_json else _print_provenance)(found)
    is_forbidden = found["licensing"] is not None and not found["licensing"]["allowed"]
    raise typer.Exit(EXIT_FLAGGED if is_forbidden or found["contradictions"] else 0)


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


def _print_runs(runs: Sequence["RunSummary"], *more: str) -> None:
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


def _print_uses(found: "EpisodeUses") -> None:
    from regrasp.catalog.purposes import REASONS

    say(f"Episode {found['episode']}{', which was purged' if found['purged'] else ''}")
    if run := found["rollout_of"]:
        say(f"  a rollout of run {run['name']}, from release {run['release']}")
    say(*(f"  in {row['part']} of split {row['name']}@{row['version']}" for row in found["splits"]))
    say(*(f"  in {row['part']} of release {row['name']}" for row in found["releases"]))
    say(*(f"  left out of release {row['name']}: {REASONS[row['reason']]}" for row in found["left_out_of"]))
    if found["runs"]:
        say("")
        _print_runs(found["runs"], "trained_on_it")
    else:
        say("No run has used it.")


def _print_provenance(found: "ProvenanceReport") -> None:
    trained = f"{count_of(len(found['episodes']), 'training episode')}, which --output or --json lists"
    say(f"Checkpoint {found['checkpoint']} has {trained}." if found["checkpoint"] else f"It has {trained}.")
    if found["dataset"]:
        say(f"Its train_config.json leads to {found['dataset']}:")
        rows = [{**episode, "id": short(episode["id"])} for episode in found["episodes"][:_MOST_LISTED]]
        print_table((*_EPISODE_COLUMNS[2:], "id"), rows, "  ")
        say(*[f"  ... and {len(found['episodes']) - len(rows):,} more"] * (len(found["episodes"]) > len(rows)))
    say(*(f"It has seen {some_episodes(ids)} of the part {where}." for where, ids in found["held_out"].items()))
    for run in found["unverified"]:
        say(f"Run {run} is unverified: only the word of whoever recorded it says which release it was trained on.")
    say(*found["contradictions"], *found["notes"])
    for release in found["releases"]:
        parts = ", ".join(f"{count:,} {part}" for part, count in release["episodes"].items())
        say(f"  Release {release['name']}: {parts}; for {release['purpose']}, approved by {release['approved_by']}")
        say(*(f"    waived {what}: {one['reason']}" for what, one in (release["waivers"] or {}).items()))
        say(*([f"    {count_of(len(release['purged']), 'episode')} purged since"] if release["purged"] else []))
    if found["runs"]:
        say("")
        _print_runs(found["runs"])
    if found["licensing"] is not None:
        say("")
        print_licensing(found["licensing"])
