"""From what `regrasp review` was given to a store that can be reviewed."""

from collections import Counter
from dataclasses import dataclass, field

from regrasp.catalog.lookup import FilePath, is_store, snapshot_of
from regrasp.catalog.reviewing_stores import forget_lost_reviews, lost_reviews
from regrasp.gate.limits import GivenLimits, as_limits, with_budget
from regrasp.gate.record import saved_findings
from regrasp.gate.repair_plans import repairs_for
from regrasp.gate.saved import check_store, update_verdicts
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding
from regrasp.model.options import refuse_with
from regrasp.model.progress import Progress
from regrasp.sources.reading import Reading, Rigs
from regrasp.store import views
from regrasp.store.annotations import GATE, read_set
from regrasp.store.tables import Row
from regrasp.workflows.ingest import IngestResult
from regrasp.workflows.linking import link_dataset


@dataclass(frozen=True)
class ReviewedStore:
    """`filters` pick out a plain source's episodes, where the store also holds others.

    `lost` are the stores that held its earlier review, and are gone.
    """

    location: str
    ingested: IngestResult | None = None
    filters: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)

    def count_verdicts(self) -> Counter[str]:
        return Counter(row["verdict"] or "not checked" for row in self._rows(None))

    def passed(self, where: str) -> list[tuple[str, int]]:
        """The dataset and number of each. The dataset is named only if the episodes are from several."""
        is_mixed = len({row["source"] for row in self._rows(None)}) > 1
        rows = self._rows(f"verdict = 'pass' AND ({where})")
        return [(row["source"] * is_mixed, row["source_index"]) for row in rows]

    def useful_repairs(self) -> list[str]:
        """Those that `check` would suggest for the episodes that pass."""
        snapshot = snapshot_of(self.location)
        ids = [row["id"] for row in self._rows("verdict = 'pass'")]
        labels = (label for own in read_set(snapshot, GATE, episodes=ids).values() for label in own)
        findings = [Finding.from_json(label.values) for label in labels if "check" in label.values]
        is_late = not self.filters and any(finding.check == "camera_lag" for finding in saved_findings(snapshot))
        return repairs_for(findings, has_late_camera=is_late)

    def _rows(self, where: str | None) -> list[Row]:
        """As they are now, of the episodes that were opened."""
        own = self.ingested and {*self.ingested.added, *self.ingested.known}
        rows = views.find_episodes(snapshot_of(self.location), where, "id, verdict, source, source_index").to_pylist()
        return [row for row in rows if not own or row["id"] in own]


def open_for_review(
    source: str | None,
    store: str | None,
    *,
    check: bool,
    workers: int | None,
    progress: Progress,
    limits: GivenLimits = None,
    false_alarms: float | None = None,
    rig: Rigs = None,
    cut: FilePath | None = None,
    source_fps: float | None = None,
) -> ReviewedStore:
    """A plain source is linked into the store, and gated. A store is checked only to correct old verdicts."""
    as_limits(limits)  # A bad file is refused before anything is linked.
    if not check:
        refuse_with("--no-check", {"--limits": limits, "--false-alarms": false_alarms is not None})
    limits = with_budget(limits, false_alarms)
    if source is None or is_store(source):
        if source is not None and store is not None:
            raise RegraspError(f"{source}: is a store already. Give either it or --store.")
        Reading.parse(rig, cut, source_fps).refuse_for_store(source)
        opened, is_unchecked = ReviewedStore(snapshot_of(source or store).location), False
    else:
        lost = sorted({review.store for review in lost_reviews(source, store)})
        ingested = link_dataset(source, store, workers, progress, rig=rig, cut=cut, source_fps=source_fps)
        ids = {*ingested.added, *ingested.known}
        rows = views.query(snapshot_of(ingested.store), "SELECT id, source, gate_verdict FROM episodes").to_pylist()
        own = [row for row in rows if row["id"] in ids]
        sources = sorted({row["source"] for row in own}) if len(own) < len(rows) else []
        opened = ReviewedStore(ingested.store, ingested, [f"source={name}" for name in sources], lost)
        is_unchecked = bool(ingested.read_again) or any(row["gate_verdict"] is None for row in own)
    if check and (is_unchecked or limits is not None):
        check_store(opened.location, limits=limits, workers=workers, progress=progress)
    elif check:
        update_verdicts(opened.location, workers, progress)
    if source and opened.lost:  # Only now is the user sure to be told.
        forget_lost_reviews(source)
    return opened
