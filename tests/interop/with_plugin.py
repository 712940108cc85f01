"""Run by a lerobot 0.7 environment's Python, in a folder that test_inside.py has filled: `ADDRESS`.

It compares a release's items with its export's, and makes files with lerobot's own writers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.language import language_feature_info, language_persistent_arrow_type
from lerobot.datasets.language_render import active_at
from lerobot.datasets.scores import ScoreWriter
from lerobot.utils.import_utils import register_third_party_plugins
from lerobot_lancedb.convert import convert


def compare(address, **options):
    """The keys in which any two items differ, the largest difference of a pixel, and the export's items."""
    direct, exported = (
        LeRobotDataset("local/copy", root=root, video_backend="pyav", return_uint8=True, **options)
        for root in (address, "tagged/train")
    )
    assert len(direct) == len(exported) and direct.absolute_to_relative_idx == exported.absolute_to_relative_idx
    assert list(direct.meta.tasks.index) == list(exported.meta.tasks.index)
    assert direct.meta.features.keys() == exported.meta.features.keys()
    assert direct.meta.episodes["tasks"][:] == exported.meta.episodes["tasks"][:]
    for key, value in exported.meta.stats["action"].items():
        np.testing.assert_allclose(direct.meta.stats["action"][key], value)
    differing, errors, items = set(), [], [exported[n] for n in range(len(exported))]
    for ours, theirs in zip(direct.__getitems__(list(range(len(direct)))), items, strict=True):
        differing |= ours.keys() ^ theirs.keys()
        for key, own in ours.items():
            if not torch.is_tensor(own):
                differing |= {key} if own != theirs.get(key) else set()
            elif (own.shape, own.dtype) != (theirs[key].shape, theirs[key].dtype):
                differing.add(key)
            elif key in direct.meta.camera_keys:
                errors.append((own.float() - theirs[key].float()).abs().mean().item())
            elif not torch.equal(own, theirs[key]):
                differing.add(key)
    return {"differing": sorted(differing), "pixel_error": max(errors), "frames": len(items)}, items


def subtasks(items):
    found = (active_at(i["timestamp"].item(), persistent=i["language_persistent"], style="subtask") for i in items)
    return [row and row["content"] for row in found]


def annotate_and_score(folder):
    """As `lerobot-annotate` and `lerobot-score` leave a dataset."""
    rows = [
        {"role": "assistant", "content": "reach", "style": "subtask", "timestamp": 0.0},
        {"role": "assistant", "content": "lift", "style": "subtask", "timestamp": 0.3},
        {"role": "assistant", "content": "done", "style": "memory", "timestamp": 0.4},
    ]
    kind = language_persistent_arrow_type()
    plain = pa.list_(pa.struct([*list(kind.value_type)[:-1], ("tool_calls", pa.list_(pa.string()))]))
    for path in folder.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(
            table.append_column("language_persistent", pa.array([rows] * len(table), plain).cast(kind)), path
        )
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"]["language_persistent"] = language_feature_info()["language_persistent"]
    (folder / "meta/info.json").write_text(json.dumps(info))
    dataset = LeRobotDataset("local/copy", root=folder, video_backend="pyav")
    writer = ScoreWriter(dataset, "robometer", info={})
    for number, length in enumerate(dataset.meta.episodes["length"]):
        writer.write_episode(number, np.arange(length), {"robometer.progress": np.linspace(0, 1, length, dtype="f4")})
    writer.finalize()


if __name__ == "__main__":
    register_third_party_plugins()
    fps = json.loads(Path("tagged/train/meta/info.json").read_text())["fps"]
    windows = {"action": [0, 1 / fps, 2 / fps], "observation.images.front": [-1 / fps, 0]}
    whole, items = compare(sys.argv[1])
    part, _ = compare(sys.argv[1], episodes=[2, 0], delta_timestamps=windows)
    annotate_and_score(Path("annotated"))
    convert(Path("lance"), root=Path("annotated"))
    found = {"whole": whole, "part": part, "tasks": [item["task"] for item in items], "subtasks": subtasks(items)}
    Path("items.json").write_text(json.dumps(found))
