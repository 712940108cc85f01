"""Reward models on MetaWorld's unseen tasks and on two real datasets, and values before takeovers.

Everything goes through the recorder, a store, releases and the commands' own workflows. Each finished piece is kept
under .bench/reward, so it resumes; delete `models` and `results` there after changing how models learn.
"""

import csv
import json
import os
import shutil
import subprocess
from functools import partial

import numpy as np
from common import REGRASP, WORK, kept_in, print_table, real_dataset, save, timer
from reward_data import graded, with_takeovers

import regrasp
from regrasp.sim.metaworld_tasks import TRAINING, UNSEEN, wordings_of
from regrasp.workflows.release import list_releases
from regrasp.workflows.runs import list_runs

HOME = WORK / "reward"
kept = partial(kept_in, HOME)
SEEDS = [0, 1, 2, 3, 4]
ARMS = {
    "full": {"release": "all"},
    "no_rewinding": {"release": "all", "rewind": False},
    "no_rewording": {"release": "all", "reword": False},
    "demonstrations_only": {"release": "demonstrations"},
}
REAL = {"g1": "g1_bottle_v30", "cr5": "cr5_banana_v21"}
# Episodes 0 to 14 served to choose settings. The models of the five seeds all learn from the next five.
REAL_TAUGHT, REAL_JUDGED = "source_index BETWEEN 15 AND 19", "source_index BETWEEN 20 AND 44"
SUPERVISED, LEAD_UPS_S = ["window-open", "door-open"], [0.25, 0.5, 1]
HEADLINE = ["pearson_r", "rollout_order", "wordings_rho", "instruction_top1", "success_auroc"]
SHOWN = [
    *HEADLINE,
    *("spearman_rho", "reward_gap", "reward_gap_rescaled", "success_calibration_error", "success_abstained"),
    *("success_accuracy", "still_flatness", "rewind_fall", "right_instruction_final", "wrong_instruction_final"),
    *("wrong_instruction_r", "failed_final", "failed_r", "length_auroc", "held_out_success_auroc"),
]


def among(tasks):
    return f"task_script IN ({', '.join(map(repr, tasks))})"


def release(store, name, where):
    if name not in [one["name"] for one in list_releases(store=store)]:
        waiver = "the benchmark's episodes are fixed beforehand"
        regrasp.create_release(name, where=where, purpose="rl", waive_review=waiver, store=store, workers=1)


def simulated_store():
    store = HOME / "metaworld"
    regrasp.ingest(*map(graded, [*TRAINING, *UNSEEN]), store=store, workers=1)
    # The gate would hold back some, because the experts' actions jump. Every task must keep its five.
    passed = [regrasp.Label(row["id"], {"verdict": "pass"}) for row in regrasp.list_episodes(store=store)]
    regrasp.add_labels(passed, store=store)
    release(store, "all", among(TRAINING))
    release(store, "demonstrations", f"{among(TRAINING)} AND outcome = 'success'")
    for name, tasks in (("taught", TRAINING), ("asked", UNSEEN)):
        with (HOME / f"{name}.csv").open("w", newline="") as sheet:
            rows = [(wordings_of(task)[0], text) for task in tasks for text in wordings_of(task)[1:]]
            csv.writer(sheet).writerows([("task", "wording"), *rows])
    return {one["name"]: one["episodes"] for one in list_releases(store=store)}


def train_and_judge(name, store, seed, training, judging):
    taken = {run["name"] for run in list_runs(store=store)}
    folder = next(HOME / "models" / one for n in range(len(taken) + 1) if (one := f"{name}-{seed}-{n}") not in taken)
    shutil.rmtree(folder, ignore_errors=True)
    card = regrasp.train_reward(folder, seed=seed, store=store, workers=1, **training)
    page = HOME / f"{name}.html" if seed == SEEDS[0] else None
    found = regrasp.evaluate_reward(folder, store=store, report=page, workers=1, **judging)
    found["figures"]["held_out_success_auroc"] = card["held_out_success_auroc"]
    return found | {"learned_from": card["learned_from"]}


def simulated(arm, seed):
    training = {**ARMS[arm], "wordings": HOME / "taught.csv"}
    judging = {"where": among(UNSEEN), "wordings": HOME / "asked.csv"}
    return train_and_judge(arm, HOME / "metaworld", seed, training, judging)


def real(name, seed):
    regrasp.ingest(real_dataset(REAL[name]), store=HOME / name, workers=1)
    release(HOME / name, "five", REAL_TAUGHT)
    return train_and_judge(name, HOME / name, seed, {"release": "five"}, {"where": REAL_JUDGED})


def takeovers(lead_up_s):
    store = HOME / "supervised"
    regrasp.ingest(*map(with_takeovers, SUPERVISED), store=store, workers=1)
    options = {"n_step": 20, "lead_up_s": lead_up_s, "per_second": 0, "store": store, "workers": 1}
    return [regrasp.label_advantages(seed=seed, **options) for seed in SEEDS[:3]]


def from_nothing():
    """Five real 640 by 480 recordings to a model, by the command line. Only the encoders' download is spared."""
    folder = HOME / "timed"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    regrasp.convert(real_dataset("g1_bottle_v21"), folder / "five", to="lerobot-v2.1", drop="5-8", workers=1)
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    environment |= {"REGRASP_CACHE": str(folder / "cache"), "REGRASP_STORE": str(folder / "store")}
    with timer() as timing:
        for command in (["ingest", "five"], ["reward", "train", "model"]):
            subprocess.run([*REGRASP, *command], cwd=folder, env=environment, check=True, capture_output=True)
    return {
        "seconds": round(timing.seconds, 1),
        **json.loads((folder / "model/reward.json").read_text())["learned_from"],
    }


def summary(runs):
    """Each figure's mean, lowest and highest over the seeds."""
    rows = [run["figures"] | run["controls"] for run in runs]
    found = {key: [row[key] for row in rows] for key, value in rows[0].items() if isinstance(value, float)}
    return {key: [round(float(f(values)), 3) for f in (np.mean, min, max)] for key, values in found.items()} | {
        "controls_hold": [run["controls_hold"] for run in runs],
        **{key: runs[0]["controls"][key] for key in ("no_learning", "no_learning_path")},
        "learned_from": runs[0]["learned_from"],
        "episodes": runs[0]["episodes"],
    }


def foresight(runs):
    rows = [{key: run[key] for key in ("value_error", "constant_error")} | run["takeover_warnings"] for run in runs]
    return {key: round(float(np.mean([row[key] for row in rows])), 3) for key in rows[0]}


def by_task(runs):
    keys = "pearson_r", "rollout_order", "success_auroc"
    names = {wordings_of(task)[0]: task for task in UNSEEN}
    return {
        names[rows[0]["task"]]: {key: round(float(np.mean([row[key] for row in rows])), 3) for key in keys}
        for rows in zip(*(run["tasks"] for run in runs), strict=True)
    }


def main():
    os.environ["REGRASP_CACHE"] = str(HOME / "cache")
    for name in REAL.values():
        real_dataset(name)
    kept("store", simulated_store)
    full = [kept(f"full-{seed}", partial(simulated, "full", seed)) for seed in SEEDS]
    sets = {name: summary([kept(f"{name}-{seed}", partial(real, name, seed)) for seed in SEEDS]) for name in REAL}
    warnings = [foresight(kept(f"takeovers-{s}", partial(takeovers, s))) for s in LEAD_UPS_S]
    arms = {arm: summary([kept(f"{arm}-{seed}", partial(simulated, arm, seed)) for seed in SEEDS]) for arm in ARMS}
    timed = kept("timed", from_nothing)
    headline = {key: arms["full"][key][0] for key in HEADLINE}
    headline["real_pearson_r"] = round(float(np.mean([one["pearson_r"][0] for one in sets.values()])), 3)
    headline["still_flatness"] = min(one["still_flatness"][0] for one in (arms["full"], *sets.values()))
    headline["controls_hold"] = all(all(one["controls_hold"]) for one in (arms["full"], *sets.values()))
    headline["five_demonstrations_s"] = timed["seconds"]
    columns = arms | sets
    cells = [
        [key, *("{:.2f} ({:.2f} to {:.2f})".format(*c[key]) if key in c else "" for c in columns.values())]
        for key in SHOWN
    ]
    print_table(["", *columns], cells)
    print_table(["headline", ""], headline.items())
    print_table(list(warnings[0]), [one.values() for one in warnings])
    save("reward", headline, SEEDS, arms=arms, tasks=by_task(full), real=sets, values=warnings, from_nothing=timed)


if __name__ == "__main__":
    main()
