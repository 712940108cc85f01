"""Run by a lerobot environment's Python: `load OUT DATASET...` or `write FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset


def load(out, *folders):
    """Save the first, a middle and the last item of every episode, as a policy would get them."""
    loaded = {}
    for folder in folders:
        plain = LeRobotDataset("local/copy", root=folder, video_backend="pyav")
        action = next(name for name in plain.features if name.startswith("action"))
        dataset = LeRobotDataset(
            "local/copy", root=folder, video_backend="pyav", delta_timestamps={action: [0, 1 / plain.fps]}
        )
        items, start = [], 0
        for episode in range(dataset.num_episodes):
            length = dataset.meta.episodes[episode]["length"]
            for frame in (0, length // 2, length - 1):
                item = dataset[start + frame]
                item[action] = item[action][0]
                items.append({key: _plain(value, key in dataset.meta.camera_keys) for key, value in item.items()})
            start += length
        assert start == len(dataset)
        loaded[folder] = items, {name: sorted(entry) for name, entry in dataset.meta.stats.items()}
    Path(out).write_bytes(pickle.dumps(loaded))


def _plain(value, is_camera):
    value = value.numpy() if hasattr(value, "numpy") else value
    if is_camera:
        return np.rint(value.transpose(1, 2, 0) * 255).astype(np.uint8) if len(value) == 3 else value[0]
    return value if isinstance(value, np.ndarray | str) else repr(value)


def write(folder):
    """Three episodes of 20, 25 and 30 frames, whose every value follows from the episode and frame number."""
    camera = {"shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["episode", "frame"]},
        "action": {"dtype": "float32", "shape": (2,), "names": ["episode", "frame"]},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
        "observation.images.video": {"dtype": "video", **camera},
        "observation.images.still": {"dtype": "image", **camera},
    }
    if CODEBASE_VERSION == "v3.0":
        depth = {"shape": (64, 64, 1), "names": camera["names"], "info": {"is_depth_map": True}}
        features["observation.images.depth"] = {"dtype": "video", **depth}
    dataset = LeRobotDataset.create("local/made", fps=30, root=folder, features=features, robot_type="arm")
    for episode in range(3):
        for frame in range(20 + 5 * episode):
            picture = np.full((64, 64, 3), (8 * frame, 80 * episode, 128), np.uint8)
            values = np.array([episode, frame], np.float32)
            row = {
                "observation.state": values,
                "action": values + 1,
                "next.done": np.array([frame == 19 + 5 * episode]),
            }
            row |= {"observation.images.video": picture, "observation.images.still": picture}
            if CODEBASE_VERSION == "v3.0":
                row["observation.images.depth"] = np.full((64, 64, 1), 500 + 20 * frame, np.uint16)
                dataset.add_frame({**row, "task": f"Task {episode % 2}"})
            else:
                dataset.add_frame(row, task=f"Task {episode % 2}")
        dataset.save_episode()
    if CODEBASE_VERSION == "v3.0":
        dataset.finalize()


if __name__ == "__main__":
    {"load": load, "write": write}[sys.argv[1]](*sys.argv[2:])
