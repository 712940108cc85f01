"""Twenty searches in one store of three real robots and four simulated tasks, and planted wrong tasks."""

import shutil

import numpy as np
from annotate_outcomes import recorded
from annotate_phases import HOME, MARKS, fresh, real, simulated
from common import timer

import regrasp
from regrasp import Label
from regrasp.sim.metaworld_tasks import wordings_of
from regrasp.workflows.search import check_tasks, search

EACH, SIMULATED = 24, ("drawer-open", "door-open", "faucet-open", "handle-pull")
WHERE = f"source_index < {EACH} OR attempt IS NOT NULL"
# Each has a sentence, a scene, and the kinds of frame that are right there; any frame, if it names none.
THINGS = (
    ("a banana", "cr5", ""),
    ("a yellow can", "g1", ""),
    ("a robot hand with fingers", "g1", ""),
    ("a patterned cloth", "cloth", ""),
    ("a purple gripper", "cloth", ""),
    ("a green drawer", "drawer-open", ""),
    ("a safe with a door", "door-open", ""),
    ("a faucet", "faucet-open", ""),
    ("a box with a handle", "handle-pull", ""),
)
MOMENTS = (
    ("a banana on a plate", "cr5", "D"),
    ("a banana beside an empty plate", "cr5", "A"),
    ("a close-up of a banana with no plate in view", "cr5", "B"),
    ("a white plate", "cr5", "ACD"),
    ("a hand holding a can", "g1", "H"),
    ("an empty hand beside a can", "g1", "O"),
    ("a gripper pinching cloth", "cloth", "P"),
    ("an empty gripper above a flat cloth", "cloth", "E"),
    ("an open drawer", "drawer-open", "S"),
    ("ends with an open door", "door-open", "S"),
    ("a closed door", "door-open", "0"),
)


def pooled():
    if not (store := HOME / "search.store").exists():
        sources = {name: real(name) for name in ("g1", "cr5", "cloth")}
        for task in SIMULATED:
            attempts = ((one.state, one.actions, one.pictures) for one in simulated(task)[:EACH])
            sources[task] = recorded(f"{task}.few", attempts, wordings_of(task)[0])
        for scene, source in sources.items():
            regrasp.ingest(source, store=store, context={"scene": scene}, link=True, workers=1)
    return store, {row["id"]: row for row in regrasp.list_episodes(where=WHERE, store=store)}


def searches():
    """A person marks the first unmarked result, five times. Marked episodes are not among the ten that are scored."""
    (store, rows), made, results = pooled(), {task: simulated(task) for task in SIMULATED}, {}

    def kind(moment):
        row = rows[moment.episode]
        if row["scene"] in made:
            return "0" if moment.time_s < 1 else "S" if made[row["scene"]][int(row["attempt"])].is_success else "F"
        kinds = MARKS[row["scene"]]["frames"].split()[row["source_index"]]
        return kinds[round(moment.time_s / row["duration_s"] * (len(kinds) - 1))]

    for sentence, scene, kinds in (*THINGS, *MOMENTS):
        marks, precisions = {True: [], False: []}, []
        for _ in range(6):
            with timer() as timing:
                found = search(sentence, yes=marks[True], no=marks[False], where=WHERE, store=store, workers=1).moments
            right = [rows[x.episode]["scene"] == scene and (not kinds or kind(x) in kinds) for x in found]
            precisions.append(np.mean(right))
            marks[right[0]].append(f"{found[0].episode}@{found[0].time_s}")
        results[sentence] = {"unmarked": precisions[0], "marked": precisions[5], "processor_s": timing.processor_s}
    return results


def swapped_tasks():
    """Two episodes of each scene get the sentence of the next scene."""
    store, rows = pooled()
    shutil.copytree(store, own := fresh("search.swapped"))
    sentences = {row["scene"]: row["task"] for row in rows.values()}
    others = dict(zip(sentences, np.roll([*sentences.values()], 1).tolist(), strict=True))
    swaps = {one: others[scene] for scene in others for one in [x for x in rows if rows[x]["scene"] == scene][:2]}
    regrasp.add_labels([Label(episode, {"task": task}) for episode, task in swaps.items()], store=own)
    flagged = {one.episode for one in check_tasks(where=WHERE, store=own, workers=1).misfits}
    caught = len(flagged & swaps.keys())
    return {
        "swapped": len(swaps),
        "caught": caught,
        "untouched": len(rows) - len(swaps),
        "false": len(flagged) - caught,
    }
