"""Three short episodes, and saving their arrays in any container."""

import h5py
import numpy as np
import zarr
from recorders import state
from support import open_one

from regrasp.model.stream import Role

LENGTHS = [20, 16, 24]
STATES = [state(10 * episode + 1, steps) for episode, steps in enumerate(LENGTHS)]
ACTIONS = [values + 0.5 for values in STATES]
FLAT = {"observations": np.concatenate(STATES), "actions": np.concatenate(ACTIONS)}
ENDS, ROWS = np.cumsum(LENGTHS), np.arange(sum(LENGTHS))


def named(pattern, keys=range(3)):
    arrays = {"states": STATES, "actions": ACTIONS}
    return {pattern.format(name=name, n=key): own[n] for name, own in arrays.items() for n, key in enumerate(keys)}


def save(folder, arrays, container="h5", name="data"):
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / f"{name}.{container}"
    if container == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif container == "npz":
        np.savez_compressed(path, **arrays)
    else:
        root = zarr.open_group(path, mode="w")
        for key, values in arrays.items():
            root.create_array(key, data=values, chunks=(7, *values.shape[1:]))
    return path


def loaded(source):
    return [ref.load() for ref in open_one(source).episodes]


def assert_holds(episodes, states, actions):
    for role, expected in ((Role.STATE, states), (Role.ACTION, actions)):
        np.testing.assert_equal([[s.values for s in e.signals(role)] for e in episodes], [[one] for one in expected])


def rig(folder, layout):
    (folder / "rig.toml").write_text(f'name = "my_robot"\nrate_hz = 20\nlayout = "{layout}"')
    return folder / "rig.toml"
