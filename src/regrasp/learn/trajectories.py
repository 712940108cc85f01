"""Episodes as the value model reads them: state and scene at each step."""

from dataclasses import replace

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.recorded import SAME_S
from regrasp.learn.encoders import Array
from regrasp.learn.episodes import EpisodeReader
from regrasp.learn.value import ValueTrajectory
from regrasp.learn.videos import WHOLE, rows_at, rows_kept
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.stream import Role

_MOST_STATE = 256
_RATE_WAVER = 1.1


def read_trajectories(
    reader: EpisodeReader, training: EpisodeTable, workers: int | None, progress: Progress
) -> dict[str, ValueTrajectory]:
    """A step lasts as long as in the task's slowest training episode, so a faster one gives only some of its frames."""
    pairs = zip(training.values("task"), training.values("rate_hz"), strict=True)
    rates_hz, tasks = dict(sorted(pairs, key=lambda pair: -pair[1])), reader.episodes.values("task")

    def convert(episode_id: str, episode: Episode) -> tuple[str, ValueTrajectory]:
        task, clock_s = tasks[reader.episodes.row_of[episode_id]], np.maximum.accumulate(episode.lead.times_s)
        kept = rows_kept(clock_s, reader.trims.get(episode_id, WHOLE))
        times_s = kept_s = clock_s[kept]
        if len(kept_s) and episode.manifest.rate_hz > _RATE_WAVER * rates_hz.get(task, np.inf):
            steps_s = np.arange(kept_s[0], kept_s[-1] + SAME_S, 1 / rates_hz[task])
            times_s = np.unique(kept_s[rows_at(kept_s, steps_s + SAME_S)])
        steps = rows_at(times_s, kept_s) if len(times_s) < len(kept_s) else np.arange(len(kept_s))
        state, scene_times_s, scenes = _state(episode, times_s), times_s[:1], np.zeros((1, 0))
        if not len(times_s) or not (reader.encoder or state.shape[1]):
            raise RegraspError("it has no frames, or neither state nor video")
        if reader.encoder:
            scene_times_s, embeddings = reader.embed(episode_id, episode)
            scenes = embeddings[..., : reader.encoder.scene_width].reshape(len(scene_times_s), -1).copy()
        found = ValueTrajectory(task or "", times_s, state, scenes, scene_times_s, np.zeros(0), None)
        is_held_out = episode_id not in training.row_of
        return episode_id, replace(found, is_held_out=is_held_out, first_frame=kept.start, frame_steps=steps)

    return dict(reader.read(convert, workers, progress))


def _state(episode: Episode, times_s: Array) -> Array:
    """The observed signals at each frame, without those as wide as a picture or a point cloud."""
    signals = sorted(episode.signals(Role.STATE), key=lambda signal: signal.spec.name)
    parts = [one.matrix[rows_at(one.times_s, times_s)] for one in signals if len(one) and one.spec.width <= _MOST_STATE]
    return np.hstack([np.zeros((len(times_s), 0)), *parts])[:, :_MOST_STATE].astype(np.float32)
