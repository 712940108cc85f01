"""`regrasp policy`."""

from pathlib import Path
from typing import Annotated, TypedDict

import typer

from regrasp.cli.flags import CommandGroup, Default
from regrasp.cli.learning.options import (
    DeviceOption,
    LicenseWaiver,
    PresetOption,
    ReviewWaiver,
    SeedOption,
    TrainingFlags,
    WordingsOption,
)
from regrasp.cli.learning.robot_options import (
    EnvFlags,
    InputsOption,
    LoadOption,
    RobotFlags,
    SettingsOption,
    SupervisorOption,
    driving,
)
from regrasp.cli.next_steps import say_next
from regrasp.cli.options import JsonFlag, SplitOption, StoreOption, WorkersOption
from regrasp.cli.output import say
from regrasp.cli.terminal import print_json, show_progress
from regrasp.model.wording import count_of
from regrasp.reports.figures import success_text
from regrasp.reports.next_step import unused_path

app = CommandGroup("Train small reference policies, and run any policy on a Gymnasium robot.", name="policy")

_Destination = Annotated[
    str, typer.Argument(metavar="DEST", help="A new folder, or an unfinished one. It names the run.")
]
_Episodes = Annotated[int, typer.Option(metavar="N", help="How many attempts.")]
_RECENT = 20


class PolicyTrainFlags(TypedDict):
    release: Annotated[str, typer.Option(metavar="NAME", help="The release whose training part it learns from.")]
    method: Annotated[str, typer.Option(metavar="NAME", help="bc, recap, iql, gcbc, lmp or executor."), Default("bc")]
    split: SplitOption
    waive_review: ReviewWaiver
    waive_license: LicenseWaiver
    clone_all: Annotated[bool, typer.Option("--clone-all", help="Let bc copy failures and play too.")]
    preset: PresetOption
    settings: SettingsOption
    inputs: InputsOption
    wordings: WordingsOption


@app.command()
def train(
    destination: _Destination, flags: PolicyTrainFlags, training: TrainingFlags, as_json: JsonFlag = False
) -> None:
    """Fit a policy to a release, and record its run. The same command resumes.

    To train on a folder, first freeze it with `regrasp release create NAME FOLDER`, so that the run can be traced.

    It stops if the release has episodes that have since been held out or rejected, or whose licence has expired. A
    policy acts at its release's rate, which by default is the cameras'. If the robot steps faster, make the release
    with --fps.
    """
    from regrasp.workflows.policy_train import train_policy

    with show_progress() as progress:
        card = train_policy(destination, progress=progress, **flags, **training)
    if as_json:
        return print_json(card)
    say(*card["notes"])
    episodes = count_of(card["episodes"], "episode")
    first, last = (card["curve"][n]["actions"] for n in (0, -1))
    say(
        f"Trained {card['run']} ({flags['method']}) on {episodes} of release {flags['release']}.",
        f"It sees {', '.join([*card['layout']['streams'], *card['layout']['cameras']])}, at {card['fps']:g} Hz.",
        f"The loss of its actions went from {first:.3g} to {last:.3g}; only trials can say how good it is.",
    )
    if not (loop := _loop_of(flags["release"])):
        return _say_next(card["curves"], destination)
    say(f"The curves are at {card['curves']}.")
    purpose = f"record its attempts for the loop {loop}, with your environment and supervisor in place of ENV and WHO"
    rollouts = unused_path(f"{Path(destination).name}-rollouts")
    return say_next(
        purpose, "policy", "record", rollouts, "--policy", destination, "--env", "ENV", "--supervisor", "WHO"
    )


class PolicyRecordFlags(TypedDict):
    policy: Annotated[
        str | None, typer.Option(metavar="PATH", help="The policy that drives. Without one, the supervisor does.")
    ]
    supervisor: SupervisorOption
    episodes: Annotated[_Episodes, Default(10)]
    play: Annotated[bool, typer.Option("--play", help="Record play, which has no task.")]
    load: LoadOption
    name: Annotated[str | None, typer.Option(metavar="RUN", help="The policy's run; by default its folder's name.")]
    seed: SeedOption
    device: DeviceOption


@app.command()
def record(
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A new folder, or one to add attempts to.")],
    env: EnvFlags,
    flags: PolicyRecordFlags,
    robot_flags: RobotFlags,
    as_json: JsonFlag = False,
) -> None:
    """Record demonstrations, rollouts with takeovers, or play. The same command resumes."""
    from regrasp.workflows.policy_attempts import record_attempts

    with driving(env, robot_flags) as (robot, progress):
        found = record_attempts(destination, robot, progress=progress, **flags)
    if as_json:
        return print_json(found)
    say(f"{destination} has {count_of(flags['episodes'], 'attempt')}.")
    if (policy := flags["policy"]) and (loop := _loop_of(flags["name"] or Path(policy).name)):
        return say_next("give them to the loop's next round", "loop", "next", loop, destination, "--checkpoint", policy)
    return say_next("add them to the store", "ingest", destination)


class PolicyEvalFlags(TypedDict):
    episodes: Annotated[_Episodes, Default(50)]
    load: LoadOption
    videos: Annotated[str | None, typer.Option(metavar="FOLDER", help="Film the first four attempts.")]
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Record the trials in the store, as this run.")]
    journal: Annotated[str | None, typer.Option(metavar="FILE", help="Keep each trial here, to resume.")]
    start: Annotated[str | None, typer.Option("--from", metavar="RUN", help="The run that made the policy.")]
    seed: SeedOption
    device: DeviceOption
    store: StoreOption


@app.command("eval")
def evaluate(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="Its folder, or a checkpoint for --load.")],
    env: EnvFlags,
    flags: PolicyEvalFlags,
    robot_flags: RobotFlags,
    as_json: JsonFlag = False,
) -> None:
    """Let a policy try alone, on layouts that are never recorded."""
    from regrasp.workflows.policy_attempts import evaluate_policy

    with driving(env, robot_flags) as (robot, progress):
        found = evaluate_policy(policy, robot, progress=progress, **flags)
    if as_json:
        return print_json(found)
    say(f"{found['policy']} succeeded in {success_text(found['success'])}, with a 95% interval.")
    videos, run = flags["videos"], flags["run"]
    return say(*[f"The videos are in {videos}."] * bool(videos), *[f"Recorded as the run {run}."] * bool(run))


class FinetuneFlags(TypedDict):
    reward_model: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The reward model that scores each attempt.")
    ]
    reward: Annotated[
        str | None,
        typer.Option(metavar="RECIPE", help="How rewards are made up. By default as in the policy's release."),
    ]
    reward_instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Score under this instruction instead, as a control.")
    ]
    detector: Annotated[bool, typer.Option("--detector", help="Let the reward model judge success. It is often wrong.")]
    steps: Annotated[int, typer.Option(metavar="N", help="How many steps to practise for."), Default(12_000)]
    settings: SettingsOption
    seed: SeedOption
    device: DeviceOption
    store: StoreOption
    workers: WorkersOption


@app.command()
def finetune(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The folder of an iql policy.")],
    destination: _Destination,
    env: EnvFlags,
    flags: FinetuneFlags,
    robot_flags: RobotFlags,
    as_json: JsonFlag = False,
) -> None:
    """Learn a task online, with a frozen reward model and no demonstration. The same command resumes."""
    from regrasp.workflows.policy_finetune import finetune_policy

    with driving(env, robot_flags) as (robot, progress):
        card = finetune_policy(policy, destination, robot, progress=progress, **flags)
    if as_json:
        return print_json(card)
    say(f"{card['run']} practised in {count_of(card['episodes'], 'attempt')}: release {card['release']['name']}.")
    if judged := [point["success"] for point in card["curve"] if "success" in point]:
        early, late = judged[:_RECENT], judged[-_RECENT:]
        say(f"While exploring, it succeeded in {sum(early)} of the first {len(early)} and {sum(late)} of the last.")
    say(*card["notes"])
    return _say_next(card["curves"], destination)


def _loop_of(title: str) -> str | None:
    """The loop in the working folder that named this release or policy, as `pick` names `pick-0`."""
    from regrasp.loop.ledger import LEDGER_FILE

    name, _, number = title.rpartition("-")
    return name if name and number.isdecimal() and Path(name, LEDGER_FILE).is_file() else None


def _say_next(curves: str, destination: str) -> None:
    say(f"The curves are at {curves}.")
    say_next("let it try, with your environment in place of ENV", "policy", "eval", destination, "--env", "ENV")
