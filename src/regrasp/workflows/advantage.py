"""`regrasp advantage`: values out of fold, advantages, and which frames count as positive."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.catalog.parts import find_held_out
from regrasp.catalog.recorded import SAME_S, Happenings, during, read_happenings
from regrasp.engine.caches import clear_caches
from regrasp.gate.saved import update_verdicts
from regrasp.learn.advantages import Rollout, Scale, indicators, takeover_warnings, threshold
from regrasp.learn.embedding import embed_ahead
from regrasp.learn.encoders import Array, FrameEncoder, TextEncoder, choose_device
from regrasp.learn.footage import (
    choose_cameras,
    chosen_facts,
    is_shown_by_a_person,
    reaches_its_goal,
    trims_of,
)
from regrasp.learn.settings import PRESETS
from regrasp.learn.value import Trace, values_out_of_fold
from regrasp.learn.videos import WHOLE, embed_episode, rows_at, rows_kept
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Role
from regrasp.model.wording import count_of
from regrasp.recovery.learned import ADVANTAGE, POSITIVE, VALUE, prompt_for
from regrasp.recovery.phasing import stored_refs
from regrasp.recovery.takeovers import LEAD_UP_S, checked_seconds
from regrasp.releases.trainable import refuse_if_unlicensed
from regrasp.reports.check_report import refuse_unwritable
from regrasp.reports.reward_report import ValueCurve, write_advantage_report
from regrasp.store import annotations
from regrasp.store.annotations import ADVANTAGES, Label, Labels, Provenance
from regrasp.store.store import Change, Snapshot, Store
from regrasp.workflows.infer import infer_for_split

_MOST_FRAMES, _MOST_STATE = 2_000_000, 256
_FEWEST_KNOWN = 2
_RATE_WAVER = 1.1


@dataclass(frozen=True, eq=False)
class Frames:
    """An episode's frames that no trim cuts off: the first one's number, and each one's step in the episode's trace."""

    first: int
    steps: Array


def label_advantages(
    *,
    where: str | None = None,
    split: str | None = None,
    n_step: int = 50,
    positive_share: float = 0.3,
    positive_demonstrations: bool = False,
    failure_penalty: float = 1,
    folds: int = 5,
    lead_up_s: float = LEAD_UP_S,
    video: bool = True,
    cameras: Sequence[str] = (),
    per_second: float = 2,
    frame_encoder: str | None = None,
    text_encoder: str | None = None,
    report: FilePath | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write the next version of the set `advantages`. Returns each task's threshold and prompt, and the figures.

    Args:
        where: By default every episode but play and rejected ones. Rejected ones are never learned from.
        split: `NAME`, `NAME@VERSION` or `none`; by default the store's own. What it holds out is only scored.
        n_step: How many frames an advantage looks ahead.
        positive_share: Of each task's frames, before takeovers are forced positive.
        positive_demonstrations: Force those positive too, so that a policy learns from all of each.
        failure_penalty: What a failure costs, in lengths of its task's longest episode.
        lead_up_s: How long before a takeover a falling value counts as a warning.
        video: False uses state and task alone.
    """
    settings = _checked(n_step=n_step, positive_share=positive_share, failure_penalty=failure_penalty, folds=folds)
    _checked(per_second=per_second, seed=seed)
    checked_seconds("--lead-up", lead_up_s)
    choose_device(device)
    if report is not None:
        refuse_unwritable(os.fspath(report), "")
    update_verdicts(store, workers, progress)
    opened = Store.open(store)
    infer_for_split(opened, split, progress)
    snapshot = opened.snapshot()
    facts, held = chosen_facts(snapshot, where), find_held_out(snapshot, split)
    is_training = ~facts.mask_of(held.parts) & ~facts.equals("verdict", "reject")
    training, held_note = set(facts.ids_at(is_training)), held.note(facts.ids)
    refuse_if_unlicensed(snapshot, facts.take(is_training))
    if (frames := int(facts.numbers("frames").sum())) > _MOST_FRAMES:
        raise RegraspError(
            f"these are {frames:,} frames, and the limit is {_MOST_FRAMES:,}. Choose tasks with --where."
        )
    is_failed = facts.equals("outcome", "failure", "partial") & ~facts.equals("correction_only", "true")
    failed = dict.fromkeys(facts.ids_at(reaches_its_goal(facts)), False) | dict.fromkeys(facts.ids_at(is_failed), True)
    _refuse_if_few(len(failed.keys() & training), held_note)
    names, preset = choose_cameras(snapshot, training, cameras) if video else [], PRESETS["cpu"]
    encoder = FrameEncoder(frame_encoder or preset.frame_encoder, preset.frames) if names else None
    skipped: dict[str, str] = {}
    read = list(
        _traces(
            snapshot,
            facts,
            _task_rates(facts.take(is_training)),
            encoder,
            names,
            per_second,
            skipped,
            workers,
            progress,
        )
    )
    traces = {one: replace(trace, is_held_out=one not in training) for one, trace, _ in read}
    stored_frames, training = {one: own for one, _, own in read}, training & traces.keys()
    if not traces:
        raise RegraspError(f"no episode can be used. For one: {next(iter(skipped.values())).rstrip('.')}.")
    _refuse_if_few(known := len(failed.keys() & training), held_note)
    tasks = defaultdict(list)
    for episode, trace in traces.items():
        tasks[trace.task].append(episode)
    # A task that is held out whole is measured by all the others.
    peers = {task: [one for one in ids if one in training] or sorted(training) for task, ids in tasks.items()}
    scales = {task: Scale(max(len(traces[e].times_s) for e in ids), failure_penalty) for task, ids in peers.items()}
    texts: Array = np.zeros((len(tasks), 0))
    if len({traces[one].task for one in training}) > 1:
        texts = TextEncoder(text_encoder or preset.text_encoder).embed(list(tasks))
    for (task, ids), text in zip(tasks.items(), texts, strict=True):
        for one in ids:
            is_known = one in failed and one in training
            returns = scales[task].returns(len(traces[one].times_s), failed=failed[one]) if is_known else None
            traces[one] = replace(traces[one], text=text, returns=returns)
    fitted = values_out_of_fold(list(traces.values()), min(folds, known), seed=seed, device=device, progress=progress)
    values, happenings = dict(zip(traces, fitted, strict=True)), read_happenings(snapshot, traces)
    takeovers = {one: happenings.get(one, Happenings()).takeovers for one in traces}
    shown = set(facts.ids_at(is_shown_by_a_person(facts) & positive_demonstrations))
    labels: Labels = {}
    summaries, curves = [], []
    gains = {one: scales[traces[one].task].advantages(values[one], n_step, failed=failed.get(one)) for one in traces}
    for task, ids in tasks.items():
        limit = threshold(np.concatenate([gains[one] for one in peers[task]]), positive_share)
        flags = {
            one: indicators(gains[one], limit, during(traces[one].times_s, takeovers[one]) | (one in shown))
            for one in ids
        }
        for one in ids:
            labels[one] = _labels(one, stored_frames[one], values[one], gains[one], flags[one])
            curves.append(ValueCurve(one, task, failed.get(one), traces[one].times_s, values[one], takeovers[one]))
        summaries.append(
            {"task": task, "episodes": len(ids), "longest_frames": scales[task].longest, "threshold": limit}
            | {"positive_share": float(np.concatenate(list(flags.values())).mean()), "prompt": prompt_for(task)}
        )
    encoders = [f"sha256:{encoder.pretrained.sha256}"] if encoder else []
    provenance = Provenance(f"regrasp advantage {__version__}", "model", [f"commit {snapshot.commit}", *encoders])
    details, versions = (
        {
            **settings,
            "positive_demonstrations": positive_demonstrations,
            "seed": seed,
            "cameras": names,
            "split": held.reference,
        },
        [],
    )

    def prepare(change: Change) -> None:
        change.base.refuse_if_purged_since(snapshot)
        versions.append(annotations.write_version(change, ADVANTAGES, labels, provenance, details))

    opened.commit("advantage", prepare)
    by_policy = set(facts.ids_at(facts.equals("regime", "rollout", "intervention"))) | happenings.keys()
    rollouts = [Rollout(traces[one].times_s, values[one], takeovers[one]) for one in traces if one in by_policy]
    found = {
        "version": versions[-1],
        "episodes": len(traces),
        "held_out": len(traces.keys() & held.parts.keys()),
        **details,
        "tasks": summaries,
        **_errors(list(traces.values()), fitted),
        "takeover_warnings": takeover_warnings(rollouts, lead_up_s),
        "skipped": skipped,
        "notes": [
            *_notes(facts, len(training) - known, any(map(failed.get, training)), n_step, summaries),
            *filter(None, [held_note]),
        ],
    }
    if report is not None:
        write_advantage_report(snapshot, found, curves, os.fspath(report))
    return found


def _task_rates(facts: EpisodeTable) -> dict[str | None, float]:
    """The slowest of each task's episodes."""
    pairs = zip(facts.values("task"), facts.values("rate_hz"), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def _traces(
    snapshot: Snapshot,
    facts: EpisodeTable,
    rates_hz: Mapping[str | None, float],
    encoder: FrameEncoder | None,
    cameras: Sequence[str],
    per_second: float,
    skipped: dict[str, str],
    workers: int | None,
    progress: Progress,
) -> Iterator[tuple[str, Trace, Frames]]:
    """Time is counted in steps of the task's rate, so a faster episode gives only some of its frames."""
    refs, trims = stored_refs(snapshot, facts.ids), trims_of(snapshot, facts.ids)
    failed = embed_ahead(encoder, refs, cameras, per_second, trims, workers, progress) if encoder else {}
    try:
        for done, (episode_id, task) in enumerate(zip(facts.ids, facts.values("task"), strict=True), 1):
            try:
                if episode_id in failed:
                    raise RegraspError(failed[episode_id])
                episode = refs[episode_id].load()
                times_s, trim = np.maximum.accumulate(episode.lead.times_s), trims.get(episode_id, WHOLE)
                times_s = kept_s = times_s[kept := rows_kept(times_s, trim)]
                if len(kept_s) and episode.manifest.rate_hz > _RATE_WAVER * rates_hz.get(task, np.inf):
                    steps_s = np.arange(kept_s[0], kept_s[-1] + SAME_S, 1 / rates_hz[task])
                    times_s = np.unique(kept_s[rows_at(kept_s, steps_s + SAME_S)])
                steps = rows_at(times_s, kept_s) if len(times_s) < len(kept_s) else np.arange(len(kept_s))
                state, seen_s, scenes = _state(episode, times_s), times_s[:1], np.zeros((1, 0))
                if not len(times_s) or not (encoder or state.shape[1]):
                    raise RegraspError("it has no frames, or neither state nor video")
                if encoder:
                    seen_s, embeddings = embed_episode(encoder, episode_id, episode, cameras, per_second, trim)
                    scenes = embeddings[..., : encoder.scene_width].reshape(len(seen_s), -1).copy()
                yield (
                    episode_id,
                    Trace(task or "", times_s, state, scenes, seen_s, np.zeros(0), None),
                    Frames(kept.start, steps),
                )
            except RegraspError as error:
                skipped[episode_id] = str(error)
            progress("Reading", done, len(facts))
    finally:
        clear_caches()


def _state(episode: Episode, times_s: Array) -> Array:
    """The observed signals at each frame, without those as wide as a picture or a point cloud."""
    signals = sorted(episode.signals(Role.STATE), key=lambda signal: signal.spec.name)
    parts = [one.matrix[rows_at(one.times_s, times_s)] for one in signals if len(one) and one.spec.width <= _MOST_STATE]
    return np.hstack([np.zeros((len(times_s), 0)), *parts])[:, :_MOST_STATE].astype(np.float32)


def _labels(episode: str, frames: Frames, values: Array, gains: Array, flags: Array) -> list[Label]:
    rows = zip(*(own[frames.steps].tolist() for own in (values.round(5), gains.round(5), flags)), strict=True)
    return [
        Label(episode, dict(zip((VALUE, ADVANTAGE, POSITIVE), row, strict=True)), frame=n)
        for n, row in enumerate(rows, frames.first)
    ]


def _errors(traces: Sequence[Trace], values: Sequence[Array]) -> dict[str, float]:
    """Mean absolute errors of the values, and of guessing each task's median return."""
    by_task, errors = defaultdict(list), []
    for trace, own in zip(traces, values, strict=True):
        if trace.returns is not None:
            by_task[trace.task].append(trace.returns)
            errors.append(own - trace.returns)
    guesses = [pooled - np.median(pooled) for pooled in map(np.concatenate, by_task.values())]
    return {
        "value_error": float(np.abs(np.concatenate(errors)).mean()),
        "constant_error": float(np.abs(np.concatenate(guesses)).mean()),
    }


def _notes(
    facts: EpisodeTable, unknown: int, has_failures: bool, n_step: int, tasks: list[dict[str, Any]]
) -> Iterator[str]:
    if assumed := int((reaches_its_goal(facts) & ~facts.knows("outcome")).sum()):
        yield f"Taken for successes, having no outcome and no policy: {count_of(assumed, 'episode')}."
    if unknown:
        yield f"Scored but not learned from, as fragments or for want of an outcome: {count_of(unknown, 'episode')}."
    if not has_failures:
        yield "No episode failed, so advantages tell only the quick from the slow."
    if any(n_step > task["longest_frames"] / 2 for task in tasks):
        yield f"--n-step {n_step} is over half of some task's longest episode. A shorter one tells its moments apart."


def _refuse_if_few(known: int, held_note: str | None) -> None:
    if known < _FEWEST_KNOWN:
        raise RegraspError(
            f"values need {_FEWEST_KNOWN} whole episodes whose outcome is known, better dozens, and have {known}. "
            "Label some with `regrasp label add outcome=success -e EPISODE`, or failure."
            + (f" {held_note}" if held_note else "")
        )


def _checked(**given: float) -> dict[str, float]:
    ranges = {"n_step": (1, 10**6), "positive_share": (0.01, 0.99), "failure_penalty": (0, 100), "folds": (2, 20)}
    ranges |= {"per_second": (0, 100), "seed": (0, 2**32 - 1)}
    for name, value in given.items():
        low, high = ranges[name]
        if not low <= value <= high:
            raise RegraspError(f"--{name.replace('_', '-')} is {value}. Give {low:,} to {high:,}.")
    return given
