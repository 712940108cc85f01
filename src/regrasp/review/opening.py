"""From what `regrasp review` was given to a store that can be reviewed."""

from dataclasses import dataclass, field

from regrasp.catalog.lookup import is_store, snapshot_of
from regrasp.files.links import note_reviewed
from regrasp.gate.saved import check_store, update_verdicts
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.store import views
from regrasp.store.store import Store
from regrasp.workflows.ingest import IngestResult, ingest


@dataclass(frozen=True)
class ReviewedStore:
    """`filters` pick out a plain source's episodes, where the store also holds others."""

    location: str
    ingested: IngestResult | None = None
    filters: list[str] = field(default_factory=list)


def open_for_review(
    source: str | None, store: str | None, *, check: bool, workers: int | None, progress: Progress
) -> ReviewedStore:
    """A plain source is linked into the store, and gated. A store is checked only to correct old verdicts."""
    if source is None or is_store(source):
        if source is not None and store is not None:
            raise RegraspError(f"{source}: is a store already. Give either it or --store.")
        if check:
            update_verdicts(source or store, workers, progress)
        return ReviewedStore(snapshot_of(source or store).location)
    ingested = ingest(source, store=store, link=True, workers=workers, progress=progress)
    if not (ids := {*ingested.added, *ingested.known}):
        cause = f": {ingested.skipped[0].reason.rstrip('.')}" if ingested.skipped else ""
        raise RegraspError(f"{source}: none of its episodes can be read{cause}. `regrasp check` says more.")
    note_reviewed(ingested.store, source)
    rows = views.query(
        Store.open(ingested.store).snapshot(), "SELECT id, source, gate_verdict FROM episodes"
    ).to_pylist()
    own = [row for row in rows if row["id"] in ids]
    if check and any(row["gate_verdict"] is None for row in own):
        check_store(ingested.store, workers=workers, progress=progress)
    elif check:
        update_verdicts(ingested.store, workers, progress)
    sources = sorted({row["source"] for row in own}) if len(own) < len(rows) else []
    return ReviewedStore(ingested.store, ingested, [f"source={name}" for name in sources])
