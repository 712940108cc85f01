"""The channels of several streams side by side, as one matrix."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from regrasp.gate.measurement import PROFILE_POINTS, TRACE_LEVELS, Array, Measurement
from regrasp.gate.reference import Peers, SignalPeers
from regrasp.model.channels import is_goal
from regrasp.model.stream import Role

MAX_JOINTS = 64
_WORKING_SHARE, _FAMILIAR_SHARE, _USED_SHARE = 0.5, 0.35, 0.15


class Joints:
    """The positions among the states, or every command, of a robot: the liveliest `MAX_JOINTS`."""

    def __init__(self, peers: Peers, role: Role) -> None:
        self._signals: dict[str, SignalPeers] = {}
        ranked = []
        for name, spec in peers.specs.items():
            if (
                spec.role is role
                and not (role is Role.STATE and is_goal(name))
                and (signal := peers.signal(name, spec.width))
            ):
                self._signals[name], first = signal, signal.summaries[0]
                is_kept = first.is_position if role is Role.STATE else ~first.is_force
                moves = np.mean([summary.moves for summary in signal.summaries], axis=0)
                ranked += [(-moves[c], name, c) for c in np.flatnonzero(is_kept).tolist()]
        chosen = {(name, channel) for _, name, channel in sorted(ranked)[:MAX_JOINTS]}
        self.channels = [(name, channel) for _, name, channel in ranked if (name, channel) in chosen]
        self.names = [peers.specs[name].channel_name(channel) for name, channel in self.channels]
        self._own = {name: np.array([c for n, c in self.channels if n == name], int) for name in self._signals}
        self._own = {name: own for name, own in self._own.items() if len(own)}
        self._peers = peers

    def __len__(self) -> int:
        return len(self.channels)

    def width_of(self, stream: str) -> int:
        return self._peers.specs[stream].width

    def fits(self, measured: Measurement) -> bool:
        return bool(self.channels) and all(
            name in measured.traces and len(measured.signals[name].low) == self._peers.specs[name].width
            for name in self._own
        )

    def figure(self, measured: Measurement, figure: str) -> Array:
        """The field of `SignalSummary` with this name, for each joint."""
        return np.concatenate([getattr(measured.signals[name], figure)[own] for name, own in self._own.items()])

    def of_peers(self, figure: str) -> Array:
        """The same, with a row for each peer."""
        return np.array([self.figure(measured, figure) for measured in self.examples])

    def samples(self, measured: Measurement) -> Array:
        return self._matrix(measured, "samples")

    def profile(self, measured: Measurement) -> Array:
        return self._matrix(measured, "profile")

    @cached_property
    def examples(self) -> Sequence[Measurement]:
        return [measured for measured in self._peers.measurements if self.fits(measured)]

    @cached_property
    def profiles(self) -> Array:
        return np.array([self.profile(m) for m in self.examples]).reshape(-1, PROFILE_POINTS, len(self))

    def is_familiar(self, measured: Measurement) -> bool:
        """Whether it mostly moves joints that many peers move too, and not, say, the other arm."""
        travel = self.figure(measured, "travel") * self._uses(measured) * ~self.is_gripper
        return bool(travel[self.used_share >= _FAMILIAR_SHARE].sum() >= 0.6 * travel.sum())

    def _uses(self, measured: Measurement) -> Array:
        """Which joints it moves, and not by a mere tremor."""
        moves, travel, scale = (self.figure(measured, figure) for figure in ("moves", "travel", "scale"))
        return np.asarray(moves & (travel >= 0.99 * scale))

    @cached_property
    def _used_by(self) -> Array:
        return np.array([self._uses(measured) for measured in self.examples]).reshape(-1, len(self))

    @cached_property
    def scale(self) -> Array:
        """Each joint's usual travel when it is used, or a part of its neighbours' if it never is."""
        scales = zip(self.of_peers("scale").T, self._used_by.T, strict=True)
        return np.array([np.median(own[is_used] if is_used.sum() > 1 else own) for own, is_used in scales]).clip(1e-9)

    @cached_property
    def arm_scale(self) -> float:
        """How far a working joint typically travels."""
        is_arm = self.is_working & ~self.is_gripper
        return float(np.median(self.scale[is_arm])) if is_arm.any() else 0.0

    @cached_property
    def used_share(self) -> Array:
        return np.asarray(self._used_by.mean(axis=0))

    @cached_property
    def is_working(self) -> Array:
        return self.used_share > _WORKING_SHARE

    @property
    def is_used(self) -> Array:
        return self.used_share > _USED_SHARE

    @cached_property
    def is_gripper(self) -> Array:
        return np.concatenate(
            [(s.summaries[0].is_gripper | s.is_switch)[own] for n, own in self._own.items() for s in [self._signals[n]]]
        )

    @cached_property
    def is_rotation(self) -> Array:
        return np.concatenate([self._signals[name].is_rotation[own] for name, own in self._own.items()])

    def _matrix(self, measured: Measurement, part: str) -> Array:
        blocks = []
        for name, own in self._own.items():
            summary, trace = measured.signals[name], measured.traces[name]
            levels = getattr(trace, part)
            block = np.zeros((len(levels), len(summary.low)))
            block[:, trace.channels] = levels
            blocks.append(block[:, own] * (summary.travel[own] / TRACE_LEVELS) + summary.low[own])
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def states(peers: Peers) -> Joints:
    return Joints(peers, Role.STATE)


def commands(peers: Peers) -> Joints:
    return Joints(peers, Role.ACTION)


def poses(peers: Peers) -> Joints:
    """The states, or the commands where no state was recorded."""
    return peers.norm(states) if len(peers.norm(states)) else peers.norm(commands)
