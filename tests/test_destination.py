"""The destination appears whole or not at all, and only after it was compared with the source."""

import errno
from dataclasses import replace

import numpy as np
import pytest
from support import data_files, edit_table, snapshot, video_files, with_column

import regrasp
from regrasp.formats.lerobot import packing
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.errors import VerificationError
from regrasp.sim.arm_dataset import ACTION


def convert(source, destination, **options):
    return regrasp.convert(source, destination, **{"to": "lerobot-v3", "workers": 1, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": 14}, "no episode 14. The source has episodes 0-3"),
        ({"include": "2-9"}, "no episode 9"),
        ({"drop": "one"}, "like 3,7,10-12"),
        ({"drop": 1, "include": "0-1"}, "Both --drop and --include name episode 1"),
        ({"drop": "0-3"}, "no episode is left"),
        ({"keep": "passed"}, "Did you mean pass"),
        ({"to": "lerobot-v2"}, "Did you mean lerobot-v"),
        ({"fps": float("nan")}, "--fps is nan"),
    ],
)
def test_a_mistaken_request_is_refused_before_anything_is_written(options, message, v30, tmp_path):
    before = snapshot(tmp_path)

    with pytest.raises(regrasp.RegraspError, match=message):
        convert(v30, tmp_path / "new/copy", **options)
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("place", ["v30", "v30/inside", ".", "v30/../v30", "link"])
def test_the_destination_is_never_the_source(place, v30, tmp_path):
    if place == "link":
        (tmp_path / "link").symlink_to(v30, target_is_directory=True)
    before = snapshot(v30)

    with pytest.raises(regrasp.RegraspError, match="sources are never changed"):
        convert(v30, tmp_path / place, overwrite=True)
    assert snapshot(v30) == before


def test_a_dataset_is_replaced_only_when_asked_and_other_folders_never(v21, v30, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/chapter.txt").write_text("years of work")
    before = snapshot(tmp_path)

    with pytest.raises(regrasp.RegraspError, match="pass --overwrite"):
        convert(v30, v21)
    with pytest.raises(regrasp.RegraspError, match="is not a dataset"):
        convert(v30, tmp_path / "thesis", overwrite=True)
    assert snapshot(tmp_path) == before
    convert(v30, v21, overwrite=True)
    assert [path.name for path in data_files(v21)] == ["file-000.parquet"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["thesis", "v21", "v30"]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_midway_leaves_the_old_destination_and_no_litter(error, v21, v30, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(DatasetWriter, "finish", fail)
    before = snapshot(tmp_path)

    with pytest.raises((regrasp.RegraspError, KeyboardInterrupt)):
        convert(v30, v21, overwrite=True)
    assert snapshot(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == 2


def nudge_one_action(folder):
    def nudge(table):
        values = table[ACTION].to_pylist()
        values[30][2] += 1e-3
        return with_column(table, ACTION, values)

    edit_table(data_files(folder)[1], nudge)


def swap_cameras(folder):
    front, wrist = video_files(folder)[1], video_files(folder, "observation.images.wrist")[1]
    content = front.read_bytes()
    front.write_bytes(wrist.read_bytes())
    wrist.write_bytes(content)


SABOTAGE = {
    "an action": nudge_one_action,
    "the cameras": swap_cameras,
    "the task": lambda folder: (folder / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "Other"}'),
    "a lost file": lambda folder: data_files(folder)[2].unlink(),
    "the clock": lambda folder: edit_table(
        data_files(folder)[0], lambda t: with_column(t, "timestamp", t["timestamp"].to_numpy() + 0.01)
    ),
}


@pytest.mark.parametrize("what", SABOTAGE)
def test_a_copy_that_differs_from_the_source_is_never_published(what, v30, tmp_path, monkeypatch):
    finish = DatasetWriter.finish

    def finish_badly(writer, *arguments):
        finish(writer, *arguments)
        SABOTAGE[what](writer._folder)

    monkeypatch.setattr(DatasetWriter, "finish", finish_badly)

    with pytest.raises(VerificationError):
        convert(v30, tmp_path / "copy", to="lerobot-v2.1")
    assert [path.name for path in tmp_path.iterdir()] == ["v30"]


def test_video_that_was_encoded_one_frame_late_is_never_published(v30, tmp_path, monkeypatch):
    cut = packing.cut_frames

    def cut_late(clip, frames, *arguments):
        return replace(cut(clip, np.minimum(np.array(frames) + 1, clip.count - 1).tolist(), *arguments))

    monkeypatch.setattr(packing, "cut_frames", cut_late)

    with pytest.raises(VerificationError, match="front differs"):
        convert(v30, tmp_path / "copy", fps=25)
