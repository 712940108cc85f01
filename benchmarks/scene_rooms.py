"""Moving a recording of the simulated arm into another room, by painting over its table and wall."""

from dataclasses import replace

import numpy as np
from PIL import Image

from regrasp.sim.arm_dataset import ArmRecording

_WALL, _TABLE_RED_OVER_GREEN, _TABLE_GREEN_OVER_BLUE = (84, 94, 108), 26, 38


def in_room(recording: ArmRecording, table: int, wall: int, *, light: float = 1.0, nudge: int = 0) -> ArmRecording:
    """`table` and `wall` each seed a colour. `light` scales the brightness; `nudge` moves the cameras, in pixels."""
    cameras = {}
    for name, frames in recording.cameras.items():
        red, green, blue = np.moveaxis(frames.astype(int), -1, 0)
        is_table = (abs(red - green - _TABLE_RED_OVER_GREEN) < 4) & (abs(green - blue - _TABLE_GREEN_OVER_BLUE) < 4)
        is_wall, painted = np.abs(frames - np.array(_WALL)).max(axis=-1) < 6, frames
        for mask, seed in ((is_table, [0, table]), (is_wall, [1, wall])):
            random = np.random.default_rng(seed)
            patches = (random.uniform(50, 200, 3) + random.normal(0, 14, (5, 6, 1))).clip(0, 255).astype(np.uint8)
            paint = Image.fromarray(patches).resize((frames.shape[2], frames.shape[1]), Image.Resampling.BICUBIC)
            painted = np.where(mask[..., None], np.asarray(paint), painted)
        columns = (np.arange(frames.shape[2]) + nudge).clip(0, frames.shape[2] - 1)
        cameras[name] = (painted[:, :, columns] * light).clip(0, 255).astype(np.uint8)
    return replace(recording, cameras=cameras)
