"""Episodes that each have a folder or a Zarr of their own are one dataset."""

import shutil

import numpy as np
import pytest
import zarr
from array_support import ACTIONS, STATES, assert_holds, loaded
from loose_support import columns, grow, video, write
from support import open_one

import regrasp
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.formats.zarr.reader import _divided
from regrasp.video.identity import episode_id
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes

PLACES = [
    "id_{}/data/trajectory.h5",
    "id_{}/raw/data/trajectory.h5",
    "id_{}/log/steps.parquet",
    "episode_{}.zarr",
    "episode_{}.zarr.zip",
    "id_{}/data.zarr",
    "id_{}/data.zarr.zip",
]


def save_zarr(path, arrays):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, values in arrays.items():
        group[name] = values


def save_episodes(folder, place, rows=None):
    paths = [folder / place.format(n) for n in range(3)]
    for n, path in enumerate(paths):
        arrays = {name: values[:rows] for name, values in columns(n).items()}
        if path.suffix == ".zip":
            save_zarr(plain := path.with_suffix(""), arrays)
            shutil.make_archive(str(plain), "zip", plain)
            shutil.rmtree(plain)
        else:
            (save_zarr if path.suffix == ".zarr" else write)(path, arrays)
    return paths


@pytest.mark.parametrize("place", PLACES)
def test_they_are_one_dataset_and_keep_the_ids_that_they_have_alone(place, tmp_path):
    paths = save_episodes(tmp_path, place)

    episodes = loaded(tmp_path)

    assert_holds(episodes, STATES, ACTIONS)
    assert [episode_id(episode) for episode in episodes] == [episode_id(loaded(path)[0]) for path in paths]


@pytest.mark.parametrize("place", ["id_{}/data/trajectory.h5", "episode_{}.zarr"])
def test_a_store_purges_one_and_rebuilds_the_others(place, tmp_path):
    save_episodes(tmp_path / "source", place, rows=16)
    regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1)

    purge_episodes("asked", store=tmp_path / "store", episodes=["1"])
    result = rebuild_episodes(store=tmp_path / "store", workers=1)

    assert (result.unchanged, result.skipped) == (2, [])


def test_a_damaged_zarr_is_a_lost_episode_of_its_peers(tmp_path):
    (save_episodes(tmp_path, "episode_{}.zarr")[1] / "action/.zarray").write_text("{")

    with pytest.raises(regrasp.DamagedFileError, match=r"episode_1\.zarr"):
        open_one(tmp_path).episodes[1].load()


def test_buffers_of_many_episodes_stay_datasets(tmp_path):
    for name in ("a.zarr", "b.zarr"):
        save_zarr(tmp_path / name, {"data/action": ACTIONS[0], "meta/episode_ends": np.array([10, 20])})

    assert [(d.name, len(d.episodes)) for d in open_datasets(open_folder(str(tmp_path)))] == [
        ("a.zarr", 2),
        ("b.zarr", 2),
    ]


def test_a_document_beside_the_inner_folder_is_the_episodes_own(tmp_path):
    grow(tmp_path, lambda n: {f"id_{n}/log/steps.parquet": columns(n), f"id_{n}/meta.json": {"task": f"task {n}"}})

    assert [episode.manifest.task for episode in loaded(tmp_path)] == ["task 0", "task 1", "task 2"]


@pytest.mark.parametrize("table", ["episode_{}.parquet", "episode_{}.h5", "data/episode_{}.parquet"])
def test_a_video_of_no_episode_is_named(table, tmp_path):
    grow(tmp_path, lambda n: {table.format(n): columns(n), **video(f"videos/episode_{n + 7 * (n == 2)}.mp4", n)})

    named = [f.evidence["fields"] for f in open_one(tmp_path).findings if f.check == "unread_fields"]

    assert named == [["videos/episode_9.mp4"]]


@pytest.mark.parametrize("place", ["id_{}/data/trajectory.h5", "episode_{}.zarr"])
def test_episodes_that_arrived_as_a_dataset_each_do_not_arrive_again(place, tmp_path, monkeypatch):
    save_episodes(tmp_path / "source", place)
    with monkeypatch.context() as patch:
        patch.setattr("regrasp.formats.registry._gather_nested", lambda homes: None)
        patch.setattr("regrasp.formats.zarr.reader._contents", _divided)
        first = regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1)

    again = regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1)

    assert (len(first.added), again.known, again.commits) == (3, first.added, [])
    path = tmp_path / "source" / place.format(7)
    (save_zarr if path.suffix == ".zarr" else write)(path, {"state": STATES[0], "action": ACTIONS[0] + 1})
    assert len(regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1).added) == 1
    rebuilt = rebuild_episodes(store=tmp_path / "store", workers=1)
    assert (rebuilt.superseded, rebuilt.skipped) == ({}, [])
