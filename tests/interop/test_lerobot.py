"""The real lerobot loads what we write, and we read what it writes."""

import pickle
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from recovery.scenes import dagger, write
from support import checks, cut_footer, data_files, number_shown, numbered, open_one, read_json

import regrasp
from regrasp.formats.lerobot.card import train_command
from regrasp.model.stream import Role
from regrasp.sim.arm_dataset import FRONT, record, write_dataset
from regrasp.video.decode import pictures

pytestmark = pytest.mark.interop

SCRIPT = Path(__file__).with_name("with_lerobot.py")
TARGETS = {
    "v3": ("0.6.1", {"to": "lerobot-v3"}),
    "v3, newest": ("0.7.1", {"to": "lerobot-v3"}),
    "v3, a file for each": ("0.6.1", {"to": "lerobot-v3", "file_per_episode": True}),
    "v2.1": ("0.3.3", {"to": "lerobot-v2.1"}),
}
REAL = [f"lerobot/{name}" for name in ("g1_bottle_v21", "g1_bottle_v30", "cr5_banana_v21")]
REAL += [f"lerobot-odd/{name}" for name in ("agibot_no_video", "droid_one_episode", "gr00t_v20")]
REAL += [f"lerobot-odd/{name}" for name in ("reachy2_wrong_totals", "cr5_handmade_v3", "images_in_parquet")]


def convert_and_load(lerobot, target, sources, tmp_path):
    """Yield each source's result, and the items and statistics that lerobot gets from its copy."""
    release, options = TARGETS[target]
    results = {source: regrasp.convert(source, tmp_path / f"copy-{n}", **options) for n, source in enumerate(sources)}
    lerobot(release, SCRIPT, "load", tmp_path / "loaded", *(result.destination for result in results.values()))
    loaded = pickle.loads((tmp_path / "loaded").read_bytes())
    for source, result in results.items():
        yield source, result, *loaded[result.destination]


def assert_matches_source(source, result, items, stats):
    refs = {ref.source_index: ref for ref in open_one(source).episodes}
    assert len(items) == 3 * len(refs)
    for number, written in enumerate(result.written):
        episode = refs[written.source_index].load()
        for item, frame in zip(items[3 * number :], (0, written.frames // 2, written.frames - 1), strict=False):
            row = frame
            if "source_timestamp" in item:
                times_s = episode.lead.times_s + episode.manifest.start_ns / 1e9
                row = int(np.abs(times_s - item["source_timestamp"]).argmin())
            assert (item["episode_index"], item["frame_index"]) == (number, frame)
            assert item["task"] == episode.streams["task"].values[row].as_py()
            for signal in episode.signals():
                np.testing.assert_allclose(
                    np.ravel(item[signal.spec.name]), signal.values[row].ravel(), rtol=1e-6, atol=1e-30
                )
            for camera in (camera for camera in episode.cameras if camera.spec.role is Role.CAMERA):
                error = np.abs(item[camera.spec.name].astype(int) - next(pictures(camera, [row])).rgb()).mean()
                assert error <= (3 if camera.spec.name in written.reencoded else 0.5), (source, number, frame)
    assert all({"mean", "std"} <= set(stats[camera.spec.name]) for camera in episode.cameras)


@pytest.mark.parametrize("target", TARGETS)
def test_lerobot_loads_our_copies_of_the_real_datasets(target, lerobot, real_data, tmp_path):
    for loaded in convert_and_load(lerobot, target, [real_data / name for name in REAL], tmp_path):
        assert_matches_source(*loaded)


@pytest.mark.parametrize("target", TARGETS)
def test_lerobot_gets_the_frame_that_each_row_names(target, lerobot, tmp_path):
    def recordings(rate_hz=30, jitter_s=0.0):
        for n in range(4):
            recording = numbered(record(n, seconds=2, rate_hz=rate_hz, cameras=()), 100 * n)
            late_s = np.cumsum(np.random.default_rng(n).exponential(1, len(recording.times_s)) ** 3 * jitter_s)
            yield replace(recording, task=f"Tâche {n % 3}", times_s=recording.times_s + late_s.astype(np.float32))

    sources = [
        write_dataset(tmp_path / "b-frames", recordings(), encoder_options={"g": "25", "bf": "3"}),
        write_dataset(tmp_path / "av1, uneven", recordings(jitter_s=0.0004), codec="av1", version="v2.1"),
        write_dataset(tmp_path / "fractional", recordings(rate_hz=12.5), codec="hevc"),
        write_dataset(tmp_path / "images", recordings(), as_images=True),
    ]
    for source, result, items, stats in convert_and_load(lerobot, target, sources, tmp_path):
        assert_matches_source(source, result, items, stats)
        assert [number_shown(item[FRONT]) for item in items] == [item["shown"] for item in items]


@pytest.mark.parametrize(("release", "target"), [("0.6.1", "v3"), ("0.3.3", "v2.1")])
def test_we_read_what_lerobot_writes_and_it_reads_our_copy(release, target, lerobot, tmp_path):
    lerobot(release, SCRIPT, "write", tmp_path / "made")

    dataset = open_one(tmp_path / "made")

    assert checks(dataset) == []
    for number, ref in enumerate(dataset.episodes):
        episode, frames = ref.load(), range(20 + 5 * number)
        assert episode.manifest.task == f"Task {number % 2}"
        assert episode.streams["action"].values.tolist() == [[number + 1, frame + 1] for frame in frames]
        for camera in ("video", "still"):
            colours = [picture.rgb()[32, 32] for picture in pictures(episode.streams[f"observation.images.{camera}"])]
            np.testing.assert_allclose(colours, [(8 * frame, 80 * number, 128) for frame in frames], atol=3.9)
    [loaded] = convert_and_load(lerobot, target, [tmp_path / "made"], tmp_path)
    assert_matches_source(*loaded)
    if release == "0.6.1":
        depth = "observation.images.depth"
        np.testing.assert_allclose([item[depth].mean() for item in loaded[2][:3]], [500, 700, 880], atol=2)
        ours, theirs = (
            read_json(Path(folder, "meta/stats.json"))[depth] for folder in (loaded[1].destination, loaded[0])
        )
        np.testing.assert_allclose(ours["mean"], theirs["mean"], rtol=0.05)


def test_a_file_that_lerobot_never_finalised_is_recovered(lerobot, tmp_path):
    lerobot("0.6.1", SCRIPT, "write", tmp_path / "made")
    for path in (*data_files(tmp_path / "made"), *(tmp_path / "made/meta/episodes").rglob("*.parquet")):
        cut_footer(path)

    result = regrasp.convert(tmp_path / "made", tmp_path / "copy", to="lerobot-v3")

    assert [written.frames for written in result.written] == [20, 25, 30]


def test_the_printed_command_trains_on_v21(lerobot, v30, tmp_path):
    command = shlex.split(regrasp.convert(v30, tmp_path / "my copy", to="lerobot-v2.1").train_command)
    brief = ["--steps=2", "--log_freq=1", "--batch_size=2", "--num_workers=0", "--save_checkpoint=false"]
    offline = ["--policy.device=cpu", "--policy.pretrained_backbone_weights=null", "--dataset.video_backend=pyav"]

    output = lerobot("0.3.3", "-m", "lerobot.scripts.train", *command[1:], *brief, *offline, cwd=tmp_path)

    assert command[0] == "lerobot-train"
    assert "step:2" in output


def test_the_loop_trains_its_round_with_lerobot_and_cites_the_checkpoint(lerobot, tmp_path):
    write(tmp_path / "rollouts", dagger, [([(20, 30)], None)] * 2, cameras=["front"])
    brief = "--steps=2 --batch_size=2 --num_workers=0 --policy.device=cpu --policy.pretrained_backbone_weights=null"
    small = "--policy.dim_model=32 --policy.dim_feedforward=32 --policy.chunk_size=4 --policy.n_action_steps=4"

    def train(dataset, output, **_):
        command = [*train_command(dataset).split()[1:], f"--output_dir={output}", "--dataset.video_backend=pyav"]
        lerobot("0.6.1", "-m", "lerobot.scripts.lerobot_train", *command, *brief.split(), *small.split())

    on = {"store": tmp_path / "store", "workers": 1}
    found = regrasp.next_round(
        tmp_path / "cups",
        tmp_path / "rollouts",
        train=train,
        ask=lambda _: "success",
        learn_from="corrections",
        lead_up_s=0.5,
        **on,
    )

    [weights] = Path(found["rounds"][0]["checkpoint"]).glob("checkpoints/0*/pretrained_model/model.safetensors")
    assert regrasp.trace(str(weights), store=on["store"])["runs"][0]["release"] == "cups-1"
