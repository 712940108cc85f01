"""Depth that is pooled has one unit."""

import io

import numpy as np
import pytest
from PIL import Image
from support import all_rows, data_files, edit_json, edit_table, read_json, with_column

import regrasp
from regrasp.sim.arm_dataset import ArmRecording, write_dataset
from regrasp.video.stills import plain_image

DEPTH, ROWS = "observation.images.depth", 4


def dataset(folder, unit, distance):
    signals = {"observation.state": np.arange(2 * ROWS, dtype=np.float32).reshape(ROWS, 2)}
    recording = ArmRecording(10, np.arange(ROWS) / 10, signals, {DEPTH: np.ones((ROWS, 16, 16, 1), np.uint16)})
    source = write_dataset(folder / str(unit), [recording], as_images=True)
    cells = [{"bytes": plain_image(np.full((16, 16, 1), distance)), "path": None}] * ROWS
    edit_table(data_files(source)[0], lambda table: with_column(table, DEPTH, cells))
    edit_json(source / "meta/info.json", lambda info: info["features"][DEPTH]["info"].update(depth_unit=unit))
    return source


@pytest.mark.parametrize("units", [("mm", "m"), ("m", "mm"), (None, "m")])
def test_millimetres_and_metres_are_pooled_as_metres(units, tmp_path):
    sources = [dataset(tmp_path, unit, np.float32(0.8) if unit == "m" else np.uint16(800)) for unit in units]

    regrasp.convert(sources, tmp_path / "copy", to="lerobot-v3", workers=1)
    frames = regrasp.load_dataset(sources, workers=1)

    written = [
        np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in all_rows(tmp_path / "copy")[DEPTH].to_pylist()
    ]
    np.testing.assert_allclose(written, np.full((2 * ROWS, 16, 16), 0.8), rtol=1e-6)
    assert read_json(tmp_path / "copy/meta/info.json")["features"][DEPTH]["info"]["depth_unit"] == "m"
    np.testing.assert_allclose([frames[row][DEPTH].mean() for row in (0, -1)], 800, rtol=1e-5)


def test_a_unit_that_is_not_known_is_refused(tmp_path):
    sources = [dataset(tmp_path, unit, np.uint16(8)) for unit in ("mm", "dm")]

    with pytest.raises(regrasp.RegraspError, match=r"encode differently.*--features"):
        regrasp.convert(sources, tmp_path / "copy", to="lerobot-v3", workers=1)
