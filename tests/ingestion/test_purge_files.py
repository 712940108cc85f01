"""A purge takes its episode out of every kind of shared file, or says that it cannot."""

import json
import shutil
import zipfile
from datetime import timedelta

import h5py
import numpy as np
import pytest
import zarr
from recorders import STEPS, rlds, robot_messages, state, tf_example, tf_record, write_mcap
from store.helpers import column, digests, files_holding, files_in

import regrasp
from regrasp.formats.side_files import text_without
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.sim.faults import excerpt
from regrasp.store.purging import Purge, find_reach
from regrasp.store.store import Store
from regrasp.workflows.archive import archive_episodes
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.ingest import ingest
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes
from regrasp.workflows.verify import verify_store

FOUR = range(4)


def hdf5(folder, names=("demo_0", "demo_1", "demo_2", "demo_3")):
    folder.mkdir()
    with h5py.File(folder / "demos.hdf5", "w") as file:
        file.create_group("data").attrs["fps"] = 20
        for n, name in enumerate(names):
            group = file["data"].create_group(name)
            group["actions"], group["obs/joint_pos"], group.attrs["note"] = state(n) + 0.5, state(n), f"MARK{n}"
        file["mask/train"] = np.array(names, "S")
    return folder


def shards(folder, declared=True):
    rlds(folder)
    (folder / "made-train.tfrecord-00000-of-00001").unlink()
    for shard, numbers in enumerate([(0, 1), (2, 3)]):
        steps = [
            {
                "steps/observation/state": state(n),
                "steps/action": state(n) + 0.5,
                "steps/is_first": np.zeros(STEPS, int),
            }
            | {"episode_metadata/note": [b"MARK%d" % n]}
            for n in numbers
        ]
        (folder / f"made-train.tfrecord-0000{shard}-of-00002").write_bytes(
            b"".join(tf_record(tf_example(one)) for one in steps)
        )
    splits = [{"name": "train", "shardLengths": ["2", "2"]}] if declared else []
    (folder / "dataset_info.json").write_text(json.dumps({"splits": splits}))
    return folder


def buffer(folder, version=2, zipped=False):
    root = zarr.open_group(folder / "buffer.zarr", mode="w", zarr_format=version)
    values = np.concatenate([state(n) for n in FOUR])
    root.create_array("meta/episode_ends", data=STEPS * np.arange(1, 5))
    root.create_array("meta/badge", data=np.array([b"MARK%d   " % n for n in FOUR]).view("<i8"), compressors=None)
    for name, rows in (("state", values), ("action", values + 0.5)):
        root.create_array(f"data/{name}", data=rows, chunks=(STEPS + 7, 3), compressors=None)
    if zipped:
        shutil.make_archive(folder / "zipped/buffer.zarr", "zip", folder / "buffer.zarr")
    return folder / ("zipped" if zipped else "buffer.zarr")


def raw_bytes(store):
    files = files_in(store / "raw")
    archives = [zipfile.ZipFile(path) for path in files if zipfile.is_zipfile(path)]
    return b"".join(
        [*(path.read_bytes() for path in files), *(z.read(name) for z in archives for name in z.namelist())]
    )


def held_in_raw(store):
    content = raw_bytes(store)
    marked = [n for n in FOUR if b"MARK%d" % n in content]
    assert marked == [n for n in FOUR if state(n)[1].tobytes() in content]
    return marked


SOURCES = {
    "hdf5": hdf5,
    "hdf5 numbered by position": lambda folder: hdf5(folder, ("run1a", "run1b", "run2a", "run2b")),
    "rlds": shards,
    "zarr v2": buffer,
    "zarr v3": lambda folder: buffer(folder, 3),
    "zarr zip": lambda folder: buffer(folder, zipped=True),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_shared_file_is_written_again_and_the_neighbours_can_be_rebuilt(name, store, tmp_path):
    source = SOURCES[name](tmp_path / "source")
    ids = ingest(source, source_fps=20).added

    for number, left in ((1, [0, 2, 3]), (0, [2, 3]), (3, [2])):
        result = purge_episodes("test", episodes=[ids[number]])

        rebuilt = rebuild_episodes(workers=1)
        assert held_in_raw(store) == left and not result.without_raw
        assert (rebuilt.unchanged, rebuilt.skipped) == (len(left), [])
        assert not verify_store(full=True).damage
    assert len(ingest(source, source_fps=20, rescan=True).blocked) == 3 and held_in_raw(store) == [2]


def test_a_rebuild_never_takes_an_episode_for_the_one_that_moved_into_its_place(store, tmp_path):
    source = shards(tmp_path / "source", declared=False)
    first, second = sorted(source.glob("*.tfrecord*"))
    records = first.read_bytes()
    first.write_bytes(records[: len(records) // 2])
    second.write_bytes(records[len(records) // 2 :] + second.read_bytes())
    ids = ingest(source, source_fps=20).added
    purge_episodes("test", episodes=[0])

    assert rebuild_episodes(workers=1).superseded == {} and column("id") == ids[1:]


def test_an_archived_shared_file_is_replaced_too(store, tmp_path):
    ingest(hdf5(tmp_path / "source"))
    archive_episodes(str(tmp_path / "cold"), where="true")

    purge_episodes("test", episodes=[1])

    assert files_holding(tmp_path / "cold", b"MARK") == [] and held_in_raw(store) == [0, 2, 3]
    assert not verify_store(full=True, archive=True).damage


def test_a_purged_episode_stays_out_of_a_file_that_has_grown(store, tmp_path):
    ingest(hdf5(tmp_path / "first", ("demo_0", "demo_1")))
    purge_episodes("test", episodes=[1])

    result = ingest(hdf5(tmp_path / "grown"))

    assert (len(result.blocked), len(result.added), held_in_raw(store)) == (1, 2, [0, 2, 3])
    assert rebuild_episodes(workers=1).unchanged == 3


@pytest.fixture
def bag(tmp_path):
    """Two episodes in one recording, with a pause between them."""
    messages = [one for n in (0, 1) for one in robot_messages(n, start_ns=(1 + 10 * n) * 10**9)]
    write_mcap(tmp_path / "source/long.mcap", messages)
    return tmp_path / "source"


def test_a_bag_that_was_cut_into_episodes_goes_only_on_request(bag, store, run):
    ids = ingest(bag, cut="gap:2").added
    before = digests(store)

    for option in ("--yes", "--dry-run"):
        refused = run("purge", "-e", "0", "--reason", "test", option)
        assert refused.status == 2 and all(part in refused.err for part in ("long.mcap", "(1", "--drop-shared"))
    assert digests(store) == before

    done = run("purge", "-e", "0", "--reason", "test", "--yes", "--drop-shared", "--json").json
    ingest(bag, cut="gap:2", rescan=True)

    verified = verify_store(full=True)
    assert done["without_raw"] == verified.without_raw == column("id") == ids[1:] and not verified.damage
    assert files_in(store, "*.mcap") == [] and len(regrasp.load_episode(ids[1]).lead) == STEPS


def test_a_new_episode_is_not_taken_in_with_a_bag_that_holds_a_purged_one(bag, store):
    write_mcap(bag.with_name("first") / "one.mcap", list(robot_messages(0, start_ns=10**9)))
    purge_episodes("test", episodes=ingest(bag.with_name("first"), cut="gap:2").added)

    result = ingest(bag, cut="gap:2")

    assert len(result.blocked) == 1 and "--link" in result.skipped[0].reason and files_in(store, "*.mcap") == []


@pytest.mark.parametrize(("name", "harmed"), [("hdf5", [0, 2, 3]), ("zarr v2", [0, 2])])
def test_verify_names_episodes_whose_raw_data_is_gone_and_an_ingest_brings_it_back(name, harmed, store, tmp_path):
    source = SOURCES[name](tmp_path / "source")
    ids = ingest(source).added
    snapshot = Store.open().snapshot()
    [gone] = [{file["sha256"] for file in row["files"]} for row in snapshot.rows("arrivals", episode=[ids[1]])]

    def purge_as_the_first_release_did(change):
        purge = Purge(Store.open(), change, {ids[1]}, find_reach(snapshot, [ids[1]]), tmp_path)
        purge._rewrite_packs()

        def without_shared_files(row):
            files = [file for file in row["files"] if file["sha256"] not in gone]
            return None if row["episode"] == ids[1] else {**row, "files": files}

        purge._edit("arrivals", {row["commit"] for row in snapshot.rows("arrivals")}, without_shared_files)
        purge._drop_raw(set(), set())
        change.add_document("purge", "purges", {"reason": "test", "author": "tester", "releases": [], "runs": []})
        change.rows["tombstones"] = [
            {**row, "episode": ids[1], "origins": []} for row in snapshot.rows("episodes")[1:2]
        ]

    Store.open().commit("purge", purge_as_the_first_release_did)
    collect_garbage(grace=timedelta(0))

    assert verify_store(full=True).affected == sorted(ids[n] for n in harmed)

    ingest(source, rescan=True)

    assert not verify_store(full=True).damage and rebuild_episodes(workers=1).unchanged == 3
    assert state(1)[1].tobytes() not in raw_bytes(store)


def test_arrays_outside_the_episodes_are_named(tmp_path):
    source = hdf5(tmp_path / "source")
    with h5py.File(source / "demos.hdf5", "a") as file:
        file["meta/operators"] = [b"Ada", b"Bo", b"Cy", b"Di"]
    ingest(source)
    ingest(hdf5(tmp_path / "plain"), store=tmp_path / "other")

    assert purge_episodes("test", episodes=[1]).unread == ["source/demos.hdf5"]
    assert purge_episodes("test", episodes=[1], store=tmp_path / "other").unread == []


def rows(template, joiner):
    return joiner.join(template.replace("#", str(n)) for n in FOUR)


UNDERSTOOD = {
    "keyed.json": "{" + rows('"#": {"episode_index": #, "who": "MARK#"}', ", ") + "}",
    "named.json": "{" + rows('"episode_00000#": "MARK#"', ", ") + "}",
    "listed.json": '{"version": 1, "rows": [' + rows('{"episode_index": "#", "who": "MARK#"}', ", ") + "]}",
    "nested.jsonl": rows('{"key": {"episode_index": #}, "text": "MARK#"}', "\n"),
    "semicolons.csv": "\ufeffEpisode Index;who\r\n" + rows('#;"MARK#,\r\nJosé"', "\r\n"),
    "tabs.tsv": "who\tepisode_index\n" + rows("MARK#\t#.0", "\n"),
}
NOT_UNDERSTOOD = {
    "prose.txt": rows("In the take numbered # we saw MARK#.", "\n"),
    "by_number.json": "{" + rows('"#": "MARK#"', ", ") + "}",
    "columns.json": json.dumps({"episode_index": [*FOUR], "who": [f"MARK{n}" for n in FOUR]}),
    "from_one.csv": "episode,who\n" + rows("#,MARK#", "\n"),
    "cut_off.jsonl": rows('{"episode_index": #, "text": "MARK#', "\n"),
    "open_quote.csv": 'episode_index,who\n0,MARK0\n1,"MARK1\n2,MARK2\n3,MARK3\n',
}


@pytest.mark.parametrize(("name", "text"), [*UNDERSTOOD.items(), *NOT_UNDERSTOOD.items()])
def test_a_side_file_loses_only_rows_that_are_surely_the_episodes(name, text):
    left, is_clean = text_without(text.encode(), {1}, name)

    assert is_clean == (name in UNDERSTOOD)
    assert [n for n in FOUR if b"MARK%d" % n in left] == [0, 2, 3] if is_clean else left == text.encode()


def test_side_files_are_cleared_or_named_or_dropped(apart, store, run):
    for name, text in {**UNDERSTOOD, "episode_000001.png": "MARK1", "prose.txt": "SECRET"}.items():
        (apart / "meta" / name).write_bytes(text.encode())
    ingest(apart)

    named = run("purge", "-e", "1", "--reason", "test", "--yes", "--json").json
    assert named["unread"] == ["apart/meta/prose.txt"] and files_holding(store, b"SECRET")
    assert [len(files_holding(store, b"MARK%d" % n)) for n in FOUR] == [len(UNDERSTOOD), 0, *[len(UNDERSTOOD)] * 2]

    dropped = run("purge", "-e", "2", "--reason", "test", "--yes", "--drop-shared")
    assert "apart/meta/prose.txt" in dropped.out and files_holding(store, b"SECRET") == []
    assert rebuild_episodes(workers=1).unchanged == 2 and not verify_store(full=True).damage


def test_a_copy_with_the_same_table_keeps_its_own_rows(short, tmp_path):
    ids = ingest(write_dataset(tmp_path / "first", short[:2])).added
    ingest(write_dataset(tmp_path / "again", short[:2], encoder_options={"crf": "40"}))

    purge_episodes("test", episodes=[ids[0]])

    assert rebuild_episodes(workers=1).unchanged == 3


def test_trimmed_and_resampled_copies_are_named_and_go_on_request(tmp_path, run):
    blind = [record(seed, cameras=[]) for seed in range(3)]
    ids = ingest(write_dataset(tmp_path / "first", blind)).added
    write_dataset(tmp_path / "clips", [excerpt(one, 0.3, 0.9) for one in blind])
    regrasp.convert(tmp_path / "clips", tmp_path / "slow", to="lerobot-v3", fps=15, workers=1)
    copies = ingest(tmp_path / "slow").added

    named = run("purge", "-e", ids[0], "--reason", "test", "--yes")
    assert run(*next(line for line in named.out.splitlines() if "regrasp purge" in line).split()[1:]).status == 0
    purge_episodes("test", episodes=[ids[1]], look_alikes=True)

    assert column("id") == [ids[2], copies[2]]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_without_a_terminal_a_purge_needs_yes(options, ids, run):
    outcome = run("purge", "-e", "0", "--reason", "test", *options)

    assert outcome.status == 2 and "--yes" in outcome.err and column("id") == ids
