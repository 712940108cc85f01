import subprocess
import sys

import h5py

LEAKS_A_GROUP = """
import ctypes, pathlib, sys
from regrasp.files.local import LocalFile
from regrasp.formats.hdf5.tree import open_file
group = open_file(LocalFile.at(pathlib.Path(sys.argv[1])))["data"]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))
"""


def test_a_process_ends_cleanly_while_part_of_an_hdf5_file_is_still_referenced(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        file.create_group("data")

    assert subprocess.run([sys.executable, "-c", LEAKS_A_GROUP, tmp_path / "demos.hdf5"]).returncode == 0
