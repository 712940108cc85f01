"""Writing a release's record: its episodes, how each is treated, its waivers and its notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from regrasp.gate.gating import Mended
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of
from regrasp.recovery.rewards import FrameWeights
from regrasp.recovery.stored_events import read_events
from regrasp.recovery.treatment import Treatment
from regrasp.releases.eligibility import Eligibility, ReleaseCandidates
from regrasp.releases.options import ReleaseOptions
from regrasp.releases.recipe import NOT_ONE_DATASET, why_unwritable
from regrasp.releases.waivers import log_waiver
from regrasp.splits.leaks import find_leaks, leak_messages, robot_warnings, simulated_warnings
from regrasp.store.details import EpisodeRecipe
from regrasp.store.records import write_record
from regrasp.store.store import Change


def freeze(
    change: Change, options: ReleaseOptions, mended: Mapping[str, Mended | None], repair_notes: Sequence[str]
) -> None:
    candidates = ReleaseCandidates(change.base, options)
    eligible, split = candidates.judge(mended), candidates.held.split
    table, kept, clearance = eligible.table, eligible.kept, eligible.clearance
    waived = {"review": int((eligible.is_unsettled & kept).sum()), "license": len(clearance.refused)}
    for what, reason in options.waivers.items():
        log_waiver(change, options.name, what, reason, waived[what])
    if options.treatment.reward:
        read_events(change.base, table.take(kept), options.treatment.reward)  # Refuses now what no export could do.
    treatment, treatment_notes = _without_lead_ups(options, eligible)
    recipes = {
        episode: own.to_json() if (own := mended.get(episode)) else EpisodeRecipe() for episode in table.ids_at(kept)
    }
    for episode in recipes.keys() & candidates.weights.keys():
        recipes[episode]["weight"] = candidates.weights[episode]
    for episode in clearance.refused:
        recipes[episode]["waived"] = "license"
    parts = {part: table.ids_at(members) for part, members in eligible.parts.items() if members.any()}
    details = options.to_json(waived)
    if treatment:
        details["recovery"] = treatment.to_json()
    details |= {
        "split": candidates.held.reference,
        "episodes": {part: len(members) for part, members in parts.items()},
        "left_out": {reason: len(members) for reason, members in eligible.left_out.items()},
        "share_alike": clearance.share_alike,
        "notes": [*_notes(candidates, eligible), *clearance.notes(), *repair_notes, *treatment_notes],
    }
    write_record(
        change,
        "release",
        options.name,
        parts,
        cites={f"split/{split.name}": split.version} if split else {},
        details=details,
        recipes=recipes,
        left_out=eligible.left_out,
    )
    change.counts["released"] = len(recipes)


def _without_lead_ups(options: ReleaseOptions, eligible: Eligibility) -> tuple[Treatment, list[str]]:
    """The treatment and its notes. Imitation gives no weight to what led to a takeover, unless it was asked to."""
    treatment = options.treatment
    imitated = int((eligible.has_takeover & eligible.kept & ~eligible.table.equals("correction_only", "true")).sum())
    is_unweighted = imitated and options.purpose == "imitation" and not treatment.frame_weights
    if not (is_unweighted and treatment.lead_up_s) or treatment.clips == "corrections":
        return treatment, []
    led = f"what led to the takeovers of {count_of(imitated, 'episode')}"
    if treatment.clips:
        return treatment, [f"Its clips imitate {led}. With --frame-weights default they do not."]
    note = f"It gives no weight to {led}, so a policy does not copy those mistakes. With --lead-up 0 it would."
    return replace(treatment, frame_weights=FrameWeights(correction=1)), [note]


def _notes(candidates: ReleaseCandidates, eligible: Eligibility) -> Iterable[str]:
    options, split = candidates.options, candidates.held.split
    table, parts, kept = eligible.table, eligible.parts, eligible.kept
    for part, members in parts.items():
        if not members.any():
            yield f"No episode of the part {part} is left, so the release has no such part."
    yield from simulated_warnings(table, parts)
    yield from robot_warnings(table, parts)
    if split and split.details.get("method") == "random":
        yield f"The split {split.name} is random, so its test score will be too good."
    if split and split.details.get("method") == "imported":
        keys = [table.best_key(key) for key in ("session", "scene")]
        for leak in leak_messages(find_leaks(table, parts, keys, []), keys):
            yield f"The split {split.name} leaks: {leak}"
    if options.qualified_only and (nameless := int((kept & ~table.knows("operator")).sum())):
        yield f"It keeps {count_of(nameless, 'episode')} with no operator, whose qualification is not known."
    rollouts = int((kept & table.equals("regime", "rollout") & ~table.knows("outcome")).sum())
    if rollouts and options.purpose == "imitation":
        yield f"It imitates {count_of(rollouts, 'rollout')} whose outcome is not labelled."
    yield from filter(None, [candidates.held.note(table.ids_at(kept))])
    if problem := why_unwritable(candidates.snapshot, table.ids_at(kept), options.recipe):
        if options.one_dataset:
            raise RegraspError(f"release {options.name} was not created, as it could not be exported: {problem}")
        yield f"{NOT_ONE_DATASET}: {problem}"
