"""The training loader gives what an export holds. `tests/interop` compares it with the real LeRobot."""

import pickle
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from store.servers import BUCKET
from support import all_rows, column, number_shown, numbered, packets, read_json, video_files
from torch.utils.data import DataLoader

import regrasp
from regrasp import RegraspError
from regrasp.files import blocks
from regrasp.files.cache import cache_folder
from regrasp.files.local import LocalFile
from regrasp.loader.table import EpisodeRows, Footage, FrameTable
from regrasp.model.stream import VideoClip
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset
from regrasp.video.decode import video_pictures
from regrasp.video.encode import encode_video
from regrasp.video.seeking import FrameFinder

LONG_GROUPS = {"g": "12", "bf": "3", "x264-params": "open-gop=1:scenecut=0"}


@pytest.fixture(autouse=True)
def _own_cache(_isolated, monkeypatch, tmp_path):
    monkeypatch.setenv("REGRASP_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def counted():
    """Each picture shows its row's value of `shown`."""
    return [numbered(record(seed, seconds=1.6, cameras=()), 100 * seed) for seed in range(4)]


@pytest.fixture
def source(counted, tmp_path):
    return write_dataset(tmp_path / "source", counted)


def load(*source, **options):
    return regrasp.load_dataset(*source, **{"workers": 1, "return_uint8": True, **options})


def shown(pictures):
    return [number_shown(picture.permute(1, 2, 0).numpy()) for picture in pictures]


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    "form", [{}, {"version": "v2.1", "codec": "av1"}, {"encoder_options": LONG_GROUPS}, {"as_images": True}], ids=str
)
def test_in_any_order_each_item_has_its_own_pictures_and_windows(form, prepared, counted, tmp_path):
    folder = write_dataset(tmp_path / "source", counted[:2], **form)
    steps = np.array([-2, 0, 1, 40])
    frames = load(folder, prepared=prepared, delta_timestamps=dict.fromkeys((FRONT, ACTION), steps / 20))

    assert len(frames) == sum(len(one.times_s) for one in counted[:2])
    for index in frames.sampler():
        item = frames[index]
        own, frame = counted[item["episode_index"]], int(item["frame_index"])
        rows = (frame + steps).clip(0, len(own.times_s) - 1)
        assert shown(item[FRONT]) == own.signals["shown"][rows].tolist()
        assert np.array_equal(item[ACTION], own.signals[ACTION][rows])
        assert np.array_equal(item[STATE], own.signals[STATE][frame])
        assert item[f"{ACTION}_is_pad"].tolist() == item[f"{FRONT}_is_pad"].tolist() == (rows != frame + steps).tolist()
        assert (item["index"], item["task"], item["timestamp"]) == (index, own.task, own.times_s[frame])


@pytest.mark.parametrize("transform", [None, lambda pictures: pictures.flip(-1)])
def test_threads_give_the_batches_of_a_data_loader(transform, source):
    windows = {FRONT: [-0.05, 0], ACTION: [0, 0.05, 0.1]}
    frames = load(source, delta_timestamps=windows, image_transforms=transform, return_uint8=False)
    batches, plain = frames.batches(24, workers=3), DataLoader(frames, 24, sampler=frames.sampler())

    for _ in range(2):
        for ours, theirs in zip(batches, plain, strict=True):
            assert ours.pop("task") == theirs.pop("task")
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert len(batches) == len(plain)
    whole = frames.batches(24, sampler=range(50), drop_last=True)
    assert len(whole) == 2 and [batch["index"].tolist() for batch in whole] == [[*range(24)], [*range(24, 48)]]


@pytest.mark.parametrize(
    ("width", "form", "options"),
    [
        (64, "yuv420p", {}),
        (64, "yuv420p", {"colorspace": "bt709", "color_range": "pc"}),
        (64, "yuv420p", {"colorspace": "bt709"}),
        (50, "yuv420p", {}),
        (64, "yuv444p", {}),
    ],
)
def test_planes_hold_the_pixels_of_the_ordinary_way(width, form, options, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (2, 48, width, 3), np.uint8)
    encode_video(tmp_path / "noise.mp4", noise, 20, pixel_format=form, options=options)
    clip, planes = VideoClip(LocalFile.at(tmp_path / "noise.mp4"), 0, 2), np.empty((3, 48, width), np.uint8)

    with closing(FrameFinder(tmp_path)) as finder:
        finder.pictures(clip, [1])[0].write_planes(planes)

    assert np.array_equal(planes.transpose(1, 2, 0), next(video_pictures(clip, [1])).rgb())


def test_random_frames_need_no_container(source, monkeypatch):
    frames = load(source)
    frames[0]
    monkeypatch.setattr("av.open", lambda *_, **__: pytest.fail("a container was opened"))

    assert shown([frames[70][FRONT], pickle.loads(pickle.dumps(frames))[70][FRONT]]) == [frames[70]["shown"]] * 2


def test_a_damaged_frame_is_named(source):
    [path] = video_files(source)
    packet = packets(path)[10]
    path.write_bytes(path.read_bytes().replace(packet, packet[:6] + b"\xff" * (len(packet) - 6)))
    frames = load(source)

    with pytest.raises(RegraspError, match="frame 10 of this episode cannot be decoded"):
        frames[10]
    assert shown([frames[20][FRONT]]) == [20]
    with pytest.warns(UserWarning, match="left out episode"):
        assert load(source, prepared=True).num_episodes == 3


def test_a_release_gives_the_rows_and_statistics_of_its_export(counted, tmp_path):
    recordings = [
        replace(faults.pause(one, 0, 1), attributes={"session": f"s{n}", "success": True})
        for n, one in enumerate(counted)
    ]
    regrasp.ingest(write_dataset(tmp_path / "source", recordings), license="MIT", workers=1)
    regrasp.add_labels(
        [regrasp.Label(row["id"], {"verdict": "pass"}) for row in regrasp.list_episodes()], into="review"
    )
    regrasp.create_split("main", by="session", test=0.25)
    regrasp.create_release("v1", split="main", trim=True, fps=10, reward="sparse", workers=1)
    regrasp.export("v1", tmp_path / "v1", to="lerobot-v3", workers=1)

    for part in ("train", "test"):
        frames, rows = load(release="v1", part=part), all_rows(tmp_path / "v1" / part)
        [batch] = DataLoader(frames, batch_size=len(frames))
        assert batch.keys() == {*rows.schema.names, FRONT, "task"}
        for name in rows.schema.names:
            np.testing.assert_allclose(batch[name], column(rows, name), rtol=1e-6, err_msg=name)
        assert shown(batch[FRONT]) == batch["shown"].tolist()
        stats = read_json(tmp_path / "v1" / part / "meta/stats.json")
        for key in ("mean", "std", "q01"):
            np.testing.assert_allclose(frames.meta.stats[ACTION][key], stats[ACTION][key], atol=1e-6)


def test_ranks_share_an_epoch_without_repeats_and_resume_within_it(source):
    frames = load(source)
    samplers = [frames.sampler(seed=3, rank=rank, world_size=3) for rank in range(3)]
    first, second = ([list(sampler) for sampler in samplers] for _ in range(2))
    resumed = frames.sampler(seed=3, rank=1, world_size=3)
    resumed.resume(len(resumed) + 7)
    resumed.set_epoch(1)
    restored = frames.sampler(seed=3, rank=1, world_size=3)
    begun = list(islice(resumed, 5))
    restored.load_state_dict(resumed.state_dict())

    assert {len(own) for own in first} == {len(frames) // 3}
    assert len({index for own in first for index in own}) == len(frames) // 3 * 3
    assert first != second and first[0] != sorted(first[0])
    assert begun + list(restored) == second[1][7:]
    assert not set(frames.sampler(drop_last_frames=2)) & set(frames.meta.episodes["dataset_to_index"] - 2)


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_peek_costs_no_frames_and_resuming_counts_each_epochs_batches(source, drop_last):
    frames = load(source, features="action")

    def passes(sampler, count):
        batches = frames.batches(7, sampler=sampler, workers=1, drop_last=drop_last)
        return [batch["index"].tolist() for _ in range(count) for batch in batches]

    whole, resumed, peeked = passes(frames.sampler(), 3), frames.sampler(), frames.sampler()
    resumed.resume(steps := 2 * len(whole) // 3 + 2, 7, drop_last=drop_last)
    next(iter(peeked))

    assert len(frames) % 7
    assert passes(resumed, 1) == whole[steps:]
    assert sorted(peeked) == list(range(len(frames)))


def test_a_killed_loaders_scratch_goes_and_pictures_in_memory_are_spilled(counted, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (dead := tmp_path / "regrasp-loader-dead").mkdir()
    (dead / "owned").touch()
    pictures = [b"one", b"", b"three"]
    rows = EpisodeRows("e", 1, {}, {"task": ["t"]}, {FRONT: Footage(pictures)}, {})

    living, other = FrameTable([rows, rows], 0), FrameTable([rows], 0)

    assert (dead.exists(), living.scratch.exists(), other.scratch.exists()) == (False, True, True)
    assert b"three" not in (sent := pickle.dumps(living))
    assert list(pickle.loads(sent).footage[1][FRONT].frames) == pictures


def test_sources_are_mixed_by_weight(counted, tmp_path):
    folders = [write_dataset(tmp_path / str(n), [counted[n]]) for n in range(3)]
    frames = load(dict(zip(folders, (1, 3, 0), strict=True)))
    lengths = frames.meta.episodes["length"]

    order = list(frames.sampler())

    counts = Counter(int(frames[index]["shown"]) // 100 for index in order)
    assert counts.keys() == {0, 1}
    assert (counts[1] / lengths[1]) / (counts[0] / lengths[0]) == pytest.approx(3, rel=0.1)
    assert max(Counter(index for index in order if index < lengths[0]).values()) == 1


def test_transitions_end_at_success_but_not_at_a_time_out(counted, tmp_path):
    def ended(recording, is_truncated):
        last = np.arange(6) == 5
        own = {"next.reward": np.arange(6, dtype=np.float32), "next.done": last, "next.truncated": last & is_truncated}
        recording = recording.take(np.arange(6))
        return replace(recording, signals={**recording.signals, **own})

    frames = load(write_dataset(tmp_path / "source", [ended(counted[0], False), ended(counted[1], True)]))
    transitions = frames.transitions(steps=2, discount=0.5)
    [batch] = DataLoader(transitions, batch_size=99)

    assert shown(batch["state"][FRONT]) == [0, 1, 2, 3, 4, 5, 100, 101, 102, 103]
    assert shown(batch["next_state"][FRONT]) == [2, 3, 4, 5, 5, 5, 102, 103, 104, 105]
    assert batch["reward"].tolist() == [0.5, 2, 3.5, 5, 6.5, 5, 0.5, 2, 3.5, 5]
    assert batch["discount"].tolist() == [0.25] * 4 + [0] * 2 + [0.25] * 4
    assert batch["done"].nonzero().ravel().tolist() == [4, 5]
    assert batch["truncated"].nonzero().ravel().tolist() == [9]
    assert batch["action_is_pad"].nonzero().tolist() == [[5, 1]]
    assert sorted(transitions.sampler()) == list(range(10))
    with pytest.raises(RegraspError, match="missing in 1 episode"):
        load([tmp_path / "source", write_dataset(tmp_path / "unpaid", counted[2:3])]).transitions()


def test_prepared_frames_are_made_once_are_safe_to_delete_and_go_with_a_purge(source, run, monkeypatch):
    regrasp.ingest(source, workers=1)
    plain, prepared = (load(source, size="48x48", prepared=own, return_uint8=False) for own in (False, True))
    files = {path: path.stat().st_mtime_ns for path in cache_folder().rglob("frames-*")}
    load(source, size="48x48", prepared=True)

    assert len(files) == 4 and files == {path: path.stat().st_mtime_ns for path in files}
    assert plain[5][FRONT].shape == (3, 48, 48) and 0.5 < plain[5][FRONT].max() <= 1
    assert torch.equal(plain[40][FRONT], prepared[40][FRONT])
    run("purge", "-e", "0", "--reason", "consent", "--yes")
    assert sum(path.exists() for path in files) == 3
    assert torch.equal(plain[5][FRONT], prepared[5][FRONT])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_a_bucket_through_a_cache_of_bounded_size(start, s3, prefix, source):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    for path in filter(lambda path: path.is_file(), source.rglob("*")):
        key = f"{prefix.rpartition('/')[2]}/{path.relative_to(source).as_posix()}"
        s3.client().put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
    frames = load(prefix)
    s3.requests.clear()

    workers = {"num_workers": 1, "multiprocessing_context": start, "timeout": 300}
    batches = list(DataLoader(frames, 16, sampler=frames.sampler(), **workers))

    assert sorted(index for batch in batches for index in batch["index"].tolist()) == list(range(len(frames)))
    assert all(shown(batch[FRONT]) == batch["shown"].tolist() for batch in batches)
    assert len(s3.requests) <= 2


def test_the_cache_of_blocks_keeps_to_its_size(s3, prefix, tmp_path, monkeypatch):
    from regrasp.files.s3 import S3Address, S3File

    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    content, address = np.random.default_rng(0).bytes(20_500), S3Address.parse(f"{prefix}/file")
    address.put(content, overwrite=True)
    file = blocks.BlockCache(tmp_path / "blocks", 5500).over(S3File.at(address))

    with file.open() as stream:
        assert stream.read() == content
        stream.seek(1500)
        assert stream.read(2000) == content[1500:3500]
    assert 3000 < sum(path.stat().st_size for path in (tmp_path / "blocks").glob("*/*")) <= 5500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta_timestamps": {"acton": [0]}}, "action"),
        ({"delta_timestamps": {ACTION: [0, 0.07]}}, "multiples of 1/20 s"),
        ({"delta_timestamps": {ACTION: ["soon"]}}, "multiples of 1/20 s"),
        ({"delta_timestamps": [0]}, "offsets by stream"),
        ({"size": 224}, "the width and the height"),
        ({"cache_gb": -1}, "0 or more"),
        ({"release": "v1"}, "either a source or"),
        ({"part": "test"}, "no episode in the part 'test'"),
        ({"advantages": "tags"}, "need a release"),
        ({"size": "1024x1024", "prepared": True}, "at most 512"),
    ],
)
def test_what_cannot_be_loaded_says_why(options, message, source):
    with pytest.raises(RegraspError, match=message):
        load(source, **options)
