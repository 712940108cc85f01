"""Datasets in each convention, whose columns are written here with PyArrow alone."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
from support import data_files, edit_json, edit_table, with_column

from regrasp import Recorder
from regrasp.sim.arm import CHANNELS
from regrasp.sim.arm_dataset import ACTION, STATE, TASK, record, write_dataset

FPS = 20
FLAG = "complementary_info.is_intervention"


def flags_of(frames, spans):
    """Spans are frames, with the end exclusive; an end of `None` is the episode's."""
    flags = np.zeros(frames, bool)
    for first, stop in spans:
        flags[first:stop] = True
    return flags


def last(frames, value=True):
    return (np.arange(frames) == frames - 1) & value


def dagger(frames, spans, outcome):
    return {"intervention": flags_of(frames, spans)}, {}


def hil_serl(frames, spans, outcome):
    reward = last(frames, outcome == "success").astype(np.float32)
    return {FLAG: flags_of(frames, spans).astype(np.float32), "next.reward": reward, "next.done": last(frames)}, {}


def evo_rl(frames, spans, outcome, policy="round_1"):
    flags = flags_of(frames, spans)
    columns = {
        FLAG: flags.astype(np.float32),
        "complementary_info.state": (flags + 2 * (~flags & np.append(False, flags[:-1]))).astype(np.float32),
        "complementary_info.collector_policy_id": np.where(flags, "human", policy),
    }
    return columns, {"episode_success": outcome} if outcome else {}


def rw_rl(frames, spans, outcome):
    flags = flags_of(frames, spans)
    columns = {
        "intervention": flags,
        "control_source": np.where(flags, "intervention", "policy"),
        "intervention_segment_index": np.where(np.roll(flags, 3), 0, -1),  # As published, it disagrees.
    }
    ranges = [
        {"segment_index": number, "start_frame": first, "end_frame": (stop or frames) - 1}
        for number, (first, stop) in enumerate(spans)
    ]
    return columns, {"has_intervention": bool(spans), "intervention_ranges": ranges}


def write(folder, convention, episodes, *, seed=0, seconds=3, cameras=(), change=lambda recording: recording):
    """`episodes` has the spans and the outcome of each. Returns their numbers of frames."""
    recordings = [
        change(record(seed + n, seconds=seconds, size=(32, 32), cameras=cameras)) for n in range(len(episodes))
    ]
    frames = [len(recording.times_s) for recording in recordings]
    added = [convention(count, *episode) for count, episode in zip(frames, episodes, strict=True)]
    write_dataset(
        folder, [replace(r, attributes=a) for r, (_, a) in zip(recordings, added, strict=True)], version="v2.1"
    )
    for path, (columns, _) in zip(data_files(folder), added, strict=True):
        for name, values in columns.items():
            edit_table(path, lambda table, name=name, values=values: with_column(table, name, pa.array(values)))
    features = {
        name: {"dtype": "string" if values.dtype.kind == "U" else values.dtype.name, "shape": [1], "names": None}
        for name, values in added[0][0].items()
    }
    edit_json(folder / "meta/info.json", lambda info: info["features"].update(features))
    return frames


def episode_lines(folder):
    return [json.loads(line) for line in (folder / "meta/episodes.jsonl").read_text().splitlines()]


def spans_by_episode(found):
    """From `interventions`, in frames."""
    spans = {}
    for row in found["takeovers"]:
        spans.setdefault(row["source_index"], []).append((round(row["start_s"] * FPS, 3), round(row["end_s"] * FPS, 3)))
    return spans


def record_round(
    folder, policy, episodes, *, seed=0, cameras=(), size=(32, 32), change=lambda recording: recording, **context
):
    """Each of `episodes` is an outcome and its takeovers, as where they start in the episode and their reasons."""
    with Recorder(folder, task=TASK, policy=policy, sim_fps=FPS, context=context) as recorder:
        for number, (outcome, takeovers) in enumerate(episodes):
            made = change(record(seed + number, seconds=6, size=size, cameras=cameras))
            recorder.start()
            for frame, progress in enumerate(np.linspace(0, 1, len(made.times_s))):
                reason = next((reason for start, reason in takeovers if start <= progress < start + 0.1), None)
                recorder.takeover(reason) if reason else recorder.hand_back()
                seen = {name: pictures[frame] for name, pictures in made.cameras.items()}
                state, action = (
                    dict(zip(CHANNELS, made.signals[name][frame], strict=True)) for name in (STATE, ACTION)
                )
                recorder.step(action, state | seen)
            recorder.end(outcome)
