"""Plant faults in the recordings of many robots, and count what the gate catches and what it invents, beside rdq."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Before NumPy starts threads that only spin.

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from common import PROJECT, WORK, earlier_results, kept_in, peer, print_table, save
from fault_episodes import SEED, Bench
from fault_kinds import KINDS
from fault_robots import ROBOTS
from fault_rounds import judged, planted_rounds, sizes_of, takes_of, untouched_rounds

from regrasp.catalog.repairs import REPAIRS
from regrasp.gate import constants
from regrasp.gate.limits import Limits
from regrasp.gate.repair_plans import plan_episode
from regrasp.model.stream import Role
from regrasp.sim.arm_dataset import STATE, write_dataset

TAILS = (16, 8)
RDQ_PLANTED = ("so101_two_arms", "hilserl", "six_axis")  # It decodes every round anew, so these have little video.
_MOVED_SHARE = 0.1


def causes(episode):
    return [finding.check for finding in episode.findings if finding.severity != "info"]


def is_caught(planting, one, result):
    """The cause must be named; for a fault that lasts, with its first episode."""
    checks, first = KINDS[planting.kind].checks, result.episodes[one.numbers.index(planting.hosts[0])]
    if len(planting.hosts) > 1:
        return any(f.check in checks and f.evidence.get("first_episode") == first.source_index for f in result.findings)
    return not set(checks).isdisjoint(causes(first))


def is_harmed(bench, number, episode):
    """By every repair that needs no confirmation. A trim harms if it cuts off a tenth of a working joint's travel."""
    plan = plan_episode(episode, set(REPAIRS), (), Limits())
    if plan.samples or plan.edits or plan.lag_ms.keys() - episode.figures.get("rig_lag_ms", {}).keys():
        return True
    state = bench.original(number).episode.signals(Role.STATE)[0]
    values = state.matrix[:, bench.robot.arm or slice(bench.robot.joints or None)]
    values = values.cumsum(axis=0) if bench.robot.rates.get(STATE) == slice(None) else values
    travel = np.ptp(values, axis=0)
    cuts = (values[state.times_s < (plan.start_s or 0)], values[state.times_s > (plan.end_s or np.inf)])
    return any(
        len(cut) and (np.ptp(cut, axis=0) > _MOVED_SHARE * travel)[travel > travel.max() / 4].any() for cut in cuts
    )


class Tally:
    """Each count is a pair: how many, and of how many."""

    def __init__(self, bench):
        self.bench, self.counts = bench, defaultdict(lambda: np.zeros(2, int))
        self.alarms, self.missed, self.changes, self.rig_lags = Counter(), Counter(), Counter(), {}

    def add(self, one, size):
        result = judged(self.bench, one)
        for planting in one.plantings or ():
            caught = is_caught(planting, one, result)
            kind = planting.kind + ", from some episode on" * (len(planting.hosts) > 1)
            for key in (
                "caught",
                f"caught of {size or 'all'}",
                f"caught {'with' if one.is_named else 'without'} names",
                kind,
            ):
                self.counts[key] += caught, 1
            self.counts["flagged at all"] += result.episodes[one.numbers.index(planting.hosts[0])].verdict != "pass", 1
            self.missed.update([f"{kind}: {planting.strength}"] * (not caught))
        for number, episode in zip(one.numbers, result.episodes, strict=True):
            if number in one.hosts:
                continue
            self.counts["flagged with real faults"] += episode.verdict != "pass", 1
            if number not in self.bench.robot.unsound:
                self.counts["flagged"] += episode.verdict != "pass", 1
                self.counts["rejected"] += episode.verdict == "reject", 1
                self.counts["harmed"] += is_harmed(self.bench, number, episode), 1
                self.alarms.update(f"{number}: {check}" for check in causes(episode)[:1])
        if size is None and one.plantings is None:
            self.rig_lags = result.episodes[0].figures.get("rig_lag_ms", {})
        return dict(zip(one.numbers, (episode.verdict for episode in result.episodes), strict=True))

    def compare(self, how, before, rounds, variant=None):
        for one in rounds:
            for number, episode in zip(one.numbers, judged(self.bench, one, variant).episodes, strict=True):
                for key in ("changed", f"changed with {how}") if number in before else ():
                    self.counts[key] += episode.verdict != before[number], 1
                self.changes.update([f"{number}: {how}"] * (before.get(number, episode.verdict) != episode.verdict))

    def to_json(self):
        lists = {"false_alarms": self.alarms, "missed": self.missed, "changes": self.changes}
        counts = {key: pair.tolist() for key, pair in self.counts.items()}
        return {
            "counts": counts,
            "rig_lag_ms": self.rig_lags,
            **{k: dict(sorted(own.items())) for k, own in lists.items()},
        }


def run_regrasp(bench, tail):
    constants.TAIL_FREEDOM, robot, tally = tail, bench.robot, Tally(bench)
    has_names = any(spec.channels for spec in robot.dataset.streams.values() if spec.role in (Role.STATE, Role.ACTION))
    for size in sizes_of(len(robot.numbers)):
        for is_named in (False, True)[not has_names :]:
            rounds = untouched_rounds(robot, size, is_named)
            verdicts = {number: verdict for one in rounds for number, verdict in tally.add(one, size).items()}
        if size is None:
            for variant in ("units", "order"):
                tally.compare(variant, verdicts, rounds, variant)
        else:
            tally.compare("peers", verdicts, untouched_rounds(robot, size, True, is_shuffled=True))
    for size in sizes_of(len(bench.pool)) if robot.joints else ():
        for one in planted_rounds(bench, size):
            tally.add(one, size)
    return tally.to_json()


def flagged_by_tail(bench):
    """Its sound episodes that are flagged, and all of them, for each candidate."""
    [whole], found = untouched_rounds(bench.robot, None, True), []
    for tail in TAILS:
        constants.TAIL_FREEDOM, tally = tail, Tally(bench)
        tally.add(whole, None)
        found.append(tally.counts["flagged"].tolist())
    return found


def calibrated(others):
    """The lightest tail that keeps the other robots within the budget, or as near it as any does."""
    shares = np.divide(*np.sum(others, axis=0).T)
    return TAILS[int(np.argmax(shares <= max(Limits().false_alarms, shares.min())))]


def rdq_flags(folder):
    """The episodes that any of its warnings or errors names."""
    report = WORK / "faults/rdq.json"
    report.unlink(missing_ok=True)
    subprocess.run(
        [peer("rdq", "rdq[video]==0.3.4"), "check", folder, "--json", report], capture_output=True, check=False
    )
    findings = json.loads(report.read_text())["findings"]
    return {episode for finding in findings if finding["severity"] != "info" for episode in finding["episodes"]}


def run_rdq(bench):
    """It catches a fault by flagging the episode for any reason."""
    robot, flagged = bench.robot, rdq_flags(bench.robot.path)
    counts = {"flagged": [len(flagged - robot.unsound), len(robot.numbers) - len(robot.unsound)]}
    caught, folder = [], WORK / "faults/round"
    for one in planted_rounds(bench, None) if robot.name in RDQ_PLANTED else ():
        shutil.rmtree(folder, ignore_errors=True)
        alone = [p for p in one.plantings if p.kind not in ("undecodable video", "out of range")]  # Not in the arrays.
        takes = takes_of(bench, replace(one, plantings=tuple(alone)))
        flagged = rdq_flags(write_dataset(folder, (take.recording for take in takes), version="v2.1"))
        caught += [one.numbers.index(planting.hosts[0]) in flagged for planting in alone]
    return counts | ({"caught": [sum(caught), len(caught)]} if caught else {})


def report(results, is_complete):
    def pooled(key, names=results):
        return np.sum([results[name]["counts"].get(key, [0, 0]) for name in names], axis=0)

    def share(pair):
        return f"{pair[0]} of {pair[1]} ({pair[0] / pair[1]:.1%})" if pair[1] else ""

    def headline(names):
        return {
            "caught": round(float(np.divide(*pooled("caught", names))), 4),
            "worst_flagged": round(max(float(np.divide(*pooled("flagged", [name]))) for name in names), 4),
            "rejected": int(pooled("rejected", names)[0]),
            "verdicts_changed": round(float(np.divide(*pooled("changed", names))), 4),
            "harmful_repairs": int(pooled("harmed", names)[0]),
        }

    keys = sorted({key for own in results.values() for key in own["counts"]})
    print_table(["Over all robots", "Count"], [[key, share(pooled(key))] for key in keys])
    shown = ("caught", "flagged", "flagged with real faults", "changed")
    print_table(
        ["Robot", *shown, "rdq flagged", "rdq flagged a planted fault"],
        [
            [
                name,
                *(share(pooled(key, [name])) for key in shown),
                *(share(own["rdq"].get(key, [0, 0])) for key in shown[1::-1]),
            ]
            for name, own in results.items()
        ],
    )
    held_out = [name for name in results if ROBOTS[name].is_held_out]
    figures = {"headline": headline(results), "held_out": headline(held_out) if held_out else None}
    print(json.dumps(figures, indent=1))
    if is_complete:
        save("faults", figures.pop("headline"), [SEED], **figures, robots=results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, help="print only these, and save nothing")
    parser.add_argument("--no-rdq", action="store_true", help="keep the figures of rdq that are already saved")
    options, benches = parser.parse_args(), {}
    for robot in (ROBOTS[name] for name in options.robots or ROBOTS):
        if robot.path.exists() or robot.name == "generated":
            benches[robot.name] = Bench(robot)
        else:
            how = f"Copy it from GitHub: {robot.source}" if robot.source else "Set REGRASP_TEST_DATA"
            print(f"{robot.name} is skipped, as {robot.path} is absent. {how}.", file=sys.stderr)
    sources = sorted([*(PROJECT / "src/regrasp/gate").rglob("*.py"), *(PROJECT / "benchmarks").glob("fault*.py")])
    home = WORK / "faults" / hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    shipped, designed = constants.TAIL_FREEDOM, [name for name in benches if not ROBOTS[name].is_held_out]
    by_tail = {name: kept_in(home, f"{name} tails", partial(flagged_by_tail, benches[name])) for name in designed}
    results = {}
    for name in list(benches):
        bench, others = benches.pop(name), [counts for other, counts in by_tail.items() if other != name]
        tail = calibrated(others) if others else shipped
        results[name] = {"tail": tail, **kept_in(home, f"{name} {tail}", partial(run_regrasp, bench, tail))}
        if options.no_rdq or not bench.robot.dataset.format.startswith("LeRobot"):
            results[name]["rdq"] = earlier_results("faults").get("robots", {}).get(name, {}).get("rdq", {})
        else:
            results[name]["rdq"] = kept_in(WORK / "faults", f"{name} rdq", partial(run_rdq, bench))
        results[name]["real_faults"] = bench.robot.faulty | bench.robot.seen_later
    report(results, is_complete=not options.robots)


if __name__ == "__main__":
    main()
