"""Outcomes from ten labelled attempts, and failure modes from three examples of each."""

import re
import shutil
from collections import Counter

import av
import numpy as np
from annotate_data import MODES, RATE_HZ
from annotate_phases import HOME, SCORED, fresh, simulated
from common import WORK

import regrasp
from regrasp import Label, Recorder

ALOHA = WORK / "real" / "openvla-oft.github.io"
FEWEST_FAILURES = 8


def recorded(name, attempts, task):
    """Each attempt is its states, its actions and two pictures. The recordings state no outcome."""
    if not (HOME / name).exists():
        with Recorder(fresh(f"{name}.partial"), task=task, sim_fps=RATE_HZ) as recorder:
            for number, (states, actions, pictures) in enumerate(attempts):
                recorder.start(attempt=number)
                for step, (state, action) in enumerate(zip(states, actions, strict=True)):
                    if step in (0, len(states) - 1):
                        recorder.image("corner", pictures[bool(step)])
                    recorder.step(*(dict(zip(("x", "y", "z", "gripper"), x, strict=True)) for x in (action, state)))
                recorder.end(None)
        (HOME / f"{name}.partial").rename(HOME / name)
    return HOME / name


def filmed(task):
    return recorded(f"{task}.filmed", ((x.state, x.actions, x.pictures) for x in simulated(task)[:SCORED]), task)


def proposals(source, labels, **options):
    """The rows of `ls` by attempt, after `labels` were given to some of them in a copy of the source's store."""
    if not (store := source.with_name(f"{source.name}.store")).exists():
        regrasp.ingest(source, store=store, link=True, workers=1)
    shutil.copytree(store, own := fresh(f"{source.name}.draw"))
    ids = {int(row["attempt"]): row["id"] for row in regrasp.list_episodes(store=own)}
    marks = [Label(ids[number], values) for number, values in labels.items()]
    regrasp.annotate(marks=marks, outcomes=True, store=own, workers=1, **options)
    return {int(row["attempt"]): row for row in regrasp.list_episodes(store=own)}


def outcome(is_success):
    return {"outcome": "success" if is_success else "failure"}


def balanced(pairs):
    """Of pairs of what was proposed and whether it was a success."""
    return np.mean([np.mean([(said == "success") == kind for said, true in pairs if true == kind]) for kind in (0, 1)])


def outcomes_in_simulation(task):
    made = simulated(task)[:SCORED]
    successes, failures = ([n for n, one in enumerate(made) if one.is_success == kind] for kind in (True, False))
    if len(failures) < FEWEST_FAILURES:
        return {"failures": len(failures)}
    labels, found = {n: outcome(made[n].is_success) for n in successes[:5] + failures[:5]}, {"failures": len(failures)}
    for name, pictures in (("signals", False), ("pictures", True)):
        rows = {n: row for n, row in proposals(filmed(task), labels, pictures=pictures).items() if n not in labels}
        found[name] = balanced([(row["proposed_outcome"], made[n].is_success) for n, row in rows.items()])
    found["confidences"] = [
        (row["outcome_confidence"], (row["proposed_outcome"] == "success") == made[n].is_success)
        for n, row in rows.items()
    ]
    timed = [(row, made[n].fault_s) for n, row in rows.items() if n in failures and row["failure_s"] is not None]
    found["moments_within_1_s"] = [abs(row["failure_s"] - fault_s) <= 1 for row, fault_s in timed]
    found["half_way"] = [abs(row["duration_s"] / 2 - fault_s) <= 1 for row, fault_s in timed]
    by_mode = {mode: own for mode in MODES if len(own := [n for n in failures if made[n].mode == mode]) > 3}
    if len(by_mode) > 1:
        labels = {n: outcome(True) for n in successes[:5]} | {
            n: outcome(False) for own in by_mode.values() for n in own
        }
        labels |= {n: outcome(False) | {"failure_mode": mode} for mode, own in by_mode.items() for n in own[:3]}
        rows, rest = proposals(filmed(task), labels, pictures=True), [n for own in by_mode.values() for n in own[3:]]
        right = [rows[n]["proposed_failure_mode"] == made[n].mode for n in rest]
        found["cause"] = np.mean(right)
        found["mode_confidences"] = [*zip((rows[n]["failure_mode_confidence"] for n in rest), right, strict=True)]
        found["commonest_cause"] = max(Counter(made[n].mode for n in rest).values()) / len(rest)
        found["modes"] = len(by_mode)
    return found


def outcomes_on_aloha():
    """No task has ten videos, so each is proposed from all the others of its kind, by its first and last frames."""
    page, pairs = (ALOHA / "index.html").read_text("utf-8"), []
    marks = dict(map(reversed, re.findall(r"([✅❌])</h5>\s*<video[^>]*>\s*<source src=\"([^\"]*--5x.mov)\"", page)))
    for kind in ("into_pot", "into_bowl"):
        paths = [path for path in marks if kind in path]
        source = recorded(kind, ((np.zeros((10, 4)), np.zeros((10, 4)), ends_of(ALOHA / path)) for path in paths), kind)
        for left_out, path in enumerate(paths):
            labels = {n: outcome(marks[other] == "✅") for n, other in enumerate(paths) if n != left_out}
            pairs.append(
                (proposals(source, labels, pictures=True)[left_out].get("proposed_outcome"), marks[path] == "✅")
            )
    return {"videos": len(pairs), "successes": sum(true for _, true in pairs), "balanced": balanced(pairs)}


def ends_of(path):
    with av.open(str(path)) as video:
        first = next(video.decode(video=0))
        video.seek(video.duration)
        *_, last = video.decode(video=0)
        return [frame.to_ndarray(width=448, height=252, format="rgb24") for frame in (first, last)]
