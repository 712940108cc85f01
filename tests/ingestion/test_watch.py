import json
import shutil
import signal
import subprocess
import sys

import pytest
from recovery.scenes import dagger, record_round, write
from support import checks

from regrasp import Recorder, RegraspError, list_episodes
from regrasp.model.errors import SourceError
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT
from regrasp.workflows import watch as watching


def looks(folder, count):
    """What some looks at the folder bring."""
    left = iter(range(count))
    return list(watching.watch([str(folder)], workers=1, should_stop=lambda: next(left, None) is None))


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(watching, "_POLL_S", 0)


def test_an_operator_learns_of_a_bumped_camera_after_one_episode(tmp_path):
    rig, seen = tmp_path / "rig", {"cameras": ["front"], "size": (96, 64)}
    record_round(rig, "p", [("success", [])] * 8, **seen)
    arrivals = watching.watch([str(rig)], workers=1)
    assert [episode.verdict for episode in next(arrivals).episodes] == ["pass"] * 8
    bump = {"seed": 9, "change": lambda recording: faults.move_camera(recording, FRONT, 0.08, 0)}
    record_round(rig, "p", [("success", [(0.5, "stalled")])], **seen, **bump)
    [episode] = next(arrivals).episodes
    assert (episode.source_index, episode.verdict) == (8, "review") and "camera_moved" in checks(episode)


def test_what_is_still_being_written_waits_and_what_was_abandoned_is_taken(tmp_path, monkeypatch):
    record_round(tmp_path / "elsewhere", "p", [("success", [])])
    content = (tmp_path / "elsewhere/episode_000000.mcap").read_bytes()
    with Recorder(rig := tmp_path / "rig", sim_fps=10) as recorder:
        (rig / "copied.mcap").write_bytes(content[: len(content) // 2])
        assert not looks(rig, 2)
        recorder.start()
        [recorder.step([step]) for step in range(9)]
        while not any(file.stat().st_size for file in recorder.files):
            looks(rig, 1)
        monkeypatch.setattr("regrasp.ingestion.watching.ABANDONED_S", 0)
        [arrival] = looks(rig, 2)
        assert "cut_recording" in checks(*arrival.episodes) and not arrival.problems


def test_a_lerobot_folder_is_taken_once_it_lies_still_even_beside_the_store(tmp_path, monkeypatch):
    write(tmp_path / "so101", dagger, [([], None)] * 2)
    monkeypatch.setattr("regrasp.ingestion.watching.SETTLE_S", 999)
    assert not looks(tmp_path, 2)
    monkeypatch.setattr("regrasp.ingestion.watching.SETTLE_S", 0)
    assert [len(arrival.episodes) for arrival in looks(tmp_path, 3)] == [2]
    shutil.rmtree(tmp_path / "so101")
    write(tmp_path / "so101", dagger, [([], None)] * 3)
    assert [[episode.source_index for episode in arrival.episodes] for arrival in looks(tmp_path, 2)] == [[2]]
    with pytest.raises(RegraspError, match="nowhere"):
        looks(tmp_path / "nowhere", 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process there")
def test_the_command_prints_a_line_for_each_arrival_and_stops_on_ctrl_c(tmp_path):
    record_round(tmp_path / "rig", "p", [(None, [])])
    command = [
        sys.executable,
        "-m",
        "regrasp",
        "ingest",
        tmp_path / "rig",
        "--watch",
        "--json",
        "--set",
        "rig=a",
        "--workers",
        "1",
    ]
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=default
    ) as process:
        try:
            [episode] = json.loads(process.stdout.readline())["episodes"]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Stopped after 1 episode." in process.stderr.read()
    assert (process.returncode, episode["verdict"], list_episodes()[0]["rig"]) == (0, "review", "a")


def test_what_could_not_be_read_is_tried_again_without_waiting_for_the_next_episode(tmp_path, monkeypatch):
    record_round(tmp_path / "rig", "p", [("success", [])])
    failures, ingest = [SourceError("the drive is away")], watching.ingest

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return ingest(*arguments, **options)

    monkeypatch.setattr(watching, "ingest", flaky)
    monkeypatch.setattr(watching, "_RETRY_S", 0)
    assert [(len(one.problems), len(one.episodes)) for one in looks(tmp_path / "rig", 3)] == [(1, 0), (0, 1)]
