"""Whether a falling value foresees a takeover, in MetaWorld. Finished pieces are kept under .bench/values."""

from functools import partial

import metaworld_attempts
import numpy as np
from common import WORK, kept_in, print_table, save
from reward_data import recorded

import regrasp

HOME = WORK / "values"
SEEDS, TASKS, EPISODES, LEAD_UPS_S = [0, 1, 2], ["window-open", "door-open"], 30, [0.25, 0.5, 1]


def supervised(env, rng):
    return (metaworld_attempts.supervised(env, rng) for _ in range(EPISODES))


def foresight(lead_up_s):
    on = {"store": HOME / "store", "workers": 1}
    regrasp.ingest(*(recorded(task, supervised) for task in TASKS), **on)
    runs = [regrasp.label_advantages(seed=seed, n_step=20, lead_up_s=lead_up_s, per_second=0, **on) for seed in SEEDS]
    rows = [{key: run[key] for key in ("value_error", "constant_error")} | run["takeover_warnings"] for run in runs]
    # A seed that warns of no takeover has no median warning.
    known = {key: [row[key] for row in rows if row[key] is not None] for key in rows[0]}
    return {key: round(float(np.mean(own)), 3) if own else None for key, own in known.items()}


def main():
    rows = [kept_in(HOME, f"takeovers-{lead_up_s}", partial(foresight, lead_up_s)) for lead_up_s in LEAD_UPS_S]
    print_table(list(rows[0]), [row.values() for row in rows])
    save("values", {"takeover_auroc": rows[0]["auroc"]}, SEEDS, values=rows)


if __name__ == "__main__":
    main()
