"""What a model may be fitted on."""

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import DISCLAIMER
from regrasp.catalog.origins import Origins
from regrasp.catalog.parts import NO_SPLIT, find_held_out
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.releases.since import changes_since, split_of
from regrasp.releases.waivers import log_waivers, parse_waivers
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record, read_record
from regrasp.store.store import Snapshot, Store

_WHY = {"review": "a person has rejected", "license": "the licence has ceased to allow"}


def refuse_if_unlicensed(snapshot: Snapshot, episodes: EpisodeTable) -> None:
    if why := Origins(snapshot, find_twins(snapshot)).clear(episodes, "research").refusal():
        raise RegraspError(
            f"these episodes may not be learned from: {why}. Leave them out with --where, or correct their licence. "
            + DISCLAIMER
        )


def refuse_if_held_out(snapshot: Snapshot, release: Record, split: str | None) -> None:
    """A release that was made before a split, or by Regrasp 0.1, can have held-out episodes in its training part."""
    held = find_held_out(snapshot, split_of(release) if split is None else split)
    if ids := sorted(held.parts.keys() & set(map(Lineage(snapshot).current, release.parts[TRAIN]))):
        raise RegraspError(
            f"release {release.name} trains on {count_of(len(ids), 'episode')} that {held.holder} holds out "
            f"({some_of(ids)}). Make a new release, or train on them with --split {NO_SPLIT}."
        )


def refuse_unless_trainable(
    store: Store, name: str, split: str | None, waive_review: str | None = None, waive_license: str | None = None
) -> None:
    """For a trainer that reads a release, or an earlier export of it, by itself."""
    record, waivers = read_record(now := store.snapshot(), "release", name), parse_waivers(waive_review, waive_license)
    refuse_if_held_out(now, record, split)
    stopped = stopped_since(now, record)
    for what in (what for what in stopped if what not in waivers):
        raise RegraspError(
            f"since release {name} was made, {_WHY[what]} {count_of(len(stopped[what]), 'episode')} of its "
            f"training part ({some_of(stopped[what])}). Make a new release, or use this one on purpose with "
            f"--waive-{what} REASON."
        )
    log_waivers(store, "train", name, waivers, {what: len(ids) for what, ids in stopped.items()})


def stopped_since(snapshot: Snapshot, release: Record) -> dict[str, list[str]]:
    """The training episodes that a person's `review` or their `license` has ruled out since."""
    episodes = EpisodeTable.read(then := snapshot.at(release.commit))
    episodes = episodes.take(episodes.mask_of(release.parts[TRAIN]))
    clearance = Origins(then, find_twins(then)).clear(episodes, release.details.get("use", "research"))
    since = changes_since(then, release, episodes, clearance)
    return {
        what: sorted(ids) for what, ids in (("review", since.withdrawn), ("license", since.license_refusals)) if ids
    }


def notes_on_parts(release: Record) -> list[str]:
    others = ", ".join(f"{len(ids):,} {part}" for part, ids in release.parts.items() if part != TRAIN)
    return [f"Held out by the release {release.name}, and not trained on: {others}."] if others else []
