"""Run by another environment's Python: `LIBRARY FOLDER OUT`. Saves each episode's arrays as that library reads them."""

import pickle
import sys
from pathlib import Path

import numpy as np


def lerobot(folder):
    """The last row of each episode, where any slip in finding its frames is largest."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset, stop = LeRobotDataset("local/source", root=folder, video_backend="pyav"), 0
    for number in range(dataset.num_episodes):
        stop += (length := dataset.meta.episodes[number]["length"])
        item = {name: np.asarray(v) for name, v in dataset[stop - 1].items() if name.startswith(("obs", "action"))}
        item |= {name: np.rint(item[name].transpose(1, 2, 0) * 255) for name in dataset.meta.camera_keys}
        yield length, {name: values[None] for name, values in item.items()}


def tfds(folder):
    """Pictures stay JPEG files, because TensorFlow decodes them by a faster and less exact method."""
    import tensorflow_datasets
    import tree

    builder = tensorflow_datasets.builder_from_directory(folder)
    cameras = {f"image_{number}": tensorflow_datasets.decode.SkipDecoding() for number in range(4)}
    for split in ("train", "val"):
        episodes = builder.as_dataset(split=split, decoders={"steps": {"observation": cameras}})
        for episode in tensorflow_datasets.as_numpy(episodes):
            steps = tree.map_structure(lambda *rows: np.stack(rows), *episode["steps"])
            yield len(steps["action"]), {"/".join(path): values for path, values in tree.flatten_with_path(steps)}


def openarm(folder):
    from openarm_dataset import Dataset

    dataset = Dataset(folder)
    for episode in dataset.meta.episodes:
        actions = {f"action/{name}": table.to_numpy() for name, table in dataset.load_action(episode).items()}
        observations = dataset.load_obs(episode).items()
        yield (
            len(actions["action/arms/left/qpos"]),
            actions | {"obs/" + name.replace("/q", "/state/q"): table.to_numpy() for name, table in observations},
        )


if __name__ == "__main__":
    Path(sys.argv[3]).write_bytes(pickle.dumps(list(globals()[sys.argv[1]](sys.argv[2]))))
