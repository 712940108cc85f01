"""An entry on its way out: the steps that are taken on its episode."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from regrasp.align.pooling import Pooling
from regrasp.align.transform import EpisodeTransform
from regrasp.catalog.carried import with_fields, with_spans_from
from regrasp.exports.language import add_language
from regrasp.exports.pieces import Piece
from regrasp.exports.tasks import TaskCorrection
from regrasp.formats import language
from regrasp.formats.lerobot import layout
from regrasp.gate.mending import mend
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode, Step
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.finding import Severity
from regrasp.model.stream import NS_PER_S
from regrasp.sources.entry import Entry
from regrasp.sources.kept import Kept, kept_episode
from regrasp.sources.reading import at_rate
from regrasp.store.episodes import corrected
from regrasp.video.depth import with_depth_units
from regrasp.video.identity import episode_id

_MOST_CUT_SHARE = 0.1


@dataclass(frozen=True)
class Job:
    """One episode of a copy. `piece` is the clip and the columns that a release makes of its entry.

    `dropped` are the cameras that stay behind, whose faults do not count.

    `kept` is the episode after its steps, once they have been taken. `frames`, `has_weightless_frames` and `has_tags`
    are then known too. They go by its rows, which a copy of an export has as well.
    """

    entry: Entry
    piece: Piece | None
    steps: Sequence[Step]
    task: TaskCorrection | None = None
    dropped: Set[str] = frozenset()
    kept: Kept | None = None
    frames: int = 0
    has_weightless_frames: bool = False
    has_tags: bool = False

    def load(self) -> Episode:
        """Read the episode and take every step. Raises `RegraspError` if it cannot leave."""
        if episode := kept_episode(self.kept):
            return episode
        episode = as_read = self.entry.load()
        for finding in episode.findings:
            if finding.severity is Severity.ERROR and finding.stream not in self.dropped:
                raise UnwritableEpisodeError(finding.message)
        for step in self.steps:
            episode = replace(step(episode), as_read=as_read)
        return episode

    def id_of(self, episode: Episode) -> str:
        """A store knows it; there, a rig has already been applied."""
        return self.entry.id or episode_id(episode.as_read or episode)


def job_for(
    entry: Entry,
    piece: Piece | None,
    dataset: Dataset,
    pooling: Pooling,
    task: TaskCorrection | None,
    *,
    is_forced: bool,
    has_language: bool,
) -> Job:
    """Label, correct, repair, clip, resample, add columns. `is_forced` keeps an episode cut to a short video."""
    transform = pooling.transforms[entry.dataset]
    if transform.tags:
        own = {"source_index": entry.ref.source_index, "license": entry.license or dataset.license}
        transform = replace(transform, tags={**transform.tags, **own})
    steps: list[Step] = [partial(corrected, corrections=entry.corrections), partial(with_fields, fields=entry.labels)]
    if task:
        steps.append(task)
    if entry.repairs:
        steps.append(partial(_cut, partial(mend, repairs=entry.repairs)))
    if piece and piece.span:
        steps.append(partial(_cut, piece.clip))
    if not dataset.rate_is_assumed:  # Only now, as repairs and clips are timed on the clock that it is read with.
        steps.append(partial(at_rate, rate_hz=dataset.rate_hz))
    if pooling.rate_hz is None:
        steps.append(transform.at_own_rates)
    else:
        steps.append(partial(_resample, transform=transform, rate_hz=pooling.rate_hz, is_forced=is_forced))
        steps += [piece.add_columns] if piece else []
        if has_language and (piece is None or piece.trainer.reads_language):
            columns = list(filter(transform.keeps, language.TYPES))
            steps.append(partial(add_language, labels=entry.labels, columns=columns, rate_hz=pooling.rate_hz))
    return Job(entry, piece, steps, task, dropped_cameras(dataset, pooling))


def dropped_cameras(dataset: Dataset, pooling: Pooling) -> set[str]:
    if (transform := pooling.transforms.get(dataset.name)) is None:
        return set()
    dropped = {member for name, members in transform.groups.items() if not transform.keeps(name) for member in members}
    return {name for name, spec in dataset.streams.items() if spec.is_camera and name in dropped}


def _cut(step: Step, episode: Episode) -> Episode:
    """Take a step that cuts, and move the labelled spans with it."""
    cut = step(episode)
    return with_spans_from(cut, (cut.manifest.start_ns - episode.manifest.start_ns) / NS_PER_S)


def _resample(episode: Episode, transform: EpisodeTransform, rate_hz: float, is_forced: bool) -> Episode:
    rows, steady = len(episode.lead), transform.at_rate(episode, rate_hz, is_forced=is_forced)
    if steady.grid.cut_rows > max(_MOST_CUT_SHARE * rows, 2) and not is_forced:
        raise UnwritableEpisodeError(
            f"its video covers only {rows - steady.grid.cut_rows:,} of its {rows:,} rows; "
            "trim it to that part, or write that part with `convert --include`"
        )
    has_video = any(
        c.spec.dtype == "video" or (transform.renames_others and c.spec.shape[-1] == 3) for c in steady.cameras
    )
    if has_video and (duration_s := len(steady.grid) / rate_hz) >= layout.MAX_VIDEO_S:
        raise UnwritableEpisodeError(
            f"it lasts {duration_s:,.0f} s, and LeRobot cannot find frames past {layout.MAX_VIDEO_S:,} s; "
            "cut it into shorter episodes with --cut"
        )
    return with_depth_units(steady, transform.depth_units)
