import html
import re
import shlex

import numpy as np
import pytest
from recovery.scenes import dagger, evo_rl, record_round, write

import regrasp
from regrasp import Label
from regrasp.formats.control import Stretch
from regrasp.recovery.estimates import rate, share
from regrasp.recovery.rounds import PolicyEpisode, compare_rounds
from regrasp.recovery.takeovers import follow_takeovers
from regrasp.sim.arm_dataset import record, write_dataset

REACHING, CARRYING = (0.2, "off_course"), (0.6, "dropped_object")
HOSTILE = "<script>x</script>\x1b[2J"


def attempts(policy, successes, failures, takeovers=lambda: 0):
    outcomes = ["success"] * successes + ["failure"] * failures or [None] * 30
    spans = ([Stretch(5 * n + 1, 5 * n + 2) for n in range(takeovers())] for _ in outcomes)
    return [
        PolicyEpisode("e", policy, "t", 600, outcome, follow_takeovers(own, 600, outcome), False, True, {}, None, 1)
        for outcome, own in zip(outcomes, spans, strict=True)
    ]


def test_each_figure_is_what_the_episodes_give(tmp_path):
    episodes = [([(10, 20), (30, 40)], "success"), ([], "success"), ([(20, 30)], "failure"), ([(40, None)], None)]
    frames = write(tmp_path / "set", evo_rl, episodes)
    regrasp.ingest(tmp_path / "set")
    [row] = regrasp.interventions()["policies"]
    wanted = {
        "autonomous_success": 1 / 3,
        "takeovers_per_episode": 1,
        "takeovers_per_minute": 4 / (sum(frames) / 20 / 60),
        "human_time_share": (30 + frames[3] - 40) / sum(frames),
        "time_to_first_takeover_s": (0.5 + 1 + 2) / 3,
        "recovery_success": 1 / 3,
        "successes_per_hour": 2 / (sum(frames[:3]) / 20 / 3600),
    }
    assert {key: row[key]["value"] for key in wanted} == pytest.approx(wanted)
    assert all(row[key]["interval"][0] < value < row[key]["interval"][1] for key, value in wanted.items())
    assert row["autonomous_success"]["interval"] == pytest.approx([0.0615, 0.7923], abs=1e-3)  # Wilson's, for 1 of 3.
    assert (row["unknown_outcomes"], row["ended_in_takeover"]) == (1, 1)


def test_intervals_hold_the_truth_when_takeovers_come_in_bursts():
    random, hits = np.random.default_rng(0), []
    for _ in range(600):
        minutes = random.uniform(0.5, 1.5, 30)
        counts, skill = random.poisson(2 * minutes * random.gamma(1, 1, 30)), random.beta(1.5, 1, 30)
        estimates = rate(counts, minutes), share(random.binomial(counts, skill), counts)
        hits.append([e.interval[0] <= truth <= e.interval[1] for e, truth in zip(estimates, (2, 0.6), strict=True)])
    assert all(0.92 < covered < 0.99 for covered in np.mean(hits, axis=0))


@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [((5, 25), (24, 6), "yes"), ((24, 6), (5, 25), "no"), ((5, 5), (7, 3), "too_few"), ((999, 999), (999, 999), "no")],
)
def test_is_this_round_better(old, new, answer):
    assert compare_rounds(attempts("a", *old), attempts("b", *new)).better == answer


def test_as_many_more_episodes_as_it_asks_for_do_tell_and_equal_policies_are_rarely_called_better():
    random = np.random.default_rng(1)
    more = compare_rounds(attempts("a", 5, 5), attempts("b", 7, 3)).more_episodes

    def share_of_yes(count, *chances):
        rounds = ([attempts("p", s, count - s) for s in random.binomial(count, chances)] for _ in range(150))
        return np.mean([compare_rounds(*pair).better == "yes" for pair in rounds])

    assert 0.7 < share_of_yes(10 + more["b"], 0.5, 0.7) < 0.92
    assert share_of_yes(30, 0.5, 0.5) < 0.06


def test_without_outcomes_rounds_are_compared_by_their_takeovers():
    random = np.random.default_rng(2)
    old, new = (attempts(name, 0, 0, lambda mean=mean: random.poisson(mean)) for name, mean in (("a", 4), ("b", 1)))
    found = compare_rounds(old, new)
    assert (found.metric, found.better) == ("takeovers_per_minute", "yes")
    assert compare_rounds(new, old).better == "no"
    assert compare_rounds(old[:2], new[:2]).better == "too_few"


def test_groups_show_where_help_is_needed_and_reach_the_page_and_the_audit(tmp_path, run):
    old = [("success", [REACHING])] * 8
    new = [("success", [CARRYING])] * 2 + [("success", [])] * 6
    record_round(tmp_path / "a", "zebra", old, scene="bench", operator="ann")
    record_round(tmp_path / "b", HOSTILE, new[:1], seed=20, scene="sink", operator="ann", cameras=["front"])
    record_round(tmp_path / "c", HOSTILE, new[1:], seed=30, scene="sink", operator="ann")
    regrasp.ingest(tmp_path / "c", tmp_path / "b", tmp_path / "a")
    found = run("interventions", "--json", "--report", tmp_path / "page.html").json
    groups = [
        (g["phase_number"], g["reason"], g["change"], [r["takeovers"] for r in g["rounds"]]) for g in found["groups"]
    ]
    assert groups == [(3, "dropped_object", "appeared", [0, 2]), (1, "off_course", "gone", [8, 0])]
    assert [group["change_is_clear"] for group in found["groups"]] == [False, True]
    [comparison] = found["comparisons"]
    assert (comparison["old"], comparison["better"]) == ("zebra", "yes")
    assert ["scene" in warning for warning in comparison["warnings"]] == [True]
    assert run("interventions", "--json", "--order", f"{HOSTILE},zebra").json["comparisons"][0]["better"] == "no"
    page, text = (tmp_path / "page.html").read_text(), run("interventions").out
    assert page.count("data:image/jpeg") == 1 and "<script>" not in page
    assert "75% (41% to 93%)" in text and "\x1b" not in text
    needs = [row["instruction"] for row in regrasp.audit(workers=1)["collect_next"]["rows"]]
    assert any(re.search(r"episode [bc]:0 shows at .* s \(dropped object\)", need) for need in needs)
    assert not any("off course" in need for need in needs)


def test_the_report_leads_with_steps_that_run_and_lists_failures_that_got_no_help(tmp_path, run):
    names = [f"act_pick_and_place_with_a_long_name_{round_}" for round_ in ("first", "second")]
    record_round(tmp_path / "a", names[0], [("success", [REACHING])] * 2)
    record_round(tmp_path / "b", names[1], [("success", [CARRYING]), ("failure", []), ("success", [])], seed=9)
    store = ["--store", tmp_path / "other store"]
    ids = regrasp.ingest(tmp_path / "a", tmp_path / "b", store=store[1], workers=1).added

    found = run("interventions", *store, "--json", "--report", tmp_path / "page.html").json

    assert [(one["episode"], one["name"]) for one in found["unassisted_failures"]] == [(ids[3], "b:1")]
    watch, recover, *_, train = found["next_steps"]
    assert "episode b:1" in watch and "episode b:0 shows" in recover
    page, text = html.unescape((tmp_path / "page.html").read_text("utf-8")), run("interventions", *store).out
    assert page.index(watch) < page.index("better than") and f"/episodes/{ids[2]}?t=" in page
    assert " ".join(text.split()).startswith(f"What to do next 1. {watch}") and f"B is {names[1]}" in text
    assert ids[2][:13] not in re.sub("<[^>]*>", "", page) + text
    statuses = [run(*shlex.split(command)[1:], "--workers", 1).status for command in re.findall("`(.*?)`", train)]
    assert statuses == [0, 0]


def test_rollouts_cite_the_run_of_their_policy_by_name_or_hash(tmp_path, run):
    record_round(tmp_path / "demos", None, [("success", [])])
    regrasp.add_labels([Label(regrasp.ingest(tmp_path / "demos").added[0], {"verdict": "pass"})])
    assert "No episode is a rollout" in run("interventions").out
    regrasp.create_release("v1", workers=1)
    regrasp.record_run("first", release="v1", checkpoint="a" * 64)
    regrasp.record_run("second", release="v1", checkpoint="b" * 64)
    for seed, policy in enumerate(("second", "sha256:" + "a" * 64), 1):
        record_round(tmp_path / "rig", policy, [("success", [])], seed=seed)
    assert regrasp.trace(regrasp.ingest(tmp_path / "rig").added[0])["rollout_of"]["name"] == "second"
    assert [(row["run"], row["release"]) for row in regrasp.interventions()["policies"]] == [
        ("first", "v1"),
        ("second", "v1"),
    ]


def test_rounds_with_neither_outcomes_nor_takeovers_ask_for_labels_and_less_help_is_told_before_success():
    found = compare_rounds(attempts("a", 0, 0), attempts("b", 0, 0))
    assert (found.better, found.more_episodes) == ("too_few", None) and "Label" in found.message
    found = compare_rounds(attempts("a", 0, 20, lambda: 6), attempts("b", 0, 19, lambda: 2) + attempts("b", 1, 0))
    assert found.better == "too_few" and "clearly fell, from 0.60 to 0.19" in found.message


def test_lone_corrections_take_the_phase_of_the_demonstrations_nearest_states(tmp_path):
    starts = iter((0.15, 0.58))

    def correction(recording):
        first = round(next(starts) * len(recording.times_s))
        return recording.take(np.arange(first, first + 25))

    write_dataset(tmp_path / "demos", [record(seed, seconds=8, cameras=()) for seed in range(3)])
    write(tmp_path / "set", dagger, [([(0, None)], None)] * 2, seed=5, seconds=8, change=correction)
    regrasp.ingest(tmp_path / "demos", tmp_path / "set")
    assert [row["phase_number"] for row in regrasp.interventions()["takeovers"]] == [1, 3]
