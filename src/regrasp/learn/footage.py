"""A store's episodes as videos to learn from or to score."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from regrasp.catalog.episode_table import EpisodeTable, Mask, under_a_policy
from regrasp.catalog.lookup import FilePath
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.catalog.repairs import Repairs
from regrasp.engine.caches import clear_caches
from regrasp.formats.sheets.reader import read_sheet
from regrasp.learn.embedding import embed_ahead
from regrasp.learn.encoders import FrameEncoder
from regrasp.learn.videos import WHOLE, Stage, Trim, Video, embed_episode, held_still
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery.phasing import stored_refs
from regrasp.store import annotations, views
from regrasp.store.annotations import EVENTS, Label
from regrasp.store.errors import StoreError
from regrasp.store.records import Record
from regrasp.store.store import Snapshot

_MOST_CAMERAS, _MOST_WORDINGS = 4, 100_000


def chosen_facts(snapshot: Snapshot, where: str | None) -> EpisodeTable:
    """With no condition, all but play and what was rejected."""
    facts = EpisodeTable.read(snapshot, where)
    if where is None:
        facts = facts.take(~facts.equals("regime", "play") & ~facts.equals("verdict", "reject"))
    if not len(facts):
        cause = f"no episode matches {where!r}" if where else "holds no episodes, other than play and rejected ones"
        raise StoreError(f"{snapshot.location}: {cause}. See `regrasp ls`.")
    return facts


def reaches_its_goal(facts: EpisodeTable) -> Mask:
    """Successes, and episodes with no outcome that no policy made: those are taken for demonstrations."""
    is_shown = ~facts.knows("outcome") & ~under_a_policy(facts) & ~facts.equals("regime", "play")
    return (facts.equals("outcome", "success") | is_shown) & ~facts.equals("correction_only", "true")


def is_shown_by_a_person(facts: EpisodeTable) -> Mask:
    return reaches_its_goal(facts) & ~under_a_policy(facts)


def trims_of(snapshot: Snapshot, ids: Collection[str]) -> dict[str, Trim]:
    return {episode: label.place[:2] for episode, label in annotations.read_trims(snapshot, ids).items()}


def refuse_over(facts: EpisodeTable, most: int, verb: str) -> None:
    if len(facts) > most:
        raise RegraspError(
            f"{verb} takes at most {most:,} episodes, and these are {len(facts):,}. Choose with --where."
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


class Footage:
    """`skipped` has the reason for each episode that gave no video, and `notes` what the user should know.

    Videos are cut to a person's trim, or to that of `release`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        facts: EpisodeTable,
        encoder: FrameEncoder,
        cameras: Sequence[str],
        release: Record | None = None,
    ) -> None:
        self._trims = trims_of(snapshot, facts.ids)
        for episode, recipe in release.recipes.items() if release else ():
            if (repairs := Repairs.from_json(recipe.get("repairs", {}))).start_s or repairs.end_s:
                self._trims[episode] = repairs.start_s, repairs.end_s
        self._facts, self._encoder, self._cameras = facts, encoder, cameras
        self._refs, self._happenings = stored_refs(snapshot, facts.ids), read_happenings(snapshot, facts.ids)
        self._events = annotations.read_set(snapshot, EVENTS, episodes=facts.ids)
        self._renamed = 0
        self.skipped: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        lacking = f"None of the model's cameras ({some_of(self._cameras)}) is in {count_of(self._renamed, 'episode')}"
        return [f"{lacking}, so other cameras stood in."] if self._renamed else []

    def videos(
        self, workers: int | None, progress: Progress, *, per_second: float = 0, instruction: str | None = None
    ) -> Iterator[tuple[Video, Episode]]:
        facts = self._facts
        failed = embed_ahead(self._encoder, self._refs, self._cameras, per_second, self._trims, workers, progress)
        rows = zip(facts.ids, facts.values("task"), facts.values("outcome"), reaches_its_goal(facts), strict=True)
        try:
            for done, (episode_id, task, outcome, is_reached) in enumerate(rows):
                progress("Reading", done, len(facts))
                happened = self._happenings.get(episode_id, Happenings())
                try:
                    if not (task := (instruction or task or "").strip()):
                        raise RegraspError("it has no task. Give one with `regrasp label add task=...`")
                    if episode_id in failed:
                        raise RegraspError(failed[episode_id])
                    episode = self._refs[episode_id].load()
                    times_s, embeddings = embed_episode(
                        self._encoder,
                        episode_id,
                        episode,
                        self._cameras,
                        per_second,
                        self._trims.get(episode_id, WHOLE),
                    )
                    if len(times_s) < 2:
                        raise RegraspError("its video has only one frame")
                except RegraspError as error:
                    self.skipped[episode_id] = str(error)
                    continue
                self._renamed += not any(name in episode.streams for name in self._cameras)
                known = outcome, bool(is_reached) and not happened.takeovers, happened.takeovers
                stages = _stages(self._events.get(episode_id, ()), happened)
                yield Video(episode_id, task, times_s, embeddings, *known, stages), episode
            progress("Reading", len(facts), len(facts))
        finally:
            clear_caches()
        if len(self.skipped) == len(facts):
            episode_id, why = next(iter(self.skipped.items()))
            raise RegraspError(f"no episode can be used. Of {episode_id[:13]}, for one: {why.rstrip('.')}.")

    def still(self, video: Video, episode: Episode) -> Video:
        times_s, embeddings = embed_episode(self._encoder, video.episode, held_still(episode), self._cameras)
        return replace(video, times_s=times_s, embeddings=embeddings)


def _stages(events: Sequence[Label], happened: Happenings) -> list[Stage]:
    """The phases that `annotate` found, or else those that were recorded. A stage that is tried again ends later."""
    spans = [
        (int(label.values["phase_number"]), label.start_s, label.end_s)
        for label in events
        if label.values.get("phase_number") and label.start_s is not None and label.end_s is not None
    ]
    names = list(dict.fromkeys(span.name for span in happened.phases))
    spans = spans or [(names.index(span.name) + 1, span.start_s, span.end_s) for span in happened.phases]
    return [Stage(*span) for span in spans]
