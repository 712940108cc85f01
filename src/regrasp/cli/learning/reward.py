"""`regrasp reward`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import titles
from regrasp.cli.flags import CommandGroup, Default
from regrasp.cli.learning.options import (
    CamerasOption,
    DeviceOption,
    LicenseWaiver,
    PerSecondOption,
    PresetOption,
    ReviewWaiver,
    TrainingFlags,
    WordingsOption,
    finish,
)
from regrasp.cli.options import (
    JsonFlag,
    RayOption,
    ReportOption,
    SplitOption,
    StoreOption,
    WhereOption,
    WorkersOption,
    store_words,
)
from regrasp.cli.output import print_table, say
from regrasp.cli.terminal import cluster_at, print_json, show_progress
from regrasp.model.options import refuse_without
from regrasp.model.wording import count_of, shell_command

if TYPE_CHECKING:
    from regrasp.learn.results import LeRobotScoreFigures, RewardEvaluation, RewardLabelling, TrainedReward

app = CommandGroup("Learn progress and success from a few demonstrations.", name="reward")

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A folder that `reward train` wrote.")]
_MOST_SHOWN = 10


class RewardTrainFlags(TypedDict):
    release: Annotated[
        str | None, typer.Option(metavar="NAME", help="Learn from this release. By default one is made from --where.")
    ]
    where: WhereOption
    split: SplitOption
    waive_review: ReviewWaiver
    waive_license: LicenseWaiver
    preset: PresetOption
    cameras: CamerasOption
    wordings: WordingsOption
    outside: Annotated[
        str | None, typer.Option(metavar="SQL", help="Which of the episodes are outside data, such as Open X.")
    ]
    outside_share: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of each batch that is outside data.")
    ]
    steps: Annotated[int | None, typer.Option(metavar="N", help="Training steps of each network.")]
    members: Annotated[int | None, typer.Option(metavar="N", help="How many networks are averaged.")]
    rewind: Annotated[bool, typer.Option(help="Train on videos that run backwards or stand still too."), Default(True)]
    reword: Annotated[bool, typer.Option(help="Train on other wordings too."), Default(True)]


@app.command()
def train(
    destination: Annotated[str, typer.Argument(metavar="MODEL", help="A new folder. Its name is the run's too.")],
    flags: RewardTrainFlags,
    training: TrainingFlags,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a reward model on demonstrations, and on any failures, takeovers and rankings.

    It needs at least two demonstrations, and takes up to 10,000 episodes. An episode with no video or no task is
    skipped and named, and the command then exits with 1. Held-out episodes are left out. With --release, it stops if
    the training part has some, or has an episode that was since rejected or whose licence has expired.

    The first run downloads 220 MB of encoders. For instructions that are not in English, name a multilingual sentence
    model with --text-encoder. Embeddings are cached in REGRASP_CACHE, by default `~/.cache/regrasp`, which is safe to
    delete.
    """
    from regrasp.reports.learning_text import learned_from
    from regrasp.workflows.reward_train import train_reward

    with cluster_at(ray), show_progress() as progress:
        trained = train_reward(destination, progress=progress, **flags, **training)

    def present(card: "TrainedReward") -> None:
        where_to = [destination, *store_words(training["store"])]
        say(
            f"Wrote {card['destination']}, from {learned_from(card)}.",
            f"Judge it:  {shell_command(['regrasp', 'reward', 'eval', *where_to, '--report', 'reward.html'])}",
            f"Use it:    {shell_command(['regrasp', 'reward', 'label', *where_to])}",
            f"It is the run {card['run']}, on release {card['release']['name']}.",
        )

    finish(trained, as_json, present)


class RewardEvalFlags(TypedDict):
    where: WhereOption
    release: Annotated[str | None, typer.Option(metavar="NAME", help="Only a part of this release.")]
    part: Annotated[str, typer.Option(metavar="NAME", help="Which part of that release."), Default("test")]
    wordings: WordingsOption
    report: Annotated[ReportOption, Default("reward.html")]
    device: DeviceOption
    store: StoreOption
    workers: WorkersOption


@app.command("eval")
def evaluate(
    model: Annotated[
        str | None, typer.Argument(help="A folder that `reward train` wrote. Without it, only LeRobot's scores.")
    ] = None,
    *,
    flags: RewardEvalFlags,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge a reward model on episodes that it was not trained on, and write a page.

    It takes up to 5,000 episodes, and always leaves out copies of what the model was trained on. The page draws each
    curve under its frames, beginning with the failures that scored highest. Two maps show where the model read
    progress, and what spoke against success. Scores from `lerobot-score` are judged beside the model, or alone if you
    name none.
    """
    from regrasp.reports.learning_text import controls_verdict, reward_rows, rules_verdict
    from regrasp.workflows.reward_eval import evaluate_lerobot_scores, evaluate_reward

    if model is None:
        given = {f"--{key}": flags[key] is not None for key in ("wordings", "device", "workers")}
        refuse_without("MODEL", given | {"--report": flags["report"] != "reward.html", "--ray": ray})
        chosen = evaluate_lerobot_scores(
            where=flags["where"], release=flags["release"], part=flags["part"], store=flags["store"]
        )
        print_json({"lerobot_scores": chosen}) if as_json else _print_lerobot_scores(chosen)
        return
    with cluster_at(ray), show_progress() as progress:
        judged = evaluate_reward(model, progress=progress, **flags)

    def present(found: "RewardEvaluation") -> None:
        say(f"{found['model']} on {count_of(sum(found['episodes'].values()), 'episode')} that it never saw:")
        print_table(("figure", "model", "travelled", "nearness"), reward_rows(found), "  ")
        say("The last two learn nothing. They are how much the picture changed, and how like a demonstration it ended.")
        _print_lerobot_scores(found["lerobot_scores"])
        say(rules_verdict(found), controls_verdict(found), f"The page is at {flags['report']}.")

    finish(judged, as_json, present)


def _print_lerobot_scores(found: "Sequence[LeRobotScoreFigures]") -> None:
    from regrasp.reports.learning_text import LEROBOT_SCORES, lerobot_score_rows

    if rows := lerobot_score_rows(found):
        say(LEROBOT_SCORES)
        print_table(list(rows[0]), rows, "  ")


class RewardLabelFlags(TypedDict):
    where: WhereOption
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Score under this instruction, and not each episode's task.")
    ]
    per_second: PerSecondOption
    device: DeviceOption
    store: StoreOption
    workers: WorkersOption


@app.command()
def label(model: ModelArgument, flags: RewardLabelFlags, ray: RayOption = None, as_json: JsonFlag = False) -> None:
    """Store each episode's progress, success and rank, and send disagreements to review.

    It takes up to 20,000 episodes. A model from Regrasp 0.1 still gives its old progress. It follows motion and not the
    task, so it decides no outcome.
    """
    from regrasp.workflows.reward_label import label_rewards

    with cluster_at(ray), show_progress() as progress:
        labelled = label_rewards(model, progress=progress, **flags)
    finish(labelled, as_json, _print_labels)


def _print_labels(found: "RewardLabelling") -> None:
    episodes, written = found["episodes"], "the scores are saved" if found["version"] else "nothing changed"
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
        named = titles([episode["id"] for episode in asked[:_MOST_SHOWN]])
        say(*(f"  Episode {named[episode['id']]}: {episode['review_message']}" for episode in asked[:_MOST_SHOWN]))
        say('See them with `regrasp review`, or `regrasp ls --where "review_reason IS NOT NULL"`.')
