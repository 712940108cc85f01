"""`regrasp export`: derive a release's training data, one dataset for each part."""

import functools
import os

from regrasp.catalog.lookup import StorePath
from regrasp.engine.pool import Pool
from regrasp.exports.plan import Output, Selection, plan_export
from regrasp.exports.publish import part_destinations, refuse_if_too_large, staged_parts
from regrasp.exports.release_record import write_release_record
from regrasp.exports.result import ExportedPart, ExportResult
from regrasp.exports.training import training_advice
from regrasp.exports.training_form import TrainerOptions, TrainingForm
from regrasp.exports.writers.registry import writer_for
from regrasp.gate.saved import update_verdicts
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.frozen import FrozenRelease
from regrasp.releases.recipe import with_remedy_if_unlike
from regrasp.releases.waivers import parse_waivers
from regrasp.reports.dataset_card import write_release_card
from regrasp.store.store import Store


def export(
    release: str,
    destination: str | os.PathLike[str],
    *,
    to: str,
    part: str | None = None,
    preset: str | None = None,
    weights_as: str | None = None,
    advantages: str | None = None,
    tag_dropout: float | None = None,
    sarm_progress: bool = False,
    partial: bool = False,
    waive_review: str | None = None,
    waive_license: str | None = None,
    overwrite: bool = False,
    public: bool = False,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> ExportResult:
    """Write each part to `destination/PART`, or the only one to `destination`. All are verified before any appears.

    Args:
        part: Write only this one. Its statistics are still the training part's.
        preset: Write the columns of `dagger`, `hil-serl`, `evo-rl` or `rw-rl`, or the statistics of `openpi`.
        weights_as: How to express the release's frame weights: `column`, `cuts` or `tags`.
        advantages: Write those of `regrasp advantage` as Evo-RL's `columns`, or as `tags` in the task strings.
        tag_dropout: The share of frames whose task has no tag; by default 0.3.
        sarm_progress: Write the progress of `regrasp reward label` for LeRobot's reward-weighted training.
        partial: Go on without the episodes that are archived or cannot be read.
        waive_review, waive_license: A reason, which is logged, to reproduce the release though a person has since
            rejected one of its episodes, or though a licence no longer allows it.
    """
    update_verdicts(store, workers, progress)  # So that what older rules let into the release is reported.
    frozen, writer = FrozenRelease(Store.open(store), release), writer_for(to)
    waivers, is_lerobot = parse_waivers(waive_review, waive_license), writer.lerobot_version is not None
    places = part_destinations(os.fspath(destination), frozen.parts(part), overwrite, public)
    options = TrainerOptions(preset, weights_as, advantages, tag_dropout, sarm_progress)
    form = TrainingForm(frozen, options, has_columns=is_lerobot)
    form.trainer.refuse_unless_reads(to)
    needed = {*places, *[TRAIN] * is_lerobot}
    source = frozen.source(needed, is_partial=partial)
    for place in places.values():
        place.refuse_if_unsafe(source.originals())

    with Pool(workers) as pool, with_remedy_if_unlike(frozen.record):
        selection = Selection(needed_parts=needed, is_partial=partial, waives=waivers)
        output = Output(writer, frozen.recipe, pieces=form.pieces, guard=functools.partial(refuse_if_too_large, places))
        plan = plan_export(source, selection, output, pool, progress)
        with staged_parts(plan, places, pool, progress) as copies:
            unwritable = [*plan.unwritable, *(one for copy in copies.values() for one in copy.unwritable)]
            missing = {
                **source.missing,
                **{str(one.entry.id): one.reason for one in unwritable if one.entry.part in needed},
            }
            for name in places:
                form.add_files(copies[name].folder, places[name].location)
                write_release_card(copies[name].folder, write_release_record(frozen, name, copies[name], plan, missing))
            notes = plan.notes([written for name in places for written in copies[name].written])
            notes += dict.fromkeys(note for name in places for note in copies[name].notes)
            notes += [*frozen.notes(), *form.notes(plan.target)]
            frozen.log_waivers(waivers)

    command = None
    if TRAIN in places and plan.target and form.trainer.is_lerobot_train:
        command, advice = training_advice(
            places[TRAIN].location, copies[TRAIN].jobs, plan.target, has_progress=sarm_progress
        )
        notes += advice
    parts = {
        name: ExportedPart(
            destination=place.location,
            episodes=[written.id for written in copies[name].written],
            frames=sum(written.frames for written in copies[name].written),
        )
        for name, place in places.items()
    }
    return ExportResult(release, parts, missing, notes, command)
