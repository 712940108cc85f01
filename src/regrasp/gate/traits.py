"""Traits of a whole dataset: each is one finding, and no episode is blamed for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.checks.completeness import duration_s
from regrasp.gate.checks.stillness import still_s
from regrasp.gate.checks.timing import STREAM, gap_limit_s, longest_step_s
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.profile.channels import Channels, channels_of
from regrasp.gate.reference import Peers
from regrasp.model.channels import vocabulary, words
from regrasp.model.dataset import Dataset
from regrasp.model.finding import Finding, Severity
from regrasp.model.moments import Moments
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

# Ways of recording that spoil no sample. In some episodes they are a slip; in every one, how the recorder works.
_CONVENTIONS = vocabulary("blank_task unusable_timestamps repeated_time wrong_rate video_length camera_skew")


def note_conventions(findings: dict[int, list[Finding]], numbers: Mapping[int, int]) -> Iterator[Finding]:
    """Yield a finding for each convention of the recorder, and leave only a note of it on the episodes."""
    shared: dict[tuple[str, str | None], dict[int, Finding]] = defaultdict(dict)
    for position, own in findings.items():
        for finding in filter(_is_harmless, own):
            shared[finding.check, finding.stream][position] = finding
    for cases in shared.values():
        if len(cases) < max(len(findings), const.FEWEST_IN_A_GROUP):
            continue
        for position, finding in cases.items():
            findings[position] = [replace(f, severity=Severity.INFO) if f is finding else f for f in findings[position]]
        position, example = next(iter(cases.items()))
        yield replace(
            example,
            message=f"in all {len(cases):,} episodes, as in episode {numbers[position]}: {example.message}",
            evidence={**example.evidence, "episodes": [numbers[p] for p in cases], "example": numbers[position]},
        )


def _is_harmless(finding: Finding) -> bool:
    is_mild = finding.severity is not Severity.ERROR and finding.evidence.get("skew_frames", 0) < 1
    return finding.check in _CONVENTIONS and is_mild


@dataclass(frozen=True)
class Tally:
    """What one episode adds to the `Totals`."""

    moments: Mapping[str, Moments]
    ranks: Mapping[str, Mapping[str, Array]]
    longest_step_s: float | None


def tally_of(measured: Measurement) -> Tally:
    is_timed = measured.timing.is_recorded and not measured.timing.backward_step
    return Tally(measured.moments, measured.ranks, longest_step_s(measured) if is_timed else None)


class Totals:
    """Running figures over all of a dataset's episodes."""

    def __init__(self, specs: Mapping[str, StreamSpec]) -> None:
        self._specs = specs
        self.moments: dict[str, Moments] = {}
        self.ranks: dict[str, dict[str, Array]] = defaultdict(dict)
        self.longest_steps_s: list[float] = []

    def add(self, tally: Tally) -> None:
        for name, moments in tally.moments.items():
            if name in self._specs and len(moments.count) == self._specs[name].width:
                self.moments[name] = moments.merged(self.moments.get(name))
                for key, counts in tally.ranks.get(name, {}).items():
                    self.ranks[name][key] = self.ranks[name].get(key, 0) + counts
        if tally.longest_step_s is not None:
            self.longest_steps_s.append(tally.longest_step_s)


def find_traits(dataset: Dataset, totals: Totals, peers: Peers, limits: Limits) -> Iterator[Finding]:
    yield from _uneven_clock(dataset, totals, peers, limits)
    yield from _usual_waits(dataset, peers, limits)
    if 0 < (usual_s := peers.usual(duration_s)) < limits.shortest_s:
        message = f"a typical episode takes only {usual_s:.2g} s, which may be all that the task needs"
        yield Finding("too_short", Severity.INFO, message, evidence={"usual_s": usual_s, "limit_s": limits.shortest_s})
    roles = {spec.role for spec in dataset.streams.values()}
    if Role.ACTION not in roles:
        message = "no column holds actions, so a policy cannot imitate these episodes"
        numeric = [f"{name} {list(spec.shape)}" for name, spec in dataset.streams.items() if spec.is_numeric]
        remedy = "Name the column of commands `action`"
        if numeric:
            remedy += f', or write [streams.action] and from = "NAME" in a rig, with one of {some_of(numeric, 12)}'
        yield Finding("no_actions", Severity.WARNING, message, remedy=f"{remedy}.")
    channels = channels_of(peers)
    for spec in (spec for spec in channels.specs if spec is dataset.streams.get(spec.name)):
        yield from _flat_channels(spec, totals.moments[spec.name], channels)
        yield from _erratic_channels(spec, channels, peers)


def _uneven_clock(dataset: Dataset, totals: Totals, peers: Peers, limits: Limits) -> Iterator[Finding]:
    period_s = 1 / dataset.rate_hz
    steps_s = np.array(totals.longest_steps_s)
    is_gappy = peers.usual(longest_step_s, quantile=const.USUAL_QUANTILE) > gap_limit_s(period_s, limits)
    is_lerobot = dataset.format.startswith("LeRobot")  # Other formats are made for uneven times.
    if not is_gappy and not (is_lerobot and 2 * len(steps_s) > len(dataset.episodes)):
        return
    late = int((steps_s > gap_limit_s(period_s, limits)).sum())
    gaps = f", and {late:,} of {len(dataset.episodes):,} episodes skip a frame or more" if is_gappy else ""
    yield Finding(
        "uneven_clock",
        Severity.WARNING,
        f"steps between timestamps reach {steps_s.max(initial=0) * 1000:,.0f} ms where {period_s * 1000:.0f} ms is due"
        f"{gaps}{'; LeRobot loads only exact steps' * is_lerobot}",
        STREAM,
        evidence={"longest_step_s": steps_s.max(initial=0), "period_s": period_s, "episodes_with_gaps": late},
        remedy="regrasp convert resamples to a steady clock and keeps the original times.",
    )


def _usual_waits(dataset: Dataset, peers: Peers, limits: Limits) -> Iterator[Finding]:
    for check, figure, limit_s, what in (
        ("idle_start", "lead_s", limits.idle_s, "waits {:.1f} s at the start"),
        ("idle_end", "tail_s", limits.idle_s, "waits {:.1f} s at the end"),
        ("long_pause", "pause_s", limits.pause_s, "pauses for {:.1f} s"),
    ):
        if (usual_s := peers.usual(still_s, figure)) > limit_s:
            message = f"a typical episode {what.format(usual_s)}, which may be part of the task"
            yield Finding(check, Severity.INFO, message, evidence={"usual_s": usual_s, "limit_s": limit_s})


def _flat_channels(spec: StreamSpec, moments: Moments, profile: Channels) -> Iterator[Finding]:
    own, is_constant = profile.streams == spec.name, moments.high == moments.low
    is_rare = profile.of_peers("away_share").mean(axis=0) < const.RARE_SHARE
    is_rare &= np.ptp(profile.of_peers("centre"), axis=0) == 0
    is_rare = is_rare[own] & ~is_constant
    for check, mask, what, remedy in (
        (
            "constant_channel",
            is_constant,
            ("never changes", "never change"),
            "Normalising divides by zero unless the trainer guards against it.",
        ),
        (
            "rare_channel",
            is_rare,
            ("moves in under 1% of frames", "move in under 1% of frames"),
            "Training scales each channel by its spread, which makes this one's rare moves huge.",
        ),
    ):
        if mask.any():
            channels = np.flatnonzero(mask)
            names = some_of((spec.channel_name(int(channel)) for channel in channels), 3)
            subject = f"a channel {what[0]}" if mask.sum() == 1 else f"{mask.sum()} of {spec.width} channels {what[1]}"
            is_harmless = spec.role is Role.STATE or profile.is_force[own].all() or mask.all()
            severity = Severity.INFO if check == "constant_channel" and is_harmless else Severity.WARNING
            yield Finding(
                check, severity, f"{subject}: {names}", spec.name, evidence={"channels": channels}, remedy=remedy
            )


def _erratic_channels(spec: StreamSpec, channels: Channels, peers: Peers) -> Iterator[Finding]:
    """What all episodes share escapes the comparison between them."""
    low, high, travel = map(channels.usual, ("low", "high", "travel"))
    glitch, jump, roughness = map(channels.usual, ("glitch", "jump", "roughness"))
    is_pose = spec.role is Role.STATE or not {"position", "pos", "qpos"}.isdisjoint(words(spec.name))
    is_joint = (channels.streams == spec.name) & channels.is_position & ~channels.is_switch & ~channels.is_silent
    is_noise = is_pose & (channels.noise > const.NOTABLE_SHARE * travel) & (2 * travel > np.maximum(-low, high))
    # A joint that rests at 0 shows only noise too, but far less of it than the stream's other values are large.
    is_noise &= travel > const.TREMOR_SHARE * np.median(np.maximum(-low, high)[channels.streams == spec.name])
    limit = np.maximum(peers.limits.spike_share * channels.scale, peers.limits.spike_factor * roughness)
    is_spiky = peers.is_enough & (np.maximum(glitch, jump * is_pose) > limit) & channels.is_joint & ~is_noise
    for check, mask, what in (
        (
            "erratic_channel",
            is_joint & is_noise,
            "leaps across its whole range from frame to frame, which no joint can",
        ),
        ("common_spikes", is_joint & is_spiky, "spikes or jumps in most episodes"),
    ):
        if len(found := np.flatnonzero(mask)):
            message = f"{some_of((channels.names[channel] for channel in found), 3)} {what}"
            about = channels.about(found[0], channels=channels.numbers(mask, found[0]))
            remedy = "A policy would learn those leaps. Check how the column was read and stored."
            yield Finding(check, Severity.WARNING, message, **about, remedy=remedy)
