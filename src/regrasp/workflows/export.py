"""`regrasp export`: derive a release's training data, one dataset for each part."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regrasp.catalog.lookup import StorePath
from regrasp.engine.pool import Pool
from regrasp.exports.episode_files import TITLES
from regrasp.exports.plan import Selection, plan_export, refuse_if_incomplete
from regrasp.exports.schema import format_of
from regrasp.exports.training import training_advice
from regrasp.exports.write import Copy, write_copy
from regrasp.files.destination import Destination
from regrasp.files.locations import open_destination
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.errors import DestinationError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.frozen import Frozen, parse_waivers
from regrasp.store.store import Store


@dataclass(frozen=True)
class ExportResult:
    """Attributes:
    parts: For each part, its `destination`, its `episodes` as IDs in the order written, and its `frames`.
    missing: The reason for each episode of the release that is not in the export.
    """

    release: str
    parts: Mapping[str, Mapping[str, Any]]
    missing: Mapping[str, str]
    notes: Sequence[str]
    train_command: str | None

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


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
    frozen, kind, waivers = (
        Frozen(Store.open(store), release),
        format_of(to),
        parse_waivers(waive_review, waive_license),
    )
    is_lerobot = kind not in TITLES
    places = _places(os.fspath(destination), frozen.wanted(part), overwrite, public)
    needed = {*places, *[TRAIN] * is_lerobot}  # It gives the others their statistics.
    shaper = frozen.shaper(
        to,
        preset=preset,
        weights_as=weights_as,
        advantages=advantages,
        tag_dropout=tag_dropout,
        sarm_progress=sarm_progress,
    )
    source = frozen.source(needed, partial, shaper)
    for place in places.values():
        place.refuse_if_unsafe(source.originals())
    selection, copies = Selection(whole_parts=() if partial else needed, waives=waivers), dict[str, Copy]()
    with Pool(workers) as pool, ExitStack() as stack:
        plan = plan_export(source, selection, frozen.recipe, kind, pool, progress)
        if len(places) > 1 and "://" not in os.fspath(destination) and not Path(destination).expanduser().exists():
            stack.callback(_remove_if_empty, Path(destination).expanduser())
        folders = {name: stack.enter_context(place.staged(kind)) for name, place in places.items()}
        if needed != folders.keys():
            folders[TRAIN] = Path(stack.enter_context(tempfile.TemporaryDirectory()), TRAIN)
            folders[TRAIN].mkdir()
        stack.callback(pool.close)  # No worker may hold a file in a folder when it is moved or deleted.
        for name, folder in folders.items():
            location = places[name].location if name in places else str(folder)
            copies[name] = write_copy(plan, plan.part(name), folder, location, pool, progress)
            refuse_if_incomplete(copies[name].unwritable, selection.whole_parts)
        unwritable = [*plan.unwritable, *(one for copy in copies.values() for one in copy.unwritable)]
        missing = {**source.missing, **{str(entry.id): why for entry, why in unwritable if entry.part in needed}}
        is_rate_given = all(dataset.rate_is_assumed for dataset in source.datasets)
        for name in places:
            if name != TRAIN and is_lerobot:
                _copy_statistics(folders[TRAIN], folders[name])
            shaper.add_files(folders[name])
            frozen.describe(folders[name], name, copies[name], plan, is_rate_given, missing)
        shaped = list(shaper.notes(next(iter(folders.values()))))
        frozen.log_waivers(waivers)
    command, advice = None, list[str]()
    if TRAIN in places and plan.target and preset != "openpi":
        # ACT reads no weights for its frames.
        command, advice = training_advice(
            places[TRAIN].location, copies[TRAIN].entries, plan.target, needs_vla=sarm_progress
        )
    written = [one for name in places for one in copies[name].written]
    carried = dict.fromkeys(note for name in places for note in copies[name].notes)
    return ExportResult(
        release=release,
        parts={
            name: {
                "destination": place.location,
                "episodes": [entry.id for entry in copies[name].entries],
                "frames": sum(one.frames for one in copies[name].written),
            }
            for name, place in places.items()
        },
        missing=missing,
        notes=[*plan.notes(written), *carried, *frozen.notes(), *shaped, *advice],
        train_command=command,
    )


def _places(destination: str, parts: Sequence[str], overwrite: bool, public: bool) -> dict[str, Destination]:
    """A repository on the Hub is one dataset, so there each part's name is added to the repository's."""
    if len(parts) == 1:
        return {parts[0]: open_destination(destination, overwrite=overwrite, public=public)}
    folder = Path(destination).expanduser()
    if "://" not in destination and folder.exists():
        held = [path.name for path in folder.iterdir() if not path.name.startswith(".")] if folder.is_dir() else [""]
        if set(held) - set(parts):
            raise DestinationError(
                f"{destination}: already exists and holds more than {' and '.join(parts)}, so even --overwrite leaves "
                "it alone. Choose another destination."
            )
    joint = "-" if destination.startswith("hf://") else "/"
    locations = {part: f"{destination.rstrip('/')}{joint}{part}" for part in parts}
    return {part: open_destination(place, overwrite=overwrite, public=public) for part, place in locations.items()}


def _copy_statistics(train: Path, other: Path) -> None:
    """A policy must be tested with the normalisation that it was trained with."""
    stats = json.loads((train / layout.STATS).read_bytes())
    stats = {name: entry for name, entry in stats.items() if name not in layout.BOOKKEEPING}
    write_json(other / layout.STATS, json.loads((other / layout.STATS).read_bytes()) | stats)
    if (path := other / layout.EPISODE_STATS_V2).exists():  # v2.1's loader pools these, and ignores stats.json.
        lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        for name, entry in ((name, entry) for line in lines for name, entry in line["stats"].items()):
            entry |= {key: stats[name][key] for key in entry if name in stats and key != "count"}
        path.write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8", newline="\n")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
