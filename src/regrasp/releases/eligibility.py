"""Which of a selection's episodes a release may hold, in which part, and why the others are left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from regrasp.audits.operators import qualify
from regrasp.audits.plan import read_plan
from regrasp.catalog.copies import find_twins, twin_groups
from regrasp.catalog.episode_table import EpisodeTable, Groups, Mask, under_a_policy
from regrasp.catalog.licenses import DISCLAIMER
from regrasp.catalog.origins import Clearance, Origins
from regrasp.catalog.parts import NO_PART, find_held_out
from regrasp.catalog.purposes import REASONS, first_reasons, unfit_for
from regrasp.catalog.recorded import read_happenings
from regrasp.gate.gating import Mended
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import some_of
from regrasp.releases.options import ReleaseOptions
from regrasp.store.annotations import REVIEW, whole_values
from regrasp.store.lineage import is_called
from regrasp.store.opinions import find_disputed
from regrasp.store.records import refuse_if_taken
from regrasp.store.store import Snapshot


@dataclass(frozen=True, eq=False)
class Eligibility:
    """Attributes:
    table: The selection, with its verdicts as they are once the repairs are made. The masks are over its rows.
    parts: Each part's episodes that are kept.
    left_out: Episode IDs by the first reason that holds for them.
    has_takeover: Where a person took over from a policy.
    is_unsettled: Those that await review, or on which reviewers contradict each other.
    """

    table: EpisodeTable
    parts: dict[str, Mask]
    kept: Mask
    left_out: dict[str, list[str]]
    has_takeover: Mask
    is_unsettled: Mask
    clearance: Clearance


class ReleaseCandidates:
    """The episodes that the options select. Making it refuses whatever can be refused before the gate has run."""

    def __init__(self, snapshot: Snapshot, options: ReleaseOptions) -> None:
        refuse_if_taken(snapshot, "release", options.name)
        self.snapshot, self.options = snapshot, options
        self.held = find_held_out(snapshot, options.split)
        self._table = EpisodeTable.read_some(snapshot, options.where)
        if options.qualified_only and not read_plan(snapshot).qualification_task:
            raise RegraspError(
                "--qualified-only needs the task on which operators qualify. Set qualification_task in the file that "
                "`regrasp plan` prints, and save it with `regrasp plan FILE --save`."
            )
        self.weights = _weights_by_episode(self._table, options.weights)

    def judge(self, mended: Mapping[str, Mended | None]) -> Eligibility:
        """Raises `RegraspError` if the licences forbid the use, or nothing is left to train on."""
        options, twins = self.options, find_twins(self.snapshot)
        table = self._with_verdicts(mended)
        parts, reasons = self._parts()
        reasons |= unfit_for(table, options.purpose, waive_review="review" in options.waivers)
        is_disputed = table.mask_of(find_disputed(self.snapshot))
        reasons["disputed"] = is_disputed & ("review" not in options.waivers)
        if options.repairs:  # An older verdict, or a person's, does not say what to repair.
            reasons["not_checked"] |= ~table.mask_of(mended)
        happenings = read_happenings(self.snapshot, table.ids)
        has_takeover = table.mask_of(episode for episode, own in happenings.items() if own.takeovers)
        if not options.unlabelled_rollouts:
            reasons["no_outcome"] = under_a_policy(table) & ~table.knows("outcome") & ~has_takeover
        if options.treatment.clips:
            reasons["no_takeover"] = ~has_takeover
        if options.qualified_only:
            reasons["unqualified"] = self._unqualified()
        reasons["near_duplicate"] |= _shared_with_held_out([twin_groups(table, twins)], parts, _kept(reasons))
        held_out_by = self.held.split.details.get("by", ()) if self.held.split else ()
        reasons["now_leaking"] |= _shared_with_held_out(map(table.groups, held_out_by), parts, _kept(reasons))
        origins = Origins(self.snapshot, twins)
        clearance = origins.clear(table.take(_kept(reasons)), options.use)
        if options.skip_unlicensed:
            reasons["unlicensed"] = table.mask_of(clearance.refused)
            clearance = origins.clear(table.take(_kept(reasons)), options.use)
        elif clearance.refused and "license" not in options.waivers:
            raise RegraspError(
                f"release {options.name} cannot be made for {options.use} use: {clearance.refusal()}. "
                f"`regrasp license report --use {options.use} --json` lists them all. Leave them out with "
                f"--skip-unlicensed, correct their licence, or log --waive-license REASON. {DISCLAIMER}"
            )
        kept, left_out = _kept(reasons), {why: table.ids_at(mask) for why, mask in first_reasons(reasons).items()}
        parts = {part: members & kept for part, members in parts.items()}
        if not parts[TRAIN].any():
            self._refuse_as_empty(left_out)
        is_unsettled = is_disputed | table.equals("verdict", "review")
        return Eligibility(table, parts, kept, left_out, has_takeover, is_unsettled, clearance)

    def _parts(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        """The parts, and by reason those who are in none. A copy adds nothing to a test, so it is in none."""
        table, held, listed = self._table, self.held, self.held.split.parts if self.held.split else {}
        members: dict[str, list[str]] = {TRAIN: [], **{part: [] for part in listed}}
        for episode in table.ids:
            members.setdefault(held.parts.get(episode, TRAIN), []).append(episode)
        is_loose, was_trained = table.mask_of(members.pop(NO_PART, ())), table.mask_of(listed.get(TRAIN, ()))
        is_absent = ~table.mask_of(episode for ids in listed.values() for episode in ids)
        return {part: table.mask_of(ids) for part, ids in members.items()}, {
            "not_in_split": is_absent & (is_loose | bool(listed and not self.options.takes_newer)),
            "near_duplicate": table.mask_of(held.copies),
            "now_leaking": is_loose & was_trained,
        }

    def _with_verdicts(self, mended: Mapping[str, Mended | None]) -> EpisodeTable:
        """As they are once the repairs are made. A person's stands, even one given while the gate ran."""
        lifted = {episode: own.verdict.value for episode, own in mended.items() if own}
        for episode, review in whole_values(self.snapshot, REVIEW, lifted).items():
            lifted[episode] = review.get("verdict", lifted[episode])
        verdicts = map(lifted.get, self._table.ids, self._table.values("verdict"))
        return self._table.with_columns({"verdict": list(verdicts)})

    def _unqualified(self) -> Mask:
        """Attempts outside the selection count too."""
        everything = EpisodeTable.read(self.snapshot)
        return self._table.mask_of(everything.ids_at(qualify(everything, read_plan(self.snapshot))[1]))

    def _refuse_as_empty(self, left_out: Mapping[str, list[str]]) -> NoReturn:
        counts = ", ".join(f"{len(ids):,} {REASONS[reason]}" for reason, ids in left_out.items())
        held = self.held.note(self._table.ids)
        raise RegraspError(
            f"release {self.options.name} would have no episode to train on (left out: {counts or 'none'}). "
            "Widen --where, choose another --purpose, or decide on the doubtful episodes in `regrasp review`."
            + (f" {held}" if held else "")
        )


def _kept(reasons: Mapping[str, Mask]) -> Mask:
    return np.asarray(~np.any(list(reasons.values()), axis=0))


def _shared_with_held_out(memberships: Iterable[Groups], parts: Mapping[str, Mask], kept: Mask) -> Mask:
    """The gate or a correction may have joined them after the split was made. The side that is held out stays whole."""
    rank, found = np.zeros(len(kept), int), np.zeros(len(kept), bool)
    for number, part in enumerate(sorted(parts, key=lambda part: (part != TRAIN, part == "test"))):
        rank[parts[part] & kept] = number
    for groups in memberships:
        highest = np.zeros(len(groups.names), int)
        np.maximum.at(highest, groups.codes, rank[groups.rows])
        found[groups.rows[rank[groups.rows] < highest[groups.codes]]] = True
    return np.asarray(found & kept)


def _weights_by_episode(table: EpisodeTable, weights: Mapping[str, float]) -> dict[str, float]:
    """A source goes by the name that it was given, or by its path or the last folders of that."""
    columns = (table.values(key) for key in ("source", "source_path", "dataset"))
    origins = list(zip(*columns, strict=True)) if weights else []
    found: dict[tuple[str, str, str], float] = {}
    for wanted, weight in weights.items():
        matches = [one for one in set(origins) if one[0] == wanted or is_called(one[1], one[2], wanted)]
        if not matches:
            sources = some_of(table.tally("source"), 6)
            raise RegraspError(f"--weight {wanted}: no selected episode is from that source. They are from {sources}.")
        if any(found.setdefault(origin, weight) != weight for origin in matches):
            raise RegraspError(f"--weight {wanted}: another --weight names some of the same episodes. Give each one.")
    return {table.ids[row]: found[origin] for row, origin in enumerate(origins) if origin in found}
