"""`regrasp advantage`: values out of fold, advantages, and which frames count as positive."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from regrasp._version import __version__
from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.catalog.parts import find_held_out
from regrasp.catalog.recorded import read_happenings
from regrasp.gate.saved import update_verdicts
from regrasp.learn.advantage_model import AdvantageModel, AdvantageOptions
from regrasp.learn.advantages import takeover_warnings
from regrasp.learn.encoders import choose_device
from regrasp.learn.episodes import EpisodeReader, choose_cameras, choose_episodes
from regrasp.learn.options import check_ranges
from regrasp.learn.results import AdvantageLabelling
from regrasp.learn.settings import PRESETS
from regrasp.learn.trajectories import read_trajectories
from regrasp.model.finding import plain_json
from regrasp.model.options import refuse_with
from regrasp.model.progress import Progress, no_progress
from regrasp.recovery.takeovers import LEAD_UP_S, checked_seconds
from regrasp.releases.trainable import refuse_if_unlicensed
from regrasp.reports.check_report import refuse_unwritable
from regrasp.reports.reward_report import ValueCurve, write_advantage_report
from regrasp.store.annotations import ADVANTAGES, Provenance, write_version
from regrasp.store.store import Store
from regrasp.workflows.infer import infer_for_split

_PER_SECOND = 2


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
    per_second: float = _PER_SECOND,
    frame_encoder: str | None = None,
    text_encoder: str | None = None,
    report: FilePath | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> AdvantageLabelling:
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
    options = AdvantageOptions(n_step, positive_share, failure_penalty, folds, positive_demonstrations, seed)
    check_ranges(per_second=per_second)
    if not video:
        given = {"--camera": cameras, "--frame-encoder": frame_encoder, "--per-second": per_second != _PER_SECOND}
        refuse_with("--no-video", given)
    checked_seconds("--lead-up", lead_up_s)
    choose_device(device)
    if report is not None:
        refuse_unwritable(os.fspath(report), "")
    update_verdicts(store, workers, progress)
    opened = Store.open(store)
    infer_for_split(opened, split, progress)
    snapshot = opened.snapshot()
    episodes, held = choose_episodes(snapshot, where), find_held_out(snapshot, split)
    training = episodes.take(~episodes.mask_of(held.parts) & ~episodes.equals("verdict", "reject"))
    refuse_if_unlicensed(snapshot, training)
    model = AdvantageModel(episodes, training, options, held.note(episodes.ids))

    names, preset = choose_cameras(snapshot, training.ids, cameras) if video else [], PRESETS["cpu"]
    encoder = preset.open_frame_encoder(frame_encoder, None) if names else None
    reader = EpisodeReader(snapshot, episodes, encoder, names, per_second=per_second)
    trajectories = read_trajectories(reader, training, workers, progress)
    happenings = read_happenings(snapshot, trajectories)
    result = model.fit(trajectories, happenings, text_encoder or preset.text_encoder, device, progress)

    details = {**asdict(options), "cameras": names, "split": held.reference}
    encoders = [f"sha256:{encoder.pretrained.sha256}"] if encoder else []
    provenance = Provenance(f"regrasp advantage {__version__}", "model", [f"commit {snapshot.commit}", *encoders])
    labels = {one.episode: one.labels() for one in result.episodes}
    by_policy = set(episodes.ids_at(episodes.equals("regime", "rollout", "intervention"))) | happenings.keys()
    warnings = takeover_warnings([one.rollout for one in result.episodes if one.episode in by_policy], lead_up_s)
    save = partial(write_version, name=ADVANTAGES, labels=labels, provenance=provenance, details=details)
    figures = {
        "version": opened.apply("advantage", save, since=snapshot),
        "episodes": len(trajectories),
        "held_out": len(trajectories.keys() & held.parts.keys()),
        **details,
        "tasks": result.tasks,
        "value_error": result.value_error,
        "constant_error": result.constant_error,
        "takeover_warnings": warnings,
        "skipped": reader.skipped,
        "notes": result.notes,
    }
    found: AdvantageLabelling = plain_json(figures)
    if report is not None:
        curves = [
            ValueCurve(one.episode, one.trajectory.task, one.failed, one.trajectory.times_s, one.values, one.takeovers)
            for one in result.episodes
        ]
        write_advantage_report(snapshot, found, curves, os.fspath(report))
    return found
