"""`regrasp.load_dataset`: a release or a plain source as a PyTorch dataset, with no export in between."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from regrasp.align.recipe import Recipe
from regrasp.catalog.lookup import StorePath
from regrasp.catalog.purposes import parse_purpose
from regrasp.catalog.selection import parse_verdicts
from regrasp.engine.pool import Pool
from regrasp.exports.plan import Output, Selection, plan_export
from regrasp.exports.training_form import TrainerOptions, TrainingForm
from regrasp.exports.writers.registry import writer_for
from regrasp.loader.indexing import index_part
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.frozen import FrozenRelease
from regrasp.releases.waivers import parse_waivers
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading, Rigs
from regrasp.store.store import Store

if TYPE_CHECKING:
    from regrasp.loader.dataset import TrainingSet

Location = str | os.PathLike[str]
_FORMAT = "lerobot-v3"


def load_dataset(
    source: Location | Iterable[Location] | Mapping[Any, float] | None = None,
    *,
    release: str | None = None,
    part: str = TRAIN,
    split: str | None = None,
    keep: str | Iterable[str] | None = None,
    purpose: str | None = None,
    delta_timestamps: Mapping[str, Sequence[float]] | None = None,
    image_transforms: Callable[[Any], Any] | None = None,
    return_uint8: bool = False,
    size: str | tuple[int, int] | None = None,
    prepared: bool = False,
    advantages: str | None = None,
    fps: float | None = None,
    features: str | Iterable[str] | None = None,
    rename: Mapping[str, str] | None = None,
    pad: bool = False,
    rig: Rigs = None,
    source_fps: float | None = None,
    waive_review: str | None = None,
    waive_license: str | None = None,
    cache_gb: float = 10,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> "TrainingSet":
    """The frames that `export` or `convert` would write, as the items that LeRobot would read from that copy.

    A release is refused as `export` refuses it, and also for an episode that cannot be read. From a source, such an
    episode is left out with a warning. A store is checked again if its verdicts are out of date.

    Args:
        source: One source, several to pool, or a mapping from each to how many times as often it is sampled.
            Episodes that are known to be rejected are left out, and people's trims are made.
        release: Instead of a source, a release, with its recipe and weights.
        part, split: The part to load, and the store's split to go by; `none` holds nothing out.
        keep: For a source, run the gate and keep these verdicts, as `convert` does.
        purpose: For a source, whether failures and play stay, as in a release. Without it the frames are for
            imitation, and `transitions()` has the failures too.
        delta_timestamps, image_transforms, return_uint8: As for `LeRobotDataset`.
        size: The cameras' width and height, such as `"224x224"`. Pictures keep their proportions, on black.
        prepared: Decode each picture once into this machine's cache, and read it from there.
        advantages: For a release, those of `regrasp advantage` as `columns`, or as `tags` in the tasks.
        fps, features, rename, pad, rig, source_fps: For a source, as for `convert`.
        waive_review, waive_license: For a release, as for `export`.
        cache_gb: The most disk that video from S3 may take, for each rank.
    """
    given = {**locals(), "progress": no_progress}
    from regrasp.loader.dataset import TrainingSet

    if (source is None) == (release is None):
        raise RegraspError("Give either a source or release=NAME.")
    if not isinstance(size, str | None) and np.shape(size) != (2,):
        raise RegraspError(f'size is {size!r}. Give the width and the height, as in size="224x224".')
    if not isinstance(cache_gb, Real) or not 0 <= float(cache_gb) < math.inf:
        raise RegraspError(f"cache_gb is {cache_gb!r}. Give a number, 0 or more.")
    recipe = Recipe.parse(fps=fps, features=features, size=size, rename=rename, pad=pad)
    waivers = parse_waivers(waive_review, waive_license)
    if release is None:
        if advantages or waivers:
            raise RegraspError("advantages and waivers need a release. Run `regrasp release create` first.")
        weights, verdicts, frozen = _weights(source), parse_verdicts(keep), None
        reading = Reading.parse(rig, None, source_fps)
        opened = open_source(list(weights), reading, split=split, store=store, weights=weights)
        selection = Selection(
            keep=verdicts or frozenset({Verdict.PASS, Verdict.REVIEW}),
            uses_saved_verdicts=verdicts is None,
            purpose=parse_purpose(purpose or "imitation"),
        )
        output = Output(writer_for(_FORMAT), recipe, is_written=False)
    elif fps or features or rename or pad or rig or source_fps or keep or purpose:
        raise RegraspError(f"release {release} has its own episodes, rate and streams. Make a new one to change them.")
    else:
        frozen = FrozenRelease(Store.open(store), release, split)
        needed, form = {*frozen.parts(part), TRAIN}, TrainingForm(frozen, TrainerOptions(advantages=advantages))
        opened, selection = frozen.source(needed), Selection(needed_parts=needed, waives=waivers)
        recipe = replace(frozen.recipe, size=recipe.size or frozen.recipe.size)
        output = Output(writer_for(_FORMAT), recipe, pieces=form.pieces, is_written=False)

    with Pool(workers) as pool:
        plan = plan_export(opened, selection, output, pool, progress)
        meta = index_part(plan, part, prepared, round(cache_gb * 1e9), pool, progress)
    frames = TrainingSet(meta, return_uint8=return_uint8, image_transforms=image_transforms)
    if frozen:
        frozen.log_waivers(waivers)
        for note in frozen.since.notes:
            warnings.warn(f"release {release}: {note}", stacklevel=2)
    elif purpose is None and any(left.cause in ("failure", "partial") for left in plan.left_out):
        frames.with_failures = partial(load_dataset, **{**given, "source": weights, "purpose": "rl"})
    return frames.with_windows(delta_timestamps)


def _weights(source: Any) -> dict[str, float]:
    listed = [source] if isinstance(source, str | os.PathLike) else source
    weights = {os.fspath(one): listed[one] if isinstance(listed, Mapping) else 1 for one in listed}
    if not all(isinstance(n, Real) and 0 <= float(n) < math.inf for n in weights.values()):
        raise RegraspError("a source's weight is how many times as often it is sampled: a number, 0 or more.")
    return weights
