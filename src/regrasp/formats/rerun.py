"""Writing an episode as a Rerun recording, and counting what a recording holds."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import rerun as rr

from regrasp.model.episode import Episode
from regrasp.model.finding import plain_json
from regrasp.model.stream import Camera, Records, Role, Signal, Stream, VideoClip
from regrasp.video.container import read_header
from regrasp.video.decode import pictures
from regrasp.video.depth import METRES, unit_of
from regrasp.video.elementary import bare_packets
from regrasp.video.stills import compact_image, image_format

TIMELINE = "time"
_FRAMES_AT_ONCE = 32
_MOST_PLOTTED = 256
_CHUNKS = getattr(rr, "chunk", rr.experimental)  # lerobot 0.6 holds Rerun to a version from before it moved.


def entities_of(episode: Episode) -> dict[str, Stream]:
    """Each stream by the path under which it is logged."""
    entities: dict[str, Stream] = {}
    for stream in episode.streams.values():
        entity = rr.new_entity_path([part for part in stream.spec.name.replace(".", "/").split("/") if part] or ["_"])
        while entity in entities or entity == "/manifest":
            entity += "_"
        entities[entity] = stream
    return entities


def write_rrd(episode: Episode, path: Path, name: str) -> None:
    """Its video must be streamable."""
    recording = rr.RecordingStream("regrasp", recording_id=uuid.uuid5(uuid.NAMESPACE_URL, name), send_properties=False)
    recording.save(path)
    try:
        recording.send_recording_name(name)
        manifest = json.dumps(plain_json(vars(episode.manifest)), indent=2, ensure_ascii=False)
        recording.log("manifest", rr.TextDocument(manifest), static=True, strict=True)
        for entity, stream in entities_of(episode).items():
            if isinstance(stream, Camera):
                _send_camera(recording, entity, stream)
            else:
                _send(recording, entity, stream.times_ns, _columns(recording, entity, stream))
        recording.flush()
    finally:
        recording.disconnect()


def count_samples(path: Path) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for chunk in _CHUNKS.RrdReader(path).stream():
        if not chunk.is_static:
            counts[chunk.entity_path] += chunk.num_rows
    return dict(counts)


def _send(recording: Any, entity: str, times_ns: Any, columns: Iterable[Any]) -> None:
    recording.send_columns(
        entity, [rr.TimeColumn(TIMELINE, duration=times_ns.astype("timedelta64[ns]"))], columns, strict=True
    )


def _columns(recording: Any, entity: str, stream: Signal | Records) -> Any:
    if isinstance(stream, Records):
        texts = [v if isinstance(v, str) else json.dumps(plain_json(v)) for v in stream.values.to_pylist()]
        return rr.TextLog.columns(text=texts)
    spec = stream.spec
    if spec.width > _MOST_PLOTTED:  # An embedding would drown the plots.
        return rr.AnyValues.columns(values=stream.matrix.reshape(-1)).partition([spec.width] * len(stream))
    names = [spec.channel_name(channel) for channel in range(spec.width)]
    recording.log(entity, rr.SeriesLines(names=names), static=True, strict=True)
    return rr.Scalars.columns(scalars=stream.matrix.reshape(-1)).partition([spec.width] * len(stream))


def _is_in_floats(frames: Sequence[bytes]) -> bool:
    """Rerun's encoded images are JPEG or PNG, and neither holds floats."""
    return image_format(compact_image(frames[0])) == "tiff"


def _send_camera(recording: Any, entity: str, camera: Camera) -> None:
    if isinstance(camera.frames, VideoClip):
        codec = {"h264": "H264", "hevc": "H265", "av1": "AV1"}[read_header(camera.frames.file).codec]
        recording.log(entity, rr.VideoStream(codec=getattr(rr.VideoCodec, codec)), static=True, strict=True)
        contents = bare_packets(camera.frames)
    elif camera.spec.shape[-1] == 1 and (camera.spec.role is Role.DEPTH or _is_in_floats(camera.frames)):
        meter = 1 / METRES[unit] if (unit := unit_of(camera.spec)) else None
        for time_ns, picture in zip(camera.times_ns, pictures(camera), strict=True):
            recording.set_time(TIMELINE, duration=np.timedelta64(time_ns, "ns"))
            recording.log(entity, rr.DepthImage(picture.pixels()[:, :, 0], meter=meter), strict=True)
        return
    else:
        contents = (compact_image(frame, keeps_webp=False) for frame in camera.frames)
    for start in range(0, len(camera), _FRAMES_AT_ONCE):
        batch = list(islice(contents, _FRAMES_AT_ONCE))
        if isinstance(camera.frames, VideoClip):
            columns = rr.VideoStream.columns(sample=batch)
        else:
            columns = rr.EncodedImage.columns(
                blob=batch, media_type=[f"image/{image_format(image)}" for image in batch]
            )
        _send(recording, entity, camera.times_ns[start : start + _FRAMES_AT_ONCE], columns)
        recording.flush()  # Or frames would queue up in memory.
