"""`regrasp train-command`, and the storage format through which `lerobot-train` reads a release with no export."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regrasp.align.recipe import Recipe
from regrasp.catalog.lookup import FilePath, StorePath, naming_store
from regrasp.catalog.selection import parse_verdicts
from regrasp.engine.pool import Pool
from regrasp.exports.address import SCHEME, ReleaseAddress
from regrasp.exports.in_place import TrainCommand, command_for_dataset, command_for_release
from regrasp.exports.plan import Output, Plan, Selection, plan_export
from regrasp.exports.training_form import TrainerOptions, TrainingForm
from regrasp.exports.writers.registry import writer_for
from regrasp.gate.saved import update_verdicts
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_without
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.frozen import FrozenRelease
from regrasp.reports.next_step import convert_step
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading
from regrasp.store.store import Store

if TYPE_CHECKING:
    from regrasp.loader.lerobot import FrameReader
    from regrasp.loader.meta import Meta

_FORMAT = "lerobot-v3"
_CACHE_BYTES = 10**10


def train_command(
    source: FilePath | None = None,
    *,
    keep: str | Iterable[str] | None = None,
    release: str | None = None,
    preset: str | None = None,
    weights_as: str | None = None,
    advantages: str | None = None,
    tag_dropout: float | None = None,
    sarm_progress: bool = False,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> TrainCommand:
    """The `lerobot-train` command that needs no copy, or notes that say why none is safe.

    Args:
        source: A LeRobot dataset. The command skips the episodes that `convert` with `keep` would leave out.
        keep: The verdicts to train on; by default `pass`.
        release: Instead of a source, a release, whose training part is read from the store.
        preset, weights_as, advantages, tag_dropout, sarm_progress: For a release, as for `export`.
    """
    options = TrainerOptions(preset, weights_as, advantages, tag_dropout, sarm_progress)
    if (source is None) == (release is None):
        raise RegraspError("Give either a LeRobot dataset or --release NAME.")
    if source is not None:
        given = {f"--{name.replace('_', '-')}": value not in (None, False) for name, value in vars(options).items()}
        refuse_without("--release", given)
        selection = Selection(keep=parse_verdicts(keep or "pass"), purpose="imitation", part=TRAIN)
        opened = open_source([os.fspath(source)], Reading(), store=store)
        with Pool(workers) as pool:
            plan = plan_export(
                opened, selection, Output(writer_for(_FORMAT), Recipe(), is_written=False), pool, progress
            )
            return command_for_dataset(plan, pool, partial(_convert_command, plan, store))
    refuse_without("a dataset", {"--keep": keep is not None})
    update_verdicts(store, workers, progress)  # So that what older rules let into the release is reported.
    address = ReleaseAddress(str(release), Store.open(store).location, options)
    with Pool(workers) as pool:
        plan, form, notes = _plan_release(address, pool, progress)
    return command_for_release(address, plan, form.trainer, notes)


def _convert_command(plan: Plan, store: StorePath, options: Sequence[str]) -> str:
    """It has to name the store, or it would miss what people decided there."""
    options = [*options, *(naming_store(Store.open(store).location) if store is not None else ())]
    keep = ",".join(sorted(plan.selection.keep or ()))
    return convert_step(plan.source.location, plan.datasets, options, keep).command


def _plan_release(address: ReleaseAddress, pool: Pool, progress: Progress) -> tuple[Plan, TrainingForm, list[str]]:
    frozen = FrozenRelease(Store.open(address.store), address.release)
    needed, form = set(frozen.parts(TRAIN)), TrainingForm(frozen, address.options)
    output = Output(writer_for(_FORMAT), frozen.recipe, pieces=form.pieces, is_written=False)
    plan = plan_export(frozen.source(needed), Selection(needed_parts=needed), output, pool, progress)
    return plan, form, [*frozen.notes(), *form.notes(plan.target)]


@cache
def _opened(url: str, repo_id: str) -> "tuple[Meta, Path]":
    """lerobot asks several times, for the metadata and for the frames."""
    from regrasp.loader.indexing import index_part
    from regrasp.loader.lerobot import write_meta_folder

    with _explained(), Pool(None) as pool:
        plan, _, notes = _plan_release(ReleaseAddress.parse(url), pool, no_progress)
        meta = index_part(plan, TRAIN, False, _CACHE_BYTES, pool, no_progress, as_exported=True)
    for note in notes:
        logging.getLogger(__name__).warning("%s: %s", plan.source.location, note)
    assert plan.target
    return meta, write_meta_folder(meta, plan.target, repo_id)


@contextmanager
def _explained() -> Iterator[None]:
    """lerobot would show a traceback, or take a missing file as a reason to try other formats."""
    try:
        yield
    except (RegraspError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


def localize_root(repo_id: str, root: object, *_: object, **__: object) -> Path:
    """For lerobot: a folder with the release's `meta/`. It asks each storage format in turn about any address."""
    if not str(root).startswith(SCHEME):
        raise FileNotFoundError(f"it does not start with {SCHEME}")
    return _opened(str(root), repo_id)[1]


def DATASET_READER(*, meta: Any, root: object, depth_output_unit: str, **options: Any) -> "FrameReader":
    """For lerobot, by this name: the reader of the frames."""
    from regrasp.loader.lerobot import FrameReader

    own = _opened(str(root), meta.repo_id)[0]
    with _explained():
        if own.depth_keys and depth_output_unit != "mm":
            raise RegraspError("a release gives depth in millimetres. Leave out --dataset.depth_output_unit.")
        return FrameReader(own, *map(options.get, ("episodes", "delta_timestamps", "image_transforms", "return_uint8")))  # type: ignore[arg-type]
