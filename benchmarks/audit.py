"""The audit's diagnosis of two generated programmes, and the time that audit and split take on 100,000 episodes.

The episodes have no video, and the gate's verdicts are generated too, with 3% for review. A third of those
are said to repeat another episode's video, which links the two in a split. The stores are kept in the work folder, and
a run that was interrupted continues from them.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from audit_programmes import SHAPES, plan_programme, write_programme
from common import REGRASP, WORK, measured, print_table, save, timer

import regrasp
from regrasp.gate.outcomes import find_unknown_outcomes
from regrasp.gate.record import next_basis
from regrasp.store.annotations import GATE, Label, Provenance, write_version
from regrasp.store.episodes import current_ids
from regrasp.store.store import Store

SEED = 6
NARROW_EPISODES = 40_000
EPISODES_PER_SOURCE = 10_000
SPLITS = {
    "split by session": ["--by", "session"],
    "split by scene, balanced by task": ["--by", "scene", "--balance", "task"],
    "split by session, scene, operator and objects": ["--by", "session,scene,operator,objects"],
}


def fill(store: Path, shape: str, episodes: int) -> None:
    if Store.open(store, create=True).snapshot().names("annotations").count(GATE):
        save_verdicts(store, {})
        return
    rows = plan_programme(SHAPES[shape], episodes, SEED)
    for first in range(0, episodes, EPISODES_PER_SOURCE):
        folder = store.with_name(f"{store.name}-{first:06d}")
        folder, sheet = write_programme(folder, rows[first : first + EPISODES_PER_SOURCE], SEED + first)
        regrasp.ingest(folder, sheet=sheet, license="MIT", store=store, workers=1)
        shutil.rmtree(folder)
        print(f"{store.name}: {first + EPISODES_PER_SOURCE:,} ingested", file=sys.stderr)
    opened, random = Store.open(store), np.random.default_rng(SEED)
    ids, labels = current_ids(opened.snapshot()), {}
    for episode, lot in zip(ids, random.random(len(ids)), strict=True):
        labels[episode] = [Label(episode, {"verdict": "review" if lot < 0.03 else "pass", "not_checked": []})]
        if lot < 0.01:
            finding = {"check": "duplicate_video", "severity": "warning", "message": "generated", "stream": None}
            labels[episode].append(
                Label(episode, {**finding, "evidence": {"original_id": ids[random.integers(len(ids))]}})
            )
    save_verdicts(store, labels)


def save_verdicts(store: Path, labels: dict[str, list[Label]]) -> None:
    """As if today's gate had given them, or each command would check the whole store again."""

    def prepare(change):
        basis = next_basis(change.base, find_unknown_outcomes(change.base))
        write_version(change, GATE, labels, Provenance("benchmark", "rule"), {"basis": vars(basis)})

    Store.open(store).commit("check", prepare)


def timed(store: Path, *arguments: str) -> tuple[float, float, dict]:
    """Seconds on the clock and of CPU, for the whole process, and its JSON."""
    with timer() as timing:
        done = subprocess.run([*REGRASP, *arguments, "--store", store, "--json"], capture_output=True, check=True)
    return timing.seconds, timing.children_s, json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path, default=WORK / "audit")
    options = parser.parse_args()
    sizes = {"narrow": min(NARROW_EPISODES, options.episodes), "balanced": options.episodes}
    stores, programmes = {shape: options.work / f"{shape}-{size}" for shape, size in sizes.items()}, {}
    for shape, store in stores.items():
        fill(store, shape, sizes[shape])
        found = regrasp.audit(store, plan="default")
        programmes[shape] = {
            "episodes": found["episodes"],
            "effective_scenes": round(found["diversity"]["keys"][0]["effective"], 1),
            "budget": [round(100 * share) for share in found["budget"]["actual"].values()],
            "problems": [one["code"] for one in found["diagnoses"] if one["is_problem"]],
        }
    commands = {name: ["split", "create", f"s{n}", *how] for n, (name, how) in enumerate(SPLITS.items())}
    commands |= {"split audit": ["split", "audit", "s2"], "audit, with those three splits": ["audit"]}
    runs, left_out, searched = {name: [] for name in commands}, {}, options.work / "searched"
    shutil.rmtree(searched, ignore_errors=True)
    shutil.copytree(stores["balanced"], searched)
    first_split = measured([*REGRASP, *commands["split by session"], "--store", searched])
    print(f"The first split, which looks for copies: {first_split}")
    for _ in range(options.repeats):
        shutil.rmtree(options.work / "copy", ignore_errors=True)
        copy = shutil.copytree(stores["balanced"], options.work / "copy")
        shutil.copytree(searched / "catalog/landmarks", copy / "catalog/landmarks")
        for name, arguments in commands.items():
            *seconds, found = timed(copy, *arguments)
            runs[name].append(seconds)
            if "left_out" in found:
                kept = sum(map(len, found["parts"].values()))
                left_out[name] = {
                    "test": round(len(found["parts"]["test"]) / kept, 3),
                    "left_out": sizes["balanced"] - kept,
                }
    figures = {
        name: {
            key: round(statistics.median(own), 2)
            for key, own in zip(("seconds", "cpu_s"), zip(*got, strict=True), strict=True)
        }
        | left_out.get(name, {})
        for name, got in runs.items()
    }
    print_table(["programme", *programmes["narrow"]], [[shape, *row.values()] for shape, row in programmes.items()])
    columns = ("seconds", "cpu_s", "test", "left_out")
    print_table(
        ["command", *columns], [[name, *(row.get(key, "") for key in columns)] for name, row in figures.items()]
    )
    headline = {
        "audit_s": figures["audit, with those three splits"]["seconds"],
        "slowest_split_s": max(first_split["seconds"], *(figures[name]["seconds"] for name in SPLITS)),
    }
    save(
        "audit",
        headline,
        [SEED],
        programmes=programmes,
        commands=figures,
        first_split=first_split,
        repeats=options.repeats,
    )


if __name__ == "__main__":
    main()
