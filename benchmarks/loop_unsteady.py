"""Takeovers against more demonstrations, when one supervisor with an unsteady hand gives both.

`recap_tremor` is the largest, in steps of 0.05, with which 90% of its own attempts succeed on five other tasks: push,
basketball, hammer, shelf-place and bin-picking.
"""

from functools import partial

import numpy as np
from loop_common import arm_figures, gain
from loop_recap import TASKS, WAYS, looped


def jobs(protocol):
    return {
        f"unsteady-{task}-{seed}": partial(looped, protocol, WAYS[0], task, seed, protocol.recap_tremor)
        for seed in protocol.seeds
        for task in TASKS
    }


def summary(protocol, results):
    def table(key):
        return np.array([[results[f"unsteady-{task}-{seed}"][key] for seed in protocol.seeds] for task in TASKS])

    first, last, shown = table("success")[..., 0], table("success")[..., -1], table("their_success")
    details = {
        "arms": arm_figures({"round_0": first, WAYS[0]: last, "more_demonstrations": shown}, TASKS),
        **{key: round(float(table(key).mean()), 1) for key in ("supervisor_s", "more_demonstrations")},
    }
    return details, {"recap_vs_demos": gain(last, shown)}
