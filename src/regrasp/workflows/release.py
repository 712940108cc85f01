"""`regrasp release`: freeze a selection, once the gate, people and the licences allow it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regrasp.align.recipe import Recipe
from regrasp.audits.operators import qualify
from regrasp.audits.plan import read_plan
from regrasp.catalog.copies import find_twins, twin_groups
from regrasp.catalog.episode_table import EpisodeTable, Groups, Mask
from regrasp.catalog.licenses import DISCLAIMER, parse_use
from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.catalog.origins import Origins
from regrasp.catalog.parts import NO_PART, find_held_out, holds_nothing_out
from regrasp.catalog.purposes import REASONS, first_reasons, narrowed, parse_purpose, unfit_for
from regrasp.catalog.recorded import read_happenings
from regrasp.catalog.repairs import parse_repairs
from regrasp.gate.gating import Mended, verdicts_after_repairs
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.rewards import FrameWeights, Terms
from regrasp.recovery.rounds import under_a_policy
from regrasp.recovery.stories import read_stories
from regrasp.recovery.takeovers import LEAD_UP_S
from regrasp.recovery.treatment import Treatment
from regrasp.releases.recipe import recipe_of, why_unwritable
from regrasp.releases.waivers import log_waiver, reason_for
from regrasp.splits.assignment import TRAIN, find_leaks, leak_messages, simulated_warnings
from regrasp.store.annotations import REVIEW, default_author, whole_values
from regrasp.store.context import plain_value
from regrasp.store.errors import StoreError
from regrasp.store.lineage import is_called
from regrasp.store.records import Record, read_record, read_summaries, refuse_if_taken, write_record
from regrasp.store.store import Change, Snapshot, Store, refuse_bad_name
from regrasp.workflows.infer import infer_for_split


@dataclass(frozen=True)
class Release:
    """Attributes:
    parts: Episode IDs by part. With nothing held out there is only `train`.
    details: Purpose, use, recipe, weights, waivers, who approved it, and the number `left_out` for each reason.
    annotations: The version of each annotation set that it pins.
    purged: Its episodes that have been purged since.
    """

    name: str
    commit: int
    parts: Mapping[str, list[str]]
    details: Mapping[str, Any]
    annotations: Mapping[str, int]
    purged: list[str]

    @classmethod
    def of(cls, record: Record) -> "Release":
        return cls(record.name, record.commit, record.parts, record.details, record.annotations, list(record.purged))

    def to_json(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key != "details"}
        return {**own, **self.details, "disclaimer": DISCLAIMER}


def create_release(
    name: str,
    *,
    where: str | None = None,
    regime: str | Iterable[str] = (),
    task: str | Iterable[str] = (),
    outcome: str | Iterable[str] = (),
    split: str | None = None,
    include_newer: bool = False,
    purpose: str = "imitation",
    unlabelled_rollouts: bool | None = None,
    use: str = "research",
    weights: Mapping[str, float] | None = None,
    trim: bool = False,
    repair: str | Iterable[str] = (),
    clips: str | None = None,
    lead_up_s: float = LEAD_UP_S,
    frame_weights: Terms | None = None,
    reward: Terms | None = None,
    qualified_only: bool = False,
    skip_unlicensed: bool = False,
    waive_review: str | None = None,
    waive_license: str | None = None,
    approved_by: str | None = None,
    message: str = "",
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    **recipe: Any,
) -> Release:
    """Run the checks that are missing, and freeze the episodes that are fit for `purpose`.

    Args:
        regime, task, outcome: Only the episodes with one of these.
        split: `NAME` or `NAME@VERSION`, whose episodes it then has; or `none`, to train on all. By default, what
            the store's only split or a source holds out stays held out, and all else is for training.
        include_newer: With a named split, also take the episodes that it does not list.
        purpose: `imitation`, `rl`, `dynamics` or `hindsight`.
        unlabelled_rollouts: Whether to keep a policy's attempts with neither an outcome nor a takeover. By default
            imitation leaves them out, unless `outcome` asks for `unknown`.
        use: `commercial` refuses non-commercial, no-derivatives and unknown terms.
        weights: By source, how often to sample its episodes; 1 for those not named.
        clips: Keep only `recoveries`, each with `lead_up_s` before it, or only `corrections`.
        frame_weights: `default`, or terms such as `correction=3,lead_up=0,other=1`. For imitation, what
            led to a takeover has no weight unless this or `clips` is given.
        reward: `sparse`, `steps`, `rlif`, or terms such as `success=1,takeover=-1`.
        qualified_only: Leave out what operators recorded without having qualified, by the store's plan.
        skip_unlicensed: Leave out the episodes whose terms forbid the use, instead of refusing.
        waive_review, waive_license: A reason, which is logged, to keep episodes that await review or that their
            terms forbid.
        recipe: `fps`, `features` and the conventions, as `convert` takes them.
    """
    refuse_bad_name(name)
    author, repairs = default_author(), parse_repairs(repair, trim=trim)
    waivers = {"review": waive_review, "license": waive_license}
    outcome = [outcome] if isinstance(outcome, str) else list(outcome)
    if unlabelled_rollouts is None:
        unlabelled_rollouts = parse_purpose(purpose) != "imitation" or "unknown" in ",".join(outcome).lower()
    details = {
        "purpose": parse_purpose(purpose),
        "use": parse_use(use),
        "where": narrowed(where, regime=regime, task=task, outcome=outcome),
        "recipe": Recipe.parse(**recipe).to_json() | ({"repair": sorted(repairs)} if repairs else {}),
        "weights": _checked_weights(weights or {}),
        "qualified_only": qualified_only,
        "unlabelled_rollouts": unlabelled_rollouts,
        "waivers": {what: reason_for(f"--waive-{what}", why) for what, why in waivers.items() if why is not None},
        "author": author,
        "approved_by": author if approved_by is None else reason_for("--approved-by", approved_by),
        "message": plain_value("the message", message) or "",
    }
    if holds_nothing_out(split):
        details["holds_nothing_out"] = True
    treatment = Treatment.parse(clips, lead_up_s, frame_weights, reward)
    if skip_unlicensed and waive_license is not None:
        raise RegraspError("--skip-unlicensed leaves out what --waive-license would keep. Give one of them.")
    opened = Store.open(store)
    _Draft(opened.snapshot(), name, split, include_newer, details)  # Whatever can be refused before the gate runs.
    if include_newer or split is None:
        infer_for_split(opened, split, progress)
    mended, notes = verdicts_after_repairs(opened, repairs, workers, progress)

    def prepare(change: Change) -> None:
        _Draft(change.base, name, split, include_newer, details).commit(
            change, mended, notes, treatment, skip_unlicensed
        )

    opened.commit("release", prepare)
    return Release.of(read_record(opened.snapshot(), "release", name))


def get_release(name: str, *, store: StorePath = None) -> Release:
    return Release.of(read_record(snapshot_of(store), "release", name))


def list_releases(*, store: StorePath = None) -> list[dict[str, Any]]:
    records = read_summaries(snapshot_of(store), "release").values()
    return [{"name": record.name, "commit": record.commit, **record.details} for record in records]


class _Draft:
    def __init__(
        self, base: Snapshot, name: str, split: str | None, include_newer: bool, details: Mapping[str, Any]
    ) -> None:
        refuse_if_taken(base, "release", name)
        self._base, self._name, self._details = base, name, details
        self._held = find_held_out(base, split)
        self._split, self._takes_newer = self._held.split, include_newer or split is None
        self._facts = EpisodeTable.read(base, details["where"])
        if not len(self._facts):
            cause = f"no episode matches {details['where']!r}" if details["where"] else "holds no episodes"
            raise StoreError(f"{base.location}: {cause}. See `regrasp ls`.")
        if details["qualified_only"] and not read_plan(base).qualification_task:
            raise RegraspError(
                "--qualified-only needs the task on which operators qualify. Set qualification_task in the file that "
                "`regrasp plan` prints, and save it with `regrasp plan FILE --save`."
            )
        self._weights = _weights_by_episode(self._facts, details["weights"])

    def commit(
        self,
        change: Change,
        mended: Mapping[str, Mended],
        repair_notes: Sequence[str],
        treatment: Treatment,
        skip_unlicensed: bool,
    ) -> None:
        details, waivers, twins = self._details, self._details["waivers"], find_twins(self._base)
        facts = self._with_verdicts(mended)
        parts, reasons = self._parts()
        reasons |= unfit_for(facts, details["purpose"], waive_review="review" in waivers)
        if details["recipe"].get("repair"):  # An older verdict, or a person's, does not say what to repair.
            reasons["not_checked"] |= ~facts.mask_of(mended)
        helped = [one for one, own in read_happenings(self._base, facts.ids).items() if own.takeovers]
        if not details["unlabelled_rollouts"]:
            reasons["no_outcome"] = under_a_policy(facts) & ~facts.knows("outcome") & ~facts.mask_of(helped)
        if treatment.clips:
            reasons["no_takeover"] = ~facts.mask_of(helped)
        if details["qualified_only"]:
            reasons["unqualified"] = self._unqualified()
        reasons["near_duplicate"] |= _shared_with_held_out([twin_groups(facts, twins)], parts, _kept(reasons))
        held_out_by = self._split.details.get("by", ()) if self._split else ()
        reasons["now_leaking"] |= _shared_with_held_out(map(facts.groups, held_out_by), parts, _kept(reasons))
        origins = Origins(self._base, twins)
        clearance = origins.clear(facts.take(_kept(reasons)), details["use"])
        if skip_unlicensed:
            reasons["unlicensed"] = facts.mask_of(clearance.refused)
            clearance = origins.clear(facts.take(_kept(reasons)), details["use"])
        elif clearance.refused and "license" not in waivers:
            raise RegraspError(
                f"release {self._name} cannot be made for {details['use']} use: {clearance.refusal()}. "
                f"`regrasp license report --use {details['use']} --json` lists them all. Leave them out with "
                f"--skip-unlicensed, correct their licence, or log --waive-license REASON. {DISCLAIMER}"
            )
        kept, left_out = _kept(reasons), {why: facts.ids_at(mask) for why, mask in first_reasons(reasons).items()}
        chosen = {part: facts.ids_at(mask & kept) for part, mask in parts.items()}
        self._refuse_if_empty(chosen, left_out)
        waived = {"review": int((facts.equals("verdict", "review") & kept).sum()), "license": len(clearance.refused)}
        for what, reason in waivers.items():
            log_waiver(change, self._name, what, reason, waived[what])
        ids, notes = facts.ids_at(kept), [*self._notes(facts, parts, kept), *clearance.notes(), *repair_notes]
        if treatment.reward:
            read_stories(self._base, facts.take(kept), treatment.reward)  # Refuses now what no export could do.
        imitated = int((facts.mask_of(helped) & kept & ~facts.equals("correction_only", "true")).sum())
        is_unweighted = imitated and details["purpose"] == "imitation" and not treatment.frame_weights
        if is_unweighted and treatment.lead_up_s and treatment.clips != "corrections":
            led = f"what led to the takeovers of {count_of(imitated, 'episode')}"
            if treatment.clips:
                notes.append(f"Its clips imitate {led}. With --frame-weights default they do not.")
            else:
                treatment = replace(treatment, frame_weights=FrameWeights(correction=1))
                notes.append(f"It gives no weight to {led}. With --lead-up 0 it would imitate that too.")
        recipes = {episode: dict(mended.get(episode, {})) for episode in ids}
        for episode in recipes.keys() & self._weights.keys():
            recipes[episode]["weight"] = self._weights[episode]
        for episode in clearance.refused:
            recipes[episode]["waived"] = "license"
        summary = {
            **({"recovery": treatment.to_json()} if treatment else {}),
            "split": self._held.reference,
            "episodes": {part: len(members) for part, members in chosen.items() if members},
            "left_out": {reason: len(members) for reason, members in left_out.items()},
            "waivers": {what: {"reason": reason, "episodes": waived[what]} for what, reason in waivers.items()},
            "share_alike": clearance.share_alike,
            "notes": notes,
        }
        write_record(
            change,
            "release",
            self._name,
            {part: members for part, members in chosen.items() if members},
            cites={f"split/{self._split.name}": self._split.version} if self._split else {},
            details={**details, **summary},
            recipes=recipes,
            left_out=left_out,
        )
        change.counts["released"] = len(ids)

    def _parts(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        """The parts, and by reason those who are in none. A copy adds nothing to a test, so it is in none."""
        facts, held, listed = self._facts, self._held, self._split.parts if self._split else {}
        members: dict[str, list[str]] = {TRAIN: [], **{part: [] for part in listed}}
        for episode in facts.ids:
            members.setdefault(held.parts.get(episode, TRAIN), []).append(episode)
        is_loose, was_trained = facts.mask_of(members.pop(NO_PART, ())), facts.mask_of(listed.get(TRAIN, ()))
        is_absent = ~facts.mask_of(episode for ids in listed.values() for episode in ids)
        return {part: facts.mask_of(ids) for part, ids in members.items()}, {
            "not_in_split": is_absent & (is_loose | bool(listed and not self._takes_newer)),
            "near_duplicate": facts.mask_of(held.copies),
            "now_leaking": is_loose & was_trained,
        }

    def _with_verdicts(self, mended: Mapping[str, Mended]) -> EpisodeTable:
        """As they are once the repairs are made. A person's stands, even one given while the gate ran."""
        lifted = {episode: own["verdict"] for episode, own in mended.items() if own}
        for episode, said in whole_values(self._base, REVIEW, lifted).items():
            lifted[episode] = said.get("verdict", lifted[episode])
        verdicts = map(lifted.get, self._facts.ids, self._facts.values("verdict"))
        return self._facts.with_columns({"verdict": list(verdicts)})

    def _unqualified(self) -> Mask:
        """Attempts outside the selection count too."""
        everything = EpisodeTable.read(self._base)
        return self._facts.mask_of(everything.ids_at(qualify(everything, read_plan(self._base))[1]))

    def _refuse_if_empty(self, chosen: Mapping[str, list[str]], left_out: Mapping[str, list[str]]) -> None:
        if not chosen.get(TRAIN):
            counts = ", ".join(f"{len(ids):,} {REASONS[reason]}" for reason, ids in left_out.items())
            held = self._held.note(self._facts.ids)
            raise RegraspError(
                f"release {self._name} would have no episode to train on (left out: {counts or 'none'}). "
                "Widen --where, choose another --purpose, or review episodes with `regrasp label add verdict=pass`."
                + (f" {held}" if held else "")
            )

    def _notes(self, facts: EpisodeTable, parts: Mapping[str, Mask], kept: Mask) -> Iterable[str]:
        for part, members in parts.items():
            if not (members & kept).any():
                yield f"No episode of the part {part} is left, so the release has no such part."
        parts = {part: members & kept for part, members in parts.items()}
        yield from simulated_warnings(facts, parts)
        if self._split and self._split.details.get("method") == "random":
            yield f"The split {self._split.name} is random, so its test score will flatter the policy."
        if self._split and self._split.details.get("method") == "imported":
            keys = [facts.best_key(key) for key in ("session", "scene")]
            for leak in leak_messages(find_leaks(facts, parts, keys, []), keys):
                yield f"The split {self._split.name} leaks: {leak}"
        if self._details["qualified_only"] and (nameless := int((kept & ~facts.knows("operator")).sum())):
            yield f"It keeps {count_of(nameless, 'episode')} with no operator, whose qualification is not known."
        rollouts = int((kept & facts.equals("regime", "rollout") & ~facts.knows("outcome")).sum())
        if rollouts and self._details["purpose"] == "imitation":
            yield f"It imitates {count_of(rollouts, 'rollout')} whose outcome is not labelled."
        yield from filter(None, [self._held.note(facts.ids_at(kept))])
        if problem := why_unwritable(self._base, facts.ids_at(kept), recipe_of(self._details)):
            yield f"It cannot be exported as one LeRobot dataset: {problem}"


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


def _checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    for source, weight in weights.items():
        if not 0 < weight < math.inf:
            raise RegraspError(f"the weight of {source} is {weight:g}. Give more than 0, or leave it out with --where.")
    return {source: float(weight) for source, weight in weights.items()}


def _weights_by_episode(facts: EpisodeTable, weights: Mapping[str, float]) -> dict[str, float]:
    """A source goes by the name that it was given, or by its path or the last folders of that."""
    columns = (facts.values(key) for key in ("source", "source_path", "dataset"))
    origins = list(zip(*columns, strict=True)) if weights else []
    found: dict[tuple[str, str, str], float] = {}
    for wanted, weight in weights.items():
        matches = [one for one in set(origins) if one[0] == wanted or is_called(one[1], one[2], wanted)]
        if not matches:
            sources = some_of(facts.tally("source"), 6)
            raise RegraspError(f"--weight {wanted}: no selected episode is from that source. They are from {sources}.")
        if any(found.setdefault(origin, weight) != weight for origin in matches):
            raise RegraspError(f"--weight {wanted}: another --weight names some of the same episodes. Give each one.")
    return {facts.ids[row]: found[origin] for row, origin in enumerate(origins) if origin in found}
