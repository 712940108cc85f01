"""Telling the user, and the copy itself, what was changed and where everything came from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from regrasp._version import __version__
from regrasp.align.recipe import Recipe
from regrasp.align.rules import EFFECTS
from regrasp.catalog.repairs import Repairs
from regrasp.exports.privacy import Redactor
from regrasp.exports.result import ConvertResult, Written
from regrasp.formats import language
from regrasp.formats.documents import as_object, read_object
from regrasp.formats.lerobot.card import PROVENANCE
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError
from regrasp.model.wording import count_of, some_of

_REWRITTEN_INFO = {"features", "splits", "data_path", "video_path"}
_LOSSES = ("unreadable_dataset", "missing_episodes", "damaged_file", "external_link", "unread_fields")
_MOST_UNREAD = 10
_PICTURES = "picture_convention"
_REPAIRED = {
    "trim": "Trimmed the ends",
    "lag": "Shifted a camera into step with the joints",
    "colour": "Swapped red and blue back",
    "orientation": "Turned the picture the right way",
    "spikes": "Interpolated bad samples",
}


def notes_on(datasets: Sequence[Dataset], target: Target | None, written: Sequence[Written]) -> Iterator[str]:
    if absent := sorted({name for dataset in datasets for name in dataset.absent_streams}):
        yield f"Not in the copy, because the source declares but does not hold it: {some_of(absent)}."
    yield from _losses(datasets)
    for message, remedy in {f.message: f.remedy for d in datasets for f in d.findings if f.check == _PICTURES}.items():
        yield f"Pictures are copied as they are stored, but {message}. {remedy}"
    unread = list(dict.fromkeys(message for episode in written for message in episode.unread))
    yield from (f"Not in the copy: {message.rstrip('.')}." for message in unread[:_MOST_UNREAD])
    if len(unread) > _MOST_UNREAD:
        yield f"Not in the copy: {len(unread) - _MOST_UNREAD:,} more such parts, listed in meta/ under `unread`."
    if redacted := dict.fromkeys(name for episode in written for name in episode.redacted):
        yield f"Names of people, hosts and local paths were replaced in these fields alone: {some_of(redacted, 50)}."
    yield from _codec_notes(written)
    if target is None:
        yield from _repair_notes(written)
        return
    yield from _grid_notes(written, target.rate_hz)
    if resampled := [episode for episode in written if episode.repeated_rows or episode.dropped_rows]:
        repeated, dropped = sum(e.repeated_rows for e in resampled), sum(e.dropped_rows for e in resampled)
        yield (
            f"Resampled {count_of(len(resampled), 'episode')} to a steady {target.rate_hz:g} Hz: "
            f"{count_of(repeated, 'row')} repeated and {dropped:,} dropped, each with its frames; "
            f"the longest hold is {max(e.longest_hold_s for e in resampled):.2g} s."
        )
    yield from _rule_notes(written)
    yield from _repair_notes(written)
    if target.adds_source_time:
        yield f"The original times are in the column {SOURCE_TIME.name}."
    if cut := [episode for episode in written if episode.cut_rows]:
        rows = count_of(sum(episode.cut_rows for episode in cut), "row")
        yield f"Cut {rows} with no video frame from the end of episode {some_of(episode.label for episode in cut)}."
    if added := [
        name for name in language.TYPES if name in target.specs and all(name not in d.streams for d in datasets)
    ]:
        yield f"Phases and spans are in {some_of(added)}, which lerobot reads from 0.6 on."
    yield from target.notes


def recipe_notes(recipe: Recipe) -> Iterator[str]:
    """What was asked for, and has no note of its own. An option that would change nothing has been refused."""
    if recipe.rename:
        yield f"Renamed {some_of((f'{old} to {new}' for old, new in recipe.rename.items()), 50)}."
    if recipe.size:
        yield f"Every camera is {recipe.size[0]}x{recipe.size[1]} pixels."
    if recipe.crf:
        yield f"Colour video was encoded at CRF {recipe.crf}."
    options = ("actions", "rotation", "gripper", "units", "frame")
    if asked := [f"--{option} {value}" for option in options if (value := getattr(recipe, option))]:
        yield f"Values are converted to {' '.join(asked)}."


def _codec_notes(written: Sequence[Written]) -> Iterator[str]:
    cameras: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for episode in written:
        for name, change in episode.codecs.items():
            cameras[change][name] += 1
    for (old, new), counts in cameras.items():
        names = some_of((f"{name} ({count_of(count, 'episode')})" for name, count in counts.items()), 12)
        yield f"Encoded from {old} to {new}: {names}."


def unread_notes(datasets: Sequence[Dataset]) -> Iterator[str]:
    return _losses([dataset for dataset in datasets if not dataset.episodes])


def _losses(datasets: Sequence[Dataset]) -> Iterator[str]:
    for finding in (finding for dataset in datasets for finding in dataset.findings):
        if finding.check in _LOSSES:
            yield f"Not in the copy: {finding.message.rstrip('.')}."
        elif loss := finding.evidence.get("loss"):
            yield f"Not in the copy: {loss}."


def _grid_notes(written: Sequence[Written], rate_hz: float) -> Iterator[str]:
    if count := sum(episode.is_interpolated for episode in written):
        yield f"Resampled {count_of(count, 'episode')} to {rate_hz:g} Hz; each camera gives its nearest frame."
    gaps = [(seconds, name, episode.label) for episode in written for name, seconds in episode.bridged_s.items()]
    if gaps:
        seconds, name, label = max(gaps, key=lambda gap: (gap[0], -len(gap[1])))
        yield (
            f"Bridged gaps in {count_of(len({label for *_, label in gaps}), 'episode')}; "
            f"the longest is {seconds:.3g} s, "
            f"in {name} of episode {label}. meta/provenance.json lists them."
        )
    if (longest_s := max((episode.trimmed_s for episode in written), default=0)) > 2 / rate_hz:
        yield f"Cut the ends, where some streams had not begun or had ended: at most {longest_s:.3g} s of an episode."


def _rule_notes(written: Sequence[Written]) -> Iterator[str]:
    """A column is under several rules if its channels are of several kinds."""
    followed = {(rule, name) for episode in written for name, rules in episode.rules.items() for rule in rules}
    for rule, effect in EFFECTS.items():
        if names := sorted(name for own, name in followed if own == rule):
            yield f"In resampling, {effect}: {some_of(names, 12)}."


def _repair_notes(written: Sequence[Written]) -> Iterator[str]:
    kinds = [(episode.label, Repairs.from_json(episode.repairs).kinds) for episode in written if episode.repairs]
    for kind, what in _REPAIRED.items():
        if labels := [label for label, done in kinds if kind in done]:
            yield f"{what} in {count_of(len(labels), 'episode')}: {some_of(labels, 8)}."


def write_provenance(
    folder: Path, datasets: Sequence[Dataset], result: ConvertResult, options: dict[str, Any], redactor: Redactor
) -> None:
    document = result.to_json()
    verdicts = {(e.dataset, e.source_index): e.verdict.value for e in (result.check.episodes if result.check else ())}
    for episode in document["episodes"]:
        episode["verdict"] = verdicts.get((episode["dataset"], episode["source_index"]))
    write_json(
        folder / PROVENANCE,
        redactor.document(
            {
                "written_by": f"regrasp {__version__}",
                "options": options,
                "limits": result.check.limits.to_json() if result.check else None,
                "sources": [_describe(dataset) for dataset in datasets],
                "episodes": document["episodes"],
                "left_out": document["left_out"],
            }
        ),
    )


def source_info(dataset: Dataset) -> dict[str, Any]:
    """The keys of a LeRobot source's `info.json` that a copy's own may lack."""
    return {key: value for key, value in as_object(dataset.extra.get("info")).items() if key not in _REWRITTEN_INFO}


def _describe(dataset: Dataset) -> dict[str, Any]:
    earlier = None
    if PROVENANCE in dataset.metadata_files:
        with suppress(DamagedFileError):
            earlier = read_object(dataset.metadata_files[PROVENANCE])
    return {
        "dataset": dataset.name,
        "location": dataset.location if dataset.location.startswith("hf://") else Path(dataset.location).resolve().name,
        "revision": dataset.revision,
        "format": dataset.format,
        "license": dataset.license,
        **{key: dataset.extra[key] for key in ("rig", "source_fps") if key in dataset.extra},
        "info": source_info(dataset),
        "provenance": earlier,
    }
