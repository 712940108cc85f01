"""A release runs the gate only if its verdicts could have changed."""

from dataclasses import replace

import pytest
from store.reading import store_datasets
from support import all_rows

import regrasp
from regrasp.gate.record import is_gated, saved_limits
from regrasp.model.progress import no_progress
from regrasp.review.opening import open_for_review
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, STATE, write_dataset
from regrasp.store import annotations
from regrasp.store.store import Store


def release(name):
    stages = set()
    made = regrasp.create_release(name, workers=1, progress=lambda stage, *_: stages.add(stage))
    return made, "Checking" in stages


def test_verdicts_stand_until_something_that_they_rest_on_changes(ids, shared):
    regrasp.check(workers=1)

    assert [release(name)[1] for name in ("v1", "v2")] == [False, False]
    regrasp.ingest(shared)
    assert release("v3")[1]
    regrasp.add_labels([regrasp.Label(ids[0], {"regime": "rollout"})])
    assert release("v4")[1]
    assert regrasp.list_episodes("verdict = 'review'")[0]["id"] == ids[0]


def test_a_check_without_video_is_not_enough_where_there_are_cameras(short, tmp_path):
    regrasp.ingest(write_dataset(tmp_path / "source", [*short[:3], faults.black_out_camera(short[3], FRONT, 0, 9)]))
    assert regrasp.check(video=False, workers=1).episodes[3].verdict == "pass"

    assert release("v1")[1]
    assert regrasp.list_episodes()[3]["verdict"] == "reject"


def test_episodes_without_cameras_are_measured_once(short, tmp_path, monkeypatch):
    regrasp.ingest(write_dataset(tmp_path / "source", [replace(one, cameras={}) for one in short[:3]]))
    regrasp.check(video=False, workers=1)
    monkeypatch.setattr("regrasp.gate.datasets.measure_packed", lambda *_, **__: pytest.fail("measured again"))

    assert not release("v1")[1]
    assert len(regrasp.check(workers=1).episodes) == 3


def test_only_labels_that_the_gate_reads_make_it_run_again(ids):
    def is_gated_after(values, *span):
        regrasp.add_labels([regrasp.Label(ids[0], values, *span)])
        return is_gated(Store.open().snapshot())

    assert not is_gated_after({"regime": "rollout"})
    regrasp.check(workers=1)
    assert is_gated_after({"verdict": "reject"})
    assert is_gated_after({"trim": True}, 0.2, 1.3)
    assert is_gated_after({"note": "slow"})
    assert not is_gated_after({"outcome": "success"})


def test_a_check_that_changes_no_verdict_is_not_repeated(ids):
    regrasp.check(workers=1)
    regrasp.add_labels([regrasp.Label(ids[0], {"session": "monday"})])

    assert [release(name)[1] for name in ("v1", "v2")] == [True, False]


@pytest.mark.parametrize("is_checked_between", [False, True])
def test_a_persons_trim_reaches_the_export(is_checked_between, ids, short, tmp_path):
    regrasp.add_labels([regrasp.Label(ids[0], {"trim": True}, 0.5, 1.0)])
    if is_checked_between:
        regrasp.check(workers=1)

    release("v1")
    regrasp.export("v1", tmp_path / "out", to="lerobot-v3", workers=1)

    assert len(all_rows(tmp_path / "out")) == 10 + sum(len(one.times_s) for one in short[1:4])


def test_limits_stay_with_the_store_until_they_are_changed(ids, shared, run, tmp_path):
    def check_with(text):
        (tmp_path / "limits.toml").write_text(text)
        return run("check", "--limits", tmp_path / "limits.toml", "--workers", 1, "--json").json["limits"]

    check_with(f'[completeness]\nmin_duration_s = 60\n[ranges]\n"{STATE}".0 = [-9, 9]')
    regrasp.ingest(shared)

    assert run("check", "--workers", 1, "--json").json["summary"]["reject"] == 8
    changed = check_with("[stillness]\npause_s = 7")
    assert (changed["stillness"]["pause_s"], changed["completeness"]["min_duration_s"]) == (7, 60)
    assert changed["ranges"][STATE] == {"0": [-9, 9]}
    assert "min_duration_s = 60" in run("limits").out and "min_duration_s = 1.0" in run("limits", "--defaults").out
    assert STATE not in check_with(f'[ranges]\n"{STATE}".0 = []')["ranges"]
    assert regrasp.check(limits=regrasp.Limits(), workers=1).counts["reject"] == 0


@pytest.mark.parametrize(
    "consult",
    [
        lambda: release("v1"),
        lambda: regrasp.create_split("main", random=True, test=0.3),
        lambda: regrasp.audit(workers=1),
        lambda: open_for_review(None, None, check=True, workers=1, progress=no_progress),
    ],
    ids=["release", "split", "audit", "review"],
)
def test_verdicts_that_earlier_rules_saved_are_put_right(consult, short, tmp_path):
    recordings = [faults.black_out_camera(one, FRONT, 0, 9) if n < 2 else one for n, one in enumerate(short[:5])]
    ids = regrasp.ingest(write_dataset(tmp_path / "source", recordings)).added
    store, limits = Store.open(), regrasp.Limits(pause_s=7)
    passed = {one: [regrasp.Label(one, {"verdict": "pass", "not_checked": []})] for one in ids}
    by = annotations.Provenance(f"regrasp check {regrasp.__version__}", "rule", [f"commit {store.snapshot().commit}"])
    details = {"limits": limits.to_json(), "findings": []}  # All that the first release saved.
    store.commit("check", lambda change: annotations.write_version(change, "gate", passed, by, details))

    consult()

    assert [row["verdict"] for row in regrasp.list_episodes()] == ["reject"] * 2 + ["pass"] * 3
    assert saved_limits(store.snapshot()) == limits


def test_an_archived_episode_whose_shared_fault_was_passed_is_no_longer_passed(ids, run, tmp_path):
    store, name = Store.open(), store_datasets()[0].name
    passed = {one: [regrasp.Label(one, {"verdict": "pass", "not_checked": []})] for one in ids}
    black = {"check": "black_video", "severity": "error", "evidence": {"episodes": [0, 2, 3], "example": 0}}
    details = {"limits": {}, "findings": [{**black, "dataset": name}]}
    by = annotations.Provenance("regrasp check", "rule")
    store.commit("check", lambda change: annotations.write_version(change, "gate", passed, by, details))
    run("archive", "--to", tmp_path / "cold", "-e", "0,1")

    assert release("v1")[0].parts["train"] == ids[1:]
