"""`regrasp release`: freeze a selection, once the gate, people and the licences allow it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from regrasp.align.recipe import Recipe
from regrasp.catalog.licenses import DISCLAIMER, parse_use
from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.catalog.purposes import narrowed, parse_purpose
from regrasp.catalog.repairs import parse_repairs
from regrasp.gate.gating import verdicts_after_repairs
from regrasp.model.options import refuse_with, refuse_without
from regrasp.model.progress import Progress, no_progress
from regrasp.recovery.rewards import Terms
from regrasp.recovery.takeovers import LEAD_UP_S
from regrasp.recovery.treatment import Treatment
from regrasp.releases.eligibility import ReleaseCandidates
from regrasp.releases.freezing import freeze
from regrasp.releases.options import ReleaseOptions
from regrasp.releases.waivers import parse_waivers, reason_for
from regrasp.store.annotations import default_author
from regrasp.store.context import plain_value
from regrasp.store.details import Details, ListedRelease
from regrasp.store.records import Record, read_record, read_summaries
from regrasp.store.store import Store, refuse_bad_name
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
    details: Details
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
    one_dataset: bool = False,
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
        one_dataset: Refuse a release that could not be exported as one LeRobot dataset, instead of noting that.
        waive_review, waive_license: A reason, which is logged, to keep episodes that await review or are disputed,
            or that their terms forbid.
        recipe: `fps`, `features` and the conventions, as `convert` takes them.
    """
    refuse_bad_name(name)
    author = default_author()
    outcome = [outcome] if isinstance(outcome, str) else list(outcome)
    if clips == "corrections":
        refuse_with("--clips corrections", {"--lead-up": lead_up_s != LEAD_UP_S})
    elif not (clips or frame_weights) and parse_purpose(purpose) != "imitation":
        refuse_without("--clips recoveries or --frame-weights", {"--lead-up": lead_up_s != LEAD_UP_S})
    if unlabelled_rollouts is None:
        unlabelled_rollouts = parse_purpose(purpose) != "imitation" or "unknown" in ",".join(outcome).lower()
    options = ReleaseOptions(
        name=name,
        split=split,
        include_newer=include_newer,
        repairs=parse_repairs(repair, trim=trim),
        purpose=parse_purpose(purpose),
        use=parse_use(use),
        where=narrowed(where, regime=regime, task=task, outcome=outcome),
        recipe=Recipe.parse(**recipe),
        weights=weights or {},
        treatment=Treatment.parse(clips, lead_up_s, frame_weights, reward),
        qualified_only=qualified_only,
        unlabelled_rollouts=unlabelled_rollouts,
        skip_unlicensed=skip_unlicensed,
        one_dataset=one_dataset,
        waivers=parse_waivers(waive_review, waive_license),
        author=author,
        approved_by=author if approved_by is None else reason_for("--approved-by", approved_by),
        message=plain_value("the message", message) or "",
    )
    opened = Store.open(store)
    ReleaseCandidates(opened.snapshot(), options)  # Whatever can be refused before the gate runs.
    if options.takes_newer:
        infer_for_split(opened, split, progress)
    mended, notes = verdicts_after_repairs(opened, options.repairs, workers, progress)
    opened.commit("release", lambda change: freeze(change, options, mended, notes))
    return Release.of(read_record(opened.snapshot(), "release", name))


def get_release(name: str, *, store: StorePath = None) -> Release:
    return Release.of(read_record(snapshot_of(store), "release", name))


def list_releases(*, store: StorePath = None) -> list[ListedRelease]:
    records = read_summaries(snapshot_of(store), "release").values()
    return [{"name": record.name, "commit": record.commit, **record.details} for record in records]
