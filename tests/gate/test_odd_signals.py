"""Whatever the numbers and pictures are, the gate gives verdicts and strict JSON, with no error and no warning."""

import json
from dataclasses import replace

import numpy as np
import pytest

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, write_dataset

SIGNALS = (
    lambda v, random: v,
    lambda v, random: v * 0,
    lambda v, random: v * np.nan,
    lambda v, random: v * 1e35,
    lambda v, random: v * 1e-35,
    lambda v, random: np.rint(v * 2),
    lambda v, random: random.normal(size=v.shape),
    lambda v, random: v * (random.random(v.shape[1]) < 0.5),
    lambda v, random: np.where(random.random(v.shape) < 0.1, np.inf, v),
    lambda v, random: v[:, :1].repeat(v.shape[1], axis=1),
)
PICTURES = (
    lambda p, random: p,
    lambda p, random: p * 0,
    lambda p, random: p * 0 + 255,
    lambda p, random: p[:1].repeat(len(p), axis=0),
    lambda p, random: random.integers(0, 256, p.shape, np.uint8),
    lambda p, random: p * (np.arange(len(p)) == 1)[:, None, None, None].astype(np.uint8),
)


def odd_dataset(healthy, seed):
    random = np.random.default_rng(seed)
    streams = [(STATE, ACTION), (STATE, ACTION), (STATE,), (ACTION,), ()][random.integers(5)]
    width, has_camera = random.choice([1, 2, 5, 5]), not streams or random.random() < 0.4
    shared = random.integers(len(SIGNALS) * 2, size=3)

    def pick(choices, place):
        index = random.integers(len(choices)) if random.random() < 0.25 else shared[place]
        return choices[index if index < len(choices) else 0]

    for number in range(random.choice([1, 2, 4, 6, 11])):
        recording = healthy[number % len(healthy)]
        frames = random.choice([1, 2, 3, 4, 16, 41, *[len(recording.times_s)] * 12])
        recording = faults.pause(recording, 1, number / 20).take(np.arange(frames))
        signals = {name: pick(SIGNALS, n)(recording.signals[name][:, :width], random) for n, name in enumerate(streams)}
        cameras = {FRONT: pick(PICTURES, 2)(recording.cameras[FRONT][:, ::2, ::2], random)} if has_camera else {}
        yield replace(recording, signals={n: v.astype(np.float32) for n, v in signals.items()}, cameras=cameras)


@pytest.mark.parametrize("seed", range(30))
def test_no_values_upset_the_gate(seed, healthy, tmp_path, recwarn):
    recordings = list(odd_dataset(healthy, seed))
    folder = write_dataset(tmp_path / "set", recordings)
    recwarn.clear()

    result = regrasp.check(folder, against=folder if seed % 3 == 0 else None, workers=1)
    if seed % 5 == 0:
        regrasp.write_report(result, tmp_path / "report.html")

    assert [str(warning) for warning in recwarn if warning.category is RuntimeWarning] == []
    assert [episode.frames for episode in result.episodes] == [len(r.times_s) for r in recordings]
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["summary"]
