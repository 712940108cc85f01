import shutil
from dataclasses import replace

import h5py
import pytest
import recorders
from store.helpers import add_record, column, doubled_state, use_reader
from support import checks, edit_info, open_one

from regrasp import Label, RegraspError, add_labels, convert, create_release, create_split, export, ingest
from regrasp.catalog.parts import NO_PART, held_out
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.sim.arm_dataset import write_dataset
from regrasp.store import deriving
from regrasp.store.store import Store
from regrasp.workflows.rebuild import rebuild_episodes


def held(split=None):
    return held_out(Store.open().snapshot(), split)


def rlds_with_val(folder):
    shard = recorders.rlds(folder) / "made-train.tfrecord-00000-of-00001"
    records = [{"steps/observation/state": recorders.state(n), "steps/action": recorders.state(n)} for n in range(3)]
    framed = [
        recorders.tf_record(recorders.tf_example(r | {"steps/is_first": recorders.state(0)[:, 0] * 0})) for r in records
    ]
    shard.write_bytes(b"".join(framed[:2]))
    (folder / "made-val.tfrecord-00000-of-00001").write_bytes(framed[2])
    return folder


@pytest.mark.parametrize(
    ("splits", "parts"),
    [
        ({"train": "0:2", "val": "2:3", "test": "3:4"}, {2: "val", 3: "test"}),
        ({"train": "0:2"}, {}),
        ({"Train": ":3", "Test": " 3 : "}, {3: "test"}),
        ({"train": "0:2", "validation": "2:100"}, {2: "validation", 3: "validation"}),
        ({"train": "0:1,2:3", "test": "1:2,3:4"}, {1: "test", 3: "test"}),
        ({"train": [0, 2, 3], "test": [1]}, {1: "test"}),
        ({"train": "[:75%]", "test": "train[75%:]"}, {3: "test"}),
        ({"train": "0:4", "test": "-1:"}, {3: "test"}),
        ({"train": "0:3", "new kitchen": "2:4", "all": "0:4"}, {3: "new_kitchen"}),
        ({"train": "0:4", "test": "4:4"}, {}),
        ("train", {}),
    ],
)
def test_lerobots_splits_are_read_however_they_are_spelt(apart, splits, parts):
    edit_info(apart, splits=splits)

    assert open_one(apart).parts == parts


def test_a_split_that_cannot_be_read_is_named_and_holds_out_what_training_lacks(apart):
    edit_info(apart, splits={"train": "0:3", "test": "the rest"})

    assert open_one(apart).parts == {3: "test"}
    assert "unclear_split" in checks(open_one(apart))


def test_of_robomimics_masks_only_those_for_validation_hold_out(tmp_path):
    folder = recorders.robomimic(tmp_path / "lift", range(4))
    with h5py.File(folder / "demos.hdf5", "a") as file:
        file["mask/train"], file["mask/better"], file["mask/20_percent"] = [b"demo_0"], [b"demo_2"], [b"demo_2"]
        file["mask/better_valid"] = [b"demo_0", b"demo_3"]

    assert open_one(folder).parts == {1: "valid", 3: "valid"}


def test_a_folder_called_test_is_held_out_only_beside_one_called_train(apart, shared, tmp_path):
    ids = ingest(shutil.move(shared, tmp_path / "data/test")).added
    assert held() == {}

    ingest(shutil.move(apart, tmp_path / "data/train"))

    assert held() == dict.fromkeys(ids, "test")
    datasets = open_datasets(open_folder(str(tmp_path / "data")))
    assert {one.name: one.parts for one in datasets} == {"test": dict.fromkeys(range(4), "test"), "train": {}}


@pytest.mark.parametrize("to", ["lerobot-v3", "mcap"])
def test_an_exported_test_part_says_so_wherever_it_is(ids, tmp_path, to, run):
    add_record("split", "main", {"train": ids[:3], "test": ids[3:]})
    run("release", "create", "v1", "--split", "main", "--workers", 1)
    export("v1", tmp_path / "out", to=to, part="test", workers=1)

    assert open_one(tmp_path / "out").parts == {0: "test"}


@pytest.mark.parametrize("trained", [1, 2, 3])
@pytest.mark.parametrize("is_marked", [True, False])
def test_a_copy_of_episode_files_keeps_its_test_part_however_few_a_folder_has(apart, tmp_path, trained, is_marked):
    edit_info(apart, splits={"train": f"0:{trained}", "test": f"{trained}:4"})
    convert(apart, copy := tmp_path / "copy", to="mcap", workers=1)
    if is_marked:
        moved = shutil.copytree(copy / "test", tmp_path / "monday")
        assert [*open_one(moved).parts.values()] == ["test"] * (4 - trained)
        (copy / "test").rename(copy / "tuesday")
    else:
        shutil.rmtree(copy / "test/meta")

    convert(copy, tmp_path / "again", to="lerobot-v3", workers=1)
    ingest(copy, workers=1)

    assert [*open_one(tmp_path / "again").parts.values()] == [*held().values()] == ["test"] * (4 - trained)


@pytest.mark.parametrize("is_old_store", [False, True])
@pytest.mark.parametrize("source", ["lerobot", "cut", "robomimic", "rlds"])
def test_a_store_knows_its_sources_parts(source, is_old_store, apart, tmp_path, monkeypatch, run):
    if is_old_store:
        describe = deriving.describe_dataset
        monkeypatch.setattr(
            deriving, "describe_dataset", lambda d: {k: v for k, v in describe(d).items() if k != "parts"}
        )
    edit_info(apart, splits={"train": "0:3", "test": "3:4"})
    (tmp_path / "times.csv").write_text("recording,start,end\n0,0,1\n3,0,0.5\n3,0.5,1\n")
    folder, options, expected = {
        "lerobot": (apart, {}, [None, None, None, "test"]),
        "cut": (apart, {"cut": tmp_path / "times.csv"}, [None, "test", "test"]),
        "robomimic": (recorders.robomimic(tmp_path / "lift"), {}, [None, "valid"]),
        "rlds": (rlds_with_val(tmp_path / "rlds"), {}, [None, None, "val"]),
    }[source]

    ids = ingest(folder, **options).added

    assert column("source_part") == expected
    assert held() == {episode: part for episode, part in zip(ids, expected, strict=True) if part}
    assert held("none") == {}
    assert expected[-1] in run("ls").out


def test_a_split_that_the_source_gains_is_taken_up_once_and_follows_a_rebuild(ids, apart, monkeypatch):
    edit_info(apart, splits={"train": "0:3", "test": "3:4"})
    ingest(apart)
    commit = Store.open().snapshot().commit
    ingest(apart)
    assert held() == {ids[3]: "test"}
    assert Store.open().snapshot().commit == commit

    use_reader(monkeypatch, doubled_state)
    superseded = rebuild_episodes(workers=1).superseded

    assert held() == {superseded[ids[3]]: "test"}


def test_several_splits_need_a_choice_unless_they_agree(ids):
    add_record("split", "a", {"train": ids[:3], "test": ids[3:]})
    add_record("split", "b", {"train": ids[:3], "test": ids[3:]})
    assert held() == {ids[3]: "test"}

    add_record("split", "b", {"train": ids[:2], "test": ids[2:]})

    with pytest.raises(RegraspError, match=r"a, b.*--split NAME"):
        held()
    assert (held("b@1").keys(), held("b").keys(), held("none")) == ({ids[3]}, {*ids[2:]}, {})


def test_later_episodes_are_held_out_with_their_group_and_bridges_are_in_no_part(short, tmp_path):
    def add(number, session, scene):
        folder = write_dataset(tmp_path / f"d{number}", short[number : number + 1])
        return ingest(folder, context={"session": session, "scene": scene}).added[0]

    places = {add(0, "a", "A"): ("a", "A"), add(1, "b", "B"): ("b", "B")}
    [test], [train] = (create_split("main", "session,scene", test=0.5).parts[part] for part in ("test", "train"))

    joined, bridge = add(2, places[test][0].upper(), "new"), add(3, places[train][0], places[test][1])
    add(4, *places[train]), add(5, "c", "C")

    assert held() == {test: "test", joined: "test", bridge: NO_PART}


def test_a_copy_is_held_out_with_its_original(short, apart, tmp_path):
    edit_info(apart, splits={"train": "0:3", "test": "3:4"})
    ids = ingest(apart).added
    [copy] = ingest(write_dataset(tmp_path / "copy", [replace(short[3], cameras=short[4].cameras)])).added

    assert held() == {ids[3]: "test", copy: "test"}


def test_a_release_keeps_what_is_held_out_until_it_is_told_otherwise(ids, shared, run):
    add_record("split", "main", {"train": ids[:3], "test": ids[3:]})
    edit_info(shared, splits={"train": "0:3", "valid": "3:4"})
    later = ingest(shared).added

    made = run("release", "create", "v1", "--workers", 1, "--json").json

    assert made["parts"] == {"train": ids[:3] + later[:3], "test": ids[3:], "valid": later[3:]}
    assert made["split"] == "main@1"
    assert "not trained on: 2 episodes (1 test, 1 valid)" in run("release", "show", "v1").out
    assert create_release("v2", split="none", workers=1).parts == {"train": ids + later}
    assert create_release("v3", split="main", workers=1).parts == {"train": ids[:3], "test": ids[3:]}
    with pytest.raises(RegraspError, match=r"no episode to train on.*--split none"):
        create_release("v4", where="source_index = 3", workers=1)


def test_a_release_leaves_out_the_copy_of_a_held_out_episode_that_it_does_not_select(short, ids, tmp_path):
    add_record("split", "main", {"train": ids[:3], "test": ids[3:]})
    [copy] = ingest(write_dataset(tmp_path / "copy", [replace(short[3], cameras=short[4].cameras)])).added
    add_labels([Label(copy, {"verdict": "pass"})])

    made = create_release("v1", where=f"id <> '{ids[3]}'", workers=1)

    assert (made.parts, made.details["left_out"]) == ({"train": ids[:3]}, {"near_duplicate": 1})


def test_the_copy_of_an_episode_that_its_source_leaves_out_is_not_trained_on(apart, short, tmp_path):
    edit_info(apart, splits={"train": "0:3", NO_PART: "3:4"})
    ids = ingest(apart).added
    [copy] = ingest(write_dataset(tmp_path / "copy", [replace(short[3], cameras=short[4].cameras)])).added

    assert held() == {ids[3]: NO_PART, copy: NO_PART}


@pytest.mark.parametrize("seed", range(3))
def test_a_split_never_moves_a_sources_parts_into_train_unasked(apart, shared, seed):
    edit_info(apart, splits={"train": "0:1", "validation": "1:2", "test": "2:4"})
    ids = ingest(apart).added + ingest(shared).added

    kept = create_split("kept", random=True, test=0.25, seed=seed)
    free = create_split("free", random=True, test=0.125, seed=seed, ignore_source_parts=True)

    assert kept.parts == {"train": [ids[0], *ids[4:]], "val": ids[1:2], "test": ids[2:4]}
    assert create_split("kept").version == 1
    assert len(free.parts["train"]) == 7
    assert [*held("free")] == free.parts["test"]


def test_a_later_episode_is_in_no_part_until_its_group_has_been_inferred(ids, shared):
    add_record("split", "main", {"train": ids[:3], "test": ids[3:]}, details={"by": ["inferred_scene"]})
    later = ingest(shared).added
    assert held() == {ids[3]: "test", **dict.fromkeys(later, NO_PART)}

    scenes = zip([*ids, *later], "aaabaabc", strict=True)
    add_labels([Label(episode, {"inferred_scene": scene}) for episode, scene in scenes])

    assert held() == {ids[3]: "test", later[2]: "test"}


def test_a_rollout_with_no_outcome_is_imitated_only_when_asked_for(ids):
    add_labels([Label(episode, {"regime": "rollout", "verdict": "pass"}) for episode in ids[:2]])
    add_labels([Label(ids[1], {"outcome": "success"})])

    made = create_release("v1", workers=1)

    assert (made.parts, made.details["left_out"]) == ({"train": ids[1:]}, {"no_outcome": 1})
    assert ids[0] in create_release("v2", outcome="success,unknown", workers=1).parts["train"]
    assert create_release("v3", purpose="rl", workers=1).parts == {"train": ids}
