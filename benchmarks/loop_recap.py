"""The recovery loop, against two other uses of its recordings and against more demonstrations."""

from functools import partial
from itertools import count

import numpy as np
from loop_common import WAIVER, arm_figures, estimate, gain, mean, release, robot, success

import regrasp
from regrasp.sim.metaworld_robot import Supervisor

TASKS = ["pick-place", "peg-insert-side", "assembly"]
WAYS = ["advantages", "corrections", "everything"]
ROUNDS = 3


def looped(protocol, way, task, seed, tremor=0):
    """Each way has a loop of its own, so it is corrected on its own mistakes."""
    home = protocol.home / ("unsteady" if tremor else "recap") / f"{task}-{seed}-{way}"
    sizes = {"demonstrations": protocol.recap_demonstrations, "episodes": protocol.recap_episodes, "rounds": ROUNDS}
    options = {"learn_from": way, "n_step": protocol.recap_n_step, "lead_up_s": protocol.recap_lead_up_s}
    on = {"trials": protocol.trials, "preset": protocol.preset, "seed": seed, "store": home / "store", "workers": 1}
    with robot(task) as arm:
        supervisor = Supervisor(arm.env, tremor=tremor)
        loop = regrasp.run_loop(home / "loop", arm, supervisor=supervisor, **sizes, **options, **on)
    helped = regrasp.interventions(report=home / "interventions.html", store=home / "store", workers=1)
    found = {
        "success": [one["alone"]["rate"] for one in loop["rounds"]],
        "takeovers": [row["takeovers_per_episode"]["value"] for row in helped["policies"]],
        "supervisor_s": sum(one["end_s"] - one["start_s"] for one in helped["takeovers"]),
    }
    if way == WAYS[0]:
        found |= more_demonstrations(protocol, home, task, seed, tremor, found["supervisor_s"])
    return found


def more_demonstrations(protocol, looped_in, task, seed, tremor, seconds):
    """The loop's first demonstrations, and more until they have taken as long as its takeovers did."""
    home, first = looped_in.with_name(f"{task}-{seed}-demonstrations"), looped_in / "loop/round-0/recordings"
    on = {"store": home / "store", "workers": 1}
    with robot(task) as arm:
        shown = {"supervisor": Supervisor(arm.env, tremor=tremor), "seed": seed, "context": {"more": True}}
        for episodes in count(10, 10):
            regrasp.record_attempts(home / "more", arm, episodes=episodes, **shown)
            regrasp.ingest(first, home / "more", **on)
            spent_s = np.cumsum([row["duration_s"] for row in regrasp.list_episodes("more", store=on["store"])])
            if spent_s[-1] >= seconds:
                break
        added = int(np.searchsorted(spent_s, seconds)) + 1
        release("shown", where=f"more IS NULL OR source_index < {added}", waive_review=WAIVER, **on)
        regrasp.train_policy(home / "cloned", release="shown", preset=protocol.preset, seed=seed, **on)
        return {
            "more_demonstrations": added,
            "their_success": success(home / "cloned", arm, protocol.trials, seed, on["store"]),
        }


def jobs(protocol):
    runs = [(way, task, seed) for way in WAYS for task in TASKS for seed in protocol.seeds]
    return {f"recap-{way}-{task}-{seed}": partial(looped, protocol, way, task, seed) for way, task, seed in runs}


def summary(protocol, results):
    def table(way, key):
        return np.array([[results[f"recap-{way}-{task}-{seed}"][key] for seed in protocol.seeds] for task in TASKS])

    tables = {"round_0": table(WAYS[0], "success")[..., 0], **{way: table(way, "success")[..., -1] for way in WAYS}}
    tables["more_demonstrations"], takeovers = table(WAYS[0], "their_success"), table(WAYS[0], "takeovers")
    details = {
        "arms": arm_figures(tables, TASKS),
        **{
            f"{key}_by_round": {way: table(way, key).mean((0, 1)).round(3).tolist() for way in WAYS}
            for key in ("success", "takeovers")
        },
        "takeovers_by_task": dict(zip(TASKS, takeovers.mean(1).round(2).tolist(), strict=True)),
        "supervisor_s": {way: round(float(table(way, "supervisor_s").mean()), 1) for way in WAYS},
        "more_demonstrations": round(float(table(WAYS[0], "more_demonstrations").mean()), 1),
    }
    return details, {
        "recap_gain": gain(tables[WAYS[0]], tables["round_0"]),
        "recap_vs_flawless_demos": gain(tables[WAYS[0]], tables["more_demonstrations"]),
        "takeover_drop": estimate(
            lambda first, last: 1 - mean(last) / mean(first), takeovers[..., 0], takeovers[..., -1]
        ),
        **{f"recap_vs_{way}": gain(tables[WAYS[0]], tables[way]) for way in WAYS[1:]},
    }
