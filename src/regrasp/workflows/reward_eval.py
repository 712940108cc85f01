"""`regrasp reward eval`: judge a reward model on episodes that it was not trained on."""

import os
from collections import Counter

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.learn.episodes import EpisodeReader, choose_episodes, read_wordings, refuse_over
from regrasp.learn.lerobot_scores import judge_lerobot_scores
from regrasp.learn.results import LeRobotScoreFigures, RewardEvaluation
from regrasp.learn.reward_data import were_trained_on
from regrasp.learn.reward_evaluation import evaluate, score_videos
from regrasp.learn.reward_model import RewardModel
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_without
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, suggestion
from regrasp.reports.check_report import refuse_unwritable
from regrasp.reports.reward_report import write_reward_report
from regrasp.store.lineage import Lineage
from regrasp.store.records import read_record
from regrasp.store.store import Snapshot

_MOST_EPISODES = 5000


def evaluate_reward(
    model: FilePath,
    *,
    where: str | None = None,
    release: str | None = None,
    part: str = "test",
    wordings: FilePath | None = None,
    report: FilePath | None = None,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> RewardEvaluation:
    """Returns `figures`, `rules`, `worse_than`, `controls`, `tasks` and `confusion`. It changes nothing in the store.

    Args:
        where, release, part: The episodes; by default all. Those that the model was trained on, and their
            copies, are always left out.
        wordings: A sheet with the columns `task` and `wording`. Other tasks are reworded by rule.
        report: Where to write an HTML page.
    """
    if release is None:
        refuse_without("--release", {"--part": part != "test"})
    if report is not None:
        refuse_unwritable(os.fspath(report), "")
    snapshot, given = snapshot_of(store), read_wordings(wordings)
    episodes, loaded = _selected(snapshot, where, release, part), RewardModel.load(model, device=device)
    is_trained = were_trained_on(snapshot, episodes, loaded.card["episodes"])
    if is_trained.all():
        raise RegraspError(
            f"{model}: was trained on every one of these episodes, so they cannot judge it. Ingest more, or train on "
            "a release that has a split."
        )
    episodes = episodes.take(~is_trained)
    refuse_over(episodes, _MOST_EPISODES, "an evaluation")
    reader = EpisodeReader(snapshot, episodes, loaded.frames, loaded.cameras)
    scored, stills = score_videos(loaded, reader, workers, progress)
    left_out = int(is_trained.sum())
    notes = [f"Left out, for having been trained on: {count_of(left_out, 'episode')}."] if left_out else []
    found: RewardEvaluation = {
        "model": loaded.card.get("run"),
        "episodes": dict(Counter(one.grade or "unknown" for one in scored)),
        **evaluate(loaded, scored, stills, given),
        "lerobot_scores": judge_lerobot_scores(snapshot, episodes),
        "skipped": reader.skipped,
        "notes": notes + loaded.notes_on({one.video.task for one in scored}) + reader.notes,
    }
    if report is not None:
        write_reward_report(snapshot, found, scored, loaded.cameras[0], os.fspath(report))
    return found


def evaluate_lerobot_scores(
    *, where: str | None = None, release: str | None = None, part: str = "test", store: StorePath = None
) -> list[LeRobotScoreFigures]:
    """With no model of ours: only the progress that `lerobot-score` gave the episodes."""
    if release is None:
        refuse_without("--release", {"--part": part != "test"})
    snapshot = snapshot_of(store)
    if not (found := judge_lerobot_scores(snapshot, _selected(snapshot, where, release, part))):
        raise RegraspError("Give a MODEL, or ingest a dataset whose scores/ has progress from `lerobot-score`.")
    return found


def _selected(snapshot: Snapshot, where: str | None, release: str | None, part: str) -> EpisodeTable:
    """Labels are today's, also for a release's episodes."""
    episodes = choose_episodes(snapshot, where)
    if release is None:
        return episodes
    parts = read_record(snapshot, "release", release).parts
    if part not in parts:
        raise RegraspError(f"release {release} has no part {part!r}. Give --part. {suggestion(part, parts)}")
    if not (is_in := episodes.mask_of(map(Lineage(snapshot).current, parts[part]))).any():
        raise RegraspError(f"no episode in the part {part} of release {release} matches. Widen --where.")
    return episodes.take(is_in)
