"""A few frames of each episode, embedded once and kept in this machine's cache."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.engine.pool import Failure, Pool
from regrasp.files.cache import episode_cache, keep
from regrasp.learn.siglip import Siglip
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.stream import Camera, Role, VideoClip
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.lineage import episode_rows
from regrasp.store.objects import sha256_of
from regrasp.store.store import Snapshot, to_json
from regrasp.video.decode import pictures

Array = NDArray[Any]

MOST_EPISODES = 100_000
_APART_S, _FEWEST_FRAMES, _MOST_FRAMES = 3, 3, 12


@dataclass(frozen=True, eq=False)
class FrameIndex:
    """Frame `n` is of episode `ids[owners[n]]`. `skipped` has the reason for each episode that has no frame here."""

    ids: Sequence[str]
    owners: Array
    times_s: Array
    embeddings: Array
    skipped: dict[str, str]

    @classmethod
    def read(
        cls, model: Siglip, snapshot: Snapshot, ids: Sequence[str], workers: int | None, progress: Progress
    ) -> "FrameIndex":
        if len(ids) > MOST_EPISODES:
            raise RegraspError(f"a search covers at most {MOST_EPISODES:,} episodes. Choose with --where.")
        # An ID does not cover what a rig does to the pictures. A pack does, and is known without reading the episode.
        paths = {one: _path(model, one, row["pack"]) for one, row in episode_rows(snapshot, ids, ["pack"]).items()}
        found, skipped = {}, {}
        for episode in ids:
            with suppress(OSError, ValueError, EOFError):
                found[episode] = np.load(paths[episode])
        missing = [episode for episode in ids if episode not in found]
        refs = stored(snapshot, missing) if missing else []
        with Pool(workers) as pool:
            for done, (ref, frames) in enumerate(zip(refs, pool.map(partial(_embed, model.source), refs), strict=True)):
                progress("Embedding", done + 1, len(refs))
                if isinstance(frames, Failure):
                    skipped[ref.id] = frames.message
                else:
                    found[ref.id] = _kept(paths[ref.id], frames)
        skipped |= {episode: "it has no colour video" for episode, frames in found.items() if not len(frames)}
        if not (held := [episode for episode in ids if episode not in skipped]):
            raise RegraspError(f"no episode can be searched. Of {ids[0]}, for one: {skipped[ids[0]].rstrip('.')}.")
        times_s, embeddings = (np.concatenate([found[one][key] for one in held]) for key in ("time_s", "embedding"))
        owners = np.repeat(np.arange(len(held)), [len(found[episode]) for episode in held])
        return cls(held, owners, times_s, embeddings.astype(np.float32), skipped)

    def embedding_at(self, model: Siglip, snapshot: Snapshot, episode: str, time_s: float) -> Array:
        """Of any frame, whether or not it is indexed."""
        own = self.owners == self.ids.index(episode) if episode in self.ids else False
        if len(rows := np.flatnonzero(own & (np.abs(self.times_s - time_s) < 0.051))):
            return np.asarray(self.embeddings[rows[0]])
        loaded = stored(snapshot, [episode])[0].load()
        if time_s > loaded.duration_s + 0.5 or (camera := _camera(loaded)) is None:
            raise RegraspError(f"episode {episode} has no picture at {time_s:g} s; it lasts {loaded.duration_s:.1f} s.")
        return np.asarray(_frames(model, camera, np.array([time_s]))["embedding"][0], np.float32)


def stored(snapshot: Snapshot, ids: Sequence[str]) -> list[StoredEpisode]:
    return [ref for one in stored_datasets(snapshot, ids) for ref in one.episodes if isinstance(ref, StoredEpisode)]


@lru_cache(maxsize=1)
def open_model(source: str) -> Siglip:
    return Siglip(source)


@lru_cache(maxsize=256)
def embedded(model: Siglip, sentence: str) -> Array:
    """Each mark repeats its search's sentence."""
    return model.embed_text(sentence)


def _embed(source: str, ref: StoredEpisode) -> Array:
    """Kept by what is seen too, so that a rig which leaves the pictures alone costs no new embeddings."""
    episode, model = ref.load(), open_model(source)
    if (camera := _camera(episode)) is None:
        return np.zeros(0)
    edits = sorted(camera.frames.edits) if isinstance(camera.frames, VideoClip) else sha256_of(camera.frames[0])
    path = _path(model, ref.id, camera.spec.name, edits, episode.duration_s, sha256_of(camera.times_ns.tobytes()))
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    count = int(np.clip(episode.duration_s // _APART_S + 1, _FEWEST_FRAMES, _MOST_FRAMES))
    return _kept(path, _frames(model, camera, np.linspace(0, episode.duration_s, count)))


def _camera(episode: Episode) -> Camera | None:
    """The one that contact sheets show."""
    cameras = [camera for camera in episode.cameras if len(camera) and camera.spec.role is Role.CAMERA]
    return min(cameras, key=lambda camera: "wrist" in camera.spec.name, default=None)


def _frames(model: Siglip, camera: Camera, times_s: Array) -> Array:
    clock_s = np.maximum.accumulate(camera.times_s)
    rows = np.unique((np.searchsorted(clock_s, times_s, "right") - 1).clip(0))
    embeddings = model.embed([picture.rgb() for picture in pictures(camera, rows.tolist())])
    frames = np.zeros(len(rows), [("time_s", np.float64), ("embedding", np.float16, embeddings.shape[1:])])
    frames["time_s"], frames["embedding"] = np.ceil(clock_s[rows].clip(0) * 1000) / 1000, embeddings
    return frames


def _kept(path: Path, frames: Array) -> Array:
    np.save(content := io.BytesIO(), frames)
    keep(path, content.getvalue())
    return frames


def _path(model: Siglip, episode: str, *view: object) -> Path:
    return episode_cache(episode) / f"search-{model.key}-{sha256_of(to_json(view).encode())[:12]}.npy"
