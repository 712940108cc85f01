"""`regrasp policy`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from regrasp.cli.learning.options import (
    DeviceOption,
    FrameEncoderOption,
    LicenseWaiver,
    ReviewWaiver,
    SeedOption,
    TextEncoderOption,
)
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
from regrasp.cli.store.output import say
from regrasp.cli.terminal import JsonFlag, WorkersOption, print_json, show_progress
from regrasp.model.wording import count_of, shell_command
from regrasp.reports.figures import success_text

app = group("Train small reference policies, and run any policy on a Gymnasium robot.")

_Destination = Annotated[
    str, typer.Argument(metavar="DEST", help="A new folder, or an unfinished one. It names the run.")
]
_Episodes = Annotated[int, typer.Option(metavar="N", help="How many attempts.")]
_RECENT = 20


@app.command()
def train(
    destination: _Destination,
    release: Annotated[str, typer.Option(metavar="NAME", help="Its training part is learned from.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="bc, recap, iql, gcbc, lmp or executor.")] = "bc",
    split: SplitOption = None,
    waive_review: ReviewWaiver = None,
    waive_license: LicenseWaiver = None,
    clone_all: Annotated[bool, typer.Option("--clone-all", help="Let bc copy failures and play too.")] = False,
    preset: PresetOption = "cpu",
    settings: SettingsOption = None,
    inputs: InputsOption = None,
    wordings: Annotated[str | None, typer.Option(metavar="FILE", help="A sheet of task and wording.")] = None,
    frame_encoder: FrameEncoderOption = None,
    text_encoder: TextEncoderOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a policy to a release, and record its run. The same command resumes."""
    from regrasp.workflows.policy_train import train_policy

    with show_progress() as progress:
        card = train_policy(
            destination,
            release=release,
            method=method,
            split=split,
            waive_review=waive_review,
            waive_license=waive_license,
            clone_all=clone_all,
            preset=preset,
            settings=pairs(settings),
            inputs=inputs or (),
            wordings=wordings,
            frame_encoder=frame_encoder,
            text_encoder=text_encoder,
            seed=seed,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )
    if as_json:
        return print_json(card)
    say(*card["notes"])
    first, last = (card["curve"][n]["actions"] for n in (0, -1))
    say(
        f"Trained {card['run']} ({method}) on {count_of(card['episodes'], 'episode')} of release {release}.",
        f"It sees {', '.join([*card['layout']['streams'], *card['layout']['cameras']])}, at {card['fps']:g} Hz.",
        f"The loss of its actions went from {first:.3g} to {last:.3g}; only trials can say how good it is.",
    )
    return _say_next(card, destination)


@app.command()
def record(
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A new folder, or one to add attempts to.")],
    env: EnvOption,
    policy: Annotated[str | None, typer.Option(metavar="PATH", help="Without one, the supervisor drives.")] = None,
    supervisor: SupervisorOption = None,
    episodes: _Episodes = 10,
    play: Annotated[bool, typer.Option("--play", help="It is play, with no task.")] = False,
    load: LoadOption = None,
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="The policy's run; by default its folder's name.")
    ] = None,
    env_args: EnvArgsOption = None,
    instruction: InstructionOption = None,
    fps: FpsOption = None,
    max_steps: MaxStepsOption = None,
    camera: CameraOption = None,
    camera_every: CameraEveryOption = 1,
    success: SuccessOption = "info",
    real: RealFlag = False,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Record demonstrations, rollouts with takeovers, or play. The same command resumes."""
    from regrasp.workflows.policy_attempts import record_attempts

    with driving(env, env_args, instruction, fps, max_steps, camera, camera_every, success, real) as (robot, progress):
        found = record_attempts(
            destination,
            robot,
            policy=policy,
            supervisor=supervisor,
            episodes=episodes,
            play=play,
            load=load,
            name=name,
            seed=seed,
            device=device,
            progress=progress,
        )
    if as_json:
        return print_json(found)
    return say(
        f"{destination} has {count_of(episodes, 'attempt')}.",
        f"Next: {shell_command(['regrasp', 'ingest', destination])}",
    )


@app.command("eval")
def evaluate(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="Its folder, or a checkpoint for --load.")],
    env: EnvOption,
    episodes: _Episodes = 50,
    load: LoadOption = None,
    videos: Annotated[str | None, typer.Option(metavar="FOLDER", help="Film the first four attempts.")] = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="Record the trials in the store, as this run.")
    ] = None,
    journal: Annotated[str | None, typer.Option(metavar="FILE", help="Keep each trial here, to resume.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="RUN", help="The run that made the policy.")] = None,
    env_args: EnvArgsOption = None,
    instruction: InstructionOption = None,
    fps: FpsOption = None,
    max_steps: MaxStepsOption = None,
    camera: CameraOption = None,
    camera_every: CameraEveryOption = 1,
    success: SuccessOption = "info",
    real: RealFlag = False,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Let a policy try alone, on layouts that are never recorded."""
    from regrasp.workflows.policy_attempts import evaluate_policy

    with driving(env, env_args, instruction, fps, max_steps, camera, camera_every, success, real) as (robot, progress):
        found = evaluate_policy(
            policy,
            robot,
            episodes=episodes,
            load=load,
            videos=videos,
            journal=journal,
            run=run,
            start=start,
            seed=seed,
            device=device,
            store=store,
            progress=progress,
        )
    if as_json:
        return print_json(found)
    say(f"{found['policy']} succeeded in {success_text(found['success'])}, with a 95% interval.")
    return say(*[f"The videos are in {videos}."] * bool(videos), *[f"Recorded as the run {run}."] * bool(run))


@app.command()
def finetune(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The folder of an iql policy.")],
    destination: _Destination,
    env: EnvOption,
    reward_model: Annotated[str | None, typer.Option(metavar="FOLDER", help="It scores each attempt.")] = None,
    reward: Annotated[
        str | None, typer.Option(metavar="RECIPE", help="By default that of the policy's release.")
    ] = None,
    reward_instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Score under this, as a control.")
    ] = None,
    detector: Annotated[bool, typer.Option("--detector", help="The model judges success, often wrongly.")] = False,
    steps: Annotated[int, typer.Option(metavar="N", help="How many steps to practise for.")] = 12_000,
    settings: SettingsOption = None,
    env_args: EnvArgsOption = None,
    instruction: InstructionOption = None,
    fps: FpsOption = None,
    max_steps: MaxStepsOption = None,
    camera: CameraOption = None,
    camera_every: CameraEveryOption = 1,
    success: SuccessOption = "info",
    real: RealFlag = False,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn a task online, with a frozen reward model and no demonstration. The same command resumes."""
    from regrasp.workflows.policy_finetune import finetune_policy

    with driving(env, env_args, instruction, fps, max_steps, camera, camera_every, success, real) as (robot, progress):
        card = finetune_policy(
            policy,
            destination,
            robot,
            reward_model=reward_model,
            reward=reward,
            reward_instruction=reward_instruction,
            detector=detector,
            steps=steps,
            settings=pairs(settings),
            seed=seed,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )
    if as_json:
        return print_json(card)
    say(f"{card['run']} practised in {count_of(card['episodes'], 'attempt')}: release {card['release']['name']}.")
    if judged := [point["success"] for point in card["curve"] if "success" in point]:
        early, late = judged[:_RECENT], judged[-_RECENT:]
        say(f"While exploring, it succeeded in {sum(early)} of the first {len(early)} and {sum(late)} of the last.")
    return _say_next(card, destination)


def _say_next(card: Mapping[str, Any], destination: str) -> None:
    say(
        f"The curves are at {card['curves']}.",
        f"Next: {shell_command(['regrasp', 'policy', 'eval', destination])} --env ENV",
    )
