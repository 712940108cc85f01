"""Labelling and searching by example.

With names of parts as arguments, only those are measured. `measured` then saves the results of all that have been.

The two-arm robot and the ALOHA videos state no licence. To include them, clone
WangzyNicole/Bimanual-Cloth-Manipulation at 4c2af68 and openvla-oft/openvla-oft.github.io at be0244c from GitHub into
.bench/real. Search needs the first.

Settings are chosen on other MetaWorld tasks, from `annotate_data.attempts`: pick-place, window-open, coffee-pull,
dial-turn, handle-pull-side, door-unlock, faucet-close, plate-slide-side and sweep. Those of search are chosen on other
sentences, about eight of those tasks and the ALOHA videos. Those of the moment of failure are also chosen on
failures planted in other real robots than the G1 and the CR5.
"""

import sys
from functools import partial

import numpy as np
from annotate_moments import HANDS, moments_on_a_robot
from annotate_outcomes import ALOHA, outcomes_in_simulation, outcomes_on_aloha
from annotate_phases import CLOTH, HOME, SCORED, TASKS, in_simulation, on_a_robot, thousand, work
from annotate_search import MOMENTS, searches, swapped_tasks
from common import kept_in, print_table, save

from regrasp.proposals.checking import TARGET

ROBOTS = ("g1", "cr5", *["cloth"] * CLOTH.exists())
PARTS = {
    **{f"phases-{task}": partial(in_simulation, task) for task in TASKS},
    **{f"real-{name}": partial(on_a_robot, name) for name in ROBOTS},
    **{f"pictures-{name}": partial(on_a_robot, name, pictures=True) for name in ROBOTS},
    **{f"work-{task}": partial(work, task) for task in TASKS if TASKS[task] > SCORED},
    **{f"outcomes-{task}": partial(outcomes_in_simulation, task) for task in TASKS},
    **{f"moments-{name}": partial(moments_on_a_robot, name) for name in HANDS},
    **({"aloha": outcomes_on_aloha} if ALOHA.exists() else {}),
    **({"search": searches, "swaps": swapped_tasks} if CLOTH.exists() else {}),
    "thousand": thousand,
}


def calibration(pairs):
    """For each band of confidence: how many episodes it has, their mean confidence, and the share that is right."""
    confidences, right = np.array(pairs).T
    bands = np.digitize(confidences, (0.5, 0.8, 0.95))
    return [
        [int(np.sum(bands == n)), confidences[bands == n].mean(), right[bands == n].mean()] for n in np.unique(bands)
    ]


def main():
    measured = [name for name in PARTS if (HOME / "results" / f"{name}.json").exists()]
    names = measured if sys.argv[1:] == ["measured"] else sys.argv[1:]
    found = {name: kept_in(HOME, name, PARTS[name]) for name in names or PARTS}
    if sys.argv[1:] not in ([], ["measured"]):
        return

    def parts(kind):
        return [own for name, own in found.items() if name.startswith(f"{kind}-")]

    def mean(kind, *keys):
        values = [own[keys[0]] for own in parts(kind) if keys[0] in own]
        return np.mean([value[keys[1]] if keys[1:] else value for value in values])

    def saved(rounds):
        """The person stops when told to. If under 95% are right then, they must open enough others at random."""
        return (1 - rounds[-1]["opened"] / 300) * min((1 - TARGET) / max(1 - rounds[-1]["right"], 1e-9), 1)

    def unaided(method):
        wrong = [1 - found[name.replace("work", "phases")][method]["episodes"] for name in found if "work-" in name]
        return np.mean([0.99 * min((1 - TARGET) / max(share, 1e-9), 1) for share in wrong])

    def searched(key, sentences=None):
        return np.mean([own[key] for name, own in found.get("search", {}).items() if name in (sentences or [name])])

    methods = ("regrasp", "released", "stretched")
    rows = {
        "phase_accuracy": [mean("phases", method, "frames") for method in methods],
        "real_boundary_hits": [mean("real", method, "hits") for method in methods],
        "outcome_accuracy": [mean("outcomes", "pictures"), None, 0.5],
        "cause_agreement": [mean("outcomes", "cause"), None, mean("outcomes", "commonest_cause")],
        "search_precision": [searched("marked"), None, None],
        "work_saved": [np.mean([*map(saved, parts("work"))]), *map(unaided, methods[1:])],
    }
    rows = {key: [x and round(float(x), 3) for x in own] for key, own in rows.items()}
    details = {
        "not_run": [name for name in PARTS if name not in found],
        "beside": {key: {"released": own[1], "rule": own[2]} for key, own in rows.items()},
        "real_boundary_hits_with_pictures": mean("pictures", "regrasp", "hits"),
        "real_boundary_hits_without_pictures": mean("pictures", "signals", "hits"),
        "outcome_accuracy_from_signals": mean("outcomes", "signals"),
        "moments_within_1_s": np.mean([x for own in parts("outcomes") for x in own.pop("moments_within_1_s", ())]),
        "moments_half_way": np.mean([x for own in parts("outcomes") for x in own.pop("half_way", ())]),
        "real_moments_within_1_s": {method: mean("moments", method) for method in ("regrasp", "half_way")},
        "search_unmarked": searched("unmarked"),
        "search_of_moments": [searched(key, [query[0] for query in MOMENTS]) for key in ("unmarked", "marked")],
        "calibration": {
            kind: calibration([pair for own in parts(kind) for pair in own.pop("confidences", ())])
            for kind in ("phases", "outcomes")
        }
        | {"modes": calibration([pair for own in parts("outcomes") for pair in own.pop("mode_confidences", ())])},
    }
    print_table(("", "Regrasp", "Release 0.1.0", "A rule"), [(key, *own) for key, own in rows.items()])
    print(*(f"{key}: {value}" for key, value in details.items()), sep="\n")
    save("annotate", {key: own[0] for key, own in rows.items()}, "CRC-32 of each task's name", **details, parts=found)


if __name__ == "__main__":
    main()
