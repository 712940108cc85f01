"""Choosing the episodes and cameras that a reward model learns from, and those that can judge it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.learn.episodes import EpisodeReader, choose_cameras, reaches_its_goal, refuse_over
from regrasp.learn.videos import Video
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.store.lineage import Lineage
from regrasp.store.records import read_record
from regrasp.store.store import Snapshot

_MOST_EPISODES, _FEWEST_DEMONSTRATIONS = 10_000, 2
_MOST_DETECTORS, _MOST_VIEWED = 50, 5


def choose_training_data(
    snapshot: Snapshot, release: str | None, where: str | None, outside: str | None, cameras: Sequence[str]
) -> tuple[Snapshot, EpisodeTable, set[str], list[str]]:
    """The store as the release saw it, its training episodes, those from outside, and the cameras."""
    record = None if release is None else read_record(snapshot, "release", release)
    then = snapshot if record is None else snapshot.at(record.commit)
    episodes = EpisodeTable.read(then, where)
    episodes = episodes.take(
        ~episodes.equals("regime", "play") & (episodes.mask_of(record.parts[TRAIN]) if record else True)
    )
    refuse_over(episodes, _MOST_EPISODES, "training")
    marked = set() if outside is None else set(EpisodeTable.read(snapshot, outside).ids)
    lineage = Lineage(snapshot)
    outsiders = {episode for episode in episodes.ids if lineage.current(episode) in marked}
    if outside is not None and not outsiders:
        raise RegraspError(f"--outside {outside!r} matches none of the episodes. Ingest them, and select them too.")
    own = episodes.take(~episodes.mask_of(outsiders))
    refuse_if_few(int(reaches_its_goal(own).sum()), {})
    if not (names := choose_cameras(then, own.ids, cameras)):
        raise RegraspError("none of these episodes has a colour video, and a reward model learns from video.")
    return then, episodes, outsiders, names


def training_videos(
    reader: EpisodeReader, outsiders: set[str], workers: int | None, progress: Progress
) -> Iterator[Video]:
    """The first few successes of the tasks that have the most get the views that a detector learns from."""
    episodes, viewed = reader.episodes, Counter[str]()
    counts = Counter(episodes.tally("task", reaches_its_goal(episodes) & ~episodes.mask_of(outsiders)))
    tasks = {
        str(task).strip() for task, count in counts.most_common(_MOST_DETECTORS) if count >= _FEWEST_DEMONSTRATIONS
    }
    for video, episode in reader.videos(workers, progress):
        if video.episode in outsiders:
            yield replace(video, is_outside=True)
        elif video.grade == "success" and video.task in tasks and viewed[video.task] < _MOST_VIEWED:
            viewed[video.task] += 1
            yield reader.with_views(video, episode)
        else:
            yield video


def refuse_if_few(demonstrations: int, skipped: dict[str, str]) -> None:
    if demonstrations < _FEWEST_DEMONSTRATIONS:
        lost = f" One that was skipped: {next(iter(skipped.values())).rstrip('.')}." if skipped else ""
        raise RegraspError(
            f"training needs {_FEWEST_DEMONSTRATIONS} demonstrations, better 5, and has {demonstrations}. A "
            "demonstration is teleoperated or labelled outcome=success, has no takeover, and has passed the gate or a "
            f"review. See `regrasp ls`.{lost}"
        )


def were_trained_on(snapshot: Snapshot, episodes: EpisodeTable, ids: Sequence[str]) -> Mask:
    """`ids` are those on a model's card. Their copies count too."""
    trained = set(map(Lineage(snapshot).current, ids))
    return episodes.mask_of(trained.union(*(own for own in find_twins(snapshot) if not trained.isdisjoint(own))))
