"""Which video the gate has decoded without fault, so that a copy need not decode it all again."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from regrasp.gate.result import CheckResult
from regrasp.model.episode import Episode
from regrasp.model.finding import Verdict
from regrasp.model.stream import Camera, VideoClip
from regrasp.sources.entry import Entry
from regrasp.sources.source import Source
from regrasp.store.annotations import GATE, whole_values
from regrasp.store.lineage import episode_rows
from regrasp.video.identity import frames_digest


@dataclass(frozen=True)
class DecodedVideo:
    """One episode's. `digests` start the hashes of its packets, or are `None` if this very job decoded them."""

    digests: tuple[str, ...] | None

    def marked(self, episode: Episode) -> Episode:
        """The episode, with `is_sound` set on its clips. A store's files may have rotted since they were checked."""
        read = [camera.frames for camera in (episode.as_read or episode).cameras]
        clips = [clip for clip in read if isinstance(clip, VideoClip)]
        changed = {
            clip.file for clip in clips if self.digests is not None and not frames_digest(clip).startswith(self.digests)
        }
        sound = {clip.file for clip in clips} - changed
        cameras: dict[str, Camera] = {
            camera.spec.name: replace(camera, frames=replace(camera.frames, is_sound=True))
            for camera in episode.cameras
            if isinstance(camera.frames, VideoClip) and camera.frames.file in sound
        }
        return replace(episode, streams={**episode.streams, **cameras})


def decoded_video(
    source: Source, entries: Collection[Entry], checked: CheckResult | None
) -> dict[tuple[str, int], DecodedVideo]:
    """By each entry's key. It goes by the gate's own verdict, as a person may keep what cannot be decoded."""
    if source.store is None:
        sound = (
            e
            for e in (checked.episodes if checked else ())
            if not e.is_reviewed and _is_sound(e.verdict, e.not_checked)
        )
        return {(episode.dataset, episode.source_index): DecodedVideo(None) for episode in sound}
    if not any(spec.dtype == "video" for dataset in source.datasets for spec in dataset.streams.values()):
        return {}
    from regrasp.gate.record import has_todays_rules  # Workers need none of the checks.

    snapshot = source.store.snapshot()
    saved = whole_values(snapshot, GATE, {str(entry.id) for entry in entries}) if has_todays_rules(snapshot) else {}
    ids = [episode for episode, values in saved.items() if _is_sound(values["verdict"], values["not_checked"])]
    rows = episode_rows(snapshot, ids, ["cameras"])
    return {entry.key: DecodedVideo(tuple(rows[entry.id]["cameras"])) for entry in entries if entry.id in rows}


def _is_sound(verdict: str, not_checked: Collection[str]) -> bool:
    return verdict != Verdict.REJECT and "video" not in not_checked
