"""The search for a split, on metadata alone."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from regrasp import RegraspError
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.splits import partition
from regrasp.splits.assignment import SplitRule, make_split
from regrasp.splits.leaks import find_leaks


def facts_of(**columns):
    count = len(next(iter(columns.values())))
    return EpisodeTable(pa.table({"id": [f"e{number}" for number in range(count)], **columns}))


def split(facts, *by, twins=(), earlier=None, **rule):
    parts, left_out = make_split(facts, SplitRule(by, **rule), list(twins), earlier or {})
    values = {key: [v if isinstance(v, list) else [v] for v in facts.values(key)] for key in by}
    for key, own in values.items():
        sides = [{v for row in np.flatnonzero(members) for v in own[row]} - {None} for members in parts.values()]
        assert sum(map(len, sides)) == len(set().union(*sides)), f"{key} leaks"
    assert (np.sum([*parts.values(), *left_out.values()], axis=0) == 1).all()
    return parts, {reason: int(members.sum()) for reason, members in left_out.items()}


def share(parts, part="test"):
    return parts[part].sum() / sum(members.sum() for members in parts.values())


def test_nested_keys_lose_no_episode_even_if_the_fraction_is_missed():
    sessions = np.arange(120) // 10

    parts, left_out = split(facts_of(session=sessions, operator=sessions // 4), "session", "operator", test=0.2)

    assert (left_out, share(parts)) == ({}, pytest.approx(1 / 3))


@pytest.mark.parametrize("sites", [2, 40])
def test_only_the_planted_bridges_are_left_out(sites):
    random = np.random.default_rng(sites)
    site = np.repeat(np.arange(5 * sites), 40)
    team = site // sites  # Five teams, whose operators each work at all of their team's scenes.
    operator, scene = team * 100 + random.integers(0, 3, len(site)), site.copy()
    visitors = np.concatenate([random.choice(np.flatnonzero(team == t), 6 - t, False) for t in range(1, 5)])
    operator[visitors] = (team[visitors] - 1) * 100
    cheapest = min(((team[visitors] == t) | (team[visitors] == t + 1)).sum() for t in range(5))

    parts, left_out = split(facts_of(operator=operator, scene=scene), "operator", "scene", test=0.2)

    assert left_out.get("bridging", 0) == cheapest and share(parts) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_searched", [False, True])
def test_where_keys_cross_no_partition_as_close_to_the_fraction_leaves_out_fewer(seed, is_searched, monkeypatch):
    if is_searched:
        monkeypatch.setattr(partition, "_MOST_TRIED", 0)
    operator, scene = np.random.default_rng(seed).integers(0, 5, (2, 150))

    parts, left_out = split(facts_of(operator=operator, scene=scene), "operator", "scene", test=0.25)

    def miss(fraction):
        return abs(np.log(fraction / (1 - fraction) * 3))

    assert 0.15 < share(parts) < 0.35
    for held in map(np.array, product([0, 1], repeat=10)):
        train, out, test = np.bincount(held[operator] + held[5 + scene], minlength=3)
        assert not (train and test and miss(test / (train + test)) <= miss(share(parts)) and out < left_out["bridging"])


def test_objects_that_share_episodes_stay_on_one_side():
    random = np.random.default_rng(0)
    objects = [[f"thing_{n}" for n in random.choice(30, 1 + (row % 5 == 0), replace=False)] for row in range(600)]

    parts, left_out = split(facts_of(objects=objects), "objects", test=0.2)

    assert 0.15 < share(parts) < 0.25 and 0 < left_out["bridging"] < 30


def test_balancing_gives_every_task_its_share():
    session = np.arange(600) // 10
    task = np.where(session < 10, "rare", np.where(session < 30, "usual", "common"))

    for seed in range(3):
        parts, _ = split(facts_of(session=session, task=task), "session", balance="task", seed=seed)
        assert [parts["test"][task == name].mean() for name in set(task)] == [0.2] * 3


def test_a_missing_key_is_no_group_and_spelling_makes_no_new_one():
    facts = facts_of(operator=["Ada", "ada ", "Bo", "Cy", "Di", "Ed", None, "", "unknown", None])

    parts, left_out = split(facts, "operator", test=0.17)
    trained, _ = split(facts, "operator", test=0.17, missing="train")

    assert left_out == {"missing_key": 4} and parts["train"][:2].all()
    assert trained["train"][6:].all()
    with pytest.raises(RegraspError, match="no episode has a value for scene"):
        split(facts_of(scene=pa.nulls(4, pa.string())), "scene")
    with pytest.raises(RegraspError, match="scene has 1 value"):
        split(facts_of(scene=["desk"] * 4), "scene")


@pytest.mark.parametrize("by", [(), ("session",)])
def test_near_duplicates_never_straddle(by):
    facts, twins = facts_of(session=np.arange(200) // 10), [[f"e{n}", f"e{199 - n}"] for n in range(0, 100, 3)]

    parts, _ = split(facts, *by, twins=twins, test=0.3, val=0.2)

    leaks = find_leaks(facts, parts, by, twins)
    assert [leaks[part].keys["near_duplicate"].leaking for part in ("val", "test")] == [0, 0]
    assert (share(parts), share(parts, "val")) == pytest.approx((0.3, 0.2), abs=0.02)
    halves = {"train": np.arange(200) < 100, "test": np.arange(200) >= 100}
    assert find_leaks(facts, halves, by, twins)["test"].keys["near_duplicate"].leaking == len(twins)


@pytest.mark.parametrize("seed", range(4))
def test_as_the_data_grows_no_episode_changes_sides(seed):
    random = np.random.default_rng(seed)
    operator, scene = (random.integers(0, 6, 400) + np.arange(400) // 200 * 3 for _ in range(2))
    old, _ = split(facts_of(operator=operator[:200], scene=scene[:200]), "operator", "scene")
    earlier = {part: np.append(members, np.zeros(200, bool)) for part, members in old.items()}

    new, _ = split(facts_of(operator=operator, scene=scene), "operator", "scene", earlier=earlier)

    assert all(new[part][earlier[part]].all() and new[part].sum() > earlier[part].sum() for part in old)


def test_training_episodes_that_turn_out_to_leak_are_left_out_and_never_tested_on():
    earlier = {"train": np.arange(10) < 8, "test": np.arange(10) >= 8}

    parts, left_out = split(facts_of(scene=[0, 0, 1, 1, 2, 2, 3, 4, 4, 4]), "scene", earlier=earlier)

    assert left_out == {"now_leaking": 1} and (parts["test"] == earlier["test"]).all()
