"""What every reader promises. Each source holds the same two episodes."""

import pickle
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from recorders import RATE_HZ, SOURCES, STEPS, frames, state
from support import all_rows, column, frames_as_lerobot_finds_them, number_shown, open_one, read_json, snapshot

import regrasp
from regrasp.engine.caches import clear_caches
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.model.stream import Role
from regrasp.sim.arm_dataset import FRONT, ArmRecording, write_dataset
from regrasp.video.decode import pictures
from regrasp.video.identity import episode_id
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes

NUMBERS = [100 * episode + step for episode in (0, 1) for step in range(STEPS)]
STATES = np.concatenate([state(0), state(1)])
ONE_OF_EACH = ["aloha", "robomimic", "zarr v2", "zarr zip", "rlds", "mcap h264", "sqlite zstd file", "ros1"]


def lerobot(folder):
    signals = [{"observation.state": state(e), "action": state(e) + 0.5} for e in (0, 1)]
    times_s = np.arange(STEPS) / RATE_HZ
    return write_dataset(folder, [ArmRecording(RATE_HZ, times_s, signals[e], {FRONT: frames(e)}) for e in (0, 1)])


def own_mcap(folder):
    regrasp.convert(lerobot(folder / "lerobot"), folder / "mcap", to="mcap", workers=1)
    return folder / "mcap"


ALL = {**SOURCES, "lerobot": lerobot, "own mcap": own_mcap}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    known = {}

    def source(name):
        if name not in known:
            known[name] = ALL[name](tmp_path_factory.mktemp("source"))
        return known[name]

    yield source
    clear_caches()


def assert_is_episode(episode, number):
    np.testing.assert_array_equal(episode.signals(Role.STATE)[0].values, state(number))
    np.testing.assert_array_equal(episode.signals(Role.ACTION)[0].values, state(number) + 0.5)
    [camera] = episode.cameras
    assert [number_shown(p.rgb()) for p in pictures(camera)] == NUMBERS[number * STEPS :][:STEPS]


@pytest.mark.parametrize("name", ALL)
def test_episodes_hold_what_was_recorded_as_their_dataset_describes_it(name, made):
    before = snapshot(made(name))

    dataset = open_one(made(name))

    assert [ref.source_index for ref in dataset.episodes] == [0, 1]
    for number, ref in enumerate(dataset.episodes):
        episode = pickle.loads(pickle.dumps(ref)).load()
        assert_is_episode(episode, number)
        assert episode.findings == ()
        assert episode.manifest.rate_is_assumed == dataset.rate_is_assumed == name.startswith(("aloha", "zarr", "rlds"))
        assert dataset.rate_is_assumed or episode.manifest.rate_hz == RATE_HZ
        for key, stream in episode.streams.items():
            assert (stream.spec.name, stream.spec.shape, stream.times_ns.dtype) == (
                key,
                dataset.streams[key].shape,
                np.int64,
            )
            assert stream.times_ns[0] == 0 and np.all(np.diff(stream.times_ns) > 0)
    assert snapshot(made(name)) == before


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_ids_do_not_depend_on_the_place(name, made, tmp_path):
    moved = shutil.copytree(made(name), tmp_path / "elsewhere")

    here, there = ([episode_id(ref.load()) for ref in open_one(place).episodes] for place in (made(name), moved))

    assert here == there and len(set(here)) == 2


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "aloha jpeg", "own mcap"])
def test_a_copy_has_the_values_and_frames_under_lerobots_names(name, made, tmp_path):
    result = regrasp.convert(made(name), tmp_path / "copy", to="lerobot-v3", source_fps=RATE_HZ, workers=1)

    rows, info = all_rows(tmp_path / "copy"), read_json(tmp_path / "copy/meta/info.json")
    [camera] = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
    assert (info["fps"], result.left_out, camera.startswith("observation.images.")) == (RATE_HZ, [], True)
    np.testing.assert_array_equal(column(rows, "observation.state"), STATES)
    np.testing.assert_array_equal(column(rows, "action"), STATES + 0.5)
    assert list(map(number_shown, frames_as_lerobot_finds_them(tmp_path / "copy", camera))) == NUMBERS


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_store_keeps_checks_rebuilds_and_purges_them(name, made, tmp_path, monkeypatch):
    monkeypatch.setattr("regrasp.store.zipped.MOST_PACKED_BYTES", 1000)
    source, store = shutil.copytree(made(name), tmp_path / "source"), tmp_path / "store"
    ids = [episode.id for episode in regrasp.check(source, workers=1).episodes]

    assert regrasp.ingest(source, store=store).added == ids
    assert regrasp.ingest(source, store=store).commits == []
    shutil.rmtree(source)

    assert [episode.id for episode in regrasp.check(store, workers=1).episodes] == ids
    assert rebuild_episodes(store=store).unchanged == 2
    purge_episodes("asked", store=store, episodes=[ids[0]])
    rebuilt = rebuild_episodes(store=store)
    assert rebuilt.unchanged == 1
    assert_is_episode(regrasp.load_episode(ids[1], store=store), 1)
    assert not regrasp.verify_store(store=store, full=True).damage
    assert not any(state(0)[1:3].tobytes() in path.read_bytes() for path in store.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_an_mcap_copy_reads_back_as_the_same_episodes(name, made, tmp_path):
    result = regrasp.convert(made(name), tmp_path / "copy", to="mcap", source_fps=RATE_HZ, workers=1)

    for ref, original, written in zip(
        open_one(tmp_path / "copy").episodes, open_one(made(name)).episodes, result.written, strict=True
    ):
        copy, source = ref.load(), original.load()
        assert_is_episode(copy, ref.source_index)
        assert episode_id(copy) == written.id == episode_id(source)
        assert [stream.spec for stream in copy.streams.values()] == [stream.spec for stream in source.streams.values()]
        assert replace(copy.manifest, attributes={}, rate_hz=0, rate_is_assumed=False) == replace(
            source.manifest, attributes={}, rate_hz=0, rate_is_assumed=False
        )


@pytest.mark.parametrize("name", [name for name in ALL if name != "lerobot"])
def test_damage_anywhere_is_a_finding_or_a_refusal_and_never_a_crash(name, made, tmp_path):
    random, source = np.random.default_rng(0), shutil.copytree(made(name), tmp_path / "source")
    paths = sorted(path for path in source.rglob("*") if path.is_file())
    for _ in range(6 if "zarr" in name else 20):
        path = paths[random.integers(len(paths))]
        whole = path.read_bytes()
        content = bytearray(whole[: random.integers(len(whole))] if random.random() < 0.3 else whole)
        for at in random.integers(len(content), size=random.integers(1, 6)) if content else ():
            content[at if random.random() < 0.5 else at % 1500] = random.integers(256)
        path.write_bytes(content)
        with suppress(regrasp.RegraspError):
            for dataset in open_datasets(open_folder(str(source))):
                for ref in dataset.episodes:
                    episode_id(ref.load())
        clear_caches()
        path.write_bytes(whole)
    assert_is_episode(open_one(source).episodes[0].load(), 0)
