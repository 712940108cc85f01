"""Cutting a long recording into episodes."""

import numpy as np
import pytest
from recorders import (
    PERIOD_NS,
    START_NS,
    STEPS,
    robot_messages,
    ros,
    state,
    write_mcap,
)
from support import all_rows, column, number_shown, only, open_one, read_json

import regrasp
from regrasp.sources.reading import Reading
from regrasp.video.decode import pictures
from regrasp.workflows.rebuild import rebuild_episodes


def long_recording(path, markers=(), camera="h264"):
    """Steps 0-23 and, after a pause of 3 s, 24-47."""
    messages = []
    for topic, log_ns, message in robot_messages(0, camera=camera, steps=48):
        pause_ns = 3 * 10**9 * (log_ns >= START_NS + STEPS * PERIOD_NS)
        (getattr(message, "timestamp", None) or message.header.stamp).sec += pause_ns // 10**9
        messages.append((topic, log_ns + pause_ns, message))
    kinds = {str: "String", bool: "Bool", int: "Int32"}
    marks = [("/episode", START_NS + round(s * 1e9), ros(f"std_msgs/{kinds[type(v)]}", data=v)) for s, v in markers]
    return write_mcap(path / "long.mcap", sorted(messages + marks, key=lambda message: message[1]))


CUTS = {
    "gap": ("gap:2", (), [(0, 24), (24, 48)]),
    "words": ("marker:episode", [(0.1, "start"), (1, "stop"), (4.3, "start")], [(2, 20), (26, 48)]),
    "outcomes": (
        "marker:episode",
        [(0.1, "episode_start"), (0.5, "grasped"), (1, "success"), (4.3, "episode_start"), (5, "failed: dropped it")],
        [(2, 20), (26, 40)],
    ),
    "instructions": (
        "marker:episode",
        [(0.1, "turn off the stove"), (1, "done"), (4.3, "start the fan")],
        [(2, 20), (26, 48)],
    ),
    "flag": (
        "marker:/episode",
        [(0, False), (0.1, True), (0.5, True), (1, False), (4.3, True), (5, False)],
        [(2, 20), (26, 40)],
    ),
    "counter": ("marker:/episode", [(0, 0), (0.2, 0), (0.5, 1), (1.2, -1)], [(0, 10), (10, 24)]),
    "sheet": ("times.csv", (), [(4, 20), (28, 40)]),
}


@pytest.mark.parametrize("case", CUTS)
def test_a_long_recording_is_cut_into_episodes(case, tmp_path, monkeypatch):
    how, markers, expected = CUTS[case]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "times.csv").write_text("start,end,task,operator\n0.2,1.0,pick,ana\n4.4,5.0,place,bo\n")

    [dataset] = Reading.parse(None, how, None).apply([open_one(long_recording(tmp_path / "bag", markers))])

    episodes = [ref.load() for ref in dataset.episodes]
    assert [[number_shown(p.rgb()) for p in pictures(e.cameras[0])] for e in episodes] == [
        list(range(*own)) for own in expected
    ]
    for episode, (start, stop) in zip(episodes, expected, strict=True):
        np.testing.assert_array_equal(episode.lead.values, state(0, 48)[start:stop])
        assert (episode.lead.times_ns[0], episode.findings, episode.manifest.context) == (
            0,
            (),
            {"session": "long.mcap"},
        )
    assert case != "sheet" or [(e.manifest.task, e.manifest.attributes["operator"]) for e in episodes] == [
        ("pick", "ana"),
        ("place", "bo"),
    ]


def test_cut_episodes_are_stored_and_rebuilt(tmp_path):
    source, store = long_recording(tmp_path / "bag"), tmp_path / "store"

    added = regrasp.ingest(source, store=store, cut="gap:2").added

    assert len(added) == 2 and regrasp.ingest(source, store=store, cut="gap:2").commits == []
    assert rebuild_episodes(store=store).unchanged == 2
    assert number_shown(next(pictures(regrasp.load_episode(added[1], store=store).cameras[0])).rgb()) == 24


def test_a_gap_is_bridged_only_when_asked_and_is_then_on_record(tmp_path):
    source = long_recording(tmp_path / "bag", camera=None)

    with pytest.raises(regrasp.RegraspError, match=r"gap of 3.05 s.*--max-gap 3.1"):
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)
    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", max_gap=3.1, workers=1)

    assert any("Bridged gaps" in note and "3.05 s" in note for note in result.notes)
    assert read_json(tmp_path / "copy/meta/provenance.json")["episodes"][0]["bridged_s"]["observation.state"] == 3.05
    assert len(set(map(tuple, column(all_rows(tmp_path / "copy"), "action")[23:84]))) == 1


@pytest.mark.parametrize("how", ["gap:0", "gap:x", "marker:/episod", "nonsense"])
def test_a_wrong_cut_is_refused(how, tmp_path):
    with pytest.raises(regrasp.RegraspError, match="--cut"):
        regrasp.check(long_recording(tmp_path, [(0, "start")], camera=None), cut=how, workers=1)


def test_a_lone_command_between_pauses_is_no_episode(tmp_path):
    messages = [m for n, m in enumerate(robot_messages(0, camera=None)) if m[0] == "/joint_states" or not 1 < n < 20]

    [dataset] = Reading.parse(None, "gap:0.3", None).apply([open_one(write_mcap(tmp_path / "run.mcap", messages))])

    assert [len(ref.load().lead) for ref in dataset.episodes] == [STEPS - 10]


def test_a_grippers_last_command_carries_into_the_next_episode(tmp_path):
    closing = ("/gripper/command", START_NS, ros("std_msgs/Float64", data=0.25))
    source = write_mcap(tmp_path / "a/run.mcap", [closing, *robot_messages(0, camera=None)])
    (tmp_path / "times.csv").write_text("recording,start,end\nrun,0,0.5\nrun,0.6,1.1\nrnu,2,3\n")

    [dataset] = Reading.parse(None, tmp_path / "times.csv", None).apply([open_one(source)])

    gripper = dataset.episodes[1].load().streams["/gripper/command"]
    assert (gripper.times_ns[0] <= 0, gripper.values.tolist()) == (True, [[0.25]])
    assert "rnu from 2 s" in only(dataset, "missing_episodes").message
