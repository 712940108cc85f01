"""Choosing a store's episodes, and reading them to learn from or to score."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from regrasp.catalog.episode_table import EpisodeTable, Mask, under_a_policy
from regrasp.catalog.lookup import FilePath
from regrasp.catalog.phases import EpisodePhases, read_phases
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.catalog.repairs import Repairs
from regrasp.engine.caches import clear_caches
from regrasp.formats.sheets.reader import read_sheet
from regrasp.learn.embedding import T, embed_ahead, load_each
from regrasp.learn.encoders import Array, FrameEncoder
from regrasp.learn.redrawing import held_still, viewed_again
from regrasp.learn.videos import WHOLE, Stage, Video, embed_episode
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.store import annotations, views
from regrasp.store.episodes import stored_refs
from regrasp.store.errors import StoreError
from regrasp.store.records import Record
from regrasp.store.store import Snapshot

_MOST_CAMERAS, _MOST_WORDINGS = 4, 100_000


def choose_episodes(snapshot: Snapshot, where: str | None) -> EpisodeTable:
    """With no condition, all but play and what was rejected."""
    episodes = EpisodeTable.read(snapshot, where)
    if where is None:
        episodes = episodes.take(~episodes.equals("regime", "play") & ~episodes.equals("verdict", "reject"))
    if not len(episodes):
        cause = f"no episode matches {where!r}" if where else "holds no episodes, other than play and rejected ones"
        raise StoreError(f"{snapshot.location}: {cause}. See `regrasp ls`.")
    return episodes


def reaches_its_goal(episodes: EpisodeTable) -> Mask:
    """Successes, and episodes with no outcome that no policy made: those are taken for demonstrations."""
    is_shown = ~episodes.knows("outcome") & ~under_a_policy(episodes) & ~episodes.equals("regime", "play")
    return (episodes.equals("outcome", "success") | is_shown) & ~episodes.equals("correction_only", "true")


def is_shown_by_a_person(episodes: EpisodeTable) -> Mask:
    return reaches_its_goal(episodes) & ~under_a_policy(episodes)


def refuse_over(episodes: EpisodeTable, most: int, verb: str) -> None:
    if len(episodes) > most:
        raise RegraspError(
            f"{verb} takes at most {most:,} episodes, and these are {len(episodes):,}. Choose with --where."
        )


def choose_cameras(snapshot: Snapshot, ids: Collection[str], wanted: Sequence[str]) -> list[str]:
    """By default those that most episodes have, fixed ones first. A name's last part is enough."""
    rows = views.query(snapshot, "SELECT name FROM streams WHERE role = 'camera' AND samples > 0", only=ids)
    counts = Counter(rows["name"].to_pylist())
    names = sorted(counts, key=lambda name: (-counts[name], "wrist" in name, name))
    chosen = [] if wanted else [name for name in names if counts[name] > counts[names[0]] / 2][:_MOST_CAMERAS]
    for one in wanted:
        if (found := next((name for name in names if one in (name, name.rpartition(".")[2])), None)) is None:
            remedy = suggestion(one, names) if names else "They have none."
            raise RegraspError(f"--camera {one}: no selected episode has such a camera. {remedy}")
        chosen.append(found)
    return list(dict.fromkeys(chosen))


def read_wordings(path: FilePath | None) -> dict[str, list[str]]:
    if path is None:
        return {}
    sheet = read_sheet(path, ("task",))
    if "wording" not in sheet.columns or len(sheet.lines) > _MOST_WORDINGS:
        raise RegraspError(f"{path}: needs the columns task and wording, and at most {_MOST_WORDINGS:,} rows.")
    found: dict[str, list[str]] = {}
    for task, wording in zip(sheet.columns["task"], sheet.columns["wording"], strict=True):
        if task and wording:
            found.setdefault(str(task).strip(), []).append(str(wording).strip())
    return found


class EpisodeReader:
    """Reads a store's episodes with their frames embedded, cut to a person's trim or to that of `release`.

    Attributes:
        per_second: How many frames a second are embedded, at least.
        skipped: The reason for each episode that could not be used.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        episodes: EpisodeTable,
        encoder: FrameEncoder | None,
        cameras: Sequence[str],
        *,
        per_second: float = 0,
        release: Record | None = None,
    ) -> None:
        self.snapshot, self.episodes, self.encoder = snapshot, episodes, encoder
        self._cameras, self._per_second, self._renamed = cameras, per_second, 0
        self.trims = {one: label.place[:2] for one, label in annotations.read_trims(snapshot, episodes.ids).items()}
        for episode, recipe in release.recipes.items() if release else ():
            if (repairs := Repairs.from_json(recipe.get("repairs", {}))).start_s or repairs.end_s:
                self.trims[episode] = repairs.start_s, repairs.end_s
        self.skipped: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        lacking = f"None of the model's cameras ({some_of(self._cameras)}) is in {count_of(self._renamed, 'episode')}"
        return [f"{lacking}, so other cameras stood in."] if self._renamed else []

    def read(self, convert: Callable[[str, Episode], T], workers: int | None, progress: Progress) -> Iterator[T]:
        """Workers fill the cache first, so `convert` finds its embeddings there. It may raise to skip an episode."""
        refs = stored_refs(self.snapshot, self.episodes.ids)
        refs = {one: refs[one] for one in self.episodes.ids}
        try:
            if self.encoder:
                self.skipped |= embed_ahead(
                    self.encoder, refs, self._cameras, self._per_second, self.trims, workers, progress
                )
            yield from load_each(refs, convert, self.skipped, progress)
        finally:
            clear_caches()
        if len(self.skipped) == len(refs):
            episode_id, why = next(iter(self.skipped.items()))
            raise RegraspError(f"no episode can be used. Of {episode_id[:13]}, for one: {why.rstrip('.')}.")

    def embed(self, episode_id: str, episode: Episode) -> tuple[Array, Array]:
        """Times in seconds, and embeddings `(frames, cameras, width)`."""
        assert self.encoder is not None
        trim = self.trims.get(episode_id, WHOLE)
        return embed_episode(self.encoder, episode_id, episode, self._cameras, self._per_second, trim)

    def videos(
        self, workers: int | None, progress: Progress, instruction: str | None = None
    ) -> Iterator[tuple[Video, Episode]]:
        episodes, happenings = self.episodes, read_happenings(self.snapshot, self.episodes.ids)
        phases = read_phases(self.snapshot, episodes.ids)
        tasks, outcomes, is_reached = episodes.values("task"), episodes.values("outcome"), reaches_its_goal(episodes)

        def as_video(episode_id: str, episode: Episode) -> tuple[Video, Episode]:
            row, happened = episodes.row_of[episode_id], happenings.get(episode_id, Happenings())
            if not (task := (instruction or tasks[row] or "").strip()):
                raise RegraspError("it has no task. Give one with `regrasp label add task=...`")
            times_s, embeddings = self.embed(episode_id, episode)
            if len(times_s) < 2:
                raise RegraspError("its video has only one frame")
            self._renamed += not any(name in episode.streams for name in self._cameras)
            known = outcomes[row], bool(is_reached[row]) and not happened.takeovers, happened.takeovers
            stages = _stages(phases.get(episode_id), happened)
            return Video(episode_id, task, times_s, embeddings, *known, stages), episode

        return self.read(as_video, workers, progress)

    def still(self, video: Video, episode: Episode) -> Video:
        assert self.encoder is not None
        times_s, embeddings = embed_episode(self.encoder, video.episode, held_still(episode), self._cameras)
        return replace(video, times_s=times_s, embeddings=embeddings)

    def with_views(self, video: Video, episode: Episode) -> Video:
        assert self.encoder is not None
        times_s, redrawn = viewed_again(episode, video)
        _, embeddings = embed_episode(self.encoder, video.episode, redrawn, self._cameras)
        return replace(video, views=Video(video.episode, video.task, times_s, embeddings))


def _stages(phases: EpisodePhases | None, happened: Happenings) -> list[Stage]:
    """The phases that `annotate` found, or else those that were recorded. A stage that is tried again ends later."""
    spans = [(span.number, span.start_s, span.end_s) for span in phases.spans] if phases else []
    names = list(dict.fromkeys(span.name for span in happened.phases))
    spans = spans or [(names.index(span.name) + 1, span.start_s, span.end_s) for span in happened.phases]
    return [Stage(*span) for span in spans]
