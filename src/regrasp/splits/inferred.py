"""The columns `inferred_scene` and `inferred_session` of a store's episodes."""

from collections.abc import Callable

import pyarrow.compute as pc

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import workers_for
from regrasp.engine.pool import Failure, Pool
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.splits.backdrop import BACKDROP_KEY, measure_backdrops, read_backdrops
from regrasp.splits.scenes import infer_scenes, infer_sessions, steadiest_views, with_names
from regrasp.store.episodes import stored_refs
from regrasp.store.rows import MeasurementRow
from regrasp.store.store import Snapshot

MOST_INFERRED_UNASKED = 2000
_SAVE_EVERY_EPISODES = 2000


def with_inferred(
    snapshot: Snapshot, table: EpisodeTable, workers: int | None, progress: Progress
) -> tuple[EpisodeTable, str | None]:
    """Where most episodes lack a scene or a session, infer them without saving. If that would take long, say so."""
    if not any(table.knows(key).mean() < 0.5 for key in ("scene", "session") if len(table)):
        return table, None
    filmed = table.mask_of(_with_cameras(snapshot))
    waiting = int((filmed & ~table.knows("inferred_scene")).sum())
    if filmed.any() and not waiting:
        return table, None
    if waiting and filmed.sum() > MOST_INFERRED_UNASKED:
        return table, f"Run `regrasp infer` to tell the scenes and sessions of {count_of(waiting, 'episode')}."
    return table.with_columns(inferred_columns(snapshot, table, workers, progress)), None


def _with_cameras(snapshot: Snapshot) -> set[str]:
    rows = snapshot.unordered("episodes", ["id", "cameras"])
    return set(rows["id"].filter(pc.greater(pc.list_value_length(rows["cameras"]), 0)).to_pylist())


def inferred_columns(
    snapshot: Snapshot,
    table: EpisodeTable,
    workers: int | None,
    progress: Progress,
    save: Callable[[list[MeasurementRow]], None] | None = None,
) -> dict[str, list[str | None]]:
    filmed = _with_cameras(snapshot).intersection(table.ids)
    cached = snapshot.unordered("measurements", key=[BACKDROP_KEY] if filmed else [])
    packed = dict(zip(cached["episode"].to_pylist(), cached["measurement"].to_pylist(), strict=True))
    refs = list(stored_refs(snapshot, filmed - packed.keys()).values())
    unsaved: list[MeasurementRow] = []
    with Pool(workers_for(len(refs), workers)) as pool:
        for done, (ref, outcome) in enumerate(zip(refs, pool.map(measure_backdrops, refs), strict=True), 1):
            if not isinstance(outcome, Failure):
                packed[ref.id] = outcome
                unsaved.append({"episode": ref.id, "key": BACKDROP_KEY, "measurement": outcome})
            if save and (len(unsaved) >= _SAVE_EVERY_EPISODES or done == len(refs)):
                save(unsaved)
                unsaved = []
            progress("Looking at scenes", done, len(refs))
    views = steadiest_views([read_backdrops(packed[episode]) if episode in packed else {} for episode in table.ids])
    scenes = infer_scenes(views)
    numbers = {"scene": scenes, "session": infer_sessions(table, views, scenes)}
    return {
        f"inferred_{noun}": with_names(own, table.values(f"inferred_{noun}"), noun) for noun, own in numbers.items()
    }
