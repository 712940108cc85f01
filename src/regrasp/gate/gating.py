"""What a split or a release needs from the gate: repaired episodes' verdicts, and copies found by their pictures."""

from collections.abc import Collection
from dataclasses import dataclass

from regrasp.catalog.lookup import workers_for
from regrasp.catalog.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.gate.record import is_gated
from regrasp.gate.repair_plans import confirmation_notes, plan_repairs
from regrasp.gate.saved import check_store, update_verdicts
from regrasp.model.finding import Verdict
from regrasp.model.progress import Progress
from regrasp.store.annotations import GATE, REVIEW, read_trims, whole_values
from regrasp.store.details import EpisodeRecipe
from regrasp.store.episodes import current_ids
from regrasp.store.errors import ArchivedError
from regrasp.store.store import Store


@dataclass(frozen=True)
class Mended:
    """An episode's repairs, and its verdict once they are made."""

    repairs: Repairs
    verdict: Verdict

    def to_json(self) -> EpisodeRecipe:
        return {"repairs": self.repairs.to_json(), "verdict": self.verdict.value}


def verdicts_after_repairs(
    store: Store, repairs: Collection[str], workers: int | None, progress: Progress
) -> tuple[dict[str, Mended | None], list[str]]:
    """By ID, what each episode's repairs make of it, or `None` if it needs none; and some notes.

    Only what has not been measured is read. A person's trim is made without being asked for.
    An episode that was archived before it was measured is not in the result. The notes say which repairs await
    confirmation.
    """
    if not repairs and is_gated(snapshot := store.snapshot()):
        ids = current_ids(snapshot)
        trims = {one: Repairs().with_trim(label.place[:2]) for one, label in read_trims(snapshot, ids).items()}
        gate, review = (whole_values(snapshot, name, trims) for name in (GATE, REVIEW))
        mended: dict[str, Mended | None] = dict.fromkeys(ids)
        for episode, plan in trims.items():
            verdict = Verdict({**gate[episode], **review.get(episode, {})}["verdict"])
            mended[episode] = Mended(plan, verdict) if plan else None
        return mended, []
    try:
        checked = check_store(store.location, workers=workers, progress=progress)
    except ArchivedError:  # All of them were.
        return {}, []
    with Pool(workers) as pool:
        plans = plan_repairs(checked, repairs, pool, progress)
    mended = {str(result.id): Mended(plan, result.verdict) if plan else None for plan, result in plans.values()}
    return mended, confirmation_notes(checked, repairs)


def compare_pictures(store: Store, progress: Progress) -> None:
    """Episodes without moving signals can be told to be copies only by their pictures, which the gate decodes."""
    rows = store.snapshot().unordered("episodes", ["recording", "cameras"])
    if films := sum(map(bool, rows.filter(rows["recording"].is_null())["cameras"].to_pylist())):
        update_verdicts(store.location, workers_for(films, None), progress, when="needed")
