"""`regrasp loop`."""

import sys
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.flags import CommandGroup, Default
from regrasp.cli.learning.options import DeviceOption, PresetOption, SeedOption
from regrasp.cli.learning.robot_options import (
    EnvFlags,
    InputsOption,
    LoadOption,
    RobotFlags,
    SettingsOption,
    SupervisorOption,
    driving,
)
from regrasp.cli.options import JsonFlag, SplitOption, StoreOption, WorkersOption
from regrasp.cli.output import print_table, say
from regrasp.cli.recipe_options import FeaturesOption, FpsOption, RenameOption
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, printable, show_progress
from regrasp.model.wording import count_of, shell_command

if TYPE_CHECKING:
    from regrasp.loop.outcomes import OutcomeRow
    from regrasp.reports.loop_state import LoopState, Round

app = CommandGroup("Improve a policy round by round, from its rollouts and takeovers.", name="loop")

_Folder = Annotated[str, typer.Argument(metavar="LOOP", help="The loop's folder. It names the releases and runs.")]
_Demos = Annotated[list[str] | None, typer.Option("--demos", metavar="SOURCE", help="Demonstrations. Repeatable.")]
_Train = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Train with this command, which must contain {output}.")
]
_ANSWERS = {"s": "success", "f": "failure", "p": "partial"}


class LoopNextFlags(TypedDict):
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="The policy that made the rollouts. By default the last round's.")
    ]
    checkpoint: Annotated[
        str | None, typer.Option(metavar="PATH", help="The checkpoint that you trained on the last export.")
    ]
    train: _Train
    waive_review: Annotated[str | None, typer.Option(metavar="REASON", help="Keep the episodes that await review.")]
    fps: FpsOption
    features: FeaturesOption
    rename: RenameOption
    pad: Annotated[bool | None, typer.Option("--pad/--no-pad", help="Pool unlike robots.", show_default=False)]
    outcomes: Annotated[
        bool | None,
        typer.Option(
            "--outcomes/--no-outcomes",
            help="Whether to ask for missing outcomes. By default it does.",
            show_default=False,
        ),
    ]


class RoundFlags(TypedDict):
    learn_from: Annotated[
        str | None, typer.Option(metavar="WAY", help="advantages (the default), corrections or everything.")
    ]
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Also release these of the store's episodes.")]
    split: SplitOption
    to: Annotated[str | None, typer.Option(metavar="FORMAT", help="lerobot-v3 (the default) or lerobot-v2.1.")]
    export_preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="As export's --preset, such as evo-rl or openpi.")
    ]
    n_step: Annotated[
        int | None, typer.Option(metavar="FRAMES", help="How far an advantage looks ahead. By default 50.")
    ]
    positive_share: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of each task's frames that count as good. By default 0.3."),
    ]
    lead_up_s: Annotated[
        float | None,
        typer.Option("--lead-up", metavar="SECONDS", help="How much is cut out before each takeover. By default 2."),
    ]
    video: Annotated[
        bool | None,
        typer.Option(
            "--video/--no-video", help="Whether advantages use the pictures. By default they do.", show_default=False
        ),
    ]
    use: Annotated[str | None, typer.Option("--use", metavar="USE", help="research (the default) or commercial.")]
    limits: Annotated[
        str | None, typer.Option(metavar="FILE", help="A file of limits. By default those of the last check.")
    ]
    seed: SeedOption
    store: StoreOption
    workers: WorkersOption


@app.command("next")
def next_(
    folder: _Folder,
    rollouts: Annotated[
        list[str] | None, typer.Argument(metavar="[ROLLOUTS]...", help="With none, it goes on with the last round.")
    ] = None,
    demos: _Demos = None,
    *,
    flags: LoopNextFlags,
    each_round: RoundFlags,
    as_json: JsonFlag = False,
) -> None:
    """Take a policy's new recordings through one round, up to the next policy's training data.

    Episodes that await review are left out, and join a later round once they pass. In a terminal, the round asks you
    for any missing outcomes. Otherwise it writes `round-N/outcomes.csv` and waits. Give --no-outcomes if the episodes
    have none, as when DAgger cut them by time.

    The loop remembers the options that shape the data, such as --learn-from, --split, --fps and --where, until you give
    others. The command of --train runs without a shell and is never remembered, so opening somebody's folder runs
    nothing.
    """
    from regrasp.loop.rounds import next_round

    can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not as_json
    with show_progress(as_lines=can_ask or flags["train"] is not None) as progress:  # A bar would draw over both.
        found = next_round(
            folder,
            *rollouts or (),
            demonstrations=demos or (),
            ask=_ask if can_ask else None,
            progress=progress,
            **flags,
            **each_round,
        )
    _present(found, folder, as_json)
    this = found["rounds"][-1]
    raise typer.Exit(
        EXIT_FLAGGED if this["status"] == "waiting" or this["skipped"] or "reject" in this.get("verdicts", ()) else 0
    )


class LoopRunFlags(TypedDict):
    supervisor: SupervisorOption
    rounds: Annotated[int, typer.Option(metavar="N", help="How many rounds follow the demonstrations."), Default(3)]
    episodes: Annotated[int, typer.Option(metavar="N", help="Supervised attempts in each round."), Default(30)]
    trials: Annotated[int, typer.Option(metavar="N", help="Unaided attempts that judge each round."), Default(50)]
    videos: Annotated[bool, typer.Option("--videos", help="Film a few unaided attempts, for the report.")]
    preset: PresetOption
    settings: SettingsOption
    inputs: InputsOption
    train: _Train
    load: LoadOption
    device: DeviceOption


@app.command()
def run(
    folder: _Folder,
    env: EnvFlags,
    flags: LoopRunFlags,
    demonstrations: Annotated[
        int, typer.Option(metavar="N", help="How many demonstrations the supervisor gives at first.")
    ] = 5,
    demos: _Demos = None,
    *,
    robot_flags: RobotFlags,
    each_round: RoundFlags,
    as_json: JsonFlag = False,
) -> None:
    """Whole rounds on a Gymnasium robot, with a supervisor who takes over. The same command resumes.

    More --rounds go on from the last. Nobody reviews here, so episodes that await review are kept, and that is logged.
    Rejected ones are left out, as are those with a finding that would ruin training if it were true, such as changed
    units.

    For your own trainer, give --train COMMAND and --load MODULE:NAME, where NAME makes a policy from the checkpoint's
    path. If it learned from advantages, its `reset` must add a second line, `Advantage: positive`, to the instruction.
    """
    from regrasp.loop.automatic import run_loop

    with driving(env, robot_flags, as_lines=flags["train"] is not None) as (robot, progress):
        found = run_loop(
            folder, robot, demonstrations=demos or demonstrations, progress=progress, **flags, **each_round
        )
    _present(found, folder, as_json)


@app.command()
def show(folder: _Folder, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Show the rounds, and whether the newest policy is better than the last."""
    from regrasp.loop.standing import show_loop

    _present(show_loop(folder, store=store), folder, as_json)


def _ask(row: "OutcomeRow") -> str | None:
    about = f"{row['duration_s']:.1f} s, {count_of(row['takeovers'] or 0, 'takeover')}"
    question = printable(
        f"Episode {row['source_index']} of {row['dataset']} ({about}): [s]uccess, [f]ailure, [p]artial, [l]ater?"
    )
    while (answer := typer.prompt(question, prompt_suffix=" ", err=True).strip().lower()[:1]) not in (*_ANSWERS, "l"):
        pass
    return _ANSWERS.get(answer)


def _present(found: "LoopState", folder: str, as_json: bool) -> None:
    from regrasp.reports.loop_report import newest_comparisons, round_rows, shown_columns

    if as_json:
        print_json(found)
        return
    rows = round_rows(found)
    print_table(shown_columns(rows), rows)
    for row in newest_comparisons(found):
        say(
            "",
            f"Under supervision, is {row['new']} better than {row['old']}? ({row['task'] or 'no task'})",
            row["message"],
        )
        say(*(f"Warning: {warning}" for warning in row["warnings"]))
    say("")
    for before in (one for one in found["rounds"][-2:-1] if not one.get("alone")):
        if before.get("checkpoint"):
            say(f"The run {before['run']} is the checkpoint at {before['checkpoint']}.")
        elif not before.get("run") and (name := before.get("release")):
            record = shell_command(["regrasp", "run", "record", name, "--release", name, "--checkpoint", "PATH"])
            say(f"No checkpoint of round {before['round']} is on record. To trace it later, run `{record}`.")
    for this in found["rounds"][-1:]:
        say(*this.get("notes", ()))
        _say_next(this, shell_command(["regrasp", "loop", "next", folder]))
    say(f"The page is at {found['report']}.")


def _say_next(this: "Round", again: str) -> None:
    if this["status"] == "waiting":
        say(
            f"Round {this['round']} waits for the outcome of {count_of(this['missing_outcomes'], 'episode')}.",
            f"Write success, failure or partial in {this['sheet']}, or label them in `regrasp review`.",
            f"Then run `{again}`; with --no-outcomes it goes on without them.",
        )
    elif this["status"] != "finished":
        say(f"Round {this['round']} is unfinished. The command that began it goes on with it.")
    elif not this.get("run"):
        say(f"Release {this['release']} is exported to {this['dataset']}.")
        say(*(["Train on it:", f"  {this['train_command']}"] if this["train_command"] else []))
        say(f"Roll that policy out, and run `{again} ROLLOUTS`; add --checkpoint PATH if you trained it elsewhere.")
    elif not this.get("alone"):
        place = f"at {this['checkpoint']}" if this.get("checkpoint") else "trained"
        say(f"The policy {this['run']} is {place}. Roll it out, and run `{again} ROLLOUTS`.")
