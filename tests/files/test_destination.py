"""The destination appears whole or not at all, and only after it was compared with the source."""

import errno
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import ADDED_SINCE_FIRST_RELEASE, data_files, edit_table, snapshot, video_files, with_column

import regrasp
from regrasp.files.destination import staged_folder
from regrasp.formats.lerobot import packing
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.errors import DestinationError, VerificationError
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


@pytest.fixture
def copy(v21, tmp_path):
    convert(v21, tmp_path / "copy", to="lerobot-v2.1")
    return tmp_path / "copy"


def refusal(source, destination, watched):
    before = snapshot(watched)
    with pytest.raises(DestinationError) as raised:
        convert(source, destination, overwrite=True)
    assert snapshot(watched) == before
    return str(raised.value)


def test_only_our_own_copy_is_replaced_and_only_when_asked(v21, v30, copy, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/chapter.txt").write_text("years of work")

    assert "is not a dataset" in refusal(v30, tmp_path / "thesis", tmp_path)
    assert "is a file" in refusal(v30, tmp_path / "thesis/chapter.txt", tmp_path)
    assert "Regrasp did not write" in refusal(v30, v21, tmp_path)
    with pytest.raises(regrasp.RegraspError, match="pass --overwrite"):
        convert(v30, copy)
    (copy / ".DS_Store").touch()
    convert(v30, copy, overwrite=True)
    assert [path.name for path in data_files(copy)] == ["file-000.parquet"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "thesis", "v21", "v30"]


@pytest.mark.parametrize("has_inventory", [True, False])
@pytest.mark.parametrize(
    "name", ["outputs/model.safetensors", ".git/HEAD", "README.md", "data/chunk-000/episode_000004.parquet"]
)
def test_a_file_that_was_added_or_changed_is_named_and_kept(name, has_inventory, v30, copy):
    for later_file in () if has_inventory else ADDED_SINCE_FIRST_RELEASE:
        (copy / later_file).unlink()
    (copy / name).parent.mkdir(exist_ok=True)
    (copy / name).write_text("mine")
    later_s = (copy / "meta/provenance.json").stat().st_mtime + 1
    os.utime(copy / name, (later_s, later_s))

    assert f": {name}. Move" in refusal(v30, copy, copy)
    (copy / name).unlink()
    assert len(convert(v30, copy, overwrite=True).written) == 4


def test_a_file_that_arrives_while_the_copy_is_written_is_kept(v30, copy):
    def train_meanwhile(*_):
        (copy / "checkpoint.pt").write_text("weights")

    with pytest.raises(DestinationError, match=r"checkpoint\.pt"):
        convert(v30, copy, overwrite=True, progress=train_meanwhile)
    assert (copy / "checkpoint.pt").exists()


def test_a_copy_that_a_source_links_into_is_an_original(copy, tmp_path):
    farm = shutil.copytree(copy, tmp_path / "farm", copy_function=os.symlink)

    assert "sources are never changed" in refusal(farm, copy, copy)


def test_a_copy_is_an_original_while_any_store_links_to_it(v30, copy, tmp_path):
    regrasp.ingest(copy, store=tmp_path / "other", link=True)
    (tmp_path / "alias").symlink_to(tmp_path)

    for place in (copy, copy / "inside", tmp_path / "alias/copy"):
        assert f"the store {tmp_path / 'other'} links" in refusal(v30, place, copy)
    assert "inside the store" in refusal(v30, tmp_path / "alias/other/raw/new", tmp_path / "other")
    shutil.rmtree(tmp_path / "other")
    assert len(convert(v30, copy, overwrite=True).written) == 4


def test_a_report_replaces_only_a_report(v30):
    checked = regrasp.check(v30, workers=1)
    for _ in range(2):
        regrasp.write_report(checked, v30 / "report.html")
    before = snapshot(v30)

    with pytest.raises(DestinationError, match="is no report"):
        regrasp.write_report(checked, v30 / "meta/info.json")
    assert snapshot(v30) == before


def test_a_failure_midway_leaves_the_old_destination_and_no_litter(copy, v30, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DatasetWriter, "finish", fail)
    before = snapshot(tmp_path)

    with pytest.raises(regrasp.RegraspError):
        convert(v30, copy, overwrite=True)
    assert snapshot(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.skipif(os.name == "nt", reason="On Windows nothing is swept")
def test_the_next_copy_removes_what_a_killed_one_staged_and_nothing_else(v30, tmp_path):
    out = tmp_path / "out"
    killed, *others = (
        out / name for name in (".copy.partial-abcd1234", ".copy.partial-abcd1234-replaced", ".other.partial-abcd1234")
    )
    for folder in (killed, *others):
        (folder / "new").mkdir(parents=True)
        (folder / "owned").touch()
    others.append(shutil.copytree(v30, out / ".copy.partial-original"))  # Somebody's own, with a name like ours.

    with staged_folder(out / "copy", lambda: None) as running:
        convert(others[-1], out / "copy")
        assert set(out.iterdir()) == {out / "copy", running.parent, *others}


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

    def cut_late(clip, frames, *arguments, **options):
        return replace(cut(clip, np.minimum(np.array(frames) + 1, clip.count - 1).tolist(), *arguments, **options))

    monkeypatch.setattr(packing, "cut_frames", cut_late)

    with pytest.raises(VerificationError, match="front differs"):
        convert(v30, tmp_path / "copy", fps=25)
