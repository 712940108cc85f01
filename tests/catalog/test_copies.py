from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

import regrasp
from regrasp.catalog import copies as twins
from regrasp.catalog.copies import find_twins
from regrasp.catalog.fingerprints import CopyFinder, Trajectory, find_landmarks
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.sim.faults import excerpt
from regrasp.store import landmarks
from regrasp.store.store import Store
from regrasp.workflows import split
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.ingest import ingest
from regrasp.workflows.purge import purge_episodes


def attempt(seed, seconds=12):
    """One task at 30 Hz: the same sweep each time, give or take 3%, and a gripper from 0 to 255."""
    times_s, random = np.arange(seconds * 30) / 30, np.random.default_rng(seed)
    sweep = np.sin(times_s[:, None] * np.linspace(0.5, 1.5, 5) + np.arange(5))
    own = 0.03 * np.sin(times_s[:, None] * random.uniform(0.5, 2, 5) + random.uniform(0, 6, 5))
    return Trajectory(times_s, np.column_stack([sweep + own, 255.0 * (times_s > 7)]))


def copied(path, start_s, end_s, rate_hz):
    times_s = np.arange(start_s, end_s, 1 / rate_hz)
    return Trajectory(times_s - start_s, path.at(times_s))


def matches(paths):
    loads = []
    finder = CopyFinder(lambda number: loads.append(number) or paths[number])
    return {(m.earlier, m.later) for m in finder.match([find_landmarks(path) for path in paths])}, len(loads)


@pytest.mark.parametrize(
    "how", [(0, 12, 15), (0, 12, 20), (0, 12, 50), (0, 8, 30), (4, 12, 30), (3, 5, 30), (8.1, 11, 10), (1, 9, 7)]
)
def test_a_copy_is_found_among_other_attempts_whichever_came_first(how):
    attempts = [attempt(seed) for seed in range(30)]
    copy = copied(attempts[7], *how)

    assert matches([*attempts, copy])[0] == {(7, 30)}
    assert matches([copy, *attempts])[0] == {(0, 8)}


def test_copies_are_found_across_the_shares_in_which_paths_are_ranked(monkeypatch):
    monkeypatch.setattr("regrasp.catalog.fingerprints._RANKED_AT_ONCE", 4)
    attempts = [attempt(seed) for seed in range(11)]

    found, _ = matches([*attempts, *(copied(attempts[number], 1, 9, 20) for number in (0, 10))])

    assert found == {(0, 11), (10, 12)}


def test_an_original_that_comes_last_finds_all_of_its_clips():
    whole = attempt(0, seconds=40)

    found, _ = matches([*(copied(whole, start, start + 4, 30) for start in range(0, 40, 4)), whole])

    assert found == {(clip, 10) for clip in range(10)}


def test_a_scripted_start_joins_no_attempts_even_through_one_that_ended_there():
    script = attempt(0)
    own_share = np.clip(script.times_s - 3, 0, 1)[:, None]
    attempts = [
        Trajectory(script.times_s, script.values + own_share * (attempt(n).values - script.values)) for n in (1, 2, 3)
    ]

    assert matches(attempts)[0] == set()
    assert len(matches([copied(script, 0, 2.5, 30), *attempts])[0]) == 1


def test_comparisons_grow_with_the_episodes_and_not_with_their_pairs():
    found, loads = matches([attempt(seed) for seed in range(400)])

    assert not found and loads <= 10 * 400


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=[]) for seed in range(8)]


def sets():
    return {frozenset(members) for members in find_twins(Store.open().snapshot())}


def test_a_whole_dataset_at_another_rate_stays_on_one_side(blind, tmp_path, monkeypatch):
    monkeypatch.setattr(split, "MOST_CHECKED_UNASKED", 0)
    first = ingest(write_dataset(tmp_path / "first", blind), context={"session": "a"}).added
    regrasp.convert(tmp_path / "first", tmp_path / "slow", to="lerobot-v3", fps=15, workers=1)
    slow = ingest(tmp_path / "slow", context={"session": "b", "task": "other words", "embodiment": "other"}).added
    (tmp_path / "theirs.json").write_text(str({"train": first, "test": slow}).replace("'", '"'))
    split.import_split("theirs", tmp_path / "theirs.json")

    parts = split.create_split("main", random=True, test=0.5).parts

    assert sets() == set(map(frozenset, zip(first, slow, strict=True)))
    assert all((one in parts["test"]) == (other in parts["test"]) for one, other in zip(first, slow, strict=True))
    assert split.audit_split("theirs")["parts"]["test"]["keys"]["near_duplicate"]["leaking"] == 8


def test_a_copy_of_an_uneven_clock_is_found_by_its_times_or_by_its_rows(blind, tmp_path):
    steps_s = np.random.default_rng(0).choice([0.05, 0.12], len(blind[0].times_s), p=[0.92, 0.08])
    uneven = replace(blind[0], times_s=np.cumsum(steps_s) - steps_s[0])
    ingest(write_dataset(tmp_path / "uneven", [uneven, blind[1]]))
    regrasp.convert(tmp_path / "uneven", tmp_path / "steady", to="lerobot-v3", fps=15, workers=1)
    ingest(tmp_path / "steady", write_dataset(tmp_path / "rows", [excerpt(blind[0], 0.2, 0.9)]))

    assert sorted(map(len, sets())) == [2, 3]


def test_a_copy_in_si_units_is_found(blind, tmp_path):
    (rig := tmp_path / "rig.toml").write_text('name = "arm"\n[streams."observation.state"]\nunit = "deg"\n')
    ingest(source := write_dataset(tmp_path / "degrees", blind[:2]), rig=rig)
    options = {"rig": rig, "units": "si", "features": "observation.state", "drop": "1", "workers": 1}
    regrasp.convert(source, tmp_path / "radians", to="lerobot-v3", **options)
    ingest(tmp_path / "radians")

    assert [len(copies) for copies in sets()] == [2]


def test_a_video_without_joints_is_compared_before_an_audit(tmp_path):
    films = [replace(record(seed, cameras=["wrist"]), signals={}) for seed in range(2)]
    ingest(write_dataset(tmp_path / "films", [*films, excerpt(films[1], 0.11, 0.95)]))
    (tmp_path / "theirs.json").write_text('{"train": [0, 1], "test": [2]}')
    split.import_split("theirs", tmp_path / "theirs.json")

    assert split.audit_split("theirs")["parts"]["test"]["keys"]["near_duplicate"]["leaking"] == 1


def test_workers_read_a_stores_many_new_episodes(blind, store, tmp_path, monkeypatch):
    ids = ingest(write_dataset(tmp_path / "first", [*blind, excerpt(blind[2], 0.2, 1)])).added
    monkeypatch.setattr(twins, "_MANY_EPISODES", 1)
    monkeypatch.setattr(twins, "read_signals", lambda *_: pytest.fail("the driver read an episode"))

    assert find_twins(Store.open(store).snapshot(), workers=2) == [sorted([ids[2], ids[-1]])]


def test_a_large_store_reads_only_new_episodes_and_forgets_purged_ones(blind, store, tmp_path, monkeypatch):
    monkeypatch.setattr(landmarks, "FEWEST_EPISODES", 1)
    ids = ingest(write_dataset(tmp_path / "first", blind)).added
    assert sets() == set()
    collect_garbage(grace=timedelta(0))
    read, read_signals = [], twins.read_signals
    monkeypatch.setattr(twins, "read_signals", lambda *where: read.append(where[-1]) or read_signals(*where))
    clips = ingest(write_dataset(tmp_path / "clips", [excerpt(blind[2], 0, 0.8), excerpt(blind[2], 0.2, 1)])).added

    assert sets() == sets() == {frozenset([ids[2], *clips])}
    assert sorted(read) == sorted([ids[2], *clips])

    purge_episodes("test", episodes=[ids[2]])

    assert sets() == {frozenset(clips)}
    assert not any(ids[2].encode() in path.read_bytes() for path in (store / "catalog/landmarks").iterdir())
