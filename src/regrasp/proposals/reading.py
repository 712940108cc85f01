"""Reading a task's episodes as trajectories, with the reward model's embeddings if pictures are wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from regrasp.engine.pool import Failure, Pool
from regrasp.model.progress import Progress
from regrasp.proposals.features import EpisodeFeatures
from regrasp.recovery.motion import RobotBody, motion_of
from regrasp.recovery.phasing import Task, stored_refs
from regrasp.store.episodes import StoredEpisode
from regrasp.store.store import Snapshot

if TYPE_CHECKING:
    from regrasp.proposals.pictures import TaskPictures

_AT_ONCE = 128


class TrajectoryReader:
    """`skipped` has the reason for each episode that could not be read."""

    def __init__(self, snapshot: Snapshot, task: Task, pool: Pool, progress: Progress) -> None:
        self.refs, self._pool, self._progress = stored_refs(snapshot, task.ids), pool, progress
        body = task.script.body if task.script else None
        self.body = body if body and (body.keys or body.grippers) else None
        self.pictures: TaskPictures | None = None
        self.skipped: dict[str, str] = {}

    def read(self, ids: Sequence[str]) -> Iterator[tuple[str, EpisodeFeatures]]:
        ids = [episode for episode in ids if episode not in self.skipped]
        outcomes = self._pool.map(partial(_trajectory, self.body), [self.refs[episode] for episode in ids])
        for done, (episode, own) in enumerate(zip(ids, outcomes, strict=True), 1):
            self._progress("Proposing", done, len(ids))
            if isinstance(own, Failure):
                self.skipped[episode] = own.message
            else:
                yield episode, self.pictures.added_to(own, episode) if self.pictures else own

    def batches(self, ids: Sequence[str]) -> Iterator[dict[str, EpisodeFeatures]]:
        found = self.read(ids)
        return iter(lambda: dict(islice(found, _AT_ONCE)), {})


def _trajectory(body: RobotBody | None, ref: StoredEpisode) -> EpisodeFeatures | Failure:
    episode = ref.load()
    if body is None:
        return EpisodeFeatures.blank(episode.duration_s)
    if (motion := motion_of(episode)) is None or not body.fits(motion):
        return Failure("it lacks the states or actions that its task's other episodes have")
    own = EpisodeFeatures.of(body, motion)
    return replace(own, pose=own.pose.astype(np.float32))
