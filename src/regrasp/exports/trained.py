"""From a checkpoint of `lerobot-train` back through the copy that it read, to the episodes in that.

The episodes come from the record in the `meta/` of an export or a copy, also a copy of a copy, or from the release
behind `regrasp://`. Any other dataset is read for its episodes' IDs, which a store may know. `--dataset.episodes`,
`exclude_episodes` and `eval_split` are taken into account.

A dataset is looked for at its `root`, and else in LeRobot's cache. One whose mean state is not the one that the policy
normalises by is another dataset, and is refused. A model that the training went on from is named, and has to be traced
by itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regrasp.catalog.lookup import FilePath, StorePath, workers_for
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.address import SCHEME, ReleaseAddress
from regrasp.exports.training_form import TrainingForm
from regrasp.files.locations import open_folder
from regrasp.formats.documents import as_int, as_object, as_text, read_object
from regrasp.formats.lerobot.card import PROVENANCE
from regrasp.formats.lerobot.checkpoint import TRAIN_CONFIG, TrainConfig
from regrasp.formats.lerobot.metadata import Metadata, read_metadata
from regrasp.formats.registry import open_datasets
from regrasp.model.dataset import EpisodeRef
from regrasp.model.errors import RegraspError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.parts import RELEASE_FILE, TRAIN
from regrasp.releases.frozen import FrozenRelease
from regrasp.releases.provenance import CheckpointData, TracedEpisode
from regrasp.store.lineage import short_name
from regrasp.store.store import Store
from regrasp.video.identity import episode_id

_REMEDY = "Name the dataset that it was trained on with --dataset."


class LostDatasetError(RegraspError):
    """A checkpoint's dataset is no longer where it was."""


@dataclass(frozen=True)
class _Origin:
    id: str
    source: str | None = None
    source_index: int | None = None


def training_data(config: TrainConfig, dataset: FilePath | None, store: StorePath) -> CheckpointData:
    """`dataset` is where the checkpoint's dataset is now, if it has moved. Raises `LostDatasetError`."""
    if dataset is None and (config.root or "").startswith(SCHEME):
        return _of_release(config, ReleaseAddress.parse(str(config.root)), store)
    why = f"names the dataset {config.root or config.repo_id}, which is not on this machine"
    for place in config.places() if dataset is None else [str(dataset)]:
        try:
            meta = read_metadata(place, files := (folder := open_folder(place)).files())
        except SourceError:
            if dataset is not None:
                raise
            continue
        if config.fits(meta.stats):
            return _of_dataset(config, folder, files, meta)
        why = f"is of a policy that normalises by other statistics than {place} has, so that is another dataset"
    raise LostDatasetError(f"{config.folder / TRAIN_CONFIG}: {why}. {_REMEDY}")


def _of_release(config: TrainConfig, address: ReleaseAddress, store: StorePath) -> CheckpointData:
    """Clips and repeats are episodes to the trainer, so they count in its numbers."""
    release = FrozenRelease(Store.open(store or address.store), address.release)
    source, form = release.source({TRAIN}, is_partial=True), TrainingForm(release, address.options)
    if source.missing and (config.episodes or config.exclude_episodes or config.eval_split):
        config = replace(config, episodes=None, exclude_episodes=(), eval_split=0)  # Its numbers no longer hold.
    ids = [str(entry.id) for entry in source.frozen if entry.part == TRAIN for _ in form.pieces(entry)]
    tasks = dict(zip(release.episodes.ids, release.episodes.values("task"), strict=True))
    episodes = [_traced(number, _Origin(ids[number]), {}) for number in config.chosen([tasks[one] for one in ids])]
    archived = [one for one in release.record.parts[TRAIN] if one in source.missing]
    episodes += [_traced(None, _Origin(one), {}) for one in archived]
    return CheckpointData(str(address), address.release, episodes, config.start)


def _of_dataset(config: TrainConfig, folder: Folder, files: Mapping[str, File], meta: Metadata) -> CheckpointData:
    listed = [meta.listed(number) for number in range(max(meta.episodes, default=-1) + 1)]
    numbers = config.chosen([next(iter(one.tasks), "") for one in listed])
    record = next((read_object(files[name]) for name in (RELEASE_FILE, PROVENANCE) if name in files), {})
    rows = _episodes_in(record)
    if [row.get("frames") for row in rows] != [one.length for one in listed]:  # Another tool has edited it since.
        record, rows = {}, []
    origins = {number: _origin_in(record, rows[number]) for number in numbers} if rows else _read(folder, numbers)
    episodes = [_traced(number, origin, listed[number].row) for number, origin in origins.items()]
    return CheckpointData(folder.location, as_text(record.get("release")) or None, episodes, config.start)


def _episodes_in(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(map(as_object, rows)) if isinstance(rows := record.get("episodes"), list) else []


def _origin_in(record: Mapping[str, Any], row: Mapping[str, Any]) -> _Origin:
    """A copy of a copy holds the earlier one's record."""
    sources = map(as_object, record.get("sources") or ())
    source = next((source for source in sources if source.get("dataset") == row.get("dataset")), {})
    earlier, number = as_object(source.get("provenance")), as_int(row.get("source_index"))
    rows = earlier.get("episodes")
    if number is not None and isinstance(rows, list) and number < len(rows):
        return _origin_in(earlier, as_object(rows[number]))
    return _Origin(as_text(row.get("id")), as_text(source.get("location")) or None, number)


def _read(folder: Folder, numbers: Sequence[int]) -> dict[int, _Origin]:
    """A dataset that Regrasp did not write is its own origin."""
    wanted = set(numbers)
    refs = [ref for ref in open_datasets(folder)[0].episodes if ref.source_index in wanted]
    origins = {}
    with Pool(workers_for(len(refs), None)) as pool:
        for ref, found in zip(refs, pool.map(_id_of, refs), strict=True):
            if isinstance(found, Failure):
                raise LostDatasetError(f"{folder.location}: episode {ref.source_index}: {found.message} {_REMEDY}")
            origins[ref.source_index] = _Origin(found, short_name(folder.location, ""), ref.source_index)
    return origins


def _id_of(ref: EpisodeRef) -> str:
    return episode_id(ref.load())


def _traced(number: int | None, origin: _Origin, fields: Mapping[str, Any]) -> TracedEpisode:
    """An export gives each episode its ID as a field, which any copy of it keeps."""
    return {
        "id": as_text(fields.get("regrasp_id")) or origin.id,
        "episode_index": number,
        "source": (fields.get("source") if "regrasp_id" in fields else None) or origin.source,
        "source_index": None if "regrasp_id" in fields else origin.source_index,
        "operator": fields.get("operator"),
        "scene": fields.get("scene"),
        "license": fields.get("license"),
    }
