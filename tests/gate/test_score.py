"""One rule says what is unusual, a cause needs evidence, and the worst comes first."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from support import checks, flagged

import regrasp
from regrasp.gate import constants
from regrasp.gate.score import IN_GROUPS, Spread
from regrasp.model.wording import plain_number
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=()) for seed in range(12)]


@pytest.fixture
def gate(tmp_path_factory):
    def run(recordings, workers=1, **limits):
        folder = write_dataset(tmp_path_factory.mktemp("score") / "set", recordings)
        return regrasp.check(folder, workers=workers, limits=regrasp.Limits(**limits))

    return run


@pytest.mark.parametrize("peers", [5, 20, 200])
@pytest.mark.parametrize("budget", [0.02, 0.2])
def test_sound_episodes_stay_within_the_budget_however_few_the_peers(peers, budget):
    values = np.random.default_rng(0).normal(size=(peers, 4000, constants.COMPARING_CHECKS))

    excess, _ = Spread.of(values).excess(values[0], 0, regrasp.Limits(false_alarms=budget))

    assert excess.any(axis=1).mean() < budget


def test_the_budget_moves_the_limit(gate):
    recordings = [record(seed, seconds=seconds, cameras=()) for seed, seconds in enumerate([4, 5, 6, 7, 8, 6, 5, 22])]

    assert flagged(gate(recordings)) == {}
    assert flagged(gate(recordings, false_alarms=0.9)) == {7: ("review", ["unusual_duration"])}
    with pytest.raises(regrasp.RegraspError, match=r"0\.02 for 2%"):
        regrasp.Limits(false_alarms=2)


def test_a_wider_budget_flags_more_but_no_more_than_its_share(gate):
    lengths_s = 6 * np.exp(np.random.default_rng(0).normal(0, 0.25, 40))
    lengths_s[[3, 12, 21, 30]] = 15, 18, 24, 32
    recordings = [record(seed, seconds=seconds, cameras=()) for seed, seconds in enumerate(lengths_s)]

    strict, middling, wide = ({*flagged(gate(recordings, false_alarms=budget))} for budget in (0.0001, 0.2, 0.9))

    assert strict < middling < wide and wide >= {3, 12, 21, 30}
    assert len(middling - {3, 12, 21, 30}) <= 0.2 * 36


def test_the_budget_is_an_option_that_the_next_step_repeats_and_a_store_keeps(run, tmp_path):
    recordings = [record(seed, seconds=seconds, cameras=()) for seed, seconds in enumerate([4, 5, 6, 7, 8, 6, 5, 22])]
    folder, store, budget = write_dataset(tmp_path / "set", recordings), tmp_path / "store", ("--false-alarms", 0.9)
    (tmp_path / "limits.toml").write_text("[stillness]\npause_s = 7")

    printed = run("check", folder, *budget, "--workers", 1).out
    copied = regrasp.convert(folder, tmp_path / "copy", to="mcap", keep="pass", false_alarms=0.9, workers=1)
    regrasp.ingest(folder, store=store, workers=1)
    regrasp.check(store, limits=tmp_path / "limits.toml", workers=1)
    regrasp.check(store, false_alarms=0.9, workers=1)

    assert f"regrasp review {folder} --false-alarms 0.9" in printed
    assert len(copied.written) == 7
    assert regrasp.check(store, workers=1).limits == regrasp.Limits(pause_s=7, false_alarms=0.9)


@pytest.mark.parametrize(("numbers", "verdict"), [({4}, "review"), ({3, 4, 8, 9}, "pass")])
def test_another_pose_is_no_offset_and_a_group_of_them_is_not_even_unusual(numbers, verdict, gate, blind):
    def posed(recording):
        return faults.recalibrate(recording, 2, offset=0.9, streams=(STATE, ACTION))

    episode = gate([posed(r) if n in numbers else r for n, r in enumerate(blind)]).episodes[4]

    assert (episode.verdict, checks(episode)) == (verdict, ["unusual_values"] * (verdict == "review"))
    assert episode.not_checked.get("outliers") == (IN_GROUPS if verdict == "pass" else None)


def test_what_harms_training_most_comes_first(gate, blind):
    early = faults.with_signal(blind[7], ACTION, faults.delayed(blind[7].signals[ACTION], 5))
    planted = {1: faults.pause(blind[1], 99, 9), 3: faults.pause(blind[3], 2, 3), 5: faults.pause(blind[5], 2, 20)}

    result = gate([{**planted, 7: early}.get(n, r) for n, r in enumerate(blind)])

    assert [episode.source_index for episode in result.flagged()] == [7, 5, 3, 1]


def test_workers_judge_as_this_process_does(gate, blind, monkeypatch):
    recordings = [faults.recalibrate(r, 1, offset=0.3) if n == 2 else r for n, r in enumerate(blind)]
    here = gate(recordings)
    monkeypatch.setattr(constants, "ALONE_BYTES", 0)
    monkeypatch.setattr(constants, "BATCH_BYTES", 20_000)

    there = gate(recordings, workers=2)

    assert [e.to_json() for e in there.episodes] == [e.to_json() for e in here.episodes]
    assert flagged(there) == {2: ("review", ["joint_offset"])}


def test_workers_follow_a_cameras_view_across_batches(gate, healthy, monkeypatch):
    recordings = [faults.move_camera(r, FRONT, 0.15, 0) if n == 6 else r for n, r in enumerate(healthy)]
    monkeypatch.setattr(constants, "ALONE_BYTES", 0)
    monkeypatch.setattr(constants, "BATCH_BYTES", 50_000)

    assert flagged(gate(recordings, workers=2)) == {6: ("review", ["camera_moved"])}


def test_each_constant_has_a_unit_and_a_reason_and_is_used():
    table = Path(constants.__file__)
    code = "".join(path.read_text() for path in table.parent.rglob("*.py") if path != table)
    lines = table.read_text().splitlines()

    for node in (node for node in ast.parse(table.read_text()).body if isinstance(node, ast.Assign)):
        assert re.search(rf"\b{node.targets[0].id}\b", code)
        assert isinstance(node.value, ast.Dict) or re.search(r"  # [^:]+: \w", lines[node.lineno - 1])


def test_numbers_in_messages_have_no_exponent():
    assert [*map(plain_number, (1560.2, 0.0000639, -0.25, 1e30))] == ["1,560", "0.0000639", "-0.25", "1e+30"]
