"""What a model may be fitted on."""

from regrasp.curate.facts import Facts
from regrasp.curate.licenses import DISCLAIMER
from regrasp.curate.parts import NO_SPLIT, find_held_out
from regrasp.curate.sources import Origins
from regrasp.curate.twins import find_twins
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record
from regrasp.store.store import Snapshot


def refuse_if_unlicensed(snapshot: Snapshot, facts: Facts) -> None:
    if why := Origins(snapshot, find_twins(snapshot)).clear(facts, "research").refusal():
        raise RegraspError(
            f"these episodes may not be learned from: {why}. Leave them out with --where, or correct their licence. "
            + DISCLAIMER
        )


def refuse_if_held_out(snapshot: Snapshot, release: Record, split: str | None) -> None:
    """A release that was made before a split, or by Regrasp 0.1, can have held-out episodes in its training part."""
    own = NO_SPLIT if release.details.get("holds_nothing_out") else release.details.get("split")
    held = find_held_out(snapshot, own if split is None else split)
    if ids := sorted(held.parts.keys() & set(map(Lineage(snapshot).current, release.parts[TRAIN]))):
        raise RegraspError(
            f"release {release.name} trains on {count_of(len(ids), 'episode')} that {held.holder} holds out "
            f"({some_of(ids)}). Make a new release, or train on them with --split {NO_SPLIT}."
        )


def notes_on_parts(release: Record) -> list[str]:
    others = ", ".join(f"{len(ids):,} {part}" for part, ids in release.parts.items() if part != TRAIN)
    return [f"Held out by the release {release.name}, and not trained on: {others}."] if others else []
