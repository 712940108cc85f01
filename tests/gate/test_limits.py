import pytest
from support import flagged

import regrasp
from regrasp import Limits
from regrasp.sim import faults
from regrasp.sim.arm_dataset import record, write_dataset


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_printed_limits_read_back_the_same(encoding, tmp_path):
    limits = Limits(pause_s=7, ranges={"observation.state": {"elbow.pos": (-1, 2.5)}})
    (tmp_path / "limits.toml").write_text(limits.to_toml(), encoding=encoding, newline="\r\n")

    assert Limits.from_file(tmp_path / "limits.toml") == limits


def test_a_limit_changes_the_verdict_and_is_part_of_the_result(tmp_path):
    folder = write_dataset(tmp_path / "set", [faults.pause(record(0, cameras=()), 2, 3)])
    (tmp_path / "limits.toml").write_text("[stillness]\npause_s = 5")

    result = regrasp.check(folder, limits=tmp_path / "limits.toml", workers=1)

    assert flagged(regrasp.check(folder, workers=1)) == {0: ("review", ["long_pause"])}
    assert flagged(result) == {}
    assert result.to_json()["limits"]["stillness"]["pause_s"] == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[stillness]\npause = 1", "Did you mean pause_s"),
        ("pause_s = 1", r"belongs under \[stillness\]"),
        ("[timing]\npause_s = 1", r"belongs under \[stillness\]"),
        ("[stilness]", "Did you mean stillness"),
        ('[stillness]\npause_s = "1"', "without quotes"),
        ("[stillness]\npause_s = -1", "0 or more"),
        ("[stillness]\npause_s = nan", "0 or more"),
        ("[stillness]\npause_s = 1,5", "not valid TOML.*line 2"),
        ("[ranges]\naction.gripper = [1, 0]", r"\[lowest, highest\]"),
        ("[ranges]\ngripper = [0, 1]", "a stream and a channel"),
        ("[ranges]\naction.griper = [0, 1]", "Did you mean gripper"),
        ("[ranges]\nactions.gripper = [0, 1]", "Did you mean action"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message, v30, tmp_path):
    (tmp_path / "limits.toml").write_text(text)

    with pytest.raises(regrasp.RegraspError, match=message):
        regrasp.check(v30, limits=tmp_path / "limits.toml", workers=1)
