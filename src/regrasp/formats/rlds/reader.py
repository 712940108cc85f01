"""An RLDS folder: shards of records, one episode in each.

Splits are one dataset, with the field `split`. A list whose length varies between steps stays a list; lists of lists or
of pictures are named and not read. The step where `is_last` is true has an action that was never taken. It is stored,
but checks, copies and training leave it out, and its `reward` and `is_terminal` move to the step before if that has
none.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.files.damage import damaged
from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, build_episode
from regrasp.formats.collecting import build_dataset
from regrasp.formats.documents import as_int, as_object, as_text, read_object
from regrasp.formats.rlds.features import (
    Feature,
    as_instructions,
    declared_features,
    restore,
    restore_ragged,
    with_sizes,
)
from regrasp.formats.rlds.records import list_records, read_example
from regrasp.formats.roles import natural_key
from regrasp.model.dataset import Dataset, EpisodeRef, LostEpisode
from regrasp.model.episode import Episode
from regrasp.model.errors import SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import parts_of_splits
from regrasp.model.wording import count_of

_INFO, _FEATURES, _STEPS = "dataset_info.json", "features.json", "steps/"
_SHARD = re.compile(r"(.*-)?(?P<split>[^-]+)\.tfrecords?(-(?P<number>[0-9]{1,7})-of-[0-9]+)?")
_FLAT, _LENGTHS = "/ragged_flat_values", "/ragged_row_lengths_0"
_COUNTED_BY = ("is_first", "is_last", "is_terminal", "reward", "discount")


@dataclass(frozen=True, eq=False, slots=True)
class RldsEpisode:
    source_index: int
    file: File
    place: tuple[int, int]
    split: str
    features: Mapping[str, Feature]

    def files(self) -> Sequence[File]:
        return [self.file]

    def load(self) -> Episode:
        example = read_example(self.file, *self.place)
        steps = {name: values for name, values in example.items() if name.startswith(_STEPS)}
        counts = [len(steps[_STEPS + name]) for name in _COUNTED_BY if _STEPS + name in steps]
        if not (rows := next(iter(counts), min(map(len, steps.values()), default=0))):
            raise damaged(self.file, "this record has no steps", "Check that the dataset is RLDS.")
        fields = {name: values for name, values in example.items() if name not in steps}
        long = [name for name, values in fields.items() if len(values) > MAX_ATTRIBUTE_VALUES]
        attributes = {"split": self.split} | {
            name.removeprefix("episode_metadata/"): _attribute(values, self.features.get(name, Feature()))
            for name, values in fields.items()
            if name not in long
        }
        restored = {}
        for name in (name for name in self.features if f"{name}/shape" in steps and f"{name}/value" in steps):
            values, feature = steps.pop(f"{name}/value"), with_sizes(self.features[name], steps.pop(f"{name}/shape"))
            restored[name.removeprefix(_STEPS)] = feature and restore(values, feature, rows)
        restored |= {
            n.removeprefix(_STEPS): restore(v, self.features.get(n, Feature()), rows) for n, v in steps.items()
        }
        restored = {n: as_instructions(v) if n.endswith("instruction") else v for n, v in restored.items()}
        for name in [name.removesuffix(_FLAT) for name in restored if name.endswith(_FLAT)]:
            lists = restore_ragged(steps[_STEPS + name + _FLAT], steps.get(_STEPS + name + _LENGTHS), rows)
            if lists is not None and f"{name}/ragged_row_lengths_1" not in restored:
                del restored[name + _FLAT], restored[name + _LENGTHS]
                restored[name] = pa.array(lists)
        unread = [name for name, values in restored.items() if values is None or "ragged_" in name]
        arrays = {
            n: v for n, v in restored.items() if n not in unread and not _is_filler(v, attributes.get(_flag_of(n)))
        }
        left_out = dict.fromkeys(unread, "does not divide into steps of one shape")
        left_out |= dict.fromkeys(long, f"has over {MAX_ATTRIBUTE_VALUES} values, and no row for each step")
        return build_episode(arrays, attributes=attributes, left_out=left_out)


def open_dataset(folder: Folder) -> Dataset:
    files = folder.loose_files()
    try:
        features = dict(declared_features(read_object(files[_FEATURES]))) if _FEATURES in files else {}
    except RecursionError as error:
        raise damaged(files[_FEATURES], "it is nested too deeply") from error
    declared = _declared_lengths(read_object(files[_INFO]).get("splits")) if _INFO in files else {}
    shards = {name: match for name in sorted(files, key=natural_key) if (match := _SHARD.fullmatch(name))}
    if not shards and any(".array_record" in name for name in files):
        raise SourceError(f"{folder.location}: is in ArrayRecord files. Build it with file_format=tfrecord.")
    if not shards:
        raise SourceError(f"{folder.location}: has no .tfrecord files. Download the shards too.")
    present = {(match["split"], int(match["number"] or 0)): files[name] for name, match in shards.items()}
    if len(present) < len(shards):  # Not named as TensorFlow Datasets names them.
        present = {(match["split"], n): files[name] for n, (name, match) in enumerate(shards.items())}
    episodes: list[EpisodeRef] = []
    findings, first, absent = [], 0, 0
    splits: dict[str, list[int]] = defaultdict(list)
    # Numbers go by the declared lengths, so that they hold whichever shards were downloaded.
    for key in sorted({*present, *declared}, key=lambda key: (key[0] != "train", key)):
        places = list(list_records(present[key])) if key in present else []
        splits[key[0]] += range(first, first + len(places))
        for number, place in enumerate(places, first):
            if place is not None:
                episodes.append(RldsEpisode(number, present[key], place, key[0], features))
                continue
            problem = str(
                damaged(present[key], f"it is cut off or damaged after {count_of(number - first, 'episode')}")
            )
            episodes.append(LostEpisode(number, problem))
            findings.append(Finding("damaged_file", Severity.ERROR, problem))
        absent += max(declared.get(key, 0) - len(places), 0)
        first += max(len(places), declared.get(key, 0))
    if absent:
        message = f"{_INFO} lists {count_of(absent, 'more episode')}, in shards that are absent or cut off"
        findings.append(Finding("missing_episodes", Severity.WARNING, message, evidence={"episodes": absent}))
    flagged = {name.removeprefix("episode_metadata/") for name in features}
    return build_dataset(
        folder,
        "RLDS",
        episodes,
        optional=frozenset(name.removeprefix(_STEPS) for name in features if _flag_of(name) in flagged),
        findings=findings,
        parts=parts_of_splits(splits),
        metadata_files={name: files[name] for name in (_INFO, _FEATURES) if name in files},
    )


def _is_filler(values: Any, flag: object) -> bool:
    """Bridge repeats one black picture for a camera that it lacks. Its flags alone are often wrong."""
    return flag is False and isinstance(values, list) and isinstance(values[0], bytes) and len(set(values)) == 1


def _flag_of(name: str) -> str:
    return f"has_{name.rpartition('/')[2]}"


def _declared_lengths(declared: object) -> dict[tuple[str, int], int]:
    """The number of episodes in each shard, by its split and number."""
    splits = map(as_object, declared if isinstance(declared, list) else ())
    return {
        (as_text(split.get("name")), number): min(max(as_int(length) or 0, 0), 10**9)
        for split in splits
        if isinstance(split.get("shardLengths"), list)
        for number, length in enumerate(split["shardLengths"])
    }


def _attribute(values: Any, feature: Feature) -> Any:
    if isinstance(values, np.ndarray):
        items = (values.astype(bool) if feature.dtype == "bool" else values).tolist()
    else:
        items = [item[:4096].decode(errors="replace") for item in values]
    return items[0] if len(items) == 1 else items
