"""Frames from a store's episodes, by time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from regrasp.engine.caches import clear_caches
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Role
from regrasp.reports.evidence import Strip, StripFrame, jpeg_of
from regrasp.reports.pages import episode_link
from regrasp.store.episodes import stored_refs
from regrasp.store.store import Snapshot
from regrasp.video.decode import pictures

Moment = tuple[str, float]


def strip_of(caption: str, names: Mapping[Moment, str], frames: Mapping[Moment, str]) -> Strip:
    """`names` has each moment's episode as people call it. One that has no picture is still a link."""
    texts = {at: f"Episode {name}" + (f" at {at[1]:.1f} s" if at[1] else "") for at, name in names.items()}
    return Strip(caption, [StripFrame(frames.get(at), text, link=episode_link(*at)) for at, text in texts.items()])


def frames_at(snapshot: Snapshot, moments: Iterable[Moment], name: str | None = None) -> dict[Moment, str]:
    """JPEGs in base 64, from the camera `name`, else a fixed one. Moments that have no picture are left out."""
    wanted, found = defaultdict(set), {}
    for episode, time_s in moments:
        wanted[episode].add(time_s)
    try:
        for ref in stored_refs(snapshot, wanted).values():
            with suppress(RegraspError):
                cameras = [camera for camera in ref.load().cameras if len(camera) and camera.spec.role is Role.CAMERA]
                for camera in sorted(cameras, key=lambda one: (one.spec.name != name, "wrist" in one.spec.name))[:1]:
                    times_s = sorted(wanted[ref.id])
                    rows = (np.searchsorted(np.maximum.accumulate(camera.times_s), times_s, "right") - 1).clip(0)
                    for time_s, picture in zip(times_s, pictures(camera, rows.tolist()), strict=True):
                        found[ref.id, time_s] = jpeg_of(picture)
    finally:
        clear_caches()
    return found
