"""Plant faults in real and generated recordings, and count what Regrasp, rdq and lerobot-doctor catch."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
from collections import Counter, defaultdict

import numpy as np
from common import PROJECT, WORK, peer, print_table, save
from fault_kinds import KINDS
from fault_rounds import ROBOTS, plan_rounds, write_round

import regrasp

SEEDS = (1, 2)  # The peers, which take much longer, run on the first alone.
TOOLS = ("regrasp", "rdq", "lerobot-doctor")


def with_regrasp(folder):
    result = regrasp.check(folder, workers=1)
    return {
        "episodes": {e.source_index: [f.check for f in e.findings if f.severity != "info"] for e in result.flagged()},
        "changes": [(f.check, f.evidence["first_episode"]) for f in result.findings if "first_episode" in f.evidence],
        "lags": [
            {camera: lag["lag_ms"] for camera, lag in e.figures.get("camera_lag", {}).items()} for e in result.episodes
        ],
    }


def with_rdq(folder):
    report = folder / "rdq.json"
    command = [peer("rdq", "rdq[video]==0.3.4"), "check", folder, "--video-full", "--json", report]
    subprocess.run(command, capture_output=True, check=False)
    findings = [f for f in json.loads(report.read_text())["findings"] if f["severity"] != "info"]
    episodes = defaultdict(list)
    for finding in findings:
        for episode in finding["episodes"]:
            episodes[episode].append(finding["check"])
    return {"episodes": episodes}


def with_doctor(folder):
    """It reports in sentences. Any warning or failure that names an episode flags it."""
    command = [peer("lerobot-doctor", "lerobot-doctor==0.2.0"), "check", folder, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    episodes = defaultdict(list)
    for check in report["checks"]:
        for message in (m["message"] for m in check["messages"] if m["severity"] != "PASS"):
            for named in re.findall(r"(?i)\b(?:episode|ep) (\d+)\b|episode(?:s|\(s\))[^\[]*?: \[([\d, ]+)", message):
                for episode in re.findall(r"\d+", " ".join(named)):
                    episodes[int(episode)].append(check["name"])
    return {"episodes": episodes}


def digest(*folders):
    sources = sorted(path for folder, pattern in folders for path in folder.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def outcomes(robot, seed, number, planted, tools):
    """Each tool's outcome is kept until the planting or, for Regrasp, the gate changes."""
    planting = digest((PROJECT / "benchmarks", "fault_*.py"), (PROJECT / "src/regrasp/sim", "faults.py"))
    gate = digest(
        *(
            (PROJECT / "src/regrasp" / part, "*.py")
            for part in ("gate", "align", "catalog", "video", "model", "formats/lerobot")
        )
    )
    folder = WORK / "faults" / robot.name / planting / f"{seed}-{number}"
    found = {}
    for tool, run in zip(TOOLS, (with_regrasp, with_rdq, with_doctor), strict=True):
        kept = folder.with_name(f"{folder.name}.{tool}{gate * (tool == 'regrasp')}.json")
        if tool in tools and not kept.exists():
            if not (folder / "written").exists():
                write_round(robot, planted, seed, folder)
                (folder / "written").touch()
            kept.with_suffix(".partial").write_text(json.dumps(run(folder)))
            kept.with_suffix(".partial").replace(kept)
        if tool in tools:
            found[tool] = json.loads(kept.read_text())
    return found


def is_caught(fault, tool, outcome):
    """A peer catches a fault by flagging the episode for any reason; Regrasp must name the cause."""
    checks, flagged = KINDS[fault["kind"]].checks, [outcome["episodes"].get(e, []) for e in fault["episodes"]]
    if tool != "regrasp":
        return 2 * sum(map(bool, flagged)) >= len(flagged)
    if fault.get("lasts"):
        return any(check in checks and first == fault["episodes"][0] for check, first in outcome["changes"])
    return not set(checks).isdisjoint(flagged[0])


def without_traits(flagged, episodes):
    """A peer's check that flags half of the episodes speaks of the dataset, and flags none."""
    counts = Counter(check for checks in flagged.values() for check in set(checks))
    own = {e: [c for c in checks if 2 * counts[c] < episodes] for e, checks in flagged.items()}
    return {episode: checks for episode, checks in own.items() if checks}


def lag_errors(robot, rounds):
    """For each planted lag that was measured: by how much it was missed, against the dataset's median lag."""
    for planted, found in rounds:
        lags = found["regrasp"]["lags"]
        for fault in (fault for fault in planted if fault["kind"] == "camera lag"):
            episode = fault["episodes"][0]
            rises = [lag - np.median([own[c] for own in lags if c in own]) for c, lag in lags[episode].items()]
            rate_hz = robot.decoded(robot.episodes[episode], with_pictures=False).rate_hz
            yield abs(max(rises, key=abs) - round(fault["strength"] * rate_hz) * 1000 / rate_hz) if rises else None


def tally(robot, rounds):
    """Each figure is a pair: how many, and of how many."""
    kinds = defaultdict(lambda: defaultdict(lambda: np.zeros(2, int)))
    caught, flagged = (defaultdict(lambda: np.zeros(2, int)) for _ in range(2))
    missed, alarms = [], defaultdict(Counter)
    for planted, found in rounds:
        touched = {episode for fault in planted for episode in fault["episodes"]}
        for tool, outcome in found.items():
            episodes = {int(e): checks for e, checks in outcome["episodes"].items()}  # JSON's keys are text.
            episodes = episodes if tool == "regrasp" else without_traits(episodes, len(robot.episodes))
            outcome = {**outcome, "episodes": episodes}
            for fault in planted:
                score = np.array([is_caught(fault, tool, outcome), 1])
                kinds[fault["kind"] + (", from some episode on" if fault.get("lasts") else "")][tool] += score
                caught[tool] += score
                missed += [f"{fault['kind']}: {fault['strength']}"] * (tool == "regrasp" and not score[0])
            wrong = {e: checks for e, checks in outcome["episodes"].items() if e not in touched}
            flagged[tool] += len(wrong), len(robot.episodes) - len(touched)
            alarms[tool].update(f"{robot.episodes[e]}: {checks[0]}" for e, checks in wrong.items())
    errors = list(lag_errors(robot, rounds))
    measured = [error for error in errors if error is not None]
    return {
        "caught": {tool: pair.tolist() for tool, pair in caught.items()},
        "flagged": {tool: pair.tolist() for tool, pair in flagged.items()},
        "distinct_flagged": {tool: len({name.split(":")[0] for name in own}) for tool, own in alarms.items()},
        "lag_error_ms": round(float(np.median(measured)), 1) if measured else None,
        "lags_measured": [len(measured), len(errors)],
        "missed": sorted(missed),
        "untouched_flagged": dict(sorted(alarms["regrasp"].items())),
        "kinds": {kind: {tool: f"{n} of {of}" for tool, (n, of) in own.items()} for kind, own in sorted(kinds.items())},
    }


def report(results, tools, seeds):
    def share(pair):
        return f"{pair[0]} of {pair[1]} ({pair[0] / pair[1]:.1%})"

    def pooled(kind, tool):
        cells = [result["kinds"][kind][tool].split(" of ") for result in results.values() if kind in result["kinds"]]
        return "{} of {}".format(*np.array(cells, int).sum(axis=0))

    names = sorted({kind for result in results.values() for kind in result["kinds"]})
    print_table(["Fault", *tools], [[name, *(pooled(name, tool) for tool in tools)] for name in names])
    print_table(
        ["Robot", "Tool", "Caught", "Untouched flagged", "Distinct episodes"],
        [
            [robot, tool, share(own["caught"][tool]), share(own["flagged"][tool]), own["distinct_flagged"][tool]]
            for robot, own in results.items()
            for tool in tools
        ],
    )
    headline = {}
    for robot, own in results.items():
        headline |= {f"{robot}_{key}": round(np.divide(*own[key]["regrasp"]), 4) for key in ("caught", "flagged")}
        headline[f"{robot}_lag_error_ms"] = own["lag_error_ms"]
    print(json.dumps(headline, indent=1))
    save("faults", headline, list(seeds), robots=results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=list(ROBOTS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--tidy", action="store_true", help="delete the planted datasets afterwards")
    options = parser.parse_args()
    results = {}
    for robot in (ROBOTS[name] for name in options.robots):
        plans = [(seed, *entry) for seed in options.seeds for entry in enumerate(plan_rounds(robot, seed))]
        rounds = []
        for done, (seed, number, planted) in enumerate(plans):
            print(f"{robot.name}: round {done + 1} of {len(plans)}", flush=True)
            tools = [tool for tool in options.tools if tool == "regrasp" or seed == options.seeds[0]]
            rounds.append((planted, outcomes(robot, seed, number, planted, tools)))
        if "regrasp" in options.tools:
            results[robot.name] = tally(robot, rounds)
    if results:
        report(results, options.tools, options.seeds)
    if options.tidy:
        shutil.rmtree(WORK / "faults")


if __name__ == "__main__":
    main()
