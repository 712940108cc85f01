"""`regrasp reward label`: store a reward model's scores, and ask for a person where they disagree with people."""

from collections import Counter
from functools import partial
from pathlib import Path

from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.learn.cards import WEIGHTS_FILE
from regrasp.learn.episodes import EpisodeReader, choose_episodes, refuse_over
from regrasp.learn.options import check_ranges
from regrasp.learn.results import RewardLabelling
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.score_labels import compare_episodes, score_episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.runs import hash_checkpoint
from regrasp.store.annotations import SCORES, Provenance, write_version
from regrasp.store.context import plain_value
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Store

_MOST_EPISODES = 20_000


def label_rewards(
    model: FilePath,
    *,
    where: str | None = None,
    instruction: str | None = None,
    per_second: float = 2,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> RewardLabelling:
    """Write the next version of the set `scores`. Returns that `version`, and each episode's own labels.

    Args:
        where: By default every episode but play and rejected ones.
        instruction: Score under this, instead of each episode's task.
        per_second: Look at this many frames a second or more, and at 32 of any episode.
    """
    check_ranges(per_second=per_second)
    if instruction is not None and not plain_value("--instruction", instruction):
        raise RegraspError("--instruction is empty. Say the task in a sentence, or leave the option out.")
    opened = Store.open(store)
    snapshot = opened.snapshot()
    episodes = choose_episodes(snapshot, where)
    refuse_over(episodes, _MOST_EPISODES, "labelling")
    loaded = RewardModel.load(model, device=device)
    reader = EpisodeReader(snapshot, episodes, loaded.frames, loaded.cameras, per_second=per_second)
    scored = [score_episode(loaded, *pair) for pair in reader.videos(workers, progress, instruction)]
    compare_episodes(scored, read_rankings(snapshot))
    labels = {one.episode: one.labels() for one in scored}
    inputs = [*hash_checkpoint(Path(model).expanduser() / WEIGHTS_FILE), f"commit {snapshot.commit}"]
    provenance = Provenance(str(loaded.card.get("run", "reward")), "model", inputs, instruction or "")
    save = partial(write_version, name=SCORES, labels=labels, provenance=provenance)
    return {
        "version": opened.apply("reward label", save, since=snapshot),
        "predicted": dict(Counter(one.summary["predicted_outcome"] for one in scored)),
        "episodes": [{"id": one.episode, **one.summary} for one in scored],
        "skipped": reader.skipped,
        "notes": loaded.notes_on({one.task for one in scored}) + reader.notes,
    }
