"""Reading stored episodes again with the rig and the rate that each had, and committing those that changed."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from regrasp.catalog.lookup import workers_for
from regrasp.engine.pool import Pool
from regrasp.ingestion.incoming import Incoming
from regrasp.ingestion.passes import BATCH_BYTES, BATCH_EPISODES
from regrasp.ingestion.raw_folders import arrivals_at_hand
from regrasp.ingestion.rereading import LACKS_FILES, ChangedEpisode, ReadOptions, RebuildResult, derive_again
from regrasp.model.progress import Progress
from regrasp.store.arrivals import (
    SourceFile,
    read_arrivals,
)
from regrasp.store.blobs import keep
from regrasp.store.deriving import write_packs
from regrasp.store.episodes import current_ids
from regrasp.store.errors import OvertakenError
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.store import Change, Snapshot, Store, explained, to_json


def rebuild(
    store: Store,
    snapshot: Snapshot,
    ids: list[str],
    overrides: ReadOptions,
    dry_run: bool,
    workers: int | None,
    progress: Progress,
) -> RebuildResult:
    at_hand, skipped = arrivals_at_hand(snapshot, ids)
    result, readings, groups = RebuildResult(skipped=skipped), _readings(snapshot, ids), defaultdict(list)
    for arrival in at_hand:
        groups[arrival.dataset, to_json(readings[arrival.episode] | overrides)].append(arrival)
    with Pool(workers_for(len(ids), workers)) as pool, explained(store.location), store.backend.scratch() as scratch:
        for (_, reading), arrivals in groups.items():
            batch: list[ChangedEpisode] = []
            size = 0
            for changed in derive_again(snapshot, arrivals, json.loads(reading), pool, scratch, result):
                progress("Rebuilding", result.unchanged + len(result.updated) + len(result.superseded), len(ids))
                if changed and not dry_run:
                    batch.append(changed)
                    size += sum(column.nbytes for column in changed.derived.columns.values())
                if len(batch) >= BATCH_EPISODES or size > BATCH_BYTES:
                    _commit(store, snapshot, batch)
                    batch, size = [], 0
            _commit(store, snapshot, batch)
    return result


def read_again(store: Store, incoming: Incoming, workers: int | None, progress: Progress) -> list[str]:
    """Apply an ingest's rig and rate to those of its episodes that came in without them."""
    snapshot, overrides = store.snapshot(), _reading_in(incoming.dataset.extra)
    arrivals = snapshot.rows("arrivals", ["episode", "name", "signature"], source=[incoming.source])
    signatures, lineage = set(map(incoming.signature, incoming.dataset.episodes)), Lineage(snapshot)
    own = (row for row in arrivals if row["name"] == incoming.dataset.name and row["signature"] in signatures)
    readings = _readings(snapshot, sorted({lineage.current(row["episode"]) for row in own}))
    ids = [episode for episode, reading in readings.items() if reading | overrides != reading]
    return rebuild(store, snapshot, ids, overrides, False, workers, progress).updated


def lacking_chunks(store: Store, snapshot: Snapshot, progress: Progress) -> list[str]:
    """Purges that record no `without_raw` took shared Zarr chunks and left no trace, so only reading shows it."""
    if all("without_raw" in row["document"] for row in snapshot.versions("purge", "purges")):
        return []
    buffers = [row["id"] for row in snapshot.rows("datasets") if "Zarr" in json.loads(row["document"])["format"]]
    ids = {row["id"] for row in snapshot.rows("episodes", ["id"], dataset=buffers)} & set(current_ids(snapshot))
    if not ids:
        return []
    read = rebuild(store, snapshot, sorted(ids), {}, True, None, progress)
    return [skipped.episode for skipped in read.skipped if LACKS_FILES in skipped.reason]


def _reading_in(extra: Mapping[str, Any]) -> ReadOptions:
    options: ReadOptions = {}
    for key in ("rig", "source_fps"):
        if key in extra:
            options[key] = extra[key]
    return options


def _readings(snapshot: Snapshot, ids: Sequence[str]) -> dict[str, ReadOptions]:
    """The rig and the rate with which each episode was last derived."""
    rows = episode_rows(snapshot, ids, ["dataset"])
    described = snapshot.rows("datasets", ["id", "document"], id={row["dataset"] for row in rows.values()})
    readings = {row["id"]: _reading_in(json.loads(row["document"])["extra"]) for row in described}
    return {episode: readings[row["dataset"]] for episode, row in rows.items()}


def _commit(store: Store, start: Snapshot, batch: Sequence[ChangedEpisode]) -> None:
    if not batch:
        return
    generation = store.snapshot().state.generation
    rows = write_packs(store.backend, generation, [changed.derived for changed in batch])
    renamed = {changed.old: changed.derived.row["id"] for changed in batch if changed.derived.row["id"] != changed.old}
    made = {
        changed.old: [keep(store.backend, file, generation) for file in changed.made]
        for changed in batch
        if changed.made
    }
    dataset = batch[0].dataset

    def prepare(change: Change) -> None:
        base = change.base
        base.refuse_if_purged_since(start)
        if base.table("successions", ["old"], start.commit + 1, old=[changed.old for changed in batch]):
            raise OvertakenError(f"{base.location}: another command replaced these episodes meanwhile. Run it again.")
        change.rows["episodes"] += rows
        change.rows["successions"] = [{"old": old, "new": new} for old, new in renamed.items()]
        for one in read_arrivals(base, episode=renamed.keys() | made.keys()):
            files = [*one.files, *(SourceFile(None, blob.sha256, blob.size) for blob in made.get(one.episode, ()))]
            arrival = replace(one, episode=renamed.get(one.episode, one.episode), files=files)
            change.rows["arrivals"].append(asdict(arrival))
        change.rows["blobs"] = [asdict(blob) for kept in made.values() for blob in kept]
        change.cites |= {row["object"] for row in change.rows["blobs"]}
        if not base.table("datasets", ["id"], id=[dataset.id]):
            change.rows["datasets"] = [asdict(dataset)]
        change.cites |= {row["pack"] for row in rows}
        change.counts |= {"superseded": len(renamed), "updated": len(batch) - len(renamed)}

    store.commit("rebuild", prepare)
