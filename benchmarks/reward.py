"""Whether a reward model sees that a task was done: in MetaWorld, and on real videos.

Models are trained, applied and judged by the commands' own workflows. Settings were chosen on tasks outside `UNSEEN`.
Each finished piece is kept under .bench/reward, so it resumes; delete `results` there after changing how models learn.
Name the beginnings of some pieces, as in `python benchmarks/reward.py real`, to run only those.
"""

import csv
import os
import shutil
import sys
import time
from functools import partial

import numpy as np
import reward_real
from common import REGRASP, WORK, kept_in, measured, print_table, real_dataset, save
from reward_data import graded, in_another_room, mimes, on_policy, recorded, taught
from reward_rules import scores_by_rule

import regrasp
from regrasp.catalog.lookup import snapshot_of
from regrasp.learn.episodes import EpisodeReader, choose_episodes
from regrasp.learn.reward_metrics import auroc_of
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.rules import NEARNESS, TRAVELLED
from regrasp.model.progress import no_progress
from regrasp.sim.metaworld_tasks import ONLINE, TRAINING, UNSEEN, wordings_of
from regrasp.workflows.release import list_releases

HOME = WORK / "reward"
SIMULATED, SEED = HOME / "metaworld", 0
NEGATIVES = {"few_shot": ("mime", "policy", "partial", "failure"), "mime": ("mime",), "near_miss": ("partial",)}


def among(tasks):
    return f"task_script IN ({', '.join(map(repr, tasks))})"


def take_in(tasks, *kinds):
    for kind in kinds:
        folders = [folder for task in tasks if any((folder := recorded(task, kind)).iterdir())]
        if folders:
            regrasp.ingest(*folders, context={"session": kind.__name__}, store=SIMULATED, workers=1)


def trained(name, where, store=SIMULATED, **options):
    """What the gate rejects is left out; what it would have a person review is not."""
    folder, on = HOME / "models" / name, {"store": store, "workers": 1}
    if not folder.exists():
        if name not in [one["name"] for one in list_releases(store=store)]:
            regrasp.create_release(name, where=where, purpose="rl", waive_review="nobody reviews a benchmark", **on)
        regrasp.train_reward(folder, release=name, seed=SEED, **options, **on)
    return folder


def judged(model, where, store=SIMULATED):
    """A row for each episode: its kind, what `reward label` says of it, and each rule's score."""
    loaded, snapshot = RewardModel.load(model), snapshot_of(store)
    labels = {
        one["id"]: one
        for one in regrasp.label_rewards(model, where=where, per_second=0, store=store, workers=1)["episodes"]
    }
    flaws = {row["id"]: row.get("flaw") for row in regrasp.list_episodes(where, store=store)}
    ids = ", ".join(map(repr, [*labels, *loaded.card["episodes"]]))
    reader = EpisodeReader(snapshot, choose_episodes(snapshot, f"id IN ({ids})"), loaded.frames, loaded.cameras)
    videos, rows = [video for video, _ in reader.videos(1, no_progress)], []
    shown = [one for one in videos if one.episode not in labels and one.grade == "success"]
    for task in sorted({one.task for one in videos if one.episode in labels}):
        own = [one for one in videos if one.task == task and one.episode in labels]
        ends = [one.embeddings for one in shown if one.task == task] or [one.embeddings for one in shown]
        by_rule = scores_by_rule(loaded.frames, ends, [one.embeddings for one in own])
        for number, one in enumerate(own):
            label, flaw = labels[one.episode], flaws[one.episode]
            scores = {"model": label["success_probability"], "progress": label["final_progress"]}
            rows.append(
                {
                    "task": task,
                    "kind": flaw if flaw in ("mime", "policy") else one.grade,
                    "said": label["predicted_outcome"],
                }
                | {"is_success": one.grade == "success", "scores": scores | {k: v[number] for k, v in by_rule.items()}}
            )
    return rows


def few_shot(task):
    """Five demonstrations and no failure; then the same with five near misses and five failures too."""
    take_in([task], taught, graded, mimes, on_policy)
    model = trained(task, five := f"{among([task])} AND session = 'taught'")
    rows = judged(model, f"{among([task])} AND session <> 'taught'")
    failed = f"{among([task])} AND session = 'graded' AND outcome <> 'success'"
    # Only its detector is read, so its networks need no training.
    corrected = trained(f"{task}-corrected", f"({five}) OR ({failed})", steps=1, members=1)
    scorer, moved = regrasp.RewardScorer(model), []
    for first, last, is_success in in_another_room(task):
        scorer.reset()
        scorer.score(first)
        said = {True: "success", False: "failure", None: "unsure"}[(score := scorer.score(last)).succeeded]
        moved.append(
            {"task": task, "is_success": is_success, "said": said, "scores": {"model": score.success_probability}}
        )
    return {
        "demonstrations": scorer.model.card["learned_from"]["demonstrations"],
        "rows": rows,
        "corrected": judged(corrected, f"{among([task])} AND session <> 'taught' AND NOT ({failed})"),
        "moved": moved,
    }


def sheet_of(name, tasks):
    with (HOME / f"{name}.csv").open("w", newline="") as sheet:
        rows = [(wordings_of(task)[0], text) for task in tasks for text in wordings_of(task)[1:]]
        csv.writer(sheet).writerows([("task", "wording"), *rows])
    return HOME / f"{name}.csv"


def general():
    """The paper's model: its 20 training tasks, with near misses and failures."""
    take_in(TRAINING, graded)
    model = trained("general", among(TRAINING), wordings=sheet_of("taught", TRAINING))
    return RewardModel.load(model).card["learned_from"]


def unseen():
    take_in(UNSEEN, graded)
    model, where = HOME / "models/general", f"{among(UNSEEN)} AND session = 'graded'"
    options = {"wordings": sheet_of("asked", UNSEEN), "report": HOME / "unseen.html", "store": SIMULATED, "workers": 1}
    found = regrasp.evaluate_reward(model, where=where, **options)
    scores = regrasp.label_rewards(model, where="session = 'on_policy'", store=SIMULATED, workers=1)["episodes"]
    finals = {one["id"]: {"progress": one["final_progress"]} for one in scores}
    rows = [
        {"task": row["task"], "is_success": row["outcome"] == "success", "scores": finals[row["id"]]}
        for row in regrasp.list_episodes("session = 'on_policy'", store=SIMULATED)
    ]
    kept = {key: found[key] for key in ("episodes", "figures", "rules", "worse_than", "controls_hold", "tasks")}
    return kept | {"on_policy_auroc": areas(rows, "progress")["mean"]}


def real(name, folds):
    """Each fold holds out other successes, and all the failures. GVL's tasks are new to a model of OFT's."""
    store = HOME / ("droid" if name == "droid" else "aloha")
    for number, video in enumerate(videos := getattr(reward_real, name)()):
        fold = sum(one.task == video.task and one.is_success for one in videos[:number]) % folds
        context = {"task": video.task, "outcome": "success" if video.is_success else "failure"}
        context |= {"site": name, "session": f"fold-{fold}" if video.is_success else "failed"}
        (place := HOME / "videos" / f"{name}-{number}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(video.path, place / f"camera{video.path.suffix}")
        regrasp.ingest(place, context=context, store=store, workers=1)
    if not videos or (name == "gvl" and not reward_real.oft()):
        print(f"{name}: skipped, for want of its videos. {reward_real.__doc__}", file=sys.stderr)
        return []
    rows, source = [], "oft" if name == "gvl" else name
    for fold in range(folds):
        model = trained(f"{source}-{fold}", f"site = '{source}' AND session NOT IN ('failed', 'fold-{fold}')", store)
        own = judged(model, f"site = '{name}' AND session IN ('failed', 'fold-{fold}')", store)
        rows += [row | {"task": f"{row['task']} {fold}"} for row in own]
    return rows


def from_nothing():
    """Five real 640 by 480 recordings to a model, by the command line; then four more, and the live scorer's pace."""
    folder, source = HOME / "timed", real_dataset("g1_bottle_v21")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    regrasp.convert(source, folder / "five", to="lerobot-v2.1", drop="5-8", workers=1)
    environment = os.environ | {"REGRASP_CACHE": str(folder / "cache"), "REGRASP_STORE": str(folder / "store")}
    commands = (["ingest", "five"], ["reward", "train", "model"])
    spent_s = sum(
        measured([*REGRASP, *one, "--workers", 1], cwd=folder, env=environment)["processor_s"] for one in commands
    )
    regrasp.ingest(source, store=folder / "store", workers=1)
    found = regrasp.evaluate_reward(folder / "model", store=folder / "store", report=folder / "reward.html", workers=1)
    scorer, frames = (
        regrasp.RewardScorer(folder / "model"),
        np.random.default_rng(0).integers(256, size=(40, 480, 640, 3)),
    )
    before_s = time.process_time()
    for frame in frames.astype(np.uint8):
        scorer.score(frame)
    live = {"frames_per_processor_s": round(len(frames) / (time.process_time() - before_s), 1)}
    return {"processor_s": spent_s, **live, **{key: found[key] for key in ("episodes", "figures", "controls_hold")}}


def areas(rows, scorer):
    """The AUROC within each task that has both outcomes: its mean, and the worst task."""
    found = {}
    for task in {row["task"] for row in rows}:
        sides = ([r["scores"][scorer] for r in rows if (r["task"], r["is_success"]) == (task, side)] for side in (1, 0))
        if (area := auroc_of(*map(np.array, sides))) is not None:
            found[task] = area
    worst = min(sorted(found), key=found.get)
    return {"mean": round(float(np.mean(list(found.values()))), 3), "worst": round(found[worst], 3), "of": worst}


def summary(rows):
    said, truth = (np.array([row[key] for row in rows]) for key in ("said", "is_success"))
    shares = {"precision": truth[said == "success"], "recall": said[truth] == "success", "abstained": said == "unsure"}
    shares["successes_called_failures"] = said[truth] == "failure"
    return (
        {"successes": int(truth.sum()), "others": int((~truth).sum())}
        | {key: round(float(own.mean()), 3) if len(own) else None for key, own in shares.items()}
        | {"auroc": {scorer: areas(rows, scorer) for scorer in rows[0]["scores"]}}
    )


def report(results):
    def gathered(key):
        return [row for task in ONLINE for row in results[f"five-{task}"][key]]

    rows, paper = gathered("rows"), results["unseen"]
    sets = {
        name: [row for row in rows if row["is_success"] or row["kind"] in kinds] for name, kinds in NEGATIVES.items()
    }
    sets["on_policy"] = [row for row in rows if row["kind"] == "policy"]
    sets["without_failures"] = [row for row in rows if row["kind"] not in ("partial", "failure")]
    sets |= {"with_failures": gathered("corrected"), "another_room": gathered("moved")}
    sets |= {name: results[f"real-{name}"] for name in ("oft", "gvl", "droid") if results[f"real-{name}"]}
    found = {name: summary(own) for name, own in sets.items()}

    def best_rule(name):
        own = {rule: area["mean"] for rule, area in found[name]["auroc"].items() if rule not in ("model", "progress")}
        return max(own.values(), default=None)

    headline = {f"{name}_auroc": found[name]["auroc"]["model"]["mean"] for name in ("few_shot", "mime", "on_policy")}
    headline["error_vs_rule"] = round((1 - headline["few_shot_auroc"]) / (1 - best_rule("few_shot")), 2)
    headline |= {f"success_{key}": found["few_shot"][key] for key in ("precision", "recall")}
    headline |= {key: round(paper["figures"][key], 3) for key in ("pearson_r", "rollout_order")}
    table = [
        [
            name,
            *(one["auroc"].get(key, {}).get("mean") for key in ("model", "progress", TRAVELLED, NEARNESS)),
            *(best_rule(name), one["auroc"]["model"]["worst"], one["precision"], one["recall"], one["abstained"]),
        ]
        for name, one in found.items()
    ]
    print_table(
        [
            "AUROC",
            "model",
            "progress",
            "travelled",
            "nearness",
            "best rule",
            "worst task",
            "precision",
            "recall",
            "abstained",
        ],
        table,
    )
    print_table(["headline", ""], headline.items())
    tasks = {
        task: {key: areas(own["rows"], key)["mean"] for key in ("model", TRAVELLED, NEARNESS)}
        | {"demonstrations": own["demonstrations"]}
        for task in ONLINE
        if (own := results[f"five-{task}"])
    }
    paper |= {"learned_from": results["general"]}
    save("reward", headline, [SEED], sets=found, tasks=tasks, unseen=paper, from_nothing=results["timed"])


def main():
    os.environ["REGRASP_CACHE"] = str(HOME / "cache")
    HOME.mkdir(parents=True, exist_ok=True)
    pieces = {"timed": from_nothing} | {f"five-{task}": partial(few_shot, task) for task in ONLINE}
    pieces |= {f"real-{name}": partial(real, name, folds) for name, folds in (("oft", 4), ("gvl", 1), ("droid", 2))}
    pieces |= {"general": general, "unseen": unseen}
    wanted = tuple(sys.argv[1:]) or ("",)
    results = {name: kept_in(HOME, name, piece) for name, piece in pieces.items() if name.startswith(wanted)}
    if len(results) == len(pieces):
        report(results)


if __name__ == "__main__":
    main()
