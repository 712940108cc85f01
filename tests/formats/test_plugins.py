"""A new format is one file, and a line in the registry or an entry point."""

from importlib import import_module

import numpy as np
import pytest

import regrasp
from regrasp.files.local import LocalFolder
from regrasp.formats import registry

NPZ_READER = """
from dataclasses import dataclass

import numpy as np

import regrasp


@dataclass(frozen=True)
class NpzEpisode:
    source_index: int
    file: object

    def files(self):
        return [self.file]

    def load(self):
        with self.file.open() as stream:
            return regrasp.build_episode(dict(np.load(stream)), rate_hz=20)


class NpzReader:
    def recognises(self, folder):
        return folder.has("0.npz")

    def open(self, folder):
        episodes = [NpzEpisode(number, file) for number, file in enumerate(folder.files().values())]
        return regrasp.build_dataset(folder, "npz", episodes)
"""


@pytest.fixture
def install(install_package):
    return lambda target, code=NPZ_READER: install_package("npz_reader", code, f"[regrasp.readers]\nnpz = {target}")


@pytest.mark.parametrize("how", ["registry line", "entry point"])
def test_a_reader_in_one_file_takes_its_format_through_convert(how, install, tmp_path, monkeypatch):
    source, actions = tmp_path / "source", np.sin(np.arange(60)[:, None] / [10, 20])
    source.mkdir()
    np.savez(source / "0.npz", action=actions, qpos=actions * 0.99)
    if how == "entry point":
        install("npz_reader:NpzReader")
    else:
        install("npz_reader:NpzReader")()  # Only the module is left.
        monkeypatch.setattr(registry, "READERS", (*registry.READERS, import_module("npz_reader").NpzReader()))

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    [copy] = registry.open_datasets(LocalFolder(tmp_path / "copy"))
    assert copy.rate_hz == 20
    np.testing.assert_array_equal(copy.episodes[0].load().streams["action"].values, actions)


def test_a_plug_in_that_cannot_be_loaded_is_named(install, tmp_path):
    install("npz_reader:Misspelt")

    with pytest.raises(regrasp.RegraspError, match=r"plug-in npz \(npz_reader:Misspelt\).*Mend or uninstall it"):
        registry.open_datasets(LocalFolder(tmp_path))


def test_a_plug_in_whose_constructor_raises_is_named(install, tmp_path):
    install("npz_reader:Keyless", "class Keyless:\n    def __init__(self):\n        raise KeyError('token')\n")

    with pytest.raises(regrasp.RegraspError, match=r"plug-in npz .*KeyError\('token'\).*Mend or uninstall it"):
        registry.open_datasets(LocalFolder(tmp_path))
