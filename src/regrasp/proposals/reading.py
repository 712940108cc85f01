"""Reading a task's episodes as trajectories, with the reward model's embeddings if pictures are wanted."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice
from typing import TYPE_CHECKING

from regrasp.engine.pool import Failure, Pool
from regrasp.model.progress import Progress
from regrasp.proposals.features import EpisodeFeatures, Steering
from regrasp.recovery.motion import EpisodeMotion, RobotBody, motion_of
from regrasp.recovery.phasing import Task
from regrasp.store.episodes import StoredEpisode, stored_refs
from regrasp.store.store import Snapshot

if TYPE_CHECKING:
    from regrasp.proposals.pictures import TaskPictures

_AT_ONCE, _STEERED_BY = 128, 12


class TrajectoryReader:
    """It adds `pictures` to what it reads, while it has any."""

    def __init__(self, snapshot: Snapshot, task: Task, pool: Pool, progress: Progress) -> None:
        self._snapshot, self._pool, self._progress = snapshot, pool, progress
        self._refs, body = stored_refs(snapshot, task.ids), task.script.body if task.script else None
        self.body = body if body and (body.keys or body.grippers) else None
        self.pictures: TaskPictures | None = None
        self._unreadable: dict[str, str] = {}
        self._steering = None
        if self.body:
            found = pool.map(partial(_motion, self.body), [self._refs[one] for one in sorted(task.ids)[:_STEERED_BY]])
            self._steering = Steering.fit(self.body, [one for one in found if isinstance(one, EpisodeMotion)])

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each episode that could not be read."""
        return self._unreadable | (self.pictures.skipped if self.pictures else {})

    def embed(self, ids: Sequence[str], notes: list[str], *, throughout: bool) -> None:
        """Read these with their pictures from now on. If none has any, `notes` gains the reason."""
        from regrasp.proposals.pictures import TaskPictures

        refs = {episode: self._refs[episode] for episode in ids}
        self.pictures = TaskPictures(self._snapshot, refs, self._pool.workers, self._progress, throughout=throughout)
        if len(self.pictures.skipped) == len(ids):
            note = f"Its pictures are not used, because {next(iter(self.pictures.skipped.values()))}."
            notes += [note] * (note not in notes)
            self.pictures = None

    def read(self, ids: Sequence[str]) -> Iterator[tuple[str, EpisodeFeatures]]:
        ids = [*filterfalse(self.skipped.__contains__, ids)] if self.body or self.pictures else []
        outcomes = self._pool.map(partial(_trajectory, self.body, self._steering), [self._refs[one] for one in ids])
        for done, (episode, own) in enumerate(zip(ids, outcomes, strict=True), 1):
            self._progress("Proposing", done, len(ids))
            if isinstance(own, Failure):
                self._unreadable[episode] = own.message
            else:
                yield episode, self.pictures.added_to(own, episode) if self.pictures else own

    def batches(self, ids: Sequence[str]) -> Iterator[dict[str, EpisodeFeatures]]:
        found = self.read(ids)
        return iter(lambda: dict(islice(found, _AT_ONCE)), {})


def _motion(body: RobotBody, ref: StoredEpisode) -> EpisodeMotion | Failure:
    if (motion := motion_of(ref.load())) is None or not body.fits(motion):
        return Failure("it lacks the states or actions that its task's other episodes have")
    return motion


def _trajectory(body: RobotBody | None, steering: Steering | None, ref: StoredEpisode) -> EpisodeFeatures | Failure:
    if body is None:
        return EpisodeFeatures.blank(ref.load().duration_s)
    motion = _motion(body, ref)
    return motion if isinstance(motion, Failure) else EpisodeFeatures.of(body, motion, steering)
