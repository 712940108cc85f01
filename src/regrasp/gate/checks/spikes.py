"""Samples that leave the path (second derivative), and steps too large to be motion (first derivative)."""

from collections.abc import Iterator

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement, SignalSummary
from regrasp.gate.reference import Reference, SignalPeers
from regrasp.gate.result import Guess, NotChecked
from regrasp.model.channels import is_of_the_scene
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role

# Velocities change abruptly and forces leap at contact, so a spike in them must be larger.
_VELOCITY_LEEWAY, _FORCE_LEEWAY = 3, 50
_COMMAND_LEEWAY = 2  # A target may step, as when a controller is engaged; the joint cannot.
_COUNTS = 2.5  # A coarse encoder steps and flickers by a count or two.
_FEWEST_FRAMES = 15
_NEIGHBOUR_SHARE = 0.5
_CABLE = "Check that joint's cable and encoder."
_REMEDIES = {
    "stale": "The first frame is probably left over from the episode before. regrasp convert --trim cuts it off.",
    "glitch": f"{_CABLE} regrasp convert --repair spikes interpolates over it.",
}
_IF_NOT_REAL = "If it was no real knock or command, regrasp convert --repair spikes=EPISODE interpolates over it."
_KINDS = {
    "stale": ("stale_first_frame", "starts {size} away from where it is one frame later"),
    "glitch": ("spike", "leaves its path by {size} and returns at once"),
    "jump": ("jump", "jumps by {size} in one frame"),
    "step": ("jump", "moves by {size} in one frame, far faster than in other episodes"),
}


def check_spikes(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.signals:
        yield NotChecked("spikes", "it has no state or action")
    elif measured.frames < _FEWEST_FRAMES:
        yield NotChecked("spikes", "it is too short")
        return
    for name, summary in measured.signals.items():
        if measured.is_simulated and summary.role == Role.ACTION:  # No cable made it leap; it was meant.
            continue
        peers = reference.nearest.signal(name, len(summary.low)) if reference.nearest.is_enough else None
        scale = np.maximum(peers.scale, summary.scale) if peers else _scale_alone(summary)
        if (is_rate := summary.is_velocity & summary.moves).any():  # A joint that is seldom used is no slower for it.
            scale = np.where(summary.is_velocity, np.maximum(scale, np.median(scale[is_rate])), scale)
        reported = np.zeros(len(scale), bool)
        is_robot = not measured.is_simulated and not is_of_the_scene(name)
        for kind, (check, template) in _KINDS.items():
            size, limit = getattr(summary, kind), spike_limit(kind, summary, peers, scale, limits, is_robot=is_robot)
            is_over = (size > limit) & ~reported
            if not is_over.any():
                continue
            reported |= is_over
            excess = np.where(is_over, size / np.maximum(limit, 1e-12), 0)
            channel = int(excess.argmax())
            at_s = 0.0 if kind == "stale" else float(getattr(summary, f"{kind}_at_s")[channel])
            is_gross = is_over & (size > limit * 2) & (size > limits.spike_reject_share * scale) & (kind != "stale")
            others = f", as do {is_over.sum() - 1} other channels" if is_over.sum() > 2 else ""
            samples = _bad_samples(summary, limit) if kind == "glitch" else None
            # A force may well leap at a knock, and a velocity at a tap on the controller.
            may_be_real = samples is not None and not summary.is_position[samples[:, 1]].all()
            # Only a position cannot leave its path and return. A goal or a switch may step, and so may a command.
            is_position = name in reference.specs and reference.specs[name].channels and not may_be_real
            yield (Finding if kind == "glitch" and is_position and not summary.update_hz[channel] else Guess)(
                check,
                Severity.ERROR if is_gross.any() else Severity.WARNING,
                f"{reference.channel(name, channel)} {template.format(size=f'{size[channel]:.3g}')}{others}; "
                f"the limit is {limit[channel]:.3g}",
                name,
                at_s,
                at_s + 1 / measured.rate_hz,
                {
                    "channel": channel,
                    "channels": np.flatnonzero(is_over),
                    "size": size[channel],
                    "limit": limit[channel],
                }
                | ({} if samples is None else {"samples": samples, "may_be_real": may_be_real}),
                _IF_NOT_REAL if may_be_real else _REMEDIES.get(kind, _CABLE),
            )


def _scale_alone(summary: SignalSummary) -> Array:
    """With no peers to say how far a channel usually goes, its neighbours must; a velocity at rest has none."""
    moving = summary.travel[summary.moves & ~summary.is_gripper]
    scale = np.maximum(summary.scale, _NEIGHBOUR_SHARE * np.quantile(moving, 0.75) if len(moving) else 0)
    return np.where((scale > 0) | (summary.is_position & (summary.role == Role.STATE)), scale, np.inf)


def _bad_samples(summary: SignalSummary, limit: Array) -> Array:
    """Half the limit, so that a repair also catches the smaller spikes that come with a large one."""
    places = summary.glitches[:, :2].astype(int)
    return np.asarray(places[summary.glitches[:, 2] > limit[places[:, 1]] / 2])


def spike_limit(
    kind: str, summary: SignalSummary, peers: SignalPeers | None, scale: Array, limits: Limits, *, is_robot: bool = True
) -> Array:
    if kind == "step" and peers is None:
        return np.full(len(scale), np.inf)
    usual = summary.roughness
    if peers:
        # A real joint cannot leap, so other episodes' leaps excuse none. A goal can, and a command can step.
        is_leap = kind == "glitch" or (kind == "jump" and summary.role == Role.STATE)
        is_fact = (kind == "stale") | (summary.is_position & (is_robot and is_leap))
        usual = np.maximum(peers.expected("roughness"), peers.expected(kind) * ~is_fact)
    leeway = np.where(summary.is_force, _FORCE_LEEWAY, np.where(summary.is_velocity, _VELOCITY_LEEWAY, 1))
    if summary.role == Role.ACTION and kind in ("jump", "step"):
        leeway = np.maximum(leeway, _COMMAND_LEEWAY)
    resolution = np.maximum(summary.resolution, peers.usual("resolution") if peers else 0)
    limit = np.max([limits.spike_share * leeway * scale, limits.spike_factor * usual, _COUNTS * resolution], axis=0)
    # A gripper may cross its whole range in one frame, and a velocity may start or stop in one, or last
    # for just one reading where each of those fills several rows.
    is_switch = summary.is_gripper | (summary.is_switch if peers is None else peers.is_switch)
    if peers is not None:  # Such as the gripper of an arm that other episodes never use.
        is_switch |= summary.is_switch & (peers.usual("travel") == 0)
    may_step = is_switch | (~summary.is_position & ((kind != "glitch") | (summary.update_hz > 0)))
    full_range = np.maximum(scale, 0 if peers is None else peers.widest)
    return np.asarray(np.where(may_step, np.maximum(limit, 1.5 * full_range), limit) + 1e-9)
