"""The gate: recording faults in a quarter of the demonstrations, and cloning with the gate, without it, and by lot."""

import shutil
from functools import partial

import numpy as np
from loop_common import arm_figures, gain, release, robot, success

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, ArmRecording
from regrasp.sim.metaworld_robot import Supervisor

TASKS = ["pick-place", "peg-insert-side", "assembly"]
_OFFSET = "observation.object_offset"


def _positions(one):
    return sorted(one.signals.keys() - {ACTION, "observation.gripper"})


def _late_actions(one, rng):
    return faults.with_signal(one, ACTION, faults.delayed(one.signals[ACTION], int(rng.integers(10, 20))))


def _frozen_state(one, rng):
    for stream in one.signals.keys() - {ACTION}:
        one = faults.freeze_signal(one, 0.1, 0.5, stream=stream)
    return one


FAULTS = {
    "late_actions": _late_actions,
    "axis_reversed": lambda one, rng: faults.recalibrate(one, int(rng.integers(1, 3)), gain=-1, streams=[ACTION]),
    "axes_swapped": lambda one, rng: faults.swap_joints(one, 1, 2, streams=[ACTION]),
    "millimetres": lambda one, rng: faults.recalibrate(one, slice(None), gain=1000, streams=_positions(one)),
    "frozen_state": _frozen_state,
    "tracker_offset": lambda one, rng: faults.recalibrate(one, int(rng.integers(3)), offset=0.08, streams=[_OFFSET]),
    "encoder_jump": lambda one, rng: faults.jump(one, 0.3, 0.2, channel=int(rng.integers(3))),
    "cut_off": lambda one, rng: faults.excerpt(one, 0, 0.4),
}


def _read(row, store):
    episode = regrasp.load_episode(row["id"], store=store)
    names = [name for name in episode.streams if name == ACTION or name.startswith("observation.")]
    signals = {name: episode.streams[name].values[: row["frames"]].copy() for name in names}
    return ArmRecording(row["rate_hz"], episode.lead.times_s, signals, {}, row["task"])


def plant(home, seed):
    """Record the demonstrations again, as a rig with faults would have. Each says which it has, for counting."""
    rows, rng = regrasp.list_episodes("outcome = 'success'", store=home / "sound"), np.random.default_rng(seed)
    kinds = np.resize(rng.permutation(list(FAULTS)), round(len(rows) / 4))
    planted = dict(zip(rng.permutation(len(rows)).tolist(), kinds.tolist(), strict=False))
    with regrasp.Recorder(home / "faulty", embodiment="sawyer", sim_fps=rows[0]["rate_hz"]) as recorder:
        for number, row in enumerate(rows):
            one = _read(row, home / "sound")
            one = FAULTS[planted[number]](one, rng) if number in planted else one
            recorder.start(one.task, planted=planted.get(number, "none"))
            for step, action in enumerate(one.signals[ACTION]):
                recorder.step(action, {name: own[step] for name, own in one.signals.items() if name != ACTION})
            recorder.end("success", terminated=planted.get(number) != "cut_off")


def run(protocol, task, seed):
    home = protocol.home / "gate" / f"{task}-{seed}"
    shutil.rmtree(home, ignore_errors=True)
    with robot(task) as arm:
        shown = {"supervisor": Supervisor(arm.env), "episodes": protocol.gate_demonstrations, "seed": seed}
        regrasp.record_attempts(home / "demonstrations", arm, **shown)
        regrasp.ingest(home / "demonstrations", store=home / "sound", workers=1)
        plant(home, seed)
        on = {"store": home / "store", "workers": 1}
        regrasp.ingest(home / "faulty", **on)
        kept = len(regrasp.create_release("gated", **on).parts["train"])
        rows = regrasp.list_episodes(store=on["store"])
        lots = np.random.default_rng(seed).permutation(len(rows))
        # A verdict of pass on everything is how a store does without its gate.
        overruled = [
            regrasp.Label(row["id"], {"verdict": "pass", "lot": int(lot)}) for row, lot in zip(rows, lots, strict=True)
        ]
        regrasp.add_labels(overruled, store=on["store"])
        arms = {
            "gated": None,
            "ungated": "true",
            "dropped_at_random": f"lot < {kept}",
            "ungated_but_for_units": "planted <> 'millimetres'",
            "faultless_only": "planted = 'none'",
        }
        found = {}
        for name, where in arms.items():
            release(name, where=where, **on)
            regrasp.train_policy(home / name, release=name, preset=protocol.preset, seed=seed, **on)
            found[name] = success(home / name, arm, protocol.trials, seed, on["store"])
    return {"success": found, "verdicts": [[row["planted"], row["verdict"]] for row in rows]}


def jobs(protocol):
    return {f"gate-{task}-{seed}": partial(run, protocol, task, seed) for task in TASKS for seed in protocol.seeds}


def summary(protocol, results):
    runs = [[results[f"gate-{task}-{seed}"] for seed in protocol.seeds] for task in TASKS]
    tables = {arm: [[one["success"][arm] for one in own] for own in runs] for arm in runs[0][0]["success"]}
    verdicts = [pair for own in runs for one in own for pair in one["verdicts"]]
    held = {kind: [said != "pass" for planted, said in verdicts if planted == kind] for kind in ("none", *FAULTS)}
    details = {
        "arms": arm_figures(tables, TASKS),
        "held_back": {kind: [sum(own), len(own)] for kind, own in held.items()},
    }
    return details, {
        "gate_gain": gain(tables["gated"], tables["ungated"]),
        "gate_vs_random": gain(tables["gated"], tables["dropped_at_random"]),
    }
