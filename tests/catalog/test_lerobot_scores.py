"""Scores that LeRobot's reward models wrote beside a dataset."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import all_rows, column

import regrasp
from regrasp.catalog.lerobot_scores import read_progress
from regrasp.catalog.lookup import snapshot_of
from regrasp.review.episode import describe_episode
from regrasp.review.session import ReviewSession

STAGE, PROGRESS = "sarm.sparse_stage", "sarm.sparse_progress"


def score(folder, name="sarm", shift=0):
    """Progress is a hundredth of the frame plus the episode's number, and the stage changes at frame 10."""
    rows = all_rows(folder).select(["index", "episode_index", "frame_index"])
    frames = column(rows, "frame_index")
    progress = np.where(frames == 3, np.nan, frames / 100 + column(rows, "episode_index"))
    rows = rows.append_column(PROGRESS, [progress]).append_column(STAGE, [(frames >= 10).astype("f4")])
    rows = rows.set_column(2, "frame_index", pa.array(frames + shift))
    info = {"signals": {STAGE: {"labels": ["reach", "lift"]}}}
    (folder / "scores").mkdir(exist_ok=True)
    pq.write_table(
        rows.replace_schema_metadata({"lerobot.scores.info": json.dumps(info)}), folder / f"scores/{name}.parquet"
    )


def test_scores_that_come_after_the_episodes_are_taken_by_the_next_ingest_and_only_once(apart, ids, short):
    score(apart)

    assert regrasp.ingest(apart, workers=1).commits and not regrasp.ingest(apart, workers=1).commits

    [(title, curves)] = read_progress(snapshot_of(None), ids).items()
    frames, values = curves[ids[2]]
    assert title == f"sarm: {PROGRESS}"
    assert frames.tolist() == [n for n in range(len(short[2].times_s)) if n != 3]
    assert values == pytest.approx(2 + frames / 100)
    stages = [(one.values[STAGE], one.start_s) for one in regrasp.read_labels("scores.sarm") if STAGE in one.values]
    assert stages[:2] == [("reach", 0), ("lift", pytest.approx(10 / short[0].rate_hz))]


def test_the_review_app_draws_them(shared):
    score(shared)
    episode = regrasp.ingest(shared, workers=1).added[1]

    shown = describe_episode(ReviewSession(), "ana", episode)

    [curve] = shown.curves
    assert (curve.set, curve.name, curve.values[:3]) == ("scores.sarm", PROGRESS, [1, 1.01, 1.02])
    assert {span.kind for span in shown.spans} == {"model"}


def test_scores_that_do_not_fit_or_cannot_be_read_are_named_and_the_episodes_come_in(shared, caplog):
    score(shared, "stale", shift=5)
    (shared / "scores/torn.parquet").write_bytes(b"PAR1")

    ids = regrasp.ingest(shared, workers=1).added

    assert len(ids) == 4 and read_progress(snapshot_of(None), ids) == {}
    assert "stale.parquet: its scores are not shown: its rows do not fit" in caplog.text
    assert "torn.parquet: its scores are not shown" in caplog.text
