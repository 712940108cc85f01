"""`fixtures/format-1` has a loop and its store, which the first release wrote in /lab. It is never written again."""

import shutil
from pathlib import Path

from learn.docking import Docking, Pilot
from support import read_json

import regrasp


def test_a_loop_of_the_first_format_shows_its_rounds_and_goes_on(run, tmp_path, store):
    fixture, folder = Path(__file__).parent / "fixtures" / "format-1", tmp_path.resolve() / "dock"
    shutil.copytree(fixture / "dock", folder), shutil.copytree(fixture / "store", store)
    saved = read_json(folder / "loop.json")
    rounds = [one | {"checkpoint": str(folder / f"round-{n}" / "policy")} for n, one in enumerate(saved["rounds"])]

    shown = run("loop", "show", folder, "--store", store, "--json").json

    assert shown["rounds"] == rounds
    assert [(one["run"], one["released"]) for one in rounds] == [("dock-0", 1), ("dock-1", 2)]
    assert shown["options"].items() >= saved["options"].items()
    assert [(one["policy"], one["episodes"], one["takeovers"]) for one in shown["policies"]] == [("dock-0", 1, 0)]
    assert run("verify", "--full").status == 0

    robot = regrasp.Robot(Docking(max_steps=14))
    asked = {key: saved["request"][key] for key in ("demonstrations", "episodes", "trials", "settings")}
    *earlier, newest = regrasp.run_loop(
        folder, robot, supervisor=Pilot(robot.env), rounds=2, learn_from="corrections", store=store, workers=1, **asked
    )["rounds"]

    assert earlier == rounds
    assert (newest["policies"], newest["released"], newest["run"]) == (["dock-1"], 3, "dock-2")
