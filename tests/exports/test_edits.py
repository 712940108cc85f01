"""Everyday edits in one `convert`: task sentences, dropped streams, and the video's codec and quality."""

from dataclasses import replace

import numpy as np
import pytest
from support import all_rows, column, open_one, read_json

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, record, write_dataset
from regrasp.video.remux import Cut, codec_of

WRIST = "observation.images.wrist"
TASKS = ("Pick teh cup", "Pick teh cup", "Wipe, then stop")
ANNOTATION = "annotation.human.task_description"


def dataset(folder, cameras=(), **options):
    recordings = []
    for seed, task in enumerate(TASKS):
        one = record(seed, seconds=0.5, size=(64, 64), cameras=cameras)
        more = {"next.done": np.zeros((len(one.times_s), 1), np.float32)}
        more[ANNOTATION] = np.full((len(one.times_s), 1), seed // 2, np.int64)
        recordings.append(replace(one, task=task, signals={**one.signals, **more}))
    return write_dataset(folder / "source", recordings, **options)


def convert(source, **options):
    result = regrasp.convert(source, source.with_name("copy"), **{"to": "lerobot-v3", **options}, workers=1)
    return result, [ref.load() for ref in open_one(result.destination).episodes]


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("Räum auf", ["Räum auf"] * 3),
        ("all=Set x=1", ["Set x=1"] * 3),
        ("1-2=Pour", [TASKS[0], "Pour", "Pour"]),
        ("Wipe, then stop=Wipe", [*TASKS[:2], "Wipe"]),
        (["0=First", "Rest", "Pick teh cup=Pick the cup"], ["First", "Pick the cup", "Rest"]),
        ({TASKS[0]: TASKS[2], TASKS[2]: TASKS[0]}, [TASKS[2], TASKS[2], TASKS[0]]),
    ],
)
def test_a_task_is_corrected_wherever_a_trainer_reads_it(task, expected, tmp_path):
    result, episodes = convert(dataset(tmp_path), task=task)

    assert [episode.tasks for episode in episodes] == [[text] for text in expected]
    rows = all_rows(tmp_path / "copy")
    np.testing.assert_array_equal(column(rows, ANNOTATION), column(rows, "task_index"))
    assert [one.tasks for one in result.written] == [
        {old: new} if old != new else {} for old, new in zip(TASKS, expected, strict=True)
    ]


@pytest.mark.parametrize(
    "options", [{"drop_features": "wrist"}, {"features": f"action,observation.state,{FRONT}", "repair": "spikes"}]
)
def test_leaving_out_a_faulty_camera_clears_its_findings_and_no_others(options, tmp_path):
    sound, *others = (record(seed, seconds=2, size=(32, 24)) for seed in range(3))
    black = [faults.black_out_camera(one, camera, 0.3, 1.5) for one, camera in zip(others, (WRIST, FRONT), strict=True)]
    black[0] = faults.spike(black[0], 1, np.nan) if "repair" in options else black[0]

    result, _ = convert(write_dataset(tmp_path / "source", [sound, *black]), keep="pass", **options)

    assert [one.label for one in result.left_out] == ["2"]


def test_all_edits_are_made_in_one_command_whose_summary_names_each(run, tmp_path):
    source = dataset(tmp_path, ["front", "wrist"])
    edits = ["--task", "Pick teh cup=Pick the cup", "--drop-features", "wrist", "--codec", "av1", "--crf", 35]

    done = run("convert", source, tmp_path / "copy", "--to", "lerobot-v3", "--workers", 1, *edits)

    before, after = (read_json(folder / "meta/info.json")["features"] for folder in (source, tmp_path / "copy"))
    assert after.keys() == before.keys() - {WRIST}
    assert (after[FRONT]["info"]["video.codec"], after[FRONT]["info"]["video.crf"]) == ("av1", 35)
    for said in (
        'task in 2 episodes, from "Pick teh cup" to "Pick the cup"',
        f"--drop-features leaves them out: {WRIST}.",
        f"from h264 to av1: {FRONT} (3 episodes)",
        "CRF 35",
    ):
        assert said in " ".join(done.out.split())


def test_a_column_is_dropped_by_naming_only_it(tmp_path):
    source = dataset(tmp_path)

    convert(source, drop_features="next.*")

    assert set(all_rows(tmp_path / "copy").schema.names) == {*all_rows(source).schema.names} - {"next.done"}


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_a_higher_crf_gives_smaller_video(codec, tmp_path):
    source, sizes = dataset(tmp_path, ["front"]), []

    for crf in (10, 51):
        _, [episode] = convert(source, codec=codec, crf=crf, drop="1-2", overwrite=True)
        assert codec_of(episode.streams[FRONT]) == codec
        sizes.append(Cut.of(episode.streams[FRONT].frames, reencoded=True).size)

    assert sizes[1] < 0.7 * sizes[0]


@pytest.mark.parametrize(("options", "is_copied"), [({"size": "35x17"}, False), ({"codec": "av1"}, True)])
def test_video_keeps_its_codec_unless_another_is_asked_for(options, is_copied, tmp_path):
    result, episodes = convert(dataset(tmp_path, ["front"], codec="av1"), drop="1-2", **options)

    assert (codec_of(episodes[0].streams[FRONT]), result.written[0].codecs) == ("av1", {})
    assert bool(result.written[0].copied) == is_copied


@pytest.mark.parametrize(("options", "codec"), [({"codec": "hevc"}, "hevc"), ({"size": "32x32"}, "h264")])
def test_images_that_become_video_are_named_whether_or_not_that_was_asked(options, codec, tmp_path):
    result, _ = convert(dataset(tmp_path, ["front"], as_images=True), drop="1-2", **options)

    assert f"Encoded from pictures to {codec}: {FRONT} (1 episode)." in result.notes


REFUSED = {
    'no episode has the task "Pick the cup".*Pick teh cup': {"task": "Pick the cup=Pick a cup"},
    "--task 7: there is no episode 7": {"task": "7=Pour"},
    "another sentence": {"task": ["0-1=Pour", "1=Wipe"]},
    "sentence is empty": {"task": "1= "},
    "--drop-features next.don: no stream.*next.done": {"drop_features": "next.don"},
    "--drop-features leaves no stream": {"drop_features": "*"},
    "--codec vp9: that is not known": {"codec": "vp9"},
    "--crf is 0": {"crf": 0},
    "no colour video is written": {"codec": "av1"},
    "Leave out --codec": {"codec": "av1", "to": "mcap"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_edit_that_cannot_be_made_is_refused_and_nothing_is_written(message, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=message):
        convert(dataset(tmp_path), **REFUSED[message])

    assert not (tmp_path / "copy").exists()
