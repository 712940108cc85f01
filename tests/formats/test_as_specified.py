"""Rare forms that a format's own library reads."""

import json

import numpy as np
import zarr
from array_support import ACTIONS, loaded

from regrasp.formats.rlds.features import Feature, restore


def test_encoded_tensors_whose_size_varies_are_not_dealt_out_evenly():
    steps, feature = [np.arange(size, dtype="f4").tobytes() for size in (1, 3)], Feature("float32", (-1,), "bytes")

    assert restore(steps, feature, 2) is None
    assert restore(steps[1:] * 2, feature, 2).tolist() == [[0, 1, 2]] * 2


def test_zarr_v3_with_its_separator_outside_the_configuration(tmp_path):
    keys = {"name": "default", "separator": "."}
    zarr.open_group(tmp_path, mode="w").create_array("action", data=ACTIONS[0], chunk_key_encoding=keys)
    path = tmp_path / "action/zarr.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chunk_key_encoding": keys}))

    np.testing.assert_array_equal(loaded(tmp_path)[0].streams["action"].values, ACTIONS[0])
