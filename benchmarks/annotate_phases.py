"""Phases from three examples, and the work that they save, beside release 0.1.0 and a rule that learns nothing."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from annotate_data import RATE_HZ, attempts
from common import PROJECT, WORK, real_dataset, timer

import regrasp
from regrasp import Label
from regrasp.catalog.phases import read_phases
from regrasp.formats.control import Stretch
from regrasp.proposals.timelines import TOLERANCE_S, agree
from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording, write_dataset
from regrasp.store.store import Store
from regrasp.store.vocabulary import spelling

HOME = WORK / "annotate"
TASKS = {"drawer-open": 300, "faucet-open": 300, "door-open": 100, "handle-pull": 100}
TASKS |= {"plate-slide": 60, "peg-insert-side": 60}
SCORED, AT_ONCE, MOST_OPENED = 100, 4, 35
MARKS = json.loads(Path(__file__).with_name("annotate_marks.json").read_text())
CLOTH = WORK / "real" / "Bimanual-Cloth-Manipulation" / "dataset"
RELEASED = """import json, sys, regrasp
regrasp.ingest(sys.argv[1], store=sys.argv[2], link=True, workers=1)
regrasp.annotate(store=sys.argv[2], workers=1)
print(json.dumps(regrasp.query("SELECT source_index, start_s, end_s, value FROM annotations JOIN episodes "
    "ON id = episode WHERE key = 'phase_number' ORDER BY start_s", store=sys.argv[2]).to_pylist()))"""


def simulated(task):
    if not (path := HOME / f"{task}.pickle").exists():
        HOME.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(attempts(task, TASKS[task], SCORED)))
    return pickle.loads(path.read_bytes())


def real(name):
    return CLOTH if name == "cloth" else real_dataset({"g1": "g1_bottle_v30", "cr5": "cr5_banana_v21"}[name])


def fresh(name):
    shutil.rmtree(HOME / name, ignore_errors=True)
    return HOME / name


def written(name, made):
    channels = dict.fromkeys((STATE, ACTION), ("x", "y", "z", "gripper"))
    times_s = [(np.arange(len(one.state)) / RATE_HZ).astype(np.float32) for one in made]
    recordings = (
        ArmRecording(RATE_HZ, own, {STATE: one.state, ACTION: one.actions}, {}, name, channels=channels)
        for one, own in zip(made, times_s, strict=True)
    )
    return write_dataset(fresh(f"{name}.data"), recordings)


def ingested(source, name):
    regrasp.ingest(source, store=fresh(name), link=True, workers=1)
    return HOME / name, {row["source_index"]: row for row in regrasp.list_episodes(store=HOME / name)}


def mark(store, rows, truth, numbers, **options):
    marks = [Label(rows[n]["id"], {"phase": x.name}, x.start_s, x.end_s) for n in numbers for x in truth[n]]
    return regrasp.annotate(marks=marks, store=store, workers=1, **options).proposals[0]


def proposed(store, rows):
    found = read_phases(Store.open(store).snapshot(), [row["id"] for row in rows.values()])
    return {n: [Stretch(x.start_s, x.end_s, x.name) for x in found[row["id"]].spans] for n, row in rows.items()}


def released(source, name):
    """The numbered phases that release 0.1.0 finds."""
    if not (code := HOME / "released").exists():
        code.mkdir()
        subprocess.run(
            ["tar", "-xC", code],
            input=subprocess.check_output(["git", "-C", PROJECT, "archive", "e49bb26", "src"]),
            check=True,
        )
    command, found = [sys.executable, "-c", RELEASED, source, fresh(f"{name}.released")], {}
    for row in json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(code / "src")})):
        found.setdefault(row["source_index"], []).append(Stretch(row["start_s"], row["end_s"], row["value"]))
    return found


def names_at(spans, duration_s):
    names = np.full(round(duration_s * RATE_HZ), "", object)
    for span in spans:
        names[round(span.start_s * RATE_HZ) : round(span.end_s * RATE_HZ)] = span.name
    return names


def named(numbered, truth, examples):
    """Each number gets the name that it most often has in the examples, as a person would give it."""
    pairs = Counter(
        pair
        for n in examples
        for pair in zip(*(names_at(own, truth[n][-1].end_s) for own in (numbered.get(n, ()), truth[n])), strict=True)
    )
    names = dict(reversed([pair for pair, _ in pairs.most_common()]))
    return {n: [replace(x, name=names.get(x.name, "")) for x in numbered.get(n, ())] for n in truth}


def stretched(truth, examples):
    """The examples' median boundaries, as shares of the length."""
    usual = max(([x.name for x in truth[n]] for n in examples), key=len)
    alike = [truth[n] for n in examples if [x.name for x in truth[n]] == usual]
    shares = [*np.median([[x.start_s / own[-1].end_s for x in own] for own in alike], axis=0), 1]
    return {
        n: [Stretch(a * own[-1].end_s, b * own[-1].end_s, x) for (a, b), x in zip(pairwise(shares), usual, strict=True)]
        for n, own in truth.items()
    }


def scores(found, truth, numbers):
    """A boundary is the start of a phase, and takes at most one proposed start of that phase."""
    frames, hits, extra = [], [], 0
    for n in numbers:
        frames += [*np.equal(*(names_at(own[n], truth[n][-1].end_s) for own in (found, truth)))]
        starts = [after for before, after in pairwise(found[n]) if before.name != after.name]
        for span in truth[n][1:]:
            near = [x for x in starts if x.name == span.name and abs(x.start_s - span.start_s) <= TOLERANCE_S + 1e-6]
            hits.append(bool(near))
            starts = [x for x in starts if x not in near[:1]]
        extra += len(starts)
    right = np.mean([agree(found[n], truth[n]) for n in numbers])
    return {"frames": np.mean(frames), "hits": np.mean(hits), "unmatched": extra / len(hits), "episodes": right}


def truth_of(made):
    return {n: [Stretch(a, b, spelling(name)) for name, a, b in one.spans] for n, one in enumerate(made)}


def first_plain(made):
    return [n for n, one in enumerate(made) if one.kind == "plain"][:3]


def in_simulation(task):
    made = simulated(task)[:SCORED]
    source, truth, examples = written(task, made), truth_of(made), first_plain(made)
    (store, rows), rest = ingested(source, f"{task}.store"), sorted(truth.keys() - {*examples})
    mark(store, rows, truth, examples)
    found = proposed(store, rows)
    confidences = {row["source_index"]: row["phase_confidence"] for row in regrasp.list_episodes(store=store)}
    others = {"released": named(released(source, task), truth, examples), "stretched": stretched(truth, examples)}
    return {name: scores(own, truth, rest) for name, own in {"regrasp": found, **others}.items()} | {
        "by_kind": {
            kind: scores(found, truth, [n for n in rest if made[n].kind == kind])["frames"]
            for kind in {made[n].kind for n in rest}
        },
        "confidences": [(confidences[n], agree(found[n], truth[n])) for n in rest],
    }


def on_a_robot(name, pictures=False):
    """Two draws of three examples from the eight marked episodes, each scored on the other five."""
    (store, rows), marks, truth = ingested(real(name), f"{name}.store"), MARKS[name], {}
    for n, starts in marks["starts"].items():
        edges = pairwise([0, *starts, rows[int(n)]["duration_s"]])
        truth[int(n)] = [Stretch(*edge, spelling(x)) for edge, x in zip(edges, marks["phases"], strict=False)]
    numbers, results = list(truth), {}
    if pictures:  # Only the marked episodes are embedded.
        drop = [row["id"] for n, row in rows.items() if n not in truth]
        regrasp.add_labels([Label(one, {"task": "another"}) for one in drop], store=store)
    numbered = {} if pictures else released(real(name), name)

    def carried(examples, pictures):
        shutil.copytree(store, own := fresh(f"{name}.draw"))
        mark(own, rows, truth, examples, where=f"source_index = {numbers[0]}", pictures=pictures)
        return proposed(own, {n: rows[n] for n in truth})

    for examples in (numbers[0:6:2], numbers[1:7:2]):
        found = {"regrasp": carried(examples, pictures)}
        if pictures:
            found["signals"] = carried(examples, False)
        else:
            found |= {"released": named(numbered, truth, examples), "stretched": stretched(truth, examples)}
        for method, spans in found.items():
            results.setdefault(method, []).append(scores(spans, truth, [n for n in numbers if n not in examples]))
    return {method: {key: np.mean([x[key] for x in own]) for key in own[0]} for method, own in results.items()}


def work(task):
    """A person opens what the queue asks for, a few at a time, until it says to stop or they give up."""
    made = simulated(task)
    truth, opened, rounds = truth_of(made), first_plain(made), []
    store, rows = ingested(written(f"{task}.all", made), f"{task}.work")
    asked, number_of = opened, {row["id"]: n for n, row in rows.items()}
    while asked and len(opened) <= MOST_OPENED:
        with timer() as timing:
            standing = mark(store, rows, truth, asked).phases
        found = proposed(store, rows)
        right = np.mean([n in opened or agree(found[n], truth[n]) for n in truth])
        said = {"said": standing.accuracy, "interval": standing.interval, "processor_s": timing.processor_s}
        rounds.append({"opened": len(opened), "right": right, **said})
        print(task, rounds[-1], len(standing.doubtful), file=sys.stderr, flush=True)
        asked = [number_of[one] for one in standing.doubtful[:AT_ONCE] or standing.sample]
        opened = [*opened, *asked]
    return rounds


def thousand():
    """The processor time of one `annotate` on 1,000 episodes: 100 attempts, each with ten offsets."""
    made = simulated("drawer-open")[:SCORED]
    copies = [replace(one, state=one.state + np.float32(n / 1e4)) for n in range(10) for one in made]
    store, rows = ingested(written("thousand", copies), "thousand.store")
    with timer() as timing:
        mark(store, rows, truth_of(made), first_plain(made))
    return {"processor_s": timing.processor_s}
