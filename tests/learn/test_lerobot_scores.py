"""`reward eval` on the progress that LeRobot's reward models gave."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import all_rows, column

import regrasp
from regrasp import Label


def test_lerobots_scores_are_judged_with_no_model_of_ours(apart, run):
    """Both rise steadily in the successes. In the failures one stays low, and the other is fooled."""
    rows = all_rows(apart).select(["index", "episode_index", "frame_index"])
    rising, has_failed = column(rows, "frame_index") / 40, column(rows, "episode_index") >= 2
    (apart / "scores").mkdir()
    for name, share in (("robometer", 0.1), ("sarm", 3)):
        progress = np.where(has_failed, share * rising, rising)
        pq.write_table(rows.append_column(f"{name}.progress", [progress]), apart / f"scores/{name}.parquet")
    ids = regrasp.ingest(apart, workers=1).added
    regrasp.add_labels([Label(one, {"outcome": "success" if one in ids[:2] else "failure"}) for one in ids])

    good, fooled = run("reward", "eval", "--json").json["lerobot_scores"]

    assert (good["name"], good["episodes"]) == ("robometer: robometer.progress", 4)
    assert (good["figures"]["progress_auroc"], fooled["figures"]["progress_auroc"]) == (1, 0)
    assert good["figures"]["pearson_r"] == pytest.approx(1)
    assert "sarm: sarm.progress 4 0.00 1.00" in " ".join(run("reward", "eval").out.split())


def test_they_show_beside_a_model_on_the_episodes_that_judge_it(model, run, tmp_path):
    ids = [row["id"] for row in regrasp.list_episodes()]
    points = [Label(one, {"progress": frame / 10}, frame=frame) for one in ids for frame in range(3)]
    regrasp.add_labels(points, into="scores.sarm", kind="model", author="lerobot-score")

    found = regrasp.evaluate_reward(model, where="session = 'mimed'", report=tmp_path / "page.html", workers=1)

    assert [one["episodes"] for one in found["lerobot_scores"]] == [sum(found["episodes"].values())]
    assert "sarm: progress" in (tmp_path / "page.html").read_text("utf-8")


def test_with_neither_it_says_what_to_give(ids, run):
    outcome = run("reward", "eval")

    assert outcome.status == 2 and "Give a MODEL" in outcome.err
