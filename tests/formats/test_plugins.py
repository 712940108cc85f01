"""A new format is one file, and a line in the registry or an entry point."""

from importlib import import_module

import numpy as np
import pytest

import regrasp
from regrasp import formats
from regrasp.files.local import LocalFolder
from regrasp.formats import registry
from regrasp.formats.recordings import FileFormat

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

LAB_READER = """
from dataclasses import dataclass

import numpy as np

import regrasp
from regrasp.formats.recordings import Contents


@dataclass(frozen=True)
class LabEpisode:
    file: object
    source_index: int = 0

    def files(self):
        return [self.file]

    def load(self):
        with self.file.open() as stream:
            return regrasp.build_episode({"action": np.frombuffer(stream.read()[4:]).reshape(-1, 2)}, rate_hz=20)


def read_contents(recording, layout):
    return Contents("Lab", [LabEpisode(*recording.files.values())], frozenset({"action"}), is_one_recording=True)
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


def test_a_format_of_single_files_is_one_module_and_one_line(tmp_path, monkeypatch):
    actions, source = np.sin(np.arange(60)[:, None] / [10, 20]), tmp_path / "source"
    source.mkdir()
    for name in ("take_1.lab", "take_2.renamed"):
        (source / name).write_bytes(b"LAB1" + actions.tobytes())
    (tmp_path / "lab.py").write_text(LAB_READER)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "FILE_FORMATS", (*registry.FILE_FORMATS, FileFormat("lab", "lab", r"\.lab", b"LAB1")))

    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert [(written.source_index, written.frames) for written in result.written] == [(1, 60), (2, 60)]


def test_a_plug_in_that_cannot_be_loaded_is_named(install, tmp_path):
    install("npz_reader:Misspelt")

    with pytest.raises(regrasp.RegraspError, match=r"plug-in npz \(npz_reader:Misspelt\).*Mend or uninstall it"):
        registry.open_datasets(LocalFolder(tmp_path))


def test_a_plug_in_whose_constructor_raises_is_named(install, tmp_path):
    install("npz_reader:Keyless", "class Keyless:\n    def __init__(self):\n        raise KeyError('token')\n")

    with pytest.raises(regrasp.RegraspError, match=r"plug-in npz .*KeyError\('token'\).*Mend or uninstall it"):
        registry.open_datasets(LocalFolder(tmp_path))
