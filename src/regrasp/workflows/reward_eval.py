"""`regrasp reward eval`: judge a reward model on episodes that it was not trained on."""

import os
from collections import Counter
from typing import Any

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.learn.footage import Footage, chosen_facts, read_wordings, refuse_over
from regrasp.learn.reward_evaluation import evaluate, try_video
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.videos import Video
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, suggestion
from regrasp.reports.check_report import refuse_unwritable
from regrasp.reports.reward_report import Curve, write_reward_report
from regrasp.store.lineage import Lineage
from regrasp.store.records import read_record
from regrasp.store.store import Snapshot

_MOST_EPISODES = 5000
_STILLS, _STILLS_PER_TASK = 30, 5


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
) -> dict[str, Any]:
    """Returns `figures`, `controls`, `controls_hold`, `tasks` and `confusion`, and changes nothing in the store.

    Args:
        where, release, part: The episodes; by default all. Those that the model was trained on, and their
            copies, are always left out.
        wordings: A sheet with the columns `task` and `wording`. Other tasks are reworded by rule.
        report: Where to write an HTML page.
    """
    if report is not None:
        refuse_unwritable(os.fspath(report), "")
    snapshot, given = snapshot_of(store), read_wordings(wordings)
    facts, loaded = _selected(snapshot, where, release, part), RewardModel.load(model, device=device)
    trained = set(map(Lineage(snapshot).current, loaded.card["episodes"]))
    is_trained = facts.mask_of(trained.union(*(ids for ids in find_twins(snapshot) if not trained.isdisjoint(ids))))
    if is_trained.all():
        raise RegraspError(
            f"{model}: was trained on every one of these episodes, so they cannot judge it. Ingest more, or train on "
            "a release that has a split."
        )
    facts = facts.take(~is_trained)
    refuse_over(facts, _MOST_EPISODES, "an evaluation")
    footage, tried, stills = Footage(snapshot, facts, loaded.frames, loaded.cameras), [], list[Video]()
    each, held = min(max(_STILLS // len(facts.tally("task")), 1), _STILLS_PER_TASK), Counter[str]()
    for video, episode in footage.videos(workers, progress):
        tried.append(try_video(loaded, video))
        if len(stills) < _STILLS and held[video.task] < each:
            held[video.task] += 1
            stills.append(footage.still(video, episode))
    notes = [
        f"Left out, for having been trained on: {count_of(int(is_trained.sum()), 'episode')}."
    ] * is_trained.any().item()
    found = {
        "model": loaded.card.get("run"),
        "episodes": dict(Counter(one.grade or "unknown" for one in tried)),
        **evaluate(loaded, tried, stills, given),
        "skipped": footage.skipped,
        "notes": notes + footage.notes,
    }
    if report is not None:
        curves = [
            Curve(
                one.video.episode,
                one.video.task,
                one.grade,
                one.video.times_s,
                one.scores.progress,
                one.scores.progress_sd,
                one.scores.success,
            )
            for one in tried
        ]
        write_reward_report(snapshot, found, curves, os.fspath(report))
    return found


def _selected(snapshot: Snapshot, where: str | None, release: str | None, part: str) -> EpisodeTable:
    """Labels are today's, also for a release's episodes."""
    facts = chosen_facts(snapshot, where)
    if release is None:
        return facts
    parts = read_record(snapshot, "release", release).parts
    if part not in parts:
        raise RegraspError(f"release {release} has no part {part!r}. Give --part. {suggestion(part, parts)}")
    if not (is_in := facts.mask_of(map(Lineage(snapshot).current, parts[part]))).any():
        raise RegraspError(f"no episode in the part {part} of release {release} matches. Widen --where.")
    return facts.take(is_in)
