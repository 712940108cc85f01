from dataclasses import replace

import numpy as np
from store.helpers import column
from support import open_one

from benchmarks.scene_rooms import in_room
from regrasp import Label, add_labels, audit, create_release, create_split, ingest, query
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, record, write_dataset
from regrasp.splits.backdrop import measure_backdrops, read_backdrops
from regrasp.splits.scenes import infer_scenes, steadiest_views
from regrasp.workflows.infer import infer_context


def filmed(seed, room, **changes):
    return in_room(record(seed, seconds=2, rate_hz=4, size=(64, 48), cameras=["front"]), room, room, **changes)


def as_numbers(names):
    """Groups numbered as they first appear, whatever they are called."""
    return [list(dict.fromkeys(names)).index(name) for name in names]


def test_planted_rooms_are_found_whatever_the_light_and_keep_their_names_as_the_data_grows(tmp_path):
    rooms = [0, 1, 2, 0, 3, 1, 2, 3, 0, 1]
    recordings = [filmed(n, room, light=(0.7, 1, 1.25)[n % 3], nudge=n % 4 - 2) for n, room in enumerate(rooms)]
    ingest(write_dataset(tmp_path / "later-in-order", recordings))

    split = create_split("main", "inferred_scene", test=0.2)

    before = column("inferred_scene")
    assert as_numbers(before) == rooms and any("inferred" in warning for warning in split.warnings)
    assert len({scene for e, scene in zip(column("id"), before, strict=True) if e in split.parts["test"]}) == 1
    assert column("scene") == [None] * 10
    assert query("SELECT author_kind FROM versions WHERE set_name = 'inferred'").to_pylist() == [
        {"author_kind": "rule"}
    ]

    dark = filmed(22, 0)
    dark = replace(dark, cameras={FRONT: np.zeros_like(dark.cameras[FRONT])})
    ingest(write_dataset(tmp_path / "earlier-in-order", [filmed(20, 4), filmed(21, 2), dark]))
    infer_context()
    assert column("inferred_scene") == ["scene-005", before[2], None, *before]
    assert infer_context()["version"] == 2


def test_a_session_ends_at_a_long_pause_and_without_times_where_the_picture_changes_for_good(tmp_path):
    recordings = [filmed(n, n // 12, light=0.85 if 6 <= n < 12 else 1) for n in range(14)]
    ids = ingest(write_dataset(tmp_path / "source", recordings)).added

    infer_context()
    assert as_numbers(column("inferred_session")) == [0] * 6 + [1] * 6 + [2] * 2

    add_labels([Label(e, {"started_at": f"2026-03-01T{9 + n // 4:02d}:{n:02d}:00+02:00"}) for n, e in enumerate(ids)])
    infer_context()
    assert as_numbers(column("inferred_session")) == [n // 4 for n in range(14)]


def test_a_copy_in_another_encoding_stays_with_its_original_in_a_split_and_a_release(short, tmp_path, run):
    ingest(write_dataset(tmp_path / "a", short[:6]), license="CC-BY-NC-4.0")
    ingest(write_dataset(tmp_path / "b", short[:4], as_images=True), license="MIT")
    originals, copies = column("id")[:6], column("id")[6:]
    add_labels([Label(episode, {"verdict": "pass"}) for episode in originals + copies])
    (tmp_path / "theirs.json").write_text(str({"train": originals, "test": copies[:2]}).replace("'", '"'))
    run("split", "import", "theirs", tmp_path / "theirs.json")

    held = create_split("ours", random=True, test=0.4).parts["test"]
    release = create_release("v1", split="theirs", workers=1)

    assert len(held) == 4 and [one in held for one in originals[:4]] == [one in held for one in copies]
    assert "2 of 2 test episodes have a copy" in run("split", "audit", "theirs").out
    assert release.parts == {"train": originals[2:], "test": copies[:2]}
    assert set(copies) < set(run("license", "report", "--use", "commercial", "--json").json["refused"])


def test_what_the_gate_sees_reaches_the_audit_and_the_split(tmp_path):
    recordings = [record(seed, cameras=["front"]) for seed in range(13)]
    moved = [faults.move_camera(one, FRONT, 0.06, 0.02) for one in recordings[9:]]
    source = write_dataset(tmp_path / "source", [faults.excerpt(recordings[2], 0.1, 0.9), *recordings[:9], *moved])
    ids = ingest(source, context={"calibration": "c1"}).added

    for seed in range(4):
        held = create_split(f"s{seed}", random=True, test=0.5, seed=seed).parts["test"]
        assert (ids[0] in held) == (ids[3] in held)
    [change] = audit()["calibration"]["changes_seen"]
    assert (change["check"], change["since"], change["logged"]) == ("camera_moved", ids[10], False)

    add_labels([Label(episode, {"calibration": "c2"}) for episode in ids[10:]])
    assert audit()["calibration"]["changes_seen"][0]["logged"]


def test_each_real_rig_is_one_scene(real_data):
    sets = [open_one(real_data / "lerobot" / name).episodes for name in ("g1_bottle_v30", "cr5_banana_v21")]
    sink = open_one(real_data / "rlds/rlds-octo-bridge").episodes[:25]  # One toy sink, with large objects that move.
    backdrops = [read_backdrops(measure_backdrops(ref)) for refs in sets for ref in refs[:30:2]]

    assert as_numbers(infer_scenes(steadiest_views(backdrops)).tolist()) == [0] * 15 + [1] * 15
    assert len(set(infer_scenes(steadiest_views([read_backdrops(measure_backdrops(ref)) for ref in sink])))) <= 2
