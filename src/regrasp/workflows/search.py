"""`regrasp search`: moments by a sentence or by a frame, and episodes whose pictures do not fit their task."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, select
from regrasp.engine.caches import clear_caches
from regrasp.learn.siglip import DEFAULT_MODEL
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.proposals.frame_index import FrameIndex, embedded, open_model
from regrasp.proposals.searching import (
    FoundMoment,
    TaskMisfit,
    best_rows,
    misfits,
    parse_moment,
    score_frames,
    split_edge,
)
from regrasp.store import labelling
from regrasp.store.annotations import Label, Provenance, default_author
from regrasp.store.context import key_name
from regrasp.store.store import Change, Store

SEARCHES = "searches"
_MOST_MARKS, _MOST_SENTENCES, _MATCH = 200, 200, 0.5


@dataclass(frozen=True)
class SearchResult:
    """Attributes:
    moments: The best of each episode that is not marked, the best first.
    matches: How many episodes the marks put on the side of yes.
    skipped: Why an episode could not be searched.
    """

    episodes: int
    moments: Sequence[FoundMoment] = ()
    matches: int | None = None
    misfits: Sequence[TaskMisfit] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)


def search(
    sentence: str = "",
    *,
    yes: Sequence[str] = (),
    no: Sequence[str] = (),
    where: str | None = None,
    top: int = 10,
    save: str | None = None,
    report: FilePath | None = None,
    model: str = DEFAULT_MODEL,
    author: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Find moments by what they show. The first search embeds a few frames of each episode. It needs the extra `learn`.

    Args:
        sentence: What to find. If it begins with "starts" or "ends", only first or last frames count.
        yes, no: Moments that do and do not show it, each as `EPISODE@SECONDS`. One `yes` alone searches by that frame.
        save: A key, which becomes true or false for each episode in the set `searches`. A `yes` is saved as `author`'s.
        report: Where to write a contact sheet, as an HTML page.
        model: A SigLIP model on the Hub, or its folder.
    """
    if not (sentence.strip() or yes) or len(yes) + len(no) > _MOST_MARKS or top < 1:
        raise RegraspError(
            f"give a sentence or a moment to search by, at most {_MOST_MARKS} marks, and a --top over 0."
        )
    if save is not None and not (yes and no):
        raise RegraspError("--save needs to know where the matches end. Mark one with --yes and one with --no.")
    opened = Store.open(store)
    snapshot = opened.snapshot()
    table = EpisodeTable.read_some(snapshot, where)
    marks = [(select(snapshot, [name])[0], time_s) for name, time_s in map(parse_moment, (*yes, *no))]
    encoder, (words, is_start) = open_model(model), split_edge(sentence)
    index = FrameIndex.read(encoder, snapshot, table.ids, workers, progress)
    try:
        marked = [index.embedding_at(encoder, snapshot, *moment) for moment in marks]
    finally:
        clear_caches()
    query = embedded(encoder, words) if words.strip() else None
    (scores, ranks), marked_at = score_frames(index, query, marked[: len(yes)], marked[len(yes) :]), dict(marks)
    ranked = {index.ids[index.owners[row]]: row for row in best_rows(index, ranks, is_start).tolist()}
    found = [
        FoundMoment(one, table.name_of(table.row_of[one]), float(index.times_s[row]), round(float(ranks[row]), 3))
        for one, row in [pair for pair in ranked.items() if pair[0] not in marked_at][:top]
    ]
    matches = int(np.sum(scores[best_rows(index, scores, is_start)] > _MATCH)) if yes and no else None
    result = SearchResult(len(ranked), found, matches, skipped=index.skipped)
    if report is not None:
        from regrasp.reports.search_report import write_moments

        write_moments(snapshot, sentence, found, os.fspath(report))

    def prepare(change: Change) -> dict[str, int]:
        key = key_name(str(save))
        cited = [f"{'yes' if n < len(yes) else 'no'} {one}@{time_s:g}" for n, (one, time_s) in enumerate(marks)]
        proposed = [
            Label(one, {key: is_match, f"{key}_s": float(index.times_s[row]) if is_match else None})
            for rank, (one, row) in enumerate(ranked.items())
            for is_match in [rank < (matches or 0)]
        ]
        by_model = Provenance(f"regrasp search {__version__}", "model", cited, sentence)
        versions = labelling.add_labels(change, proposed, by_model, SEARCHES)
        # A no is about one frame, and another of its episode may match.
        confirmed = [Label(one, {key: True, f"{key}_s": time_s}) for one, time_s in marks[: len(yes)]]
        return versions | labelling.add_labels(change, confirmed, Provenance(author or default_author()))

    return result if save is None else replace(result, versions=opened.apply("label", prepare))


def check_tasks(
    *,
    where: str | None = None,
    model: str = DEFAULT_MODEL,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Flag the episodes whose pictures do not fit their task's sentence, as `task_misfit` in the set `searches`."""
    opened = Store.open(store)
    table = EpisodeTable.read_some(opened.snapshot(), where)
    tasks = {episode: task for episode, task in zip(table.ids, table.values("task"), strict=True) if task}
    if not 0 < len(sentences := sorted({*tasks.values()})) <= _MOST_SENTENCES:
        raise RegraspError(f"these have {len(sentences):,} tasks; 1 to {_MOST_SENTENCES} are checked. Use --where.")
    encoder = open_model(model)
    index = FrameIndex.read(encoder, opened.snapshot(), list(tasks), workers, progress)
    found = list(misfits(index, tasks, {sentence: embedded(encoder, sentence) for sentence in sentences}))
    flagged, provenance = {one.episode for one in found}, Provenance(f"regrasp search {__version__}", "model")
    labels = [Label(episode, {"task_misfit": episode in flagged}) for episode in index.ids]
    versions = opened.apply("label", lambda change: labelling.add_labels(change, labels, provenance, SEARCHES))
    return SearchResult(len(index.ids), misfits=found, skipped=index.skipped, versions=versions)
