"""The manual's writer and trainer work from a package of someone else's, with every guard."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import all_rows, column

import regrasp
from regrasp.sim.arm_dataset import STATE

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(# lab_outputs.py.*?)```", MANUAL, re.DOTALL)[1]
DECLARED = "[regrasp.writers]\nnpz = lab_outputs:NpzWriter\n[regrasp.trainers]\nlab = lab_outputs:LabTrainer\n"


@pytest.fixture
def install(install_package):
    return lambda code: install_package("lab_outputs", code, DECLARED)


def test_a_writer_gets_what_the_review_left(install, ids, short, store, tmp_path, run):
    install(EXAMPLE)
    run("label", "add", "verdict=pass", "--where", "true")
    run("label", "add", "verdict=reject", "-e", 0)
    run("label", "add", "trim=true", "--span", "0.5:1", "-e", 1)

    copy = regrasp.convert(store, tmp_path / "copy", to="npz", keep="pass", workers=1)

    assert (copy.format, len(list((tmp_path / "copy").glob("*.npz")))) == ("NumPy", 3)
    with np.load(tmp_path / "copy/episode_000000.npz") as arrays:
        np.testing.assert_array_equal(arrays[STATE], short[1].signals[STATE][10:20])


def test_a_writer_that_loses_data_publishes_nothing(install, apart, tmp_path):
    install(EXAMPLE.replace("signal.values for", "signal.values[1:] for"))

    with pytest.raises(regrasp.RegraspError, match="did not match the source"):
        regrasp.convert(apart, tmp_path / "copy", to="npz", workers=1)

    assert not (tmp_path / "copy").exists()


def test_a_trainer_gets_its_columns(install, ids, short, tmp_path, run):
    install(EXAMPLE)
    run("label", "add", "verdict=pass", "outcome=success", "--where", "true")
    run("label", "add", "takeover_reason=stalled", "--span", "0.5:1", "-e", 0)
    regrasp.create_release("v1", where="source_index = 0", purpose="rl", workers=1)

    regrasp.export("v1", tmp_path / "out", to="lerobot-v3", preset="lab", workers=1)

    rows = all_rows(tmp_path / "out")
    assert np.flatnonzero(~column(rows, "lab.autonomous")).tolist() == list(range(10, 20))
    assert column(rows, "next.reward").tolist() == [0] * (len(rows) - 1) + [1]
