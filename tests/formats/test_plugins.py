"""A new format is one file, and a line in the registry or an entry point."""

import sys
from importlib import import_module

import numpy as np
import pytest

import regrasp
from regrasp.files.local import LocalFolder
from regrasp.formats import registry
from regrasp.model.plugins import load_plugins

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
def install(tmp_path, monkeypatch):
    """Puts the reader's module on the path, and gives a function that declares an entry point as pip would."""
    package = tmp_path / "site/npz_reader-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: npz-reader\nVersion: 1.0\n")
    (package.parent / "npz_reader.py").write_text(NPZ_READER)
    monkeypatch.syspath_prepend(package.parent)
    load_plugins.cache_clear()
    yield lambda target: (package / "entry_points.txt").write_text(f"[regrasp.readers]\nnpz = {target}\n")
    load_plugins.cache_clear()
    sys.modules.pop("npz_reader", None)


@pytest.mark.parametrize("how", ["registry line", "entry point"])
def test_a_reader_in_one_file_takes_its_format_through_convert(how, install, tmp_path, monkeypatch):
    source, actions = tmp_path / "source", np.sin(np.arange(60)[:, None] / [10, 20])
    source.mkdir()
    np.savez(source / "0.npz", action=actions, qpos=actions * 0.99)
    if how == "entry point":
        install("npz_reader:NpzReader")
    else:
        monkeypatch.setattr(registry, "READERS", (*registry.READERS, import_module("npz_reader").NpzReader()))

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    [copy] = registry.open_datasets(LocalFolder(tmp_path / "copy"))
    assert copy.rate_hz == 20
    np.testing.assert_array_equal(copy.episodes[0].load().streams["action"].values, actions)


def test_a_plug_in_that_cannot_be_loaded_is_named(install, tmp_path):
    install("npz_reader:Misspelt")

    with pytest.raises(regrasp.RegraspError, match=r"plug-in npz \(npz_reader:Misspelt\).*Mend or uninstall it"):
        registry.open_datasets(LocalFolder(tmp_path))
