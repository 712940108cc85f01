"""The moment of failure, for failures planted in the signals of real robots' marked episodes."""

import numpy as np
from annotate_phases import MARKS, fresh, ingested, real

import regrasp
from regrasp import Label
from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording, write_dataset

HANDS = {"g1": {STATE: slice(20, 26), ACTION: slice(20, 26)}, "cr5": {ACTION: slice(6, 7)}}
RATES = {"g1": slice(0), "cr5": slice(6)}  # The commands that are velocities.
KINDS, SUCCESSES = ("never_closes", "freezes", "drops"), 5


def planted(name, signals, kind, grasp, carry, release):
    """The changed signals, and the row of the failure. The last three are the rows at which those phases start."""
    made, row = {key: values.copy() for key, values in signals.items()}, carry + (release - carry) // 3
    if kind == "freezes":
        for values in made.values():
            values[row:] = values[row]
        made[ACTION][row:, RATES[name]] = 0
        return made, row
    for key, hand in HANDS[name].items():
        made[key][row if kind == "drops" else grasp :, hand] = signals[key][grasp, hand]
    apart = np.abs(made[ACTION] - signals[ACTION]).sum(axis=1)[:release]
    return made, int(np.argmax(apart >= apart.max() / 2))


def moments_on_a_robot(name):
    """Beside the rule that an attempt fails half way through."""
    (store, rows), starts = ingested(real(name), f"{name}.store"), MARKS[name]["starts"]
    recordings, truth = [], []
    for number in [*[n for n in rows if str(n) not in starts][:SUCCESSES], *map(int, starts)]:
        episode = regrasp.load_episode(rows[number]["id"], store=store)
        streams, rate_hz = {key: episode.streams[key] for key in (STATE, ACTION)}, episode.manifest.rate_hz
        signals = {key: one.matrix.astype(np.float32) for key, one in streams.items()}
        channels = {key: tuple(map(one.spec.channel_name, range(one.spec.width))) for key, one in streams.items()}
        edges = np.searchsorted(streams[STATE].times_s, starts.get(str(number), [])[1:4]).tolist()
        for kind in KINDS if edges else [None]:
            made, row = planted(name, signals, kind, *edges) if kind else (signals, 0)
            times_s = (np.arange(len(made[STATE])) / rate_hz).astype(np.float32)
            recordings.append(ArmRecording(rate_hz, times_s, made, {}, name, channels=channels))
            truth.append((kind, row / rate_hz))
    store, rows = ingested(write_dataset(fresh(f"{name}.planted"), recordings), f"{name}.moments")
    marks = [Label(n, {"outcome": "failure" if kind else "success"}) for n, (kind, _) in enumerate(truth)]
    regrasp.annotate(marks=marks, outcomes=True, store=store, workers=1)
    found = [(*truth[row["source_index"]], row) for row in regrasp.list_episodes(store=store)]
    hits = {kind: [abs(row["failure_s"] - s) <= 1 for own, s, row in found if own == kind] for kind in KINDS}
    rule = [abs(row["duration_s"] / 2 - time_s) <= 1 for kind, time_s, row in found if kind]
    by_kind = {kind: np.mean(own) for kind, own in hits.items()}
    return {"failures": len(rule), "regrasp": np.mean([*hits.values()]), "half_way": np.mean(rule), "by_kind": by_kind}
