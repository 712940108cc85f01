"""Real samples whose format's library needs an environment of its own, against what that library reads."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    checks,
    column,
    data_files,
    edit_info,
    edit_table,
    episode_rows,
    open_one,
    read_json,
    real_sample,
    with_column,
)

import regrasp
from regrasp.formats.lerobot import layout
from regrasp.video.decode import pictures

pytestmark = pytest.mark.interop

SCRIPT = Path(__file__).with_name("with_own_library.py")


def features(folder):
    return read_json(folder / "meta/info.json")["features"]


def without_absent_cameras(folder):
    held = {part for path in folder.rglob("*.mp4") for part in path.parts}
    edit_info(folder, features={n: f for n, f in features(folder).items() if f["dtype"] != "video" or n in held})


def with_true_totals(folder):
    rows = episode_rows(folder)
    edit_info(folder, total_episodes=len(rows), total_frames=sum(row["length"] for row in rows))


def with_usual_v2_paths(folder):
    edit_info(folder, data_path=layout.DATA_V2, video_path=layout.VIDEO_V2)


def with_even_times(folder):
    fps = read_json(folder / "meta/info.json")["fps"]
    for path in data_files(folder):
        edit_table(path, lambda rows: with_column(rows, "timestamp", np.arange(len(rows), dtype=np.float32) / fps))


def with_typed_images(folder):
    [name] = [name for name, feature in features(folder).items() if feature["dtype"] == "image"]
    typed = {"huggingface": json.dumps({"info": {"features": {name: {"_type": "Image"}}}})}
    for path in data_files(folder):
        rows = pq.read_table(path)
        images = [{"bytes": content, "path": ""} for content in rows[name].to_pylist()]
        pq.write_table(with_column(rows, name, images).replace_schema_metadata(typed), path)


def with_task_index(folder):
    tasks = pq.read_table(folder / "meta/tasks.parquet")
    columns = [{"name": name, "pandas_type": "object", "numpy_type": "object"} for name in tasks.column_names]
    pandas = json.dumps({"index_columns": ["task"], "columns": [{**one, "metadata": None} for one in columns]})
    pq.write_table(tasks.replace_schema_metadata({"pandas": pandas}), folder / "meta/tasks.parquet")
    edit_info(folder, total_tasks=len(tasks))


def with_usual_v3_metadata(folder):
    """For a dataset of one episode. Each column of numbers is declared as it is stored."""
    [data], info = data_files(folder), read_json(folder / "meta/info.json")
    rows = pq.read_table(data)
    rows = rows.select([field.name for field in rows.schema if field.type != pa.string()])
    if "task_index" not in rows.column_names:
        rows = with_column(rows, "task_index", [0] * len(rows))
    pq.write_table(rows, data)
    declared = {name: feature for name, feature in info["features"].items() if feature["dtype"] == "video"}
    listed = {"episode_index": 0, "length": len(rows), "dataset_from_index": 0, "dataset_to_index": len(rows)}
    listed |= {
        f"videos/{name}/{key}": 0 for name in declared for key in ("chunk_index", "file_index", "from_timestamp")
    }
    for name in rows.column_names:
        dtype = getattr(rows[name].type, "value_type", rows[name].type).to_pandas_dtype()
        declared[name] = {"dtype": np.dtype(dtype).name, "shape": [column(rows, name)[0].size], "names": None}
    edit_info(folder, features=declared, video_path=layout.VIDEO_V3)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist([listed]), folder / "meta/episodes/chunk-000/file-000.parquet")
    with_task_index(folder)


# By release, each dataset with the mends without which lerobot refuses or misreads it, by our findings.
ABSENT = {"missing_camera": without_absent_cameras}
LEROBOT = {
    "0.7.1": {
        "lerobot/g1_bottle_v30": {},
        "lerobot-odd/agibot_no_video": ABSENT,
        "lerobot-odd/droid_one_episode": {**ABSENT, "missing_metadata": with_usual_v3_metadata},
        "lerobot-odd/reachy2_wrong_totals": {**ABSENT, "wrong_totals": with_true_totals},
        "lerobot-odd/cr5_handmade_v3": {**ABSENT, "split_columns": with_usual_v3_metadata},
        "lerobot-odd/so101_bimanual_no_video": ABSENT,
        "github/r1-project/output copy": {"task_table": with_task_index},
        "github/Robothon_Final/data/pick_place": ABSENT,
        "github/ycn_hilserl_sim/ycn_records_gamepad": {},
        "github/lerobot_data_convert_test_isaacsim/lerobot_hf_rm75_demo_v2": {},
    },
    "0.3.3": {
        "lerobot/g1_bottle_v21": {},
        "lerobot/cr5_banana_v21": {"uneven_clock": with_even_times},
        "lerobot-odd/gr00t_v20": {**ABSENT, "path_template": with_usual_v2_paths, "video_offsets": with_even_times},
        "lerobot-odd/images_in_parquet": {"wrong_features": with_typed_images},
    },
}
WITHOUT_DATA = {"0.7.1": "lerobot-odd/so101_meta_only", "0.3.3": "lerobot-odd/so101_lfs_pointers"}


def copy_of(source, copy):
    """The libraries may write where they read."""
    shutil.copytree(source, copy, copy_function=shutil.copyfile)
    for folder in (copy, *copy.rglob("*/")):
        folder.chmod(0o755)
    return copy


def read_with(lerobot, environment, library, folders, out):
    lerobot(environment, SCRIPT, library, out, *folders)
    return {Path(folder): read for folder, read in pickle.loads(out.read_bytes()).items()}


@pytest.fixture(scope="module")
def by_lerobot(request, lerobot, real_data, tmp_path_factory):
    """By name and whether it was mended. One process reads them all, because lerobot is slow to start."""
    release, home, copies = request.param, tmp_path_factory.mktemp("copies"), {}
    for name, mends in {**LEROBOT[release], WITHOUT_DATA[release]: {}}.items():
        for is_mended in {False, bool(mends)} if (real_data / name).exists() else ():
            copies[name, is_mended] = copy = copy_of(real_data / name, home / str(len(copies)))
            for mend in mends.values() if is_mended else ():
                mend(copy)
    read = read_with(lerobot, release, "lerobot", copies.values(), home / "read")
    return {key: read[copy] for key, copy in copies.items()}


def values_of(episode, name):
    """A column for each channel, such as `action.gripper`, is read as one stream."""
    if name in episode.streams:
        return episode.streams[name].values
    whole, _, channel = name.rpartition(".")
    return episode.streams[whole].values[:, episode.streams[whole].spec.channels.index(channel)]


def assert_same_episodes(dataset, read):
    assert not isinstance(read, str), read
    for position, (ref, expected) in enumerate(zip(dataset.episodes, read, strict=True)):
        episode = ref.load()
        assert ref.source_index == expected.get("number", position)
        tasks = episode.streams["task"].values.to_pylist() if "task" in episode.streams else [episode.manifest.task]
        assert {row: tasks[row] for row in expected["tasks"]} == expected["tasks"]
        for name, value in expected.get("fields", {}).items():
            assert episode.manifest.attributes[name] == (value.decode() if isinstance(value, bytes) else value), name
        for name, rows in expected["arrays"].items():
            if "image" in name and name not in episode.streams:  # Bridge fills a camera that it lacks with one picture.
                assert len(set(rows)) == 1, name
            elif "image" in name and isinstance(rows, np.ndarray):
                np.testing.assert_array_equal([picture.rgb() for picture in pictures(episode.streams[name])], rows)
            elif "image" in name:
                assert list(episode.streams[name].frames) == rows, name
            elif isinstance(rows[0], bytes):
                assert values_of(episode, name).to_pylist() == [text.decode() for text in rows], name
            else:
                found = values_of(episode, name)
                assert len(found) == len(rows), name
                np.testing.assert_array_equal(found.ravel(), np.ravel(rows), name)
        for name, frames in expected.get("pictures", {}).items():
            for picture, rgb in zip(pictures(episode.streams[name], list(frames)), frames.values(), strict=True):
                np.testing.assert_array_equal(picture.rgb(), rgb, name)
        for name, times_s in expected.get("times_s", {}).items():  # Times steady to 0.5 ms are made exactly so.
            found_s = episode.streams[name].times_s + episode.manifest.start_ns / 1e9
            np.testing.assert_allclose(found_s, times_s, rtol=0, atol=5.1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("by_lerobot", "name", "mends"),
    [pytest.param(release, *one, id=one[0]) for release in LEROBOT for one in LEROBOT[release].items()],
    indirect=["by_lerobot"],
    scope="module",
)
def test_lerobot_reads_the_same_episodes_once_the_faults_that_we_name_are_mended(by_lerobot, name, mends, real_data):
    source = real_sample(real_data, name)

    assert_same_episodes(open_one(source), by_lerobot[name, bool(mends)])

    if mends:
        assert mends.keys() <= set(checks(regrasp.check(source, video=False, workers=1)))
        with pytest.raises(AssertionError):
            assert_same_episodes(open_one(source), by_lerobot[name, False])


@pytest.mark.parametrize(("by_lerobot", "name"), WITHOUT_DATA.items(), indirect=["by_lerobot"], scope="module")
def test_what_we_refuse_lerobot_refuses_too(by_lerobot, name, real_data):
    with pytest.raises(regrasp.RegraspError):
        open_one(real_data / name)

    assert isinstance(by_lerobot[name, False], str)


@pytest.mark.parametrize(
    ("library", "name"), [("tfds", "rlds/rlds-octo-bridge/bridge_dataset/1.0.0"), ("openarm", "folders/openarm")]
)
def test_other_libraries_read_the_same_episodes(library, name, lerobot, real_data, tmp_path):
    copy = copy_of(real_data / name, tmp_path / "copy")

    read = read_with(lerobot, "others", library, [copy], tmp_path / "read")

    assert_same_episodes(open_one(real_data / name), read[copy])
