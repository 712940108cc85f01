"""Samples that leave the path and return, and steps too large to be motion.

They are sought from one reading to the next, since a sensor may be slower than the rows. Two counts, a gripper's full
stroke, a wrapped angle, a flipped quaternion and a simulated robot's actions are no spikes, and nor is a step that
a joint's command or velocity shows too. A quaternion whose channels lie apart does look like a jump.
"""

from collections.abc import Iterator

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.norms.tracking import fit_line, following_of
from regrasp.gate.profile.channels import channels_of, figure_of
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Guess, NotChecked
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import plain_number

_CABLE = "Check that joint's cable and encoder."
_REMEDIES = {
    "stale": "The first frame is probably left over from the episode before. Converting with --trim cuts it off.",
    "glitch": f"{_CABLE} Converting with --repair spikes interpolates over it.",
}
_IF_NOT_REAL = "If it was no real knock or command, converting with --repair spikes=EPISODE interpolates over it."
_KINDS = {
    "stale": ("stale_first_frame", "starts {size} away from where it is one frame later"),
    "glitch": ("spike", "leaves its path by {size} and returns"),
    "jump": ("jump", "jumps by {size} in one frame"),
    "step": ("jump", "moves by {size} in one frame, far faster than in other episodes"),
}


def check_spikes(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.signals or measured.frames < const.FEWEST_ROWS:
        yield NotChecked("spikes", "it is too short" if measured.signals else "it has no state or action")
        return
    channels, peers = channels_of(reference.robot), reference.nearest
    scale, is_pose = channels.yardstick(measured), channels.is_position | channels.is_gripper
    is_open = ~(measured.is_simulated & ~channels.is_state)  # No cable made a simulator's action leap.
    # One that jitters by a good part of its travel may be at rest, or no position at all.
    is_clear = scale > const.MOVING_SIGMAS * channels.figure(measured, "roughness")
    is_clear &= (channels.is_fine & channels.is_smooth) | channels.is_gripper | (not peers.is_enough)
    is_clear &= not measured.is_simulated
    # A command can do anything, and so can a state that repeats one. Only a joint that follows it shows a path.
    pairs = channels.pairs
    has_path = channels.is_state.copy()
    has_path[pairs.command[pairs.is_tight & ~pairs.is_rate]], has_path[pairs.state[pairs.is_echoed]] = True, False
    is_clear &= has_path & channels.moves(measured)
    for kind, (check, template) in _KINDS.items():
        size = channels.figure(measured, kind)
        if not (size > limits.spike_share * scale).any():
            continue
        limit = _limit(kind, measured, peers)
        is_over = (size > limit) & is_open
        turned = np.flatnonzero(channels.is_rotation & (size > limits.spike_share * scale))
        # A rotation changes its sign in several channels at once.
        is_over[turned] &= (channels.streams[turned, None] == channels.streams[turned]).sum(axis=1) == 1
        is_open &= ~is_over | (kind == "stale")
        for channel in np.flatnonzero(is_over).tolist() if kind in ("jump", "step") else ():
            at_s = channels.figure(measured, f"{kind}_at_s")[channel]
            is_over[channel] = not _is_confirmed(measured, reference.robot, channel, at_s)
        for spec in (spec for spec in channels.specs if is_over[channels.streams == spec.name].any()):
            own = is_over & (channels.streams == spec.name)
            channel = int(np.where(own, size / (limit + 1e-300), 0).argmax())
            at_s = 0.0 if kind == "stale" else float(channels.figure(measured, f"{kind}_at_s")[channel])
            is_gross = own & (size > 2 * limit) & (size > limits.spike_reject_share * scale) & (kind != "stale")
            about = channels.about(channel, channels=channels.numbers(own, channel), size=size[channel])
            about["evidence"]["limit"] = limit[channel]
            # Only a position cannot leave its path and return. A force may leap at a knock, a velocity at a tap.
            may_be_real = kind == "glitch" and not (is_pose & channels.is_joint & is_clear)[own].all()
            remedy = _REMEDIES.get(kind, _CABLE)
            if kind == "glitch":  # Half the limit, so that a repair also mends the smaller ones beside a large one.
                glitches, least = measured.signals[spec.name].glitches, np.where(own, limit / 2, limit)
                places = glitches[:, :2].astype(int)
                rows = places[glitches[:, 2] > least[channels.streams == spec.name][places[:, 1]], 0]
                samples = places[np.isin(places[:, 0], rows)]  # A bad reading is bad in every channel that it moved.
                about["evidence"] |= {"samples": samples, "may_be_real": may_be_real}
                remedy = _CABLE if not len(samples) else _IF_NOT_REAL if may_be_real else remedy
            is_fact = kind == "glitch" and spec.channels and not may_be_real
            others = f", as do {own.sum() - 1} other channels" if own.sum() > 2 else ""
            yield (Finding if is_fact and not channels.figure(measured, "update_hz")[channel] else Guess)(
                check,
                Severity.ERROR if is_gross.any() else Severity.WARNING,
                f"{channels.names[channel]} {template.format(size=plain_number(size[channel]))}{others}; "
                f"the limit is {plain_number(limit[channel])}",
                start_s=at_s,
                end_s=at_s + 1 / measured.rate_hz,
                **about,
                remedy=remedy,
            )


def _is_confirmed(measured: Measurement, robot: Peers, channel: int, at_s: float) -> bool:
    """A joint's step is true if its command or its velocity shows it too; and a velocity's, if its joint does."""
    following, echo = (following_of(measured, robot, is_echo) for is_echo in (False, True))
    if echo and channel in echo.pairs.command:
        own = echo.track(measured)
        return bool(fit_line(own.actual, own.expected)[1][echo.pairs.command == channel] > const.PAIRED_CORRELATION)
    return any(own.keeps_track(measured, channel, at_s) for own in (following, echo) if own)


def _log_leap(measured: Measurement, robot: Peers, kind: str) -> Array:
    """Of each channel's largest change in one row. In a position that is always under way, only a leap counts."""
    channels, is_step = channels_of(robot), kind == "step"
    glitch, jump, step = (channels.figure(measured, figure) for figure in ("glitch", "jump", "step"))
    glides = channels.is_smooth & (channels.is_restless | (channels.is_state & channels.is_joint) | (kind == "glitch"))
    leap = np.max([glitch, jump, step * (is_step | ~glides)], axis=0) / channels.scale
    for spec in () if is_step else channels.specs:  # What leaps now here and now there is a habit of the stream.
        alike = (channels.streams == spec.name) & channels.is_position & channels.is_working & ~channels.is_switch
        leap[alike] = leap[alike].max(initial=0)
    return np.asarray(np.log(leap + const.TREMOR_SHARE))


def _limit(kind: str, measured: Measurement, peers: Peers) -> Array:
    """A joint cannot leap, so other episodes' leaps excuse none of its own. Any other channel may, if they do."""
    channels, limits = channels_of(peers), peers.limits
    scale, roughness = channels.yardstick(measured), channels.figure(measured, "roughness")
    roughness = np.maximum(roughness, peers.spread(figure_of, "roughness").median)
    counts = np.maximum(channels.figure(measured, "resolution"), channels.resolution) * const.FLICKER_COUNTS
    limit = least = np.max([limits.spike_share * scale, limits.spike_factor * roughness, counts], axis=0)
    is_switch = channels.is_gripper | channels.is_switch
    is_switch |= channels.figure(measured, "is_switch") & ~channels.is_working
    limit = np.where(is_switch, np.maximum(limit, const.PAST_THE_STROKE * np.maximum(scale, channels.stroke)), limit)
    limit = np.where(channels.is_rate, np.maximum(limit, 2 * channels.stroke), limit)
    is_joint = channels.is_joint if peers.is_enough else channels.is_robot
    is_joint = is_joint & channels.is_smooth & (channels.is_working | channels.uses(measured))
    is_joint &= channels.is_fine | (not peers.is_enough)
    is_joint &= channels.is_state | ~channels.is_parked
    if kind == "stale":  # However little the task uses a joint, the episode before may have left it anywhere.
        is_fresh = channels.is_position & ~channels.is_silent & (channels.figure(measured, "update_hz") == 0)
        is_fresh &= channels.is_fine | (channels.scale > 2 * channels.stroke)
        return np.where(channels.is_robot & is_fresh & ~channels.is_rotation, limit, np.inf)
    is_joint &= (kind == "glitch") | (channels.is_state & (kind == "jump"))  # A target may step.
    is_echoed = np.isin(np.arange(len(channels)), channels.echoes.state)
    is_checked = is_echoed & channels.is_restless  # An object has a velocity too, but lies still until it is hit.
    is_joint &= is_checked | (kind == "glitch" or not measured.is_simulated)
    # A coarse encoder looks like a joint at rest, but neither leaps by many counts and past its whole travel.
    coarse = np.maximum(const.COARSE_LEAP * channels.resolution, const.PAST_THE_STROKE * channels.usual("travel"))
    is_coarse = channels.is_state & channels.is_position & (channels.resolution > 0) & (kind != "step")
    # Rounding to a float makes no coarse encoder, and a joint that only ever twitches has no scale to go by.
    is_coarse &= channels.usual("travel") < const.SCALE_COUNTS * channels.resolution
    is_coarse &= channels.usual("roughness") < const.STANDS_OUT * channels.resolution
    is_coarse &= channels.usual("step") < const.FLICKER_COUNTS * channels.resolution
    sure = np.select([is_joint, is_coarse], [limit, np.maximum(coarse, least)], np.inf)
    # A contact shakes a simulated joint, and may push one that has no command to go by.
    is_driven = channels.is_joint & ~is_echoed
    sure *= 1 + ((measured.is_simulated & ~is_checked) | (~is_driven & is_joint & (kind != "glitch")))
    if not peers.is_enough:
        return sure
    own, usual = _log_leap(measured, peers.robot, kind), peers.spread(_log_leap, kind)
    excess, _ = usual.excess(own, np.log(const.STANDS_OUT), limits, int(channels.is_working.sum()))
    is_unusual = (excess > 0) & (own > usual.median) & ~channels.is_silent
    is_gliding = channels.is_smooth & channels.is_working
    leeway = np.select(
        [channels.is_force, is_gliding & channels.is_joint & channels.is_fine & (kind == "glitch"), is_gliding],
        [const.KNOCK, 1, 2],
        const.STANDS_OUT,
    )
    is_unusual &= (kind == "glitch") | (channels.is_working & ((kind != "step") | is_driven))
    return np.where(is_unusual, np.minimum(sure, np.maximum(limit, leeway * limits.spike_share * scale)), sure)
