"""`regrasp infer`: scenes and sessions for episodes that record none."""

from typing import TypedDict

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import StorePath
from regrasp.model.progress import Progress, no_progress
from regrasp.splits.inferred import inferred_columns
from regrasp.store import annotations
from regrasp.store.annotations import Label, Provenance
from regrasp.store.records import read_summaries
from regrasp.store.rows import MeasurementRow
from regrasp.store.store import Change, Store

INFERRED = "inferred"


class InferredContext(TypedDict):
    """`episodes` counts, for each inferred key, the episodes with each value."""

    set: str
    version: int | None
    episodes: dict[str, dict[str, int]]


def infer_context(
    *, store: StorePath = None, workers: int | None = None, progress: Progress = no_progress
) -> InferredContext:
    """Save `inferred_scene` and `inferred_session` in the set `inferred`. Each episode's frames are read only once."""
    opened = Store.open(store)
    start = opened.snapshot()
    table = EpisodeTable.read(start)

    def save(rows: list[MeasurementRow]) -> None:
        def prepare(change: Change) -> None:
            change.rows["measurements"], change.counts["measured"] = [*rows], len(rows)

        opened.apply("infer", prepare, since=start)

    columns = inferred_columns(start, table, workers, progress, save)
    old = {key: table.values(key) for key in columns}
    labels = {}
    for row, episode in enumerate(table.ids):
        if any(names[row] != old[key][row] for key, names in columns.items()):
            values = {key: names[row] for key, names in columns.items() if names[row]}
            labels[episode] = [Label(episode, values)] if values else []
    provenance = Provenance(f"regrasp infer {__version__}", "rule", [f"commit {start.commit}"])
    opened.apply("infer", lambda change: annotations.write_version(change, INFERRED, labels, provenance), since=start)
    inferred = table.with_columns(columns)
    version = opened.snapshot().state.versions.get(f"{annotations.KIND}/{INFERRED}")
    return {"set": INFERRED, "version": version, "episodes": {key: inferred.tally(key) for key in columns}}


def infer_for_split(store: Store, split: str | None, progress: Progress) -> None:
    """Only then is it known whether an episode that came after the split is in a held-out group."""
    records = read_summaries(store.snapshot(), "split")
    chosen = [record for name, record in records.items() if split is None or name == split.partition("@")[0]]
    if any(key.startswith("inferred_") for record in chosen for key in record.details.get("by", ())):
        infer_context(store=store.location, progress=progress)
