import subprocess
import sys
import threading
import time
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from support import all_rows, checks, column, frames_as_lerobot_finds_them, open_one

import regrasp
from regrasp import Label, RecordEpisodes, Recorder, RegraspError
from regrasp.capture.mcap_file import EpisodeFile
from regrasp.files.local import LocalFile
from regrasp.formats.bags.recorded import RecordedEpisode
from regrasp.formats.control import Stretch, read_control
from regrasp.video.decode import pictures

PICTURE = np.full((16, 16, 3), 100, np.uint8)


def episodes_in(folder):
    return [ref.load() for ref in open_one(folder).episodes]


def test_an_episode_keeps_all_that_it_was_told_through_the_store_and_an_export(tmp_path):
    buffer = np.zeros((16, 16, 3), np.uint8)
    with Recorder(tmp_path / "rig", task="Stack", policy="run-3", sim_fps=10, context={"operator": "op1"}) as recorder:
        recorder.start(scene="bench")
        recorder.phase("approach")
        for step in range(30):
            if 10 <= step < 15:
                recorder.takeover("Missed grasp" if step > 11 else None)
            else:
                recorder.hand_back()
            if step == 20:
                recorder.phase("place"), recorder.mode("impedance"), recorder.safety_stop("force limit")
            buffer[:] = 8 * step
            recorder.step([step, 0], {"pan.pos": step / 2, "lift.pos": 1, "front": buffer}, proposed=[-step, 0])
        recorder.reward(0.25), recorder.reward(0.5)
        recorder.end("failure", terminated=True, failure_mode="drop")
    [episode_id] = regrasp.ingest(tmp_path / "rig").added
    episode, [row] = regrasp.load_episode(episode_id), regrasp.list_episodes()
    told = {"task": "Stack", "regime": "intervention", "policy": "run-3", "scene": "bench", "operator": "op1"}
    told |= {"outcome": "failure", "failure_mode": "drop", "ended_by": "terminated", "dropped_samples": 0}
    assert {key: row[key] for key in told} == told
    control = read_control(episode)
    assert control.takeovers == [Stretch(1.0, 1.5, "Missed grasp")]
    assert control.phases == [Stretch(0, 2.0, "approach"), Stretch(2.0, 3.0, "place")]
    assert (control.modes, control.safety_stops) == ([Stretch(2, 3, "impedance")], [Stretch(2, 2.1, "force limit")])
    assert episode.streams["observation.state"].spec.channels == ("pan.pos", "lift.pos")
    assert episode.streams["next.reward"].values[:, 0].tolist() == [0] * 29 + [0.75]
    assert [(t["reason"], t["phase"]) for t in regrasp.interventions()["takeovers"]] == [("missed_grasp", "approach")]

    regrasp.add_labels([Label(episode_id, {"verdict": "pass"})])
    regrasp.create_release("r", purpose="rl", workers=1)
    regrasp.export("r", tmp_path / "out", to="lerobot-v3", preset="evo-rl", workers=1)
    rows = all_rows(tmp_path / "out")
    assert column(rows, "action")[:, 0].tolist() == list(range(30))
    assert column(rows, "complementary_info.policy_action")[:, 0].tolist() == [
        -n * (not 10 <= n < 15) for n in range(30)
    ]
    shown = [picture.mean() for picture in frames_as_lerobot_finds_them(tmp_path / "out")]
    assert shown == pytest.approx([8 * step for step in range(30)], abs=3)


def test_threads_record_at_their_own_rates_and_device_clocks_are_put_on_one(tmp_path):
    def sensor(record, count, period_s, booted_ns):
        for number in range(count):
            record(number, time.perf_counter_ns() - booted_ns)
            time.sleep(period_s)

    now_ns, depth = time.perf_counter_ns(), np.full((8, 8), 1234, np.uint16)
    with Recorder(tmp_path) as recorder:
        recorder.log("observation.state", [9.0])  # No episode is running.
        recorder.start()
        sensors = [
            (lambda n, at: recorder.log("observation.state", [n], time_ns=at), 100, 0.004, now_ns - 10**12),
            (lambda n, at: recorder.image("depth", depth, time_ns=at), 10, 0.04, now_ns - 10**9),
            (lambda n, at: recorder.step([n]), 20, 0.02, 0),
        ]
        threads = [threading.Thread(target=sensor, args=own) for own in sensors]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        recorder.end(True, truncated=True)
    [episode] = episodes_in(tmp_path)
    state, camera = episode.streams["observation.state"], episode.streams["observation.images.depth"]
    assert state.values[:, 0].tolist() == list(range(100))
    assert (len(camera), len(episode.lead), episode.manifest.regime) == (10, 20, "teleop")
    assert (state.clock, episode.lead.clock) == ("hardware", "host")
    assert abs(state.times_s[0] - camera.times_s[0]) < 100  # Their devices are 999 s apart.
    assert (next(pictures(camera)).pixels() == 1234).all()
    assert episode.manifest.attributes["ended_by"] == "truncated"
    with recorder.files[0].open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        decoded = [(channel.topic, message) for _, channel, _, message in reader.iter_decoded_messages()]
    assert [message.data for topic, message in decoded if topic == "/action"] == list(range(20))


LOOP = """
import sys, time, numpy, regrasp
from regrasp.capture.mcap_file import EpisodeFile
sync = EpisodeFile.sync
def telling(file):
    sync(file)
    print("synced", flush=True)
EpisodeFile.sync = telling
recorder = regrasp.Recorder(sys.argv[1], policy="p", sim_fps=50)
recorder.start()
recorder.takeover("stalled")
for step in range(40):
    recorder.step([step], {"front": numpy.zeros((8, 8, 3), "uint8")})
while recorder._spool._queue:
    time.sleep(0.01)
print("written", flush=True)
time.sleep(100)
"""


def test_a_killed_recording_is_ingested_as_cut_but_not_while_it_lives(tmp_path):
    with subprocess.Popen([sys.executable, "-c", LOOP, tmp_path / "rig"], stdout=subprocess.PIPE, text=True) as loop:
        try:
            lines = iter(loop.stdout)
            assert "written\n" in lines and "synced\n" in lines and "synced\n" in lines
            with pytest.raises(RegraspError, match="still being recorded"):
                regrasp.ingest(tmp_path / "rig")
        finally:
            loop.kill()
    [episode_id] = regrasp.ingest(tmp_path / "rig").added
    [row] = regrasp.list_episodes()
    assert (row["frames"], row["ended_by"], row["outcome"], row["takeovers"]) == (40, "cut", None, 1)
    assert "cut_recording" in checks(regrasp.load_episode(episode_id))


def test_whatever_start_of_a_file_survives_a_power_loss_reads_as_a_start_of_the_episode(tmp_path):
    with Recorder(tmp_path / "whole", sim_fps=10) as recorder:
        recorder.start()
        for step in range(20):
            recorder.step([step], PICTURE)
    content, lengths = recorder.files[0].read_bytes(), []
    for number, size in enumerate(range(3000, 15000, 997)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "episode_0.mcap").write_bytes(content[:size])
        [episode] = episodes_in(folder)
        lengths.append(len(episode.lead))
        assert episode.lead.values[:, 0].tolist() == list(range(lengths[-1]))
        assert "cut_recording" in checks(episode)
    assert lengths == sorted(lengths) and lengths[0] < lengths[-1]


def test_a_stalled_disk_never_holds_the_loop_and_every_drop_is_counted(tmp_path, monkeypatch, caplog):
    gate, add = threading.Event(), EpisodeFile.add_sample
    monkeypatch.setattr(EpisodeFile, "add_sample", lambda *arguments: gate.wait(60) and add(*arguments))
    with Recorder(tmp_path, sim_fps=10, buffer_mb=0.01) as recorder:
        recorder.start()
        for step in range(50):
            recorder.step([step], PICTURE)
        recorder.step([1, 2, 3])
        gate.set()
    [episode] = episodes_in(tmp_path)
    lost = {"observation.images.camera": 50 - len(episode.cameras[0]), "action": 1}
    assert len(episode.lead) == 50 and lost["observation.images.camera"] > 30
    assert recorder.dropped == lost == next(f for f in episode.findings if f.check == "dropped_samples").evidence
    assert "the buffer is full" in caplog.text and "was float64 [1] at first" in caplog.text


def test_a_full_disk_loses_one_episode_says_so_and_spares_the_loop(tmp_path, monkeypatch):
    add = EpisodeFile.add_sample

    def failing(file, *arguments):
        if file.path.name == "episode_000000.mcap":
            raise OSError(28, "No space left on device")
        add(file, *arguments)

    monkeypatch.setattr(EpisodeFile, "add_sample", failing)
    recorder = Recorder(tmp_path, sim_fps=10)
    for _ in range(2):
        recorder.start()
        [recorder.step([step]) for step in range(5)]
    with pytest.raises(RegraspError, match=r"No space left.*5 samples are lost"):
        recorder.close()
    assert len(open_one(tmp_path).episodes[-1].load().lead) == 5


def test_play_is_split_with_nothing_lost_and_a_second_recorder_overwrites_nothing(tmp_path):
    for first in (0, 25):
        with Recorder(tmp_path, regime="play", sim_fps=10, play_split_s=1) as recorder:
            recorder.start()
            [recorder.step([step], [step]) for step in range(first, first + 25)]
    episodes = episodes_in(tmp_path)
    assert [len(episode.lead) for episode in episodes] == [10, 10, 5] * 2
    assert np.concatenate([episode.lead.values[:, 0] for episode in episodes]).tolist() == list(range(50))
    assert {(episode.manifest.regime, episode.manifest.task) for episode in episodes} == {("play", "")}


def test_an_exception_in_the_loop_cuts_the_episode(tmp_path):
    with pytest.raises(ZeroDivisionError), Recorder(tmp_path, sim_fps=10) as recorder:
        recorder.start()
        [recorder.step([1 / step]) for step in (3, 2, 1, 0)]
    [episode] = episodes_in(tmp_path)
    assert (len(episode.lead), episode.manifest.attributes["ended_by"]) == (3, "cut")
    assert "cut_recording" in checks(episode)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda recorder: recorder.image("front", np.zeros((3, 8, 8), np.float32)), "give uint8"),
        (lambda recorder: recorder.log("force", "high"), "numbers"),
        (lambda recorder: recorder.log("force", [1], time_ns=1.5), "whole nanoseconds"),
        (lambda recorder: recorder.end("great"), "is not success"),
    ],
)
def test_mistakes_are_named_at_once(call, message, tmp_path):
    with Recorder(tmp_path) as recorder, pytest.raises(RegraspError, match=message):
        recorder.start()
        call(recorder)


class Walk(gymnasium.Env):
    """Succeeds at 8, and times out after 10 steps. A person helps at positions 3 and 4."""

    observation_space = action_space = gymnasium.spaces.Box(-99, 99, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.position, self.steps = np.zeros(1), 0
        return self.position, {}

    def step(self, action):
        info = {"intervene_action": np.ones(1), "takeover_reason": "stalled"} if 3 <= self.position[0] < 5 else {}
        self.position += info.get("intervene_action", action)
        info |= {"safety_stop": "limit"} if not self.steps else {}
        self.steps += 1
        is_there = bool(self.position[0] >= 8)
        return (
            self.position,
            float(is_there),
            is_there,
            self.steps >= 10 and not is_there,
            {**info, "success": is_there},
        )


def test_the_wrapper_pairs_each_action_with_what_was_seen_before_it(tmp_path):
    env = RecordEpisodes(Walk(), Recorder(tmp_path, policy="p", sim_fps=10))
    for speed, most in ((1.5, 99), (0.25, 99), (0.25, 3)):
        env.reset(seed=1)
        next((None for _ in range(most) if any(env.step(np.array([speed]))[2:4])), None)
    env.close()
    episodes = episodes_in(tmp_path)
    helped, controls = episodes[0].streams, [read_control(episode) for episode in episodes]
    assert helped["observation.state"].values[:, 0].tolist() == [0, 1.5, 3, 4, 5, 6.5, 8]
    assert [len(e.streams["observation.state"]) - len(e.lead) for e in episodes] == [1, 1, 1]
    assert helped["action"].values[:, 0].tolist() == [1.5, 1.5, 1, 1, 1.5, 1.5]
    assert helped["complementary_info.policy_action"].values[:, 0].tolist() == [1.5] * 6
    assert controls[0].safety_stops == [Stretch(0, 0.1, "limit")]
    assert controls[0].takeovers == [Stretch(0.2, 0.4, "stalled")]
    assert [(c.regime, c.outcome, c.ended_by) for c in controls] == [
        ("intervention", "success", "terminated"),
        ("rollout", "failure", "truncated"),
        ("rollout", None, "truncated"),
    ]


def test_a_jittery_loop_is_exported_step_by_step_and_its_final_observation_is_no_frame(tmp_path, monkeypatch):
    clock, random = [10**18], np.random.default_rng(0)
    monkeypatch.setattr(Recorder, "_now", lambda self: clock.append(clock.pop() + 1) or clock[0])
    with Recorder(tmp_path / "rig", task="t") as recorder:
        recorder.start(policy="p")
        for step in range(30):
            clock[0] = 10**18 + round((step + 1 + random.uniform(-0.02, 0.02)) * 10**8)
            recorder.step([step], {"state": [step], "front": PICTURE}, reward=step)
        recorder.end("success", observation={"state": [30], "front": PICTURE})
    [episode_id] = regrasp.ingest(tmp_path / "rig").added
    episode = regrasp.load_episode(episode_id)
    assert episode.manifest.regime == "rollout"
    assert episode.cameras[0].times_s[-1] == pytest.approx(3.0, abs=0.01)
    assert not [f for f in regrasp.check(tmp_path / "rig", workers=1).episodes[0].findings if "31" in f.message]
    regrasp.add_labels([Label(episode_id, {"verdict": "pass"})])
    regrasp.create_release("r", workers=1)
    regrasp.export("r", tmp_path / "out", to="lerobot-v3", workers=1)
    for name in ("action", "observation.state", "next.reward"):
        assert column(all_rows(tmp_path / "out"), name).ravel().tolist() == list(range(30)), name


def test_a_file_that_was_finished_after_it_was_listed_is_not_taken_for_a_cut_one(tmp_path):
    with Recorder(tmp_path, sim_fps=10) as recorder:
        recorder.start()
        [recorder.step([step], PICTURE) for step in range(20)]
    listed = replace(LocalFile.at(recorder.files[0]), size=9000)
    with pytest.raises(RegraspError, match="still being recorded"):
        RecordedEpisode(listed).load()


def test_a_takeover_from_no_named_policy_is_warned_of(tmp_path, caplog):
    with Recorder(tmp_path) as recorder:
        recorder.start()
        recorder.takeover(), recorder.takeover()
    assert caplog.text.count("policy=NAME") == 1


WITHOUT_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["gymnasium", "mcap", "rosbags", "lz4", "zstandard"]))
from regrasp import *
for make in (lambda: Recorder(sys.argv[1]), lambda: RecordEpisodes(None, None)):
    try:
        make()
    except RegraspError as error:
        print(error)
"""


def test_without_the_extra_everything_imports_and_use_names_the_remedy(tmp_path):
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRA, tmp_path], capture_output=True, text=True)
    assert done.stdout.count('pip install "regrasp[record]"') == 2, done.stderr


def test_an_action_that_starts_as_whole_numbers_loses_nothing(tmp_path):
    with Recorder(tmp_path, sim_fps=10) as recorder:
        recorder.start()
        recorder.step(np.array([0, 0])), recorder.step(np.array([0.5, 0]))
    assert episodes_in(tmp_path)[0].lead.values[:, 0].tolist() == [0, 0.5]


def test_a_skipped_pause_is_left_out_of_the_episodes_time(tmp_path, monkeypatch):
    now_ns = [0]
    monkeypatch.setattr(time, "perf_counter_ns", lambda: now_ns[0])
    with Recorder(tmp_path / "rig", policy="act") as recorder:
        recorder.start()
        for step in range(20):
            now_ns[0] += 10**8
            if step == 12:
                now_ns[0] += 7 * 10**9
                recorder.skip(7)
                recorder.takeover()
            recorder.step([step, 0], [step, 1])
        recorder.end("success")

    [episode] = episodes_in(tmp_path / "rig")

    assert episode.lead.times_s == pytest.approx(np.arange(20) / 10, abs=1e-6)
    [takeover] = read_control(episode).takeovers
    assert (takeover.start_s, takeover.end_s) == pytest.approx((1.2, 2), abs=1e-3)
