"""Each part of the audit, on a generated programme in which one fault is planted."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.audit_programmes import SESSION_EPISODES, SHAPES, plan_programme
from regrasp import RegraspError
from regrasp.audits.budget import audit_budget, credit
from regrasp.audits.calibration import audit_calibration
from regrasp.audits.common import months_of
from regrasp.audits.cost import audit_cost, judge_pilot, resets_s
from regrasp.audits.diversity import audit_diversity
from regrasp.audits.operators import audit_operators, qualify
from regrasp.audits.plan import PRESETS, CollectionPlan
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.model.finding import Finding, Severity


def facts_of(rows):
    usual = {"verdict": "pass", "ingested_in": 1, "source_path": "day", "dataset": ""}
    rows = [
        {**usual, "id": f"e{n}", "source_index": n, "duration_s": row.get("seconds", 10.0), **row}
        for n, row in enumerate(rows)
    ]
    return EpisodeTable(pa.table({key: [row.get(key) for row in rows] for key in {k: 0 for row in rows for k in row}}))


def codes(section):
    return [one.code for one in section.diagnoses if one.is_problem]


def at(seconds):
    return (datetime(2026, 3, 1) + timedelta(seconds=seconds)).isoformat()


def cost_of(facts, stored):
    return audit_cost(facts, CollectionPlan(), stored, resets_s(facts, CollectionPlan())).data


def operators_of(rows, **plan):
    facts = facts_of(rows)
    forces = np.array([[row.get("force", np.nan) for row in rows]] * 2)
    return audit_operators(facts, facts, CollectionPlan(**plan), forces)


@pytest.fixture
def rows():
    return plan_programme(SHAPES["balanced"], 3000, 0)


def test_each_episode_is_credited_to_the_first_axis_that_fits():
    usual = {"task": "pick", "scene": "a", "embodiment": "arm"}
    rows = [usual] * 30 + [{**usual, "scene": "b"}] * 3 + [{**usual, "lighting": "low"}]
    rows += [{**usual, "task": "wipe"}, {**usual, "regime": "intervention"}]
    rows += [{**usual, "failure_mode": "slip", "outcome": outcome} for outcome in ("success", "failure")]
    rows += [{**usual, "embodiment": "humanoid", "task": "wipe"}, {**usual, "axis": "Task tail"}]
    rows += [{**usual, "scene": None}, {**usual, "regime": "play"}, {**usual, "verdict": "reject"}]

    assert credit(facts_of(rows), CollectionPlan(repeats=2)).tolist() == [0] * 30 + [
        1,
        1,
        0,
        1,
        2,
        2,
        2,
        0,
        3,
        2,
        4,
        5,
        5,
    ]


def test_new_scenes_count_where_every_episode_has_an_instruction_of_its_own():
    rows = [{"task": f"move thing {n}", "scene": f"kitchen {n // 3}"} for n in range(9)]

    assert credit(facts_of(rows), CollectionPlan(repeats=2)).tolist() == [0, 0, 0, 1, 1, 0, 1, 1, 0]


@pytest.mark.parametrize(
    "time",
    ["2026-03-01T10:05+01:00", "2026/3/1 9:05", "2026-03-01 09:05:00 UTC", 1772355900, 1772355900000, 1.7723559e18],
)
def test_a_start_time_is_read_in_any_unambiguous_form(time):
    assert facts_of([{"started_at": time}]).started_s.tolist() == [1772355900]


def test_a_day_gives_no_start_and_an_ambiguous_time_is_named():
    facts = facts_of([{"started_at": text} for text in ("20260301", "2026-03-01", "01/03/2026 09:05")])

    assert np.isnan(facts.started_s).all() and facts.dated_s[:2].tolist() == [1772323200] * 2
    assert (
        "1 episode" in (message := audit_diversity(facts, [], [np.ones(3, bool)]).diagnoses[-1].message)
        and "01/03" in message
    )


def test_an_operator_is_not_blamed_for_a_hard_task():
    rows = [{"operator": name, "task": "pick"} for name in "ABC" for _ in range(100)]
    rows += [{"operator": "D", "task": "thread", "outcome": ("success", "failure")[n % 2]} for n in range(100)]
    alike = operators_of(rows).data.people[-1]
    unlike = operators_of([{**row, "task": "pick"} for row in rows]).data.people[-1]

    assert (alike.usable_share, alike.differs_in, unlike.differs_in) == (0.5, [], ["usable"])


def test_a_session_told_from_pictures_alone_is_not_called_long():
    assert codes(operators_of([{"inferred_session": "session-001", "seconds": 600.0}] * 50)) == []


def test_a_month_that_leaves_the_plan_is_named_while_the_whole_still_holds(rows):
    for row in rows:
        if row["started_at"].startswith("2026-06"):
            row |= {key: rows[0][key] for key in ("task", "scene", "lighting", "background", "embodiment", "regime")}
            row |= {"clutter": "none", "table_height_m": 0.72}
    facts = facts_of(rows)

    section = audit_budget(facts, CollectionPlan(), months_of(facts.dated_s))

    assert codes(section) == ["budget_drift"] and "2026-06" in section.diagnoses[0].message
    assert section.data.months[-1].drift == pytest.approx(60, abs=1)


def test_effective_numbers_empty_cells_and_missing_context():
    rows = [{"scene": "a", "lighting": "low", "objects": ["cup", "plate"]}] * 50
    rows += [{"scene": scene, "lighting": "bright", "objects": ["cup"]} for scene in "bc" for _ in range(25)]
    rows += [{"scene": "d", "verdict": "reject"}]

    found = audit_diversity(facts_of(rows), ["firmware"], [np.ones(101, bool)]).data

    keys, cells = {row.key: row for row in found.keys}, {tuple(row.keys): row for row in found.cells}
    assert (keys["scene"].values, keys["scene"].effective) == (3, pytest.approx(2**1.5))
    assert (keys["lighting"].effective, keys["operator"].effective) == (pytest.approx(2), None)
    assert (cells["scene", "lighting"].empty, cells["scene", "lighting"].cells) == (3, 6)
    assert cells["objects", "scene"].examples == [["plate", "b"], ["plate", "c"]]
    assert (found.not_recorded["firmware"], found.not_recorded["lighting"]) == (101, 1)


@pytest.mark.parametrize("seed", range(5))
def test_operators_who_are_alike_raise_nothing(seed):
    assert operators_of(plan_programme(SHAPES["balanced"], 3000, seed)).diagnoses == []


def test_a_slow_operator_and_a_heavy_handed_one_stand_out(rows):
    for row, noise in zip(rows, np.random.default_rng(0).normal(1, 0.1, len(rows)), strict=True):
        row["seconds"] *= 1.4 if row["operator"] == "op_03" else 1
        row["force"] = noise * (2 if row["operator"] == "op_07" else 1)

    people = {row.operator: row for row in operators_of(rows).data.people if row.differs_in}

    assert {name: row.differs_in for name, row in people.items()} == {
        "op_03": ["length"],
        "op_07": ["force", "peak_force"],
    }
    assert (people["op_03"].relative_length, people["op_07"].relative_force) == pytest.approx((1.4, 2), rel=0.04)


def test_one_operator_who_tires_within_sessions_is_named(rows):
    for number, row in enumerate(rows):
        if row["operator"] == "op_05" and number % SESSION_EPISODES >= 15:
            row["seconds"] *= 1.3

    section = operators_of(rows)

    [drift] = [row for row in section.data.session_drift if row.clear]
    assert (drift.operator, drift.measure, drift.change) == ("op_05", "length", pytest.approx(0.3, abs=0.05))
    assert codes(section) == ["session_drift"]


def test_sessions_over_the_cap_are_measured_by_the_clock_else_by_their_episodes():
    rows = [{"session": "timed", "started_at": at(n * 600), "seconds": 60.0} for n in range(8)]
    rows += [{"session": name, "seconds": 600.0} for name, count in (("long", 7), ("short", 5)) for _ in range(count)]

    longest = operators_of(rows).data.sessions.longest

    assert [(row.session, row.minutes) for row in longest] == [("timed", 71), ("long", 70)]


def test_a_shift_when_one_operator_follows_another_is_found():
    lengths = np.random.default_rng(0).uniform(9, 11, 180) * np.repeat([1, 1, 1.3], 60)
    rows = [
        {"operator": "ABC"[n // 60], "rig": "r", "seconds": s, "started_at": at(n * 20)} for n, s in enumerate(lengths)
    ]

    turnover = operators_of(rows).data.turnover

    assert [(row.left, row.came, row.shifts) for row in turnover] == [("A", "B", []), ("B", "C", ["length"])]
    assert turnover[1].changes["length"] == pytest.approx(0.3, abs=0.03)


def test_an_operator_qualifies_by_a_run_of_usable_attempts_and_only_from_then_on():
    good, bad, work = {"task": "peg"}, {"task": "peg", "outcome": "failure"}, {"task": "pick"}
    flagged = {"task": "peg", "verdict": "review"}
    history = {"Ada": [work, bad, bad, good, good, good, work], "Bo": [good, flagged, good, bad, work], "Cy": [work]}
    rows = [
        {**row, "operator": name, "started_at": at(n)} for name, own in history.items() for n, row in enumerate(own)
    ]

    standing, is_unqualified = qualify(
        facts_of(rows), CollectionPlan(qualification_task="peg", qualification_episodes=3)
    )

    assert standing == {"Ada": "qualified", "Bo": "failed", "Cy": "not tested"}
    assert is_unqualified.tolist() == [True] * 3 + [False] * 4 + [True] * 6


def test_changes_seen_are_set_against_changes_logged_and_old_calibrations_are_counted():
    rows = [
        {"rig": "a", "calibration": "2026-03-01" if n < 10 else "second", "started_at": at(n * 86400)}
        for n in range(50)
    ]
    rows += [{"rig": "b"}] * 5
    seen = [Finding("camera_moved", Severity.INFO, "", "top", evidence={"since_id": f"e{n}"}) for n in (11, 30)]

    section = audit_calibration(facts_of(rows), np.ones(55, bool), CollectionPlan(), seen, np.arange(55) < 50)
    batch = audit_calibration(
        facts_of(rows), np.isin(np.arange(55), [11, 45]), CollectionPlan(), seen, np.ones(55, bool)
    )

    assert [(row.since, row.logged) for row in section.data.changes_seen] == [("e11", True), ("e30", False)]
    assert (section.data.too_old, section.data.none_logged, section.data.rigs[0].age_days) == (9, 5, 39)
    assert codes(section) == ["calibration_missing", "calibration_old", "change_not_logged"]
    assert section.diagnoses[-1].message.endswith(": b.")
    assert (codes(batch), batch.data.too_old, len(batch.data.changes_seen)) == (["calibration_old"], 1, 1)


def test_a_usable_hour_pays_for_resets_and_failures_but_not_for_breaks_or_simulation():
    rows = [{"started_at": at(n * 60 + n // 30 * 7200), "seconds": 30.0, "operator": "Ada"} for n in range(60)]
    rows = [{**row, "outcome": "failure"} if n % 4 == 0 else row for n, row in enumerate(rows)]
    rows += [{"simulated": True, "simulator": "mujoco", "seconds": 999.0}] * 20

    found = cost_of(facts_of(rows), {"2026-02": 5, "2026-01": 7})

    assert found.usd_per_usable_hour == pytest.approx(118 * (60 + 58) / 45)
    assert (found.simulated_share, found.simulators) == (0.25, {"mujoco": 20})
    assert [row.total_bytes for row in found.storage] == [7, 12]


@pytest.mark.parametrize(
    ("count", "change", "decision"),
    [(50, {}, "go"), (10, {}, "undecided"), (50, {"verdict": "reject"}, "no-go"), (50, {"calibration": None}, "no-go")],
)
def test_a_pilot_batch_goes_on_only_if_it_meets_every_criterion(rows, count, change, decision):
    facts = facts_of([row | (change if n % 3 == 0 else {}) for n, row in enumerate(rows[:count])])

    pilot = judge_pilot(facts, CollectionPlan(), cost_of(facts, {}), [])

    assert pilot.decision == decision


def test_a_plan_survives_its_own_file_and_the_preset_moves_volume_to_embodiment(tmp_path):
    plan = CollectionPlan(qualification_task='peg "ü"', usd_per_hour=90.5)

    (tmp_path / "plan.toml").write_text(plan.to_toml(), "utf-8")

    assert CollectionPlan.from_file(str(tmp_path / "plan.toml")) == plan
    assert (
        15
        <= CollectionPlan().volume - PRESETS["cross-embodiment"].volume
        == PRESETS["cross-embodiment"].embodiment - 5
        <= 20
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[budget]\nvolume = 50", "add up to 110"),
        ("volumne = 40", "Did you mean volume?"),
        ("qualification_share = 80", "from 0 to 1"),
        ("usd_per_hour = '118'", "without quotes"),
        ("usd_per_hour = nan", "0 or more"),
        ("repeats = 0", "1 or more"),
        ("volume: 40", "not valid TOML"),
    ],
)
def test_a_wrong_plan_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "plan.toml").write_text(text)

    with pytest.raises(RegraspError, match=r"plan\.toml: ") as caught:
        CollectionPlan.from_file(str(tmp_path / "plan.toml"))
    assert cause in str(caught.value)
