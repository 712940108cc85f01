"""`regrasp ls`, `show` and `sql`: questions about a store, now or at a past commit."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, count
from typing import Any

import pyarrow as pa

from regrasp.catalog.lookup import EpisodeName, StorePath, snapshot_of
from regrasp.engine.caches import clear_caches
from regrasp.model.episode import Episode
from regrasp.model.finding import plain_json
from regrasp.store import views
from regrasp.store.blobs import find_blobs
from regrasp.store.episodes import stored_datasets
from regrasp.store.lineage import Lineage, episode_rows, resolve_names
from regrasp.store.packs import read_manifest
from regrasp.store.records import records_citing


def list_episodes(where: str | None = None, *, store: StorePath = None, at: int | None = None) -> list[dict[str, Any]]:
    """The rows of the `episodes` view that meet the SQL condition `where`, after commit `at` or else now."""
    return list(views.find_episodes(snapshot_of(store, at), where).to_pylist())


def query(sql: str, parameters: Sequence[Any] = (), *, store: StorePath = None, at: int | None = None) -> pa.Table:
    """Run one SELECT over the store's views. `parameters` fill its question marks."""
    return views.query(snapshot_of(store, at), sql, parameters)


def rows_of(table: pa.Table) -> tuple[list[str], list[dict[str, Any]]]:
    """A query's columns under distinct names, and its rows with exact sums as plain numbers."""
    names: list[str] = []
    for name in table.schema.names:
        names.append(next(new for new in chain([name], (f"{name}_{n}" for n in count(1))) if new not in names))

    def plain(value: Any) -> Any:
        return (int(value) if value == int(value) else float(value)) if isinstance(value, Decimal) else value

    rows = table.rename_columns(names).to_pylist()
    return names, [{name: plain(value) for name, value in row.items()} for row in rows]


def load_episode(episode: EpisodeName, *, store: StorePath = None, at: int | None = None) -> Episode:
    """One episode's streams, with corrections laid over its manifest. Pictures stay encoded."""
    snapshot = snapshot_of(store, at)
    try:
        return stored_datasets(snapshot, resolve_names(snapshot, [str(episode)]).values())[0].episodes[0].load()
    finally:
        clear_caches()


def show_episode(episode: EpisodeName, *, store: StorePath = None, at: int | None = None) -> dict[str, Any]:
    """All that the store knows about one episode. `manifest` is as recorded; `episode` has the corrections."""
    snapshot = snapshot_of(store, at)
    [episode_id] = resolve_names(snapshot, [str(episode)]).values()
    lineage = Lineage(snapshot)
    current, family = lineage.current(episode_id), lineage.family([episode_id])

    def select_from(view: str, column: str = "episode", order: str = "ALL") -> list[dict[str, Any]]:
        sql = f"SELECT * EXCLUDE ({column}) FROM {view} WHERE {column} = ? ORDER BY {order}"
        return list(views.query(snapshot, sql, [current], family).to_pylist())

    arrivals = snapshot.rows("arrivals", ["files"], episode=[episode_id])
    paths = {file["sha256"]: file["path"] for arrival in arrivals for file in arrival["files"]}
    files = [
        {"path": paths[blob.sha256], "sha256": blob.sha256, "size": blob.size}
        | {"state": "archived" if blob.archive else "linked" if blob.link else "stored"}
        | {"location": blob.file(snapshot.backend).location}
        for blob in sorted(find_blobs(snapshot, paths).values(), key=lambda blob: paths[blob.sha256] or "")
    ]
    pack = snapshot.state.resolve(episode_rows(snapshot, [episode_id], ["pack"])[episode_id]["pack"])
    try:
        manifest = read_manifest(snapshot.backend, pack, episode_id)
    finally:
        clear_caches()
    return dict(
        plain_json(
            {
                "id": episode_id,
                "superseded_by": None if current == episode_id else current,
                "supersedes": sorted(family - {current}) if current == episode_id else [],
                "episode": select_from("episodes", "id", "1")[0],
                "manifest": manifest,
                "arrivals": select_from("arrivals", order="ingested_in"),
                "objects": select_from("objects"),
                "findings": select_from("findings", order="start_s"),
                "annotations": select_from(
                    "annotations", order="set_name, frame NULLS FIRST, start_s NULLS FIRST, key"
                ),
                "files": files,
                "cited_by": records_citing(snapshot, family),
            }
        )
    )
