"""`regrasp reward label`: store a reward model's scores, and ask for a person where they disagree with people."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.learn.curves import setbacks, stalls
from regrasp.learn.footage import Footage, chosen_facts, refuse_over
from regrasp.learn.reward_model import FITS, WEIGHTS_FILE, RewardModel, Scores
from regrasp.learn.videos import Video, rows_at
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.runs import hash_checkpoint
from regrasp.store import annotations
from regrasp.store.annotations import SCORES, Label, Labels, Provenance
from regrasp.store.context import plain_value
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Change, Store

_MOST_EPISODES, _MOST_PER_SECOND = 20_000, 100
_CLEARLY_WORSE = 0.2
_OUTCOMES = {True: "success", False: "failure", None: "unsure"}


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
) -> dict[str, Any]:
    """Write the next version of the set `scores`. Returns that `version`, and each episode's own labels.

    Args:
        where: By default every episode but play and rejected ones.
        instruction: Score under this, instead of each episode's task.
        per_second: Look at this many frames a second or more, and at 32 of any episode.
    """
    if not 0 <= per_second <= _MOST_PER_SECOND:
        raise RegraspError(f"--per-second is {per_second:g}. Give 0 to {_MOST_PER_SECOND}.")
    if instruction is not None and not plain_value("--instruction", instruction):
        raise RegraspError("--instruction is empty. Say the task in a sentence, or leave the option out.")
    opened = Store.open(store)
    snapshot = opened.snapshot()
    facts = chosen_facts(snapshot, where)
    refuse_over(facts, _MOST_EPISODES, "labelling")
    loaded = RewardModel.load(model, device=device)
    footage = Footage(snapshot, facts, loaded.frames, loaded.cameras)
    wholes, parts, tasks = dict[str, dict[str, Any]](), dict[str, list[Label]](), defaultdict(list)
    for video, episode in footage.videos(workers, progress, per_second=per_second, instruction=instruction):
        scores = loaded.score(video)
        usual_s = loaded.tasks.get(video.task, {}).get("duration_s") or episode.duration_s
        parts[video.episode] = own = list(_parts(video, episode, scores, usual_s))
        marks = {f"{key}s": sum(key in label.values for label in own) for key in ("stall", "setback")}
        wholes[video.episode] = _whole(video, scores) | marks
        tasks[video.task].append(video.episode)
    for ids in tasks.values():
        for rank, episode_id in enumerate(sorted(ids, key=lambda one: -_merit(wholes[one])), 1):
            wholes[episode_id]["rank"] = rank
    for one in read_rankings(snapshot):
        pair = [wholes[episode_id] for episode_id in (one.better, one.worse) if episode_id in wholes]
        if len(pair) == 2 and not one.is_tie and _merit(pair[1]) - _merit(pair[0]) > _CLEARLY_WORSE:
            said = f"A person ranked {one.better[:13]} above {one.worse[:13]}; the model scores it clearly lower."
            for whole in (whole for whole in pair if "review_reason" not in whole):
                whole |= _review("ranking_disagreement", said)
    labels: Labels = {one: annotations.merged([], [Label(one, wholes[one]), *parts[one]]) for one in wholes}
    inputs = [*hash_checkpoint(Path(model).expanduser() / WEIGHTS_FILE), f"commit {snapshot.commit}"]
    provenance = Provenance(str(loaded.card.get("run", "reward")), "model", inputs, instruction or "")
    versions = []

    def prepare(change: Change) -> None:
        change.base.refuse_if_purged_since(snapshot)
        versions.append(annotations.write_version(change, SCORES, labels, provenance))

    opened.commit("reward label", prepare)
    return {
        "version": versions[-1],
        "predicted": dict(Counter(whole["predicted_outcome"] for whole in wholes.values())),
        "episodes": [{"id": one, **whole} for one, whole in wholes.items()],
        "skipped": footage.skipped,
        "notes": footage.notes,
    }


def _whole(video: Video, scores: Scores) -> dict[str, Any]:
    predicted, chance = _OUTCOMES[scores.succeeded], _rounded(scores.success[-1])
    whole = {
        "final_progress": _rounded(scores.progress[-1]),
        "success_probability": chance,
        "predicted_outcome": predicted,
        "instruction_fit": _rounded(scores.fit[-1]),
        "uncertainty": _rounded(scores.progress_sd[-1]),
    }
    if not scores.is_familiar:
        return whole | _review("instruction_mismatch", "The video is unlike all that the model was trained on.")
    if scores.fit[-1] < FITS:
        return whole | _review("instruction_mismatch", "The video does not seem to show its instruction.")
    if video.outcome and scores.succeeded not in (None, video.outcome == "success"):
        said = f"It is labelled {video.outcome}; the model gives success a probability of {chance:.2f}."
        return whole | _review("outcome_disagreement", said)
    return whole


def _parts(video: Video, episode: Episode, scores: Scores, usual_s: float) -> Iterator[Label]:
    name, times_s = video.episode, video.times_s.clip(0, episode.duration_s)
    frames = rows_at(episode.lead.times_s, video.times_s).tolist()
    for frame, value, spread in zip(frames, scores.progress, scores.progress_sd, strict=True):
        yield Label(name, {"progress": _rounded(value), "progress_sd": _rounded(spread)}, frame=frame)
    marks: list[tuple[int, int, dict[str, Any]]]
    marks = [(first, last, {"stall": True}) for first, last in stalls(times_s, scores.progress, usual_s)]
    marks += [(first, last, {"setback": _rounded(fall)}) for first, last, fall in setbacks(scores.progress)]
    is_understood = scores.is_familiar and scores.fit[-1] >= FITS  # Else a flat curve says nothing of the robot.
    for first, last, values in marks:
        if is_understood and times_s[first] < times_s[last]:
            yield Label(name, values, float(times_s[first]), float(times_s[last]))
    for stage in (stage for stage in video.stages if stage.number <= scores.stages.shape[1]):
        # The frame after the span's end, which is exclusive, shows what came of it.
        row = min(int(np.searchsorted(times_s, stage.end_s)) + 1, len(times_s) - 1)
        done = _rounded(scores.stages[row, stage.number - 1])
        yield Label(name, {"stage": stage.number, "stage_completion": done}, stage.start_s, stage.end_s)


def _review(reason: str, message: str) -> dict[str, str]:
    return {"review_reason": reason, "review_message": message}


def _merit(whole: Mapping[str, Any]) -> float:
    return float(whole["final_progress"] + whole["success_probability"]) / 2


def _rounded(value: float) -> float:
    return round(float(value), 4)
