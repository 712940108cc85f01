"""Run by another environment's Python: `LIBRARY OUT FOLDER...`.

Saves, for each folder, its episodes as that library reads them, or the text of its refusal. An episode has arrays and
the tasks of some rows, and may have a number, some pictures by camera and frame, Unix times, and fields.
"""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np


def lerobot(folder):
    """Every row, and the middle and last pictures, where any slip in finding an episode's frames is largest."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/source", root=folder, video_backend="pyav")
    table, cameras = dataset.hf_dataset.with_format("arrow")[:], dataset.meta.camera_keys
    numbers = table["episode_index"].to_numpy()
    names = set(table.column_names) - {*cameras, "index", "episode_index", "frame_index", "task_index", "timestamp"}
    for number in range(dataset.num_episodes):
        rows = np.flatnonzero(numbers == number)
        assert len(rows) == dataset.meta.episodes[number]["length"]
        items = {frame: dataset[int(rows[frame])] for frame in (len(rows) // 2, len(rows) - 1)}
        yield {
            "number": number,
            "tasks": {at: item["task"] for at, item in items.items()},
            "arrays": {name: np.array(table[name].take(rows).to_pylist()) for name in names},
            "pictures": {
                name: {at: (item[name] * 255).round().byte().permute(1, 2, 0).numpy() for at, item in items.items()}
                for name in cameras
            },
        }


def tfds(folder):
    """Pictures stay JPEG files, because TensorFlow decodes them by a faster and less exact method."""
    import tensorflow_datasets
    import tree

    builder = tensorflow_datasets.builder_from_directory(folder)
    cameras = {f"image_{number}": tensorflow_datasets.decode.SkipDecoding() for number in range(4)}
    for split in ("train", "val"):
        episodes = builder.as_dataset(split=split, decoders={"steps": {"observation": cameras}})
        for episode in tensorflow_datasets.as_numpy(episodes):
            steps = [dict(tree.flatten_with_path(step)) for step in episode["steps"]]
            yield {
                "tasks": {at: step["language_instruction",].decode() for at, step in enumerate(steps)},
                "arrays": {"/".join(path): [step[path] for step in steps] for path in steps[0]},
                "fields": {"split": split, **episode["episode_metadata"]},
            }


def openarm(folder):
    from openarm_dataset import Dataset

    dataset = Dataset(folder)
    for episode in dataset.meta.episodes:
        tables = {f"action/{name}": table for name, table in dataset.load_action(episode).items()}
        tables |= {"obs/" + name.replace("/q", "/state/q"): table for name, table in dataset.load_obs(episode).items()}
        cameras = dataset.load_cameras(episode)
        yield {
            "number": int(episode["id"]),
            "tasks": {0: dataset.meta.tasks[episode["task_index"]]["prompt"]},
            "arrays": {name: table.to_numpy() for name, table in tables.items()},
            "pictures": {name: dict(enumerate(f.load() for f in camera.frames())) for name, camera in cameras.items()},
            "times_s": {name: table.index.as_unit("ns").asi8 / 1e9 for name, table in tables.items()}
            | {name: camera.load_timestamps() for name, camera in cameras.items()},
            "fields": {"success": episode["success"]},
        }


def read(library, folder):
    try:
        return list(globals()[library](folder))
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(pickle.dumps({folder: read(sys.argv[1], folder) for folder in sys.argv[3:]}))
