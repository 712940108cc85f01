"""What a store has learnt about a release's episodes since it was frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import read_terms, rule
from regrasp.catalog.origins import Clearance, Origins
from regrasp.catalog.parts import NO_SPLIT, held_out, held_out_by_any
from regrasp.catalog.repairs import Repairs
from regrasp.model.parts import TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.store import log
from regrasp.store.annotations import REVIEW, Label, read_trims, whole_values
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record
from regrasp.store.store import Snapshot


@dataclass(frozen=True)
class LaterChanges:
    """Episodes go by the IDs that the release has.

    Attributes:
        license_refusals: Why the licence of each no longer allows the release's use.
        withdrawn: Those that a person has rejected.
        relabelled: Today's outcome and regime, where either has changed.
        held_out: Those of its training part that a split or their source keeps for testing.
    """

    license_refusals: Mapping[str, str]
    withdrawn: frozenset[str] = frozenset()
    relabelled: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    held_out: frozenset[str] = frozenset()
    notes: Sequence[str] = ()


def split_of(release: Record) -> str | None:
    """The `--split` that a release was made with, if it names one."""
    return NO_SPLIT if release.details.get("holds_nothing_out") else release.details.get("split")


def changes_since(
    then: Snapshot, record: Record, episodes: EpisodeTable, clearance: Clearance, split: str | None = None
) -> LaterChanges:
    """`episodes` and `clearance` are the release's own. Terms can expire with no commit. `split` overrules its own."""
    head, refusals = then.head, _new_refusals(then, record, clearance, clearance)
    lineage, split = Lineage(head), split or split_of(record)
    held = held_out(head, split) if split else held_out_by_any(head)
    leaked = sorted(episode for episode in record.parts.get(TRAIN, ()) if lineage.current(episode) in held)
    notes = [
        f"It trains on {_named(leaked)} that a split or their source keeps for testing. Make a new release."
    ] * bool(leaked)
    if head.commit == then.commit:
        return LaterChanges(refusals, held_out=frozenset(leaked), notes=notes)
    everything = EpisodeTable.read(head)
    old_id = {lineage.current(episode): episode for episode in episodes.ids}
    now = everything.take(everything.mask_of(old_id))
    today = Origins(head, find_twins(head)).clear(now, clearance.use)
    refusals |= {old_id[episode]: why for episode, why in _new_refusals(then, record, clearance, today).items()}
    reviews = whole_values(head, REVIEW, now.ids)
    withdrawn = frozenset(old_id[episode] for episode, review in reviews.items() if review.get("verdict") == "reject")
    keys = ("outcome", "regime", "verdict")
    before = dict(zip(episodes.ids, zip(*map(episodes.values, keys), strict=True), strict=True))
    after = dict(zip(map(old_id.__getitem__, now.ids), zip(*map(now.values, keys), strict=True), strict=True))
    relabelled = {episode: own[:2] for episode, own in after.items() if own[:2] != before[episode][:2]}
    flagged = [one for one, own in after.items() if own[2] not in ("pass", before[one][2]) and one not in withdrawn]
    trimmed = [
        old_id[one] for one, trim in read_trims(head, now.ids).items() if not _has_trim(record, old_id[one], trim)
    ]
    changes = {
        "a person has rejected": sorted(withdrawn),
        "a later verdict has flagged": flagged,
        "the outcome or the regime has changed for": list(relabelled),
    }
    notes += [f"Since the release was made, {what} {_named(ids)}." for what, ids in changes.items() if ids]
    if trimmed:
        notes.append(f"It lacks the trim that a person has given {_named(trimmed)}. Make a new release.")
    return LaterChanges(refusals, withdrawn, relabelled, frozenset(leaked), notes)


def _has_trim(record: Record, episode: str, trim: Label) -> bool:
    repairs = Repairs.from_json(record.recipes.get(episode, {}).get("repairs", {}))
    return (repairs.start_s, repairs.end_s) == trim.place[:2]


def _named(ids: Sequence[str]) -> str:
    return f"{count_of(len(ids), 'episode')} ({some_of(ids)})"


def _new_refusals(then: Snapshot, record: Record, pinned: Clearance, clearance: Clearance) -> dict[str, str]:
    """The release's own waiver covers only what was refused at the time."""
    waived = set[str]()
    if clearance.refused and "license" in record.details.get("waivers", ()):
        terms, made = read_terms(then), log.read_entry(then.backend, record.commit)[0].time.date()
        waived = {why for text in pinned.rulings for why in rule(text, pinned.use, terms, made).refusals}
    found: dict[str, str] = {}
    for text, ids in clearance.episodes.items():
        if fresh := [why for why in clearance.rulings[text].refusals if why not in waived]:
            found |= dict.fromkeys(ids, " and ".join(fresh))
    return found
