"""Plant faults in real and generated recordings, and count what Regrasp, rdq and lerobot-doctor catch."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
from collections import defaultdict

import numpy as np
from common import PROJECT, WORK, peer, print_table, save
from fault_kinds import KINDS
from fault_rounds import ROBOTS, plan_rounds, write_round

import regrasp

SEEDS = (1, 2)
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
    gate = digest((PROJECT / "src/regrasp/quality", "*.py"))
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
    checks, flagged = KINDS[fault["kind"]].checks, [outcome["episodes"].get(str(e), []) for e in fault["episodes"]]
    if tool != "regrasp":
        return 2 * sum(map(bool, flagged)) >= len(flagged)
    if fault.get("lasts"):
        return any(check in checks and first == fault["episodes"][0] for check, first in outcome["changes"])
    return not set(checks).isdisjoint(flagged[0])


def lag_errors(robot, rounds):
    """Of each planted lag: the lag that was measured, less the same episode's without it, less the planted one."""
    untouched = defaultdict(list)
    for planted, found in rounds:
        touched = {episode for fault in planted for episode in fault["episodes"]}
        for episode, lags in enumerate(found["regrasp"]["lags"]):
            for camera, lag_ms in lags.items() if episode not in touched else ():
                untouched[episode, camera].append(lag_ms)
    for planted, found in rounds:
        for fault in (fault for fault in planted if fault["kind"] == "camera lag"):
            episode = fault["episodes"][0]
            lags = found["regrasp"]["lags"][episode]
            rises = [
                lag - np.median(untouched[episode, camera])
                for camera, lag in lags.items()
                if untouched[episode, camera]
            ]
            if rises:
                rate_hz = robot.decoded(robot.episodes[episode], with_pictures=False).rate_hz
                yield abs(max(rises, key=abs) - round(fault["strength"] * rate_hz) * 1000 / rate_hz)


def tally(robot, rounds, tools):
    kinds = defaultdict(lambda: dict.fromkeys(("planted", *tools), 0))
    alarms, missed = dict.fromkeys(("untouched", *tools), 0), []
    false_checks = defaultdict(int)
    for planted, found in rounds:
        for fault in planted:
            counts = kinds[fault["kind"] + (", from some episode on" if fault.get("lasts") else "")]
            counts["planted"] += 1
            for tool in tools:
                counts[tool] += is_caught(fault, tool, found[tool])
            if not is_caught(fault, "regrasp", found["regrasp"]):
                missed.append(f"{fault['kind']}: {fault['strength']}")
        touched = {episode for fault in planted for episode in fault["episodes"]}
        alarms["untouched"] += len(robot.episodes) - len(touched)
        for tool in tools:
            alarms[tool] += sum(int(episode) not in touched for episode in found[tool]["episodes"])
        for episode, checks in found["regrasp"]["episodes"].items():
            if int(episode) not in touched:
                false_checks[f"episode {robot.episodes[int(episode)]}: {checks[0]}"] += 1
    errors = list(lag_errors(robot, rounds))
    return {
        "caught": {key: sum(counts[key] for counts in kinds.values()) for key in ("planted", *tools)},
        "flagged": alarms,
        "lag_error_ms": round(float(np.median(errors)), 1) if errors else None,
        "lags_measured": len(errors),
        "missed": sorted(missed),
        "untouched_flagged": dict(sorted(false_checks.items())),
        "kinds": dict(sorted(kinds.items())),
    }


def report(results, tools, seeds):
    def share(counts, tool, of):
        return f"{counts[tool]} of {counts[of]} ({counts[tool] / counts[of]:.1%})"

    names = sorted({kind for result in results.values() for kind in result["kinds"]})
    cells = [[result["kinds"].get(name) for result in results.values()] for name in names]
    print_table(
        ["Fault", *(f"{robot}: {' / '.join(tools)} of planted" for robot in results)],
        [
            [name, *(" / ".join(str(c[tool]) for tool in tools) + f" of {c['planted']}" if c else "" for c in row)]
            for name, row in zip(names, cells, strict=True)
        ],
    )
    print_table(
        ["Robot", "Tool", "Caught", "Untouched episodes flagged"],
        [
            [robot, tool, share(result["caught"], tool, "planted"), share(result["flagged"], tool, "untouched")]
            for robot, result in results.items()
            for tool in tools
        ],
    )
    real = [result for robot, result in results.items() if ROBOTS[robot].dataset]
    headline = {f"{robot}_lag_error_ms": result["lag_error_ms"] for robot, result in results.items()}
    for tool in tools if real else ():
        for figure, of in (("caught", "planted"), ("flagged", "untouched")):
            total = sum(result[figure][of] for result in real)
            headline[f"{tool}_{figure}"] = round(sum(result[figure][tool] for result in real) / total, 4)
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
            rounds.append((planted, outcomes(robot, seed, number, planted, options.tools)))
        if "regrasp" in options.tools:
            results[robot.name] = tally(robot, rounds, options.tools)
    if results:
        report(results, options.tools, options.seeds)
    if options.tidy:
        shutil.rmtree(WORK / "faults")


if __name__ == "__main__":
    main()
