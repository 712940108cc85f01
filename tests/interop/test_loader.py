"""The training loader, installed beside the real lerobot."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def beside(lerobot):
    before = set(lerobot("0.6.1", "-m", "pip", "freeze", "--exclude", "regrasp").split())
    lerobot("0.6.1", "-m", "pip", "install", "--quiet", "--editable", f"{HERE.parents[1]}[loader]")
    assert before <= set(lerobot("0.6.1", "-m", "pip", "freeze").split()), "it changed one of lerobot's libraries"
    return lambda *arguments: lerobot("0.6.1", HERE / "with_loader.py", *arguments)


def test_items_are_those_of_lerobot(beside, lerobot, v30, tmp_path):
    lerobot("0.6.1", HERE / "with_lerobot.py", "write", tmp_path / "theirs")

    assert "worst=0" in beside("compare", v30, tmp_path / "theirs")


def test_items_of_a_real_dataset_are_those_of_lerobot(beside, real_data):
    assert "worst=0" in beside("compare", real_data / "lerobot/g1_bottle_v30")


def test_act_learns_from_it(beside, v30):
    losses = [float(loss) for loss in re.findall(r"loss=(\S+)", beside("train", v30))]

    assert len(losses) >= 15
    assert sum(losses[-5:]) < 0.9 * sum(losses[:5])
