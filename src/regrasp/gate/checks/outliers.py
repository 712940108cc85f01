"""Episodes far from the others of their task and robot, for no known cause. A slow or hesitant one is a style."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from regrasp.align.series import TURNS
from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.profile.channels import channels_of, figure_of
from regrasp.gate.profile.motion import working_s
from regrasp.gate.reference import Peers, Reference, too_few_peers
from regrasp.gate.result import NotChecked
from regrasp.gate.score import IN_GROUPS, Spread
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import plain_number

_REMEDY = "Look at it beside a usual episode of this task."
_CABLE = "A policy would have to act on that noise. Check that joint's cable and encoder."


def check_outliers(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.is_demonstration:
        yield NotChecked("outliers", "play, rollouts and failures may go anywhere")
    elif not reference.task.is_enough:
        yield NotChecked("outliers", too_few_peers(limits))
    else:
        for unusual in (_duration, _values, _zigzag, _noise):
            yield from unusual(measured, reference.task)


def _excess(own: Any, usual: Spread, least: Any, counts: Any, peers: Peers) -> tuple[Array, list[NotChecked]]:
    """How many times the allowed distance it is from the median, or 0; and whether a group of peers excused it."""
    limits, comparisons = peers.limits, int(np.sum(channels_of(peers).is_working)) if np.ndim(own) else 1
    if limits.outlier_z is None:
        excess, is_grouped = usual.excess(own, least, limits, comparisons)
    else:
        excess = np.abs(own - usual.median) / (np.maximum(least, limits.outlier_z * usual.sigma) + 1e-300)
        is_grouped = np.zeros(np.shape(own), bool)
    doubts = [NotChecked("outliers", IN_GROUPS)] if np.any(counts & is_grouped) else []
    return np.where(counts & (excess > 1), excess, 0), doubts


def log_duration(measured: Measurement, robot: Peers) -> float:
    return float(np.log(working_s(measured, robot)))


def _duration(measured: Measurement, peers: Peers) -> Iterator[Finding | NotChecked]:
    own, usual = log_duration(measured, peers.robot), peers.spread(log_duration)
    excess, doubts = _excess(own, usual, np.log(const.DURATION_FACTOR), True, peers)
    yield from doubts
    if excess:
        evidence = {"duration_s": np.exp(own), "usual_s": np.exp(usual.median)}
        message = f"it takes {np.exp(own):.1f} s, where this task usually takes {np.exp(usual.median):.1f} s"
        yield Finding("unusual_duration", Severity.WARNING, message, evidence=evidence, remedy=_REMEDY)


def _ends(measured: Measurement, robot: Peers) -> Array:
    channels = channels_of(robot)
    return np.array([channels.figure(measured, end) for end in ("low", "high")])


def _values(measured: Measurement, peers: Peers) -> Iterator[Finding | NotChecked]:
    """Going further than the others is often style. Working in another place altogether needs less."""
    channels, own, usual = channels_of(peers), _ends(measured, peers.robot), peers.spread(_ends)
    shift = own - usual.median
    is_elsewhere = channels.is_patterned & (shift.prod(axis=0) > 0) & channels.uses(measured)
    is_elsewhere &= np.abs(shift).min(axis=0) > channels.scale / 2
    # From the usual start it only reaches for another place.
    is_elsewhere &= (
        np.abs(channels.figure(measured, "first") - peers.spread(figure_of, "first").median) > channels.scale / 2
    )
    is_driven = channels.is_patterned & (channels.is_joint | channels.is_restless)
    least = np.select([is_elsewhere, is_driven], [1, const.STANDS_OUT], const.ABSURD)
    is_a_turn = np.any([np.abs(np.abs(shift) / turn - 1).max(axis=0) < const.TREMOR_SHARE for turn in TURNS], axis=0)
    least = np.maximum(least, const.ABSURD * (measured.frames < const.FEWEST_ROWS))
    least = least * np.where(channels.is_rate, const.RUINOUS, 1)  # At rest, a velocity has only its noise for a scale.
    is_absurd = channels.is_working & (np.abs(shift) > const.ABSURD * channels.scale)
    counts = (channels.is_routine | is_absurd) & ~(channels.is_rotation | is_a_turn | channels.is_force)
    counts = counts & ((channels.is_fine & ~channels.is_switch) | (measured.frames < const.FEWEST_ROWS))
    counts = counts & (is_elsewhere | (shift * [[-1], [1]] > 0))
    least = least * np.maximum(channels.scale, channels.stroke * channels.is_gripper)
    excess, doubts = _excess(own, usual, least, counts, peers)
    yield from doubts
    if excess.any():
        channel = int(excess.max(axis=0).argmax())
        low, high = usual.median[:, channel]
        ends = [plain_number(end) for end in (*own[:, channel], low, high)]
        is_grave = np.abs(shift[:, channel]).max() > const.RUINOUS * channels.scale[channel]
        yield Finding(
            "unusual_values",
            Severity.ERROR if is_grave else Severity.WARNING,
            f"{channels.names[channel]} runs from {ends[0]} to {ends[1]}; usually from {ends[2]} to {ends[3]}",
            **channels.about(channel, channels=channels.numbers(excess.max(axis=0) > 0, channel), low=low, high=high),
            remedy=f"It may be another pose, or a new calibration. {_REMEDY}",
        )


def _log_noise(measured: Measurement, robot: Peers) -> Array:
    channels = channels_of(robot)
    noise = np.maximum(channels.figure(measured, "noise"), channels.resolution / 2) / channels.scale
    return np.asarray(np.log(noise + const.LEAST_NOISE_SHARE))


def _noise(measured: Measurement, peers: Peers) -> Iterator[Finding | NotChecked]:
    channels, own, usual = channels_of(peers), _log_noise(measured, peers.robot), peers.spread(_log_noise)
    noise = channels.figure(measured, "noise")
    counts = noise > const.AUDIBLE_SHARE * np.maximum(channels.figure(measured, "travel"), channels.scale / 2)
    counts &= (own > usual.median) & (measured.frames >= const.FEWEST_ROWS) & channels.is_routine
    is_restless = channels.is_restless | (channels.figure(measured, "change_share") > const.WHOLE_SHARE)
    counts &= (channels.is_joint | is_restless) & ~channels.is_switch & ~channels.is_force
    counts &= channels.is_state | channels.is_fine  # The command of a resting arm has only its tremor for a scale.
    excess, doubts = _excess(own, usual, np.log(const.STANDS_OUT), counts, peers)
    yield from doubts
    if excess.any():
        noisy = channels.numbers(excess > 0, channel := int(excess.argmax()))
        yield Finding(
            "unusual_noise",
            Severity.WARNING,
            f"{channels.names[channel]} jitters by {plain_number(noise[channel])} from frame to frame; "
            f"in other episodes, by {plain_number(channels.noise[channel])}",
            **channels.about(channel, noise=noise[channel], usual=channels.noise[channel], channels=noisy),
            remedy=_CABLE,
        )


def _zigzag(measured: Measurement, peers: Peers) -> Iterator[Finding]:
    """Spikes that come every few rows leave no path to stand out from, and no noise of the usual kind."""
    channels, usual = channels_of(peers), peers.spread(figure_of, "roughness").median
    roughness = channels.figure(measured, "roughness")
    is_joint = channels.is_smooth & channels.is_fine & channels.is_joint & channels.is_working & ~channels.is_gripper
    limit = np.max([channels.scale, channels.stroke, const.RUINOUS * usual], axis=0)
    excess = roughness / limit * (is_joint & ~channels.is_rotation)
    if measured.frames >= const.FEWEST_ROWS and excess.max(initial=0) > const.SETTLED_SHARE:
        channel = int(excess.argmax())
        size = roughness[channel] / 2
        yield Finding(
            "unusual_noise",
            Severity.ERROR,
            f"{channels.names[channel]} leaps to and fro every few frames, by about {plain_number(size)}",
            **channels.about(channel, noise=size, usual=channels.noise[channel]),
            remedy=_CABLE,
        )
