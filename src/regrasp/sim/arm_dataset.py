"""Seeded recordings of the simulated arm, written as a LeRobot dataset with whatever faults they have."""

import io
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from regrasp.engine.pool import Pool
from regrasp.formats.columns import from_numbers
from regrasp.formats.lerobot.packing import IMAGE_TYPE, PackedEpisode, save_table
from regrasp.formats.lerobot.target import FileLimits, Target
from regrasp.formats.lerobot.waiting import set_aside
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.formats.statistics import PixelCounts
from regrasp.model.channels import role_of
from regrasp.model.episode import TASK_STREAM
from regrasp.model.stream import Role, StreamSpec, VideoClip
from regrasp.sim.arm import CHANNELS, pick_and_place
from regrasp.sim.arm_cameras import CAMERAS, render
from regrasp.video.decode import video_pictures
from regrasp.video.encode import encode_video
from regrasp.video.remux import Cut

STATE, ACTION = "observation.state", "action"
FRONT, WRIST = (f"observation.images.{camera}" for camera in CAMERAS)
TASK = "Put the red block on the plate"


@dataclass(frozen=True, eq=False)
class ArmRecording:
    """Arrays with a row for each frame. Change them with `dataclasses.replace`, or with `regrasp.sim.faults`.

    `videos` are cameras that are already encoded, and `channels` names the channels of another robot's signals.
    """

    rate_hz: float
    times_s: NDArray[Any]
    signals: Mapping[str, NDArray[Any]]
    cameras: Mapping[str, NDArray[Any]]
    task: str = TASK
    attributes: Mapping[str, Any] = field(default_factory=dict)
    videos: Mapping[str, VideoClip] = field(default_factory=dict)
    channels: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)

    def take(self, frames: NDArray[np.intp]) -> "ArmRecording":
        """Those frames of every stream, with their times."""
        return replace(
            self,
            times_s=self.times_s[frames],
            signals={name: values[frames] for name, values in self.signals.items()},
            cameras={name: pictures[frames] for name, pictures in self.cameras.items()},
        )


def record(
    seed: int,
    *,
    seconds: float = 4.0,
    rate_hz: float = 20,
    size: tuple[int, int] = (96, 64),
    cameras: Iterable[str] = CAMERAS,
) -> ArmRecording:
    """One healthy episode of about `seconds`. `size` is the pictures' width and height."""
    random = np.random.default_rng(seed)
    frames = round(seconds * rate_hz * random.uniform(0.9, 1.1))
    motion = pick_and_place(frames, rate_hz, random)
    pictures = {
        f"observation.images.{camera}": np.stack(
            [render(camera, *moment, motion.plate, size) for moment in zip(motion.joints, motion.block, strict=True)]
        )
        for camera in cameras
    }
    signals = {STATE: motion.measured.astype(np.float32), ACTION: motion.commands.astype(np.float32)}
    return ArmRecording(rate_hz, (np.arange(frames) / rate_hz).astype(np.float32), signals, pictures)


def write_dataset(
    folder: Path,
    recordings: Iterable[ArmRecording],
    *,
    version: str = "v3.0",
    as_images: bool = False,
    codec: str = "h264",
    encoder_options: dict[str, str] | None = None,
    limits: FileLimits | None = None,
) -> Path:
    """Write the recordings as they are, mending nothing. `version` is `v3.0` or `v2.1`."""
    remaining = iter(recordings)
    recording = next(remaining)
    target = Target(version, recording.rate_hz, _specs(recording, as_images), "demo_arm", limits=limits or FileLimits())
    with tempfile.TemporaryDirectory() as work, Pool(1) as pool:
        writer = DatasetWriter(folder, target, Path(work))
        for number, own in enumerate(chain([recording], remaining)):
            (scratch := Path(work, str(number))).mkdir()
            writer.add(set_aside(_pack(own, scratch, as_images, codec, encoder_options), Path(work, "packed")))
        writer.finish(None, pool)
    return folder


def _specs(recording: ArmRecording, as_images: bool) -> dict[str, StreamSpec]:
    specs = {
        name: StreamSpec(name, role_of(name), values.dtype.name, values.shape[1:] or (1,))
        for name, values in recording.signals.items()
    }
    specs |= {
        name: replace(spec, channels=CHANNELS)
        for name, spec in specs.items()
        if name in (STATE, ACTION) and spec.shape == (len(CHANNELS),)
    }
    specs |= {name: replace(specs[name], channels=channels) for name, channels in recording.channels.items()}
    for name, pictures in _some_pictures(recording).items():
        role = Role.CAMERA if pictures.dtype == np.uint8 else Role.DEPTH
        specs[name] = StreamSpec(name, role, "image" if as_images else "video", pictures.shape[1:])
    return specs


def _some_pictures(recording: ArmRecording) -> dict[str, NDArray[Any]]:
    decoded = {
        name: np.stack([picture.rgb() for picture in video_pictures(clip, [0, clip.count - 1])])
        for name, clip in recording.videos.items()
    }
    return decoded | {name: pictures[::5] for name, pictures in recording.cameras.items()}


def _pack(
    recording: ArmRecording, scratch: Path, as_images: bool, codec: str, options: dict[str, str] | None
) -> PackedEpisode:
    columns = {name: from_numbers(v[:, None] if v.ndim == 1 else v) for name, v in recording.signals.items()}
    videos = {name: Cut.of(clip, reencoded=False) for name, clip in recording.videos.items()}
    for number, (name, pictures) in enumerate(recording.cameras.items()):
        if as_images:
            columns[name] = pa.array([{"bytes": _png(picture), "path": None} for picture in pictures], IMAGE_TYPE)
            continue
        path, pixel_format = scratch / f"{number}.mp4", "yuv420p" if pictures.dtype == np.uint8 else "gray12le"
        encode_video(path, pictures, recording.rate_hz, codec=codec, pixel_format=pixel_format, options=options)
        videos[name] = Cut.of_encoded(path, len(pictures))
    columns |= {"timestamp": recording.times_s, TASK_STREAM: [recording.task] * len(recording.times_s)}
    pixels = {name: PixelCounts.of(pictures) for name, pictures in _some_pictures(recording).items()}
    return PackedEpisode(save_table(pa.table(columns), scratch), videos, pixels, recording.attributes)


def _png(picture: NDArray[Any]) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(picture.squeeze()).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
