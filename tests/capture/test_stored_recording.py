"""`fixtures/format-1` was written by the first release's recorder, and is never written again."""

from pathlib import Path

import pytest

import regrasp
from regrasp.formats.control import Stretch, read_control
from regrasp.video.decode import pictures


def test_a_recording_of_the_first_format_opens_whole():
    [episode_id] = regrasp.ingest(Path(__file__).parent / "fixtures" / "format-1", workers=1).added
    episode, [row] = regrasp.load_episode(episode_id), regrasp.list_episodes()
    streams, control, steps = episode.streams, read_control(episode), range(8)

    assert episode_id == "e1-96ddbbad9ae0bcd6a731c0cd84c3c1c7"
    assert row.items() >= {"task": "Stack", "regime": "intervention", "policy": "run-3", "scene": "bench"}.items()
    assert row.items() >= {"operator": "op1", "outcome": "failure", "failure_mode": "drop"}.items()
    assert streams["action"].times_s.tolist() == pytest.approx([step / 10 for step in steps])
    assert streams["action"].values.tolist() == [[step, 0] for step in steps]
    assert streams["complementary_info.policy_action"].values.tolist() == [[-step, 0] for step in steps]
    assert streams["observation.state"].values.tolist() == [[step / 2, 1] for step in steps]
    assert streams["observation.state"].spec.channels == ("pan.pos", "lift.pos")
    assert streams["next.reward"].values[:, 0].tolist() == [step / 4 for step in steps]
    greys = [picture.rgb().mean() for picture in pictures(streams["observation.images.front"], steps)]
    assert greys == pytest.approx([30 * step for step in steps], abs=3)
    assert len(streams["observation.images.depth"]) == 8
    assert control.takeovers == [Stretch(0.2, 0.5, "Missed grasp")]
    assert control.phases == [Stretch(0, 0.6, "approach"), Stretch(0.6, pytest.approx(0.8), "place")]
    assert (control.modes, control.safety_stops) == (
        [Stretch(0.6, pytest.approx(0.8), "impedance")],
        [Stretch(0.6, pytest.approx(0.7), "force limit")],
    )
