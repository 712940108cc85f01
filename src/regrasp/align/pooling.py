"""Planning how several datasets become one, from their schemas and a few of their episodes.

Where they differ in:
    The order of joints: They are matched by name, and take the order of that robot's first source that names them.
    Units, action mode, rotation form or gripper sense: They take that source's, where both declare theirs.
    Units that are not declared: It is refused if a state or an action is over 20 times as large in one source.
    The unit of depth images: All are written in metres if any source is. Depth videos with different ranges are
        refused.
    The coordinate frame: Poses go to the shared frame, if each rig places its own in it.
    The size of pictures: They are fitted into the first source's, or `--size`, keeping their proportions.
    The names of cameras: If each source has one, they are matched.
    Other streams: Labels are NaN or empty where a source lacks them. Further states and actions are kept only if all
        agree.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align import naming
from regrasp.align.clashes import Specs, clash, differ, find_clashes, is_unshared, reference_positions, undeclared_notes
from regrasp.align.conventions import SHARED_FRAME
from regrasp.align.naming import ACTION, STATE, Groups
from regrasp.align.options import refuse_partial_conversions
from regrasp.align.recipe import MAX_RATE_HZ, MIN_RATE_HZ, Recipe
from regrasp.align.rules import is_mode_stated
from regrasp.align.transform import EpisodeTransform, is_same_rate
from regrasp.model.dataset import Dataset
from regrasp.model.episode import TASK_STREAM, Episode, Manifest
from regrasp.model.errors import ConventionError, RegraspError, UnwritableEpisodeError
from regrasp.model.stream import Camera, Clock, Records, Role, Signal, Stream, StreamSpec
from regrasp.model.wording import some_of, suggestion

_BODY = (Role.STATE, Role.ACTION)
_SAMPLED_EPISODES = 5
_MOST_SCALE_RATIO = 20  # A radian is 57 degrees.
_DEPTH_CODING = ("video.depth_min", "video.depth_max", "video.shift", "video.use_log")


@dataclass(frozen=True, eq=False)
class Pooling:
    """`transforms` is keyed by dataset name. `rate_hz` is `None` for formats that keep each stream's rate."""

    transforms: Mapping[str, EpisodeTransform]
    specs: Specs
    rate_hz: float | None
    embodiment: str | None
    notes: Sequence[str]


def plan_own_rates(datasets: Sequence[Dataset], recipe: Recipe) -> Pooling:
    """For formats in which each episode describes itself, so that nothing has to agree."""
    _refuse_assumed_rates(datasets)
    if recipe.size or recipe.pad or recipe.max_gap_s or recipe.fps:
        raise RegraspError(
            "This format keeps each stream's rate and size. Leave out --fps, --size, --pad and --max-gap."
        )
    if recipe.codec or recipe.crf:
        raise RegraspError("This format keeps each camera's own encoding. Leave out --codec and --crf.")
    transforms = _transforms(datasets, recipe, is_for_training=False)
    specs = [_specs(dataset, transforms[dataset.name]) for dataset in datasets]
    _refuse_idle_options(datasets, specs, transforms, recipe)
    return Pooling(transforms, {}, None, None, ())


def plan_pooling(datasets: Sequence[Dataset], recipe: Recipe) -> Pooling:
    """Later datasets take the first one's size of pictures, and conventions, units and order from their own robot's."""
    _refuse_assumed_rates(datasets)
    transforms, notes = _transforms(datasets, recipe, is_for_training=True), []
    notes += _naming_notes(datasets, transforms)
    specs = [_specs(dataset, transforms[dataset.name]) for dataset in datasets]
    _refuse_idle_options(datasets, specs, transforms, recipe)
    poses = [own[name] for own in specs for name in _mains(own) if own[name].convention.get("position_at")]
    placements = {tuple(pose.convention.get("to_shared", ())) for pose in poses}
    if len(datasets) > 1 and len(placements) > 1 and all(placements):
        return plan_pooling(datasets, replace(recipe, frame=SHARED_FRAME))
    references = _ReferenceSpecs()
    for number, dataset in enumerate(datasets):
        transform = _with_lone_camera_matched(transforms[dataset.name], specs[number], specs[0], dataset, notes)
        transforms[dataset.name] = replace(transform, like=references.for_streams(specs[number], dataset.embodiment))
        specs[number] = _specs(dataset, transforms[dataset.name])
        references.add(specs[number], dataset.embodiment)
    rate_hz = _rate(datasets, recipe)
    mains = list(dict.fromkeys(name for own in specs for name in _mains(own)))
    cameras = _cameras(datasets, specs, recipe)
    if (recipe.codec or recipe.crf) and not any(s.dtype == "video" and s.shape[-1] > 1 for s in cameras.values()):
        raise RegraspError(
            f"{datasets[0].location}: no colour video is written, so --codec and --crf do nothing. Leave them out, "
            "or give --codec to turn images into video."
        )
    clashes = list(find_clashes(datasets, specs, mains, cameras))
    if clashes and not recipe.pad:
        first, other, differences = clashes[0]
        raise RegraspError(
            f"{first.location} and {other.location} cannot become one dataset. "
            f"They differ in {some_of(differences, 3)}. "
            "--rename OLD=NEW or a rig matches names, --features leaves streams out, and --pad pools unlike robots."
        )
    merged = {name: next(own[name] for own in specs if name in own) for own in specs for name in own}
    dropped = frozenset(name for name in merged if name not in (*mains, *cameras) and is_unshared(name, specs))
    embodiments = {dataset.embodiment for dataset in datasets} - {None}
    pairs = [(specs[first], other) for first in reference_positions(specs, mains) for other in specs]
    padded = [name for name in mains if len(embodiments) > 1 or any(clash(a.get(name), b.get(name)) for a, b in pairs)]
    widths = {name: max(own[name].width for own in specs if name in own) for name in padded}
    optional = {
        name
        for dataset in datasets
        for name, members in transforms[dataset.name].groups.items()
        if members[0] in dataset.optional_streams
    }
    masked = frozenset(name for name in cameras if name in optional or any(name not in own for own in specs))
    _refuse_unlike_scales(datasets, specs, transforms, [name for name in mains if name not in widths])
    for dataset, own in zip(datasets, specs, strict=True):
        transform = replace(transforms[dataset.name], dropped=dropped, widths=widths, masked_cameras=masked)
        images = (name for name, spec in cameras.items() if name in own and spec.dtype == "image")
        units = {name: unit for name in images if (unit := _depth_unit(cameras[name])) != _depth_unit(own[name])}
        notes += [f"{name} of {source_title(dataset)} is written in {unit}." for name, unit in units.items()]
        transform = replace(transform, depth_units=units)
        transforms[dataset.name] = _with_deltas(transform, dataset, rate_hz)
    final = [_specs(dataset, transforms[dataset.name]) for dataset in datasets]
    merged = {name: next(own[name] for own in final if name in own) for own in final for name in own} | cameras
    if dropped:
        notes.append(f"Not in the copy, because the sources do not agree on them: {some_of(sorted(dropped), 8)}.")
    if widths or masked:
        notes.append(
            f"Padded with zeros where a source has less; "
            f"mask.NAME says what is real: {some_of([*widths, *sorted(masked)])}."
        )
    if recipe.actions and ACTION in merged:
        others = [n for n, spec in merged.items() if spec.role is Role.ACTION and n != ACTION and spec.is_numeric]
        notes += [f"--actions converts {ACTION}; these are as recorded: {some_of(others)}."] * bool(others)
    notes += undeclared_notes(specs, [name for name in mains if name not in widths])
    return Pooling(transforms, merged, rate_hz, embodiments.pop() if len(embodiments) == 1 else None, notes)


class _ReferenceSpecs:
    """For each robot, the first of its states and actions to declare the most."""

    def __init__(self) -> None:
        self._held: dict[str, dict[tuple[str | None, str | None], StreamSpec]] = defaultdict(dict)

    def add(self, specs: Specs, robot: str | None) -> None:
        for name, spec in specs.items():
            if spec.role in _BODY or (spec.is_numeric and any(spec.channel_units)):
                held, key = self._held[name], (robot, spec.convention.get("space"))
                held[key] = max(held.get(key, spec), spec, key=self._declared)

    def for_streams(self, specs: Specs, robot: str | None) -> Specs:
        found = {}
        for name, spec in specs.items():
            own = robot, spec.convention.get("space")
            if fitting := [model for key, model in self._held[name].items() if not any(map(differ, key, own))]:
                found[name] = max(fitting, key=self._declared)
        return found

    @staticmethod
    def _declared(spec: StreamSpec) -> int:
        return sum(map(bool, (spec.channels, any(spec.channel_units), spec.convention.get("mode"))))


def source_title(dataset: Dataset) -> str:
    return dataset.name or PurePath(dataset.location.replace("\\", "/")).name


def _transforms(datasets: Sequence[Dataset], recipe: Recipe, *, is_for_training: bool) -> dict[str, EpisodeTransform]:
    transforms, unused = {}, set(recipe.rename)
    for dataset in datasets:
        is_renamed = is_for_training and not dataset.format.startswith("LeRobot")
        groups: Groups = {}
        for name, members in (naming.for_training if is_renamed else naming.as_recorded)(dataset.streams).items():
            short = name.removeprefix(naming.IMAGES)
            old = next((old for old in (name, short, *members[: len(members) == 1]) if old in recipe.rename), None)
            new = recipe.rename[old] if old else name
            if old and name.startswith(naming.IMAGES) and "." not in new:
                new = naming.IMAGES + new
            if new in groups:
                raise RegraspError(
                    f"--rename gives two streams of {dataset.location} the name {new}. Rename the other too."
                )
            groups[new], unused = members, unused - {old}
        tags = {"source": source_title(dataset), "embodiment": dataset.embodiment} if len(datasets) > 1 else {}
        transforms[dataset.name] = EpisodeTransform(recipe, groups, is_renamed, tags=tags)
    if unused:
        known = [name for transform in transforms.values() for name in transform.groups]
        raise RegraspError(f"--rename {min(unused)}: no stream has that name. {suggestion(min(unused), known)}")
    return transforms


def _specs(dataset: Dataset, transform: EpisodeTransform) -> Specs:
    none = np.zeros(0, np.int64)
    streams: dict[str, Stream] = {}
    for name, spec in dataset.streams.items():
        if spec.is_camera:
            streams[name] = Camera(spec, none, Clock.SYNTHETIC, [])
        elif spec.is_numeric:
            streams[name] = Signal(spec, none, Clock.SYNTHETIC, np.zeros((0, *spec.shape), spec.dtype))
        else:
            streams[name] = Records(spec, none, Clock.SYNTHETIC, pa.array([], pa.string()))
    try:
        return transform.specs_of(Episode(Manifest("", dataset.rate_hz), streams))
    except ConventionError as error:
        raise RegraspError(f"{dataset.location}: {error}") from error
    except UnwritableEpisodeError as error:
        if transform.recipe.drop_features:
            raise RegraspError(f"{dataset.location}: --drop-features leaves no stream. Name fewer.") from error
        wanted = transform.recipe.features[0] if transform.recipe.features else ""
        raise RegraspError(
            f"{dataset.location}: --features {wanted} keeps no stream. {suggestion(wanted, transform.groups)}"
        ) from error


def _with_deltas(transform: EpisodeTransform, dataset: Dataset, rate_hz: float) -> EpisodeTransform:
    """Reads episodes only if the rate changes and nothing says what an action holds."""
    actions = (spec for spec in dataset.streams.values() if spec.role is Role.ACTION and spec.is_numeric)
    if is_same_rate(rate_hz, dataset.rate_hz) or all(map(is_mode_stated, actions)):
        return transform
    try:
        return transform.with_deltas_of(_samples(dataset), rate_hz)
    except ConventionError as error:
        raise RegraspError(f"{dataset.location}: {error}") from error


def _samples(dataset: Dataset) -> list[Episode]:
    samples = []
    for ref in dataset.episodes[:: len(dataset.episodes) // _SAMPLED_EPISODES + 1]:
        with suppress(RegraspError):  # That episode is reported when it is written.
            samples.append(ref.load())
    return samples


def _refuse_unlike_scales(
    datasets: Sequence[Dataset],
    specs: Sequence[Specs],
    transforms: Mapping[str, EpisodeTransform],
    mains: Sequence[str],
) -> None:
    """Where units are not declared, only the values can show degrees beside radians, or steps beside targets."""
    doubted = [name for name in mains if len(datasets) > 1 and not all(any(own[name].channel_units) for own in specs)]
    first: dict[str, tuple[Dataset, NDArray[np.float64]]] = {}
    for dataset in datasets if doubted else ():
        shaped = []
        for episode in _samples(dataset):
            with suppress(RegraspError):
                shaped.append(transforms[dataset.name].at_own_rates(episode).streams)
        for name in doubted:
            signals = (s for streams in shaped if isinstance(s := streams.get(name), Signal) and len(s))
            if not (held := [s.matrix for s in signals if s.spec.width == specs[0][name].width]):
                continue
            sizes = np.quantile(np.abs(np.nan_to_num(np.vstack(held))), 0.9, axis=0)
            other, usual = first.setdefault(name, (dataset, sizes))
            is_used = (sizes > 0) & (usual > 0)
            ratio = float(np.median(sizes[is_used] / usual[is_used])) if is_used.any() else 1
            if (times := max(ratio, 1 / ratio)) > _MOST_SCALE_RATIO:
                raise RegraspError(
                    f"{other.location} and {dataset.location} cannot become one dataset: {name} is about {times:,.0f} "
                    "times as large in one as in the other, so their units seem to differ. Give each source a rig "
                    "that declares its `unit`, with --rig SOURCE=FILE."
                )


def _refuse_assumed_rates(datasets: Sequence[Dataset]) -> None:
    if assumed := next((dataset for dataset in datasets if dataset.rate_is_assumed), None):
        raise RegraspError(
            f"{assumed.location}: records neither times nor a rate, and the copy needs one. "
            "Give the rate at which it was recorded with --source-fps N (to convert or ingest), or as rate_hz in a rig."
        )


def _refuse_idle_options(
    datasets: Sequence[Dataset], specs: Sequence[Specs], transforms: Mapping[str, EpisodeTransform], recipe: Recipe
) -> None:
    """An option that changed nothing would leave the user believing that it had."""
    for pattern in recipe.features:
        alone = EpisodeTransform(Recipe(features=(pattern,)))
        if not any(alone.keeps(name) for own in specs for name in own if name != TASK_STREAM or pattern == TASK_STREAM):
            known = [name for transform in transforms.values() for name in transform.groups]
            raise RegraspError(f"--features {pattern}: no stream has that name. {suggestion(pattern, known)}")
    for pattern in recipe.drop_features:
        known = [name for transform in transforms.values() for name in transform.groups if name != TASK_STREAM]
        if not any(map(EpisodeTransform(Recipe(drop_features=(pattern,))).is_asked_to_drop, known)):
            raise RegraspError(f"--drop-features {pattern}: no stream has that name. {suggestion(pattern, known)}")
    if recipe.size and not any(spec.is_camera for own in specs for spec in own.values()):
        raise RegraspError(
            f"{datasets[0].location}: --size cannot be done, because no camera is written. Leave it out."
        )
    for dataset, own in zip(datasets, specs, strict=True):
        refuse_partial_conversions(dataset.location, own, recipe)


def _naming_notes(datasets: Sequence[Dataset], transforms: Mapping[str, EpisodeTransform]) -> list[str]:
    chosen = {
        f"{name} is {' + '.join(members)}": None
        for dataset in datasets
        for name, members in transforms[dataset.name].groups.items()
        if name in (STATE, ACTION) and naming.whole_name(members[0]) != name and transforms[dataset.name].keeps(name)
    }
    doubts = (f for dataset in datasets for f in dataset.findings if f.check == "unclear_streams")
    notes = [f"In the copy, {'; '.join(chosen)}. To choose other streams, give a rig."] if chosen else []
    return [*notes, *dict.fromkeys(f"{finding.message}. {finding.remedy}" for finding in doubts)]


def _mains(specs: Specs) -> list[str]:
    """The streams that a policy trains on: the standard one of each role, or else all of that role."""
    return [
        name
        for main, role in ((STATE, Role.STATE), (ACTION, Role.ACTION))
        for name, spec in specs.items()
        if name == main or (main not in specs and spec.role is role)
    ]


def _with_lone_camera_matched(
    transform: EpisodeTransform, own: Specs, first: Specs, dataset: Dataset, notes: list[str]
) -> EpisodeTransform:
    mine, theirs = ([name for name, spec in specs.items() if spec.role is Role.CAMERA] for specs in (own, first))
    if len(mine) != 1 or len(theirs) != 1 or mine == theirs or theirs[0] in transform.groups:
        return transform
    notes.append(f"Each source has one camera, so {mine[0]} of {source_title(dataset)} is written as {theirs[0]}.")
    return replace(
        transform, groups={theirs[0] if name == mine[0] else name: m for name, m in transform.groups.items()}
    )


def _rate(datasets: Sequence[Dataset], recipe: Recipe) -> float:
    """Where cameras are slower than the joints, theirs, so that no frame is repeated."""
    rates = [min(dataset.rate_hz, dataset.camera_rate_hz or dataset.rate_hz) for dataset in datasets]
    is_measured = [any(word in dataset.format for word in ("MCAP", "bag")) for dataset in datasets]
    rates = [
        float(round(rate)) if measured and rate > 2 else rate for rate, measured in zip(rates, is_measured, strict=True)
    ]
    if recipe.fps is None and len(set(rates)) > 1:
        other = next(dataset for dataset, rate in zip(datasets, rates, strict=True) if rate != rates[0])
        raise RegraspError(
            f"{datasets[0].location} and {other.location} cannot become one dataset. They differ in rate "
            f"({rates[0]:g} against {rates[datasets.index(other)]:g} Hz; choose one with --fps)."
        )
    if not MIN_RATE_HZ <= (rate_hz := recipe.fps or rates[0]) <= MAX_RATE_HZ:
        raise RegraspError(f"{datasets[0].location}: its times give an impossible {rate_hz:g} Hz. Give --fps.")
    return rate_hz


def _cameras(datasets: Sequence[Dataset], specs: Sequence[Specs], recipe: Recipe) -> Specs:
    """Colour becomes video, unless LeRobot sources keep it as images of one size. Depth stays exact."""
    cameras = {}
    for name in dict.fromkeys(name for own in specs for name, spec in own.items() if spec.is_camera):
        held = [(dataset, own[name]) for dataset, own in zip(datasets, specs, strict=True) if name in own]
        spec = held[0][1]
        shape = (recipe.size[1], recipe.size[0], spec.shape[-1]) if recipe.size else spec.shape
        is_uniform = all((other.dtype, other.shape) == (spec.dtype, shape) for _, other in held)
        if (
            spec.shape[-1] == 1
            and any(other.dtype == "video" for _, other in held)
            and not (is_uniform and len(held) == len(specs))
        ):
            raise RegraspError(
                f"{name} is depth video, which cannot be scaled or padded. Leave it out with --features."
            )
        if spec.shape[-1] == 1:
            spec = _pooled_depth(name, [other for _, other in held])
        is_lerobot = all(dataset.format.startswith("LeRobot") for dataset, _ in held)
        stays_images = spec.shape[-1] == 1 or (is_uniform and is_lerobot and not recipe.codec)
        cameras[name] = replace(spec, shape=shape, dtype=spec.dtype if stays_images else "video")
    return cameras


def _pooled_depth(name: str, specs: Sequence[StreamSpec]) -> StreamSpec:
    """In metres if any source is, because floats hold whole millimetres and the reverse would round."""
    first, units = specs[0], {_depth_unit(spec) for spec in specs}
    codings = {repr([spec.extra.get("info", {}).get(key) for key in _DEPTH_CODING]) for spec in specs}
    if len(codings) > 1 if first.dtype == "video" else len(units) > 1 and not units <= {"", "m", "mm"}:
        raise RegraspError(
            f"{name} is depth that the sources encode differently, and it cannot be converted. "
            "Leave it out with --features, or convert the sources one at a time."
        )
    if len(units) == 1 or first.dtype == "video":
        return first
    info = {**first.extra.get("info", {}), "depth_unit": "m" if "m" in units else "mm"}
    return replace(first, extra={**first.extra, "info": info})


def _depth_unit(spec: StreamSpec) -> str:
    return str(spec.extra.get("info", {}).get("depth_unit") or "") if spec.shape[-1] == 1 else ""
