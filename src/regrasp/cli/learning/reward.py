"""`regrasp reward`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from regrasp.cli.learning.options import (
    CamerasOption,
    DeviceOption,
    FrameEncoderOption,
    LicenseWaiver,
    PerSecondOption,
    ReportOption,
    ReviewWaiver,
    SeedOption,
    TextEncoderOption,
    finish,
)
from regrasp.cli.store.options import SplitOption, StoreOption, WhereOption, group
from regrasp.cli.store.output import print_table, say, short
from regrasp.cli.terminal import JsonFlag, RayOption, WorkersOption, cluster_at, show_progress
from regrasp.model.wording import count_of, shell_command

app = group("Learn progress and success from a few demonstrations.")

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A folder that `reward train` wrote.")]
WordingsOption = Annotated[str | None, typer.Option(metavar="FILE", help="A sheet with the columns task and wording.")]
_MOST_SHOWN = 10


@app.command()
def train(
    destination: Annotated[str, typer.Argument(metavar="MODEL", help="A new folder. Its name is the run's too.")],
    release: Annotated[
        str | None, typer.Option(metavar="NAME", help="Learn from its training part. Else --where is frozen as one.")
    ] = None,
    where: WhereOption = None,
    split: SplitOption = None,
    waive_review: ReviewWaiver = None,
    waive_license: LicenseWaiver = None,
    preset: Annotated[str, typer.Option(metavar="NAME", help="cpu, or paper for the published sizes.")] = "cpu",
    cameras: CamerasOption = None,
    wordings: WordingsOption = None,
    outside: Annotated[
        str | None, typer.Option(metavar="SQL", help="Which of the episodes are outside data, such as Open X.")
    ] = None,
    outside_share: Annotated[float | None, typer.Option(metavar="SHARE", help="Their share of a batch.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Training steps of each network.")] = None,
    members: Annotated[int | None, typer.Option(metavar="N", help="How many networks are averaged.")] = None,
    rewind: Annotated[bool, typer.Option(help="Train on videos that run backwards or stand still too.")] = True,
    reword: Annotated[bool, typer.Option(help="Train on other wordings too.")] = True,
    frame_encoder: FrameEncoderOption = None,
    text_encoder: TextEncoderOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a reward model on demonstrations, and on any failures, takeovers and rankings."""
    from regrasp.reports.learning_text import learned_from
    from regrasp.workflows.reward_train import train_reward

    with cluster_at(ray), show_progress() as progress:
        trained = train_reward(
            destination,
            release=release,
            where=where,
            split=split,
            waive_review=waive_review,
            waive_license=waive_license,
            preset=preset,
            cameras=cameras or (),
            wordings=wordings,
            outside=outside,
            outside_share=outside_share,
            steps=steps,
            members=members,
            rewind=rewind,
            reword=reword,
            frame_encoder=frame_encoder,
            text_encoder=text_encoder,
            seed=seed,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )

    def present(card: Mapping[str, Any]) -> None:
        where_to = [destination, *(["--store", store] if store else [])]
        say(
            f"Wrote {card['destination']}, from {learned_from(card)}.",
            f"Judge it:  {shell_command(['regrasp', 'reward', 'eval', *where_to, '--report', 'reward.html'])}",
            f"Use it:    {shell_command(['regrasp', 'reward', 'label', *where_to])}",
            f"It is the run {card['run']}, on release {card['release']['name']}.",
        )

    finish(trained, as_json, present)


@app.command("eval")
def evaluate(
    model: ModelArgument,
    where: WhereOption = None,
    release: Annotated[str | None, typer.Option(metavar="NAME", help="Only a part of this release.")] = None,
    part: Annotated[str, typer.Option(metavar="NAME", help="That part.")] = "test",
    wordings: WordingsOption = None,
    report: ReportOption = "reward.html",
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge a reward model on episodes that it was not trained on, and write a page."""
    from regrasp.reports.learning_text import controls_verdict, reward_rows
    from regrasp.workflows.reward_eval import evaluate_reward

    with cluster_at(ray), show_progress() as progress:
        judged = evaluate_reward(
            model,
            where=where,
            release=release,
            part=part,
            wordings=wordings,
            report=report,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )

    def present(found: Mapping[str, Any]) -> None:
        say(f"{found['model']} on {count_of(sum(found['episodes'].values()), 'episode')} that it never saw:")
        print_table(("figure", "model", "distance", "path"), reward_rows(found), "  ")
        say("With no learning: the embedding's distance from the first frame, and the sum of its steps.")
        say(controls_verdict(found), f"The page is at {report}.")

    finish(judged, as_json, present)


@app.command()
def label(
    model: ModelArgument,
    where: WhereOption = None,
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Score under this, instead of each episode's task.")
    ] = None,
    per_second: PerSecondOption = 2,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Store each episode's progress, success and rank, and send disagreements to review."""
    from regrasp.workflows.reward_label import label_rewards

    with cluster_at(ray), show_progress() as progress:
        labelled = label_rewards(
            model,
            where=where,
            instruction=instruction,
            per_second=per_second,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )
    finish(labelled, as_json, _print_labels)


def _print_labels(found: Mapping[str, Any]) -> None:
    episodes, written = found["episodes"], f"wrote scores@{found['version']}" if found["version"] else "nothing changed"
    asked = [episode for episode in episodes if "review_reason" in episode]
    say(
        f"Scored {count_of(len(episodes), 'episode')}: {written}.",
        "Predicted: "
        + ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(found["predicted"].items()))
        + ".",
        f"Progress stalls in {sum(bool(one['stalls']) for one in episodes):,}, "
        f"and falls back in {sum(bool(one['setbacks']) for one in episodes):,}.",
    )
    if asked:
        say(f"Sent to review: {count_of(len(asked), 'episode')}.")
        say(*(f"  {short(episode['id'])}  {episode['review_message']}" for episode in asked[:_MOST_SHOWN]))
        say('See them with `regrasp review`, or `regrasp ls --where "review_reason IS NOT NULL"`.')
