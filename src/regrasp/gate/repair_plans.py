"""Deciding how to repair each episode, from what the gate found, and checking what the repairs leave."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial

from regrasp.catalog.repairs import REPAIRS, Repairs
from regrasp.catalog.selection import Key, parse_episodes
from regrasp.engine.pool import Failure, Pool
from regrasp.gate import constants as const
from regrasp.gate.duplicates import Duplicates
from regrasp.gate.judge import judge
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import measure
from regrasp.gate.mending import mend
from regrasp.gate.result import CheckResult, EpisodeResult, worst_first
from regrasp.gate.storage import to_bytes
from regrasp.model.dataset import EpisodeRef
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, Verdict, plain_json, verdict_of
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import PictureEdit, Role, StreamSpec
from regrasp.model.wording import count_of, shell_command

_KINDS = {check: kind for kind, checks in REPAIRS.items() for check in checks}
# These say only that an episode differs from its peers, as it also does if its camera has turned.
_GUESSES = frozenset({"camera_lag", "swapped_colours", "flipped_video"})
_OF_CAMERAS = frozenset({"lag", "colour", "orientation"})
# No repair changes these, and some need more than one dataset's measurements.
_LASTING = frozenset({"duplicate", "duplicate_video", "near_duplicate", "unknown_outcome", "overruled"})
_FROM_A_PERSONS_TRIM = frozenset({"too_short", "cut_off", "unusual_duration", "unusual_values"})


def plan_repairs(
    checked: CheckResult, asked: Collection[str], pool: Pool, progress: Progress = no_progress
) -> dict[Key, tuple[Repairs, EpisodeResult]]:
    """By dataset and episode number: the repairs, and what the gate says of the episode once they are made.

    `asked` comes from `parse_repairs`. A repair that rests on a guess is made only where `asked` confirms it.
    """
    _refuse_idle(checked, asked)
    confirmed, plans, doubtful = _confirmed(checked, asked), {}, {}
    for part in checked.datasets:
        depths = _depth_of_each_camera(part.dataset.streams)
        for episode in part.episodes:
            own = plan_episode(episode, asked, confirmed.get(episode.key, ()), checked.limits)
            plans[episode.key] = (plan := _with_depth(own, depths).with_trim(episode.kept_s)), episode
            # An episode that passed, and loses only rows in which nothing moves, would only be decoded in vain.
            if own and (own.kinds != ["trim"] or episode.verdict is not Verdict.PASS):
                doubtful[id(episode.ref)] = plan, episode
    for plan, episode, again in _check_again(checked, doubtful, pool, progress):
        plans[episode.key] = plan, _after(episode, again, plan, confirmed.get(episode.key, ()))
    return plans


def useful_repairs(checked: CheckResult, among: Collection[tuple[str, int]] | None = None) -> list[str]:
    """Those that would mend something that was found, in any episode or `among` some, and need no confirmation."""
    episodes = [episode for episode in checked.episodes if among is None or episode.key in among]
    is_late = any("rig_lag_ms" in episode.figures for episode in episodes)
    return repairs_for((finding for episode in episodes for finding in episode.findings), has_late_camera=is_late)


def repairs_for(findings: Iterable[Finding], *, has_late_camera: bool) -> list[str]:
    """`has_late_camera` is about the whole rig, whose lag needs no confirmation."""
    found = {_kind_of(finding) for finding in findings if not _is_guess(finding)} | (
        {"lag"} if has_late_camera else set()
    )
    return [kind for kind in REPAIRS if kind in found]


def confirmation_notes(checked: CheckResult, asked: Collection[str]) -> list[str]:
    """How to confirm each kind of repair that was asked for, and rests on a guess."""
    confirmed, waiting = _confirmed(checked, asked), defaultdict(list)
    for episode in checked.episodes:
        for kind in _guessed_kinds(episode) & set(asked) - confirmed.get(episode.key, set()):
            waiting[kind].append(episode.label)
    return [
        f"Repairing {kind} in {count_of(len(labels), 'episode')} rests on a guess, so it needs your confirmation. "
        "Look at the evidence in `regrasp check --report`, and name only those that are wrong: "
        f"{shell_command(['--repair', kind + '=' + ','.join(labels[: const.MOST_SPANS])])}"
        for kind, labels in sorted(waiting.items())
    ]


def _refuse_idle(checked: CheckResult, asked: Collection[str]) -> None:
    """`all` asks for whatever applies."""
    has_camera = any(spec.role is Role.CAMERA for part in checked.datasets for spec in part.dataset.streams.values())
    if not has_camera and {*REPAIRS} - {*asked} and (idle := sorted(_OF_CAMERAS.intersection(asked))):
        raise RegraspError(f"--repair {idle[0]} cannot be done: there is no camera. Leave it out.")


def _kind_of(finding: Finding) -> str | None:
    """The repair that mends it. A long run of NaN has none, nor has NaN in a label, where it means "unknown"."""
    kind = _KINDS.get(finding.check)
    if kind == "trim" and _is_guess(finding):  # A person confirms a trim by making it.
        return None
    is_mendable = len(finding.evidence.get("samples", ())) and finding.severity is not Severity.INFO
    return None if kind == "spikes" and not is_mendable else kind


def _is_guess(finding: Finding) -> bool:
    return finding.check in _GUESSES or bool(finding.evidence.get("may_be_real"))


def _guessed_kinds(episode: EpisodeResult) -> set[str]:
    return {kind for finding in episode.findings if _is_guess(finding) and (kind := _kind_of(finding))}


def _confirmed(checked: CheckResult, asked: Collection[str]) -> dict[Key, set[str]]:
    confirmed = defaultdict(set)
    named = [one.split("=", 1) for one in sorted(asked) if "=" in one]
    mendable = {(e.key, _kind_of(f)) for e in (checked.episodes if named else ()) for f in e.findings}
    for kind, names in named:
        keys = parse_episodes(names, [part.dataset for part in checked.datasets], f"--repair {kind}")
        if not any((key, kind) in mendable for key in keys):
            raise RegraspError(
                f"--repair {kind}={names}: the gate found no such fault there. `regrasp check` names the episodes."
            )
        for key in keys:
            confirmed[key].add(kind)
    return confirmed


def plan_episode(episode: EpisodeResult, asked: Collection[str], confirmed: Collection[str], limits: Limits) -> Repairs:
    rig_lags = episode.figures.get("rig_lag_ms", {}) if "lag" in asked else {}
    lags = {camera: round(float(lag_ms), 1) for camera, lag_ms in rig_lags.items()}
    samples: dict[str, list[list[int]]] = {}
    edits: dict[str, list[PictureEdit]] = {}
    start_s, end_s = _kept_part(episode, limits) if "trim" in asked else (None, None)
    for finding in episode.findings:
        kind, stream, evidence = _kind_of(finding), finding.stream or "", finding.evidence
        if kind not in confirmed and (kind not in asked or _is_guess(finding)):
            # The rig's lag must not put an episode that seems to lack it further out of step.
            if kind == "lag" and abs(evidence["lag_ms"] - lags.get(stream, 0)) > abs(evidence["lag_ms"]):
                del lags[stream]
            continue
        if kind == "lag":
            # To no lag if the others are moved there too; else to the little that they keep.
            lags[stream] = round(float(evidence["lag_ms"] - (0 if stream in rig_lags else evidence["usual_ms"])), 1)
        elif kind == "spikes":
            samples[stream] = sorted([*samples.get(stream, []), *plain_json(evidence["samples"])])
        elif "edits" in evidence:
            edits.setdefault(stream, []).extend(map(PictureEdit, evidence["edits"]))
        elif finding.check == "stale_first_frame":
            start_s = start_s or round(finding.end_s or 0.0, 6) / 2
        elif finding.check == "stale_pictures":
            start_s = max(start_s or 0.0, round(finding.end_s or 0.0, 6))
    return Repairs(start_s, end_s, lags, edits, samples)


def _kept_part(episode: EpisodeResult, limits: Limits) -> tuple[float | None, float | None]:
    waits_s = episode.figures.get("idle_start_s", 0.0), episode.figures.get("idle_end_s", 0.0)
    lead_s, tail_s = (wait_s - const.TRIM_MARGIN_S for wait_s in waits_s)
    if episode.duration_s - max(lead_s, 0) - max(tail_s, 0) < max(const.SHORT_S, limits.shortest_s):
        return None, None
    return (
        round(lead_s, 6) if lead_s >= const.TRIM_MARGIN_S else None,
        round(episode.duration_s - tail_s, 6) if tail_s >= const.TRIM_MARGIN_S else None,
    )


def _depth_of_each_camera(streams: Mapping[str, StreamSpec]) -> dict[str, str]:
    """By depth stream, the colour camera whose name is nearest; none if two are as near."""
    colours, pairs = [name for name, spec in streams.items() if spec.role is Role.CAMERA], {}
    for depth in (name for name, spec in streams.items() if spec.role is Role.DEPTH):
        nearness = sorted(((SequenceMatcher(None, depth, name).ratio(), name) for name in colours), reverse=True)
        if nearness and (len(nearness) == 1 or nearness[0][0] > nearness[1][0]):
            pairs[depth] = nearness[0][1]
    return pairs


def _with_depth(plan: Repairs, cameras: Mapping[str, str]) -> Repairs:
    """Depth is not judged, but must stay paired with its camera."""
    lags = {depth: plan.lag_ms[camera] for depth, camera in cameras.items() if camera in plan.lag_ms}
    flips = {
        d: [e for e in plan.edits.get(camera, ()) if e is not PictureEdit.SWAP_RED_BLUE]
        for d, camera in cameras.items()
    }
    return replace(
        plan, lag_ms={**plan.lag_ms, **lags}, edits={**plan.edits, **{d: own for d, own in flips.items() if own}}
    )


def _check_again(
    checked: CheckResult, repaired: Mapping[int, tuple[Repairs, EpisodeResult]], pool: Pool, progress: Progress
) -> Iterator[tuple[Repairs, EpisodeResult, EpisodeResult]]:
    """`repaired` is keyed by the identity of each ref. One that cannot be repaired keeps the result that it has."""
    done = 0
    for dataset, before in checked.measured:
        places = {p: repaired[id(ref)] for p in before.positions() if id(ref := dataset.episodes[p]) in repaired}
        measurements, work = before.copy(), [(episode.ref, plan) for plan, episode in places.values()]
        for position, outcome in zip([*places], pool.spread(partial(_measure, checked.limits), work), strict=True):
            if isinstance(outcome, Failure):
                del places[position]
            else:
                measurements.add(position, outcome)
            progress("Checking the repairs", done := done + 1, len(repaired))
        if places:
            unreadable = dict.fromkeys(set(range(len(dataset.episodes))) - set(measurements.positions()), "")
            again = judge(dataset, measurements, unreadable, checked.limits, Duplicates()).episodes
            yield from ((plan, episode, again[position]) for position, (plan, episode) in places.items())


def _measure(limits: Limits, work: tuple[EpisodeRef, Repairs]) -> bytes:
    ref, plan = work
    return to_bytes(measure(mend(ref.load(), plan), limits))


def _after(episode: EpisodeResult, again: EpisodeResult, plan: Repairs, confirmed: Collection[str]) -> EpisodeResult:
    """A guess that nobody confirmed stands. So does a person's verdict, and the length that they trimmed it to."""
    as_before = _LASTING | (_FROM_A_PERSONS_TRIM if plan.trimmed_by else set())
    kept = [f for f in episode.findings if f.check in as_before or (_is_guess(f) and _kind_of(f) not in confirmed)]
    known = {(finding.check, finding.stream) for finding in kept}
    found = [f for f in again.findings if f.check not in as_before and (f.check, f.stream) not in known]
    findings = worst_first([*kept, *found])
    return replace(episode, findings=findings, verdict=episode.verdict if episode.is_reviewed else verdict_of(findings))
