"""`regrasp loop`."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from regrasp.cli import recipe_options as recipe
from regrasp.cli.learning.options import DeviceOption, SeedOption
from regrasp.cli.learning.robot_options import (
    CameraEveryOption,
    CameraOption,
    EnvArgsOption,
    EnvOption,
    FpsOption,
    InputsOption,
    InstructionOption,
    LoadOption,
    MaxStepsOption,
    PresetOption,
    RealFlag,
    SettingsOption,
    SuccessOption,
    SupervisorOption,
    driving,
)
from regrasp.cli.store.options import SplitOption, StoreOption, group, pairs
from regrasp.cli.store.output import print_table, say
from regrasp.cli.terminal import EXIT_FLAGGED, JsonFlag, WorkersOption, print_json, printable, show_progress
from regrasp.model.wording import count_of, shell_command

app = group("Improve a policy round by round, from its rollouts and takeovers.")

_Folder = Annotated[str, typer.Argument(metavar="LOOP", help="The loop's folder. It names the releases and runs.")]
_Demos = Annotated[list[str] | None, typer.Option("--demos", metavar="SOURCE", help="Demonstrations. Repeatable.")]
_Train = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Train with this; it has {dataset} and {output} in it.")
]
_LearnFrom = Annotated[
    str | None, typer.Option(metavar="WAY", help="advantages (the default), corrections or everything.")
]
_Where = Annotated[str | None, typer.Option(metavar="SQL", help="Also release these of the store's episodes.")]
_To = Annotated[str | None, typer.Option(metavar="FORMAT", help="lerobot-v3 (the default) or lerobot-v2.1.")]
_ExportPreset = Annotated[
    str | None, typer.Option(metavar="NAME", help="As export's --preset, such as evo-rl or openpi.")
]
_NStep = Annotated[int | None, typer.Option(metavar="FRAMES", help="How far an advantage looks ahead; 50.")]
_PositiveShare = Annotated[float | None, typer.Option(metavar="SHARE", help="Of each task's frames; 0.3.")]
_LeadUp = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="What corrections leaves out before a takeover; 2.")
]
_Video = Annotated[
    bool | None,
    typer.Option("--video/--no-video", help="Whether values look at pictures; they do.", show_default=False),
]
_Use = Annotated[str | None, typer.Option("--use", metavar="USE", help="research (the default) or commercial.")]
_Limits = Annotated[str | None, typer.Option(metavar="FILE", help="The gate's; by default those of the last check.")]
_ANSWERS = {"s": "success", "f": "failure", "p": "partial"}


@app.command("next")
def next_(
    folder: _Folder,
    rollouts: Annotated[
        list[str] | None, typer.Argument(metavar="[ROLLOUTS]...", help="With none, it goes on with the last round.")
    ] = None,
    demos: _Demos = None,
    policy: Annotated[str | None, typer.Option(metavar="NAME", help="What made them; by default the last run.")] = None,
    checkpoint: Annotated[str | None, typer.Option(metavar="PATH", help="What the last export was trained to.")] = None,
    train: _Train = None,
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep the episodes that await review.")
    ] = None,
    learn_from: _LearnFrom = None,
    where: _Where = None,
    split: SplitOption = None,
    to: _To = None,
    export_preset: _ExportPreset = None,
    fps: recipe.FpsOption = None,
    features: recipe.FeaturesOption = None,
    rename: recipe.RenameOption = None,
    pad: Annotated[bool | None, typer.Option("--pad/--no-pad", help="Pool unlike robots.", show_default=False)] = None,
    outcomes: Annotated[
        bool | None,
        typer.Option("--outcomes/--no-outcomes", help="Whether to ask for them; it does.", show_default=False),
    ] = None,
    n_step: _NStep = None,
    positive_share: _PositiveShare = None,
    lead_up: _LeadUp = None,
    video: _Video = None,
    use: _Use = None,
    limits: _Limits = None,
    seed: SeedOption = 0,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """One round on recordings: ingest, gate, outcomes, advantages, release, export, train, compare."""
    from regrasp.loop.rounds import next_round

    can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not as_json
    with show_progress(as_lines=can_ask or train is not None) as progress:  # A bar would draw over both.
        found = next_round(
            folder,
            *rollouts or (),
            demonstrations=demos or (),
            policy=policy,
            checkpoint=checkpoint,
            train=train,
            ask=_ask if can_ask else None,
            waive_review=waive_review,
            learn_from=learn_from,
            where=where,
            split=split,
            to=to,
            export_preset=export_preset,
            fps=fps,
            features=features or None,
            rename=rename or None,
            pad=pad,
            outcomes=outcomes,
            n_step=n_step,
            positive_share=positive_share,
            lead_up_s=lead_up,
            video=video,
            use=use,
            limits=limits,
            seed=seed,
            store=store,
            workers=workers,
            progress=progress,
        )
    _present(found, folder, as_json)
    this = found["rounds"][-1]
    raise typer.Exit(
        EXIT_FLAGGED if this["status"] == "waiting" or this["skipped"] or "reject" in this.get("verdicts", ()) else 0
    )


@app.command()
def run(
    folder: _Folder,
    env: EnvOption,
    supervisor: SupervisorOption = None,
    demonstrations: Annotated[int, typer.Option(metavar="N", help="How many the supervisor gives at first.")] = 5,
    demos: _Demos = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="After the one that clones the demonstrations.")] = 3,
    episodes: Annotated[int, typer.Option(metavar="N", help="Supervised attempts in each round.")] = 30,
    trials: Annotated[int, typer.Option(metavar="N", help="Attempts alone that judge each round.")] = 50,
    videos: Annotated[bool, typer.Option("--videos", help="Film a few of those, for the page.")] = False,
    preset: PresetOption = "cpu",
    settings: SettingsOption = None,
    inputs: InputsOption = None,
    train: _Train = None,
    load: LoadOption = None,
    env_args: EnvArgsOption = None,
    instruction: InstructionOption = None,
    fps: FpsOption = None,
    max_steps: MaxStepsOption = None,
    camera: CameraOption = None,
    camera_every: CameraEveryOption = 1,
    success: SuccessOption = "info",
    real: RealFlag = False,
    learn_from: _LearnFrom = None,
    where: _Where = None,
    split: SplitOption = None,
    to: _To = None,
    export_preset: _ExportPreset = None,
    n_step: _NStep = None,
    positive_share: _PositiveShare = None,
    lead_up: _LeadUp = None,
    video: _Video = None,
    use: _Use = None,
    limits: _Limits = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Whole rounds on a Gymnasium robot, with a supervisor who takes over. The same command resumes."""
    from regrasp.loop.automatic import run_loop

    with driving(
        env, env_args, instruction, fps, max_steps, camera, camera_every, success, real, as_lines=train is not None
    ) as (robot, progress):
        found = run_loop(
            folder,
            robot,
            supervisor=supervisor,
            demonstrations=demos or demonstrations,
            rounds=rounds,
            episodes=episodes,
            trials=trials,
            videos=videos,
            preset=preset,
            settings=pairs(settings),
            inputs=inputs or (),
            train=train,
            load=load,
            device=device,
            learn_from=learn_from,
            where=where,
            split=split,
            to=to,
            export_preset=export_preset,
            n_step=n_step,
            positive_share=positive_share,
            lead_up_s=lead_up,
            video=video,
            use=use,
            limits=limits,
            seed=seed,
            store=store,
            workers=workers,
            progress=progress,
        )
    _present(found, folder, as_json)


@app.command()
def show(folder: _Folder, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Show the rounds, and whether the newest policy is better than the last."""
    from regrasp.loop.standing import show_loop

    _present(show_loop(folder, store=store), folder, as_json)


def _ask(row: Mapping[str, Any]) -> str | None:
    about = f"{row['duration_s']:.1f} s, {count_of(row['takeovers'] or 0, 'takeover')}"
    question = printable(
        f"Episode {row['source_index']} of {row['dataset']} ({about}): [s]uccess, [f]ailure, [p]artial, [l]ater?"
    )
    while (answer := typer.prompt(question, prompt_suffix=" ", err=True).strip().lower()[:1]) not in (*_ANSWERS, "l"):
        pass
    return _ANSWERS.get(answer)


def _present(found: Mapping[str, Any], folder: str, as_json: bool) -> None:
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
        elif not before.get("run"):
            say(f"No checkpoint of round {before['round']} is on record. `regrasp run record` takes it.")
    for this in found["rounds"][-1:]:
        say(*this.get("notes", ()))
        _say_next(this, shell_command(["regrasp", "loop", "next", folder]))
    say(f"The page is at {found['report']}.")


def _say_next(this: Mapping[str, Any], again: str) -> None:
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
        say(f"The policy {this['run']} is at {this['checkpoint']}. Roll it out, and run `{again} ROLLOUTS`.")
