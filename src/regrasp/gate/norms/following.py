"""Which command each joint follows, how closely and how late. Nothing is taken from names or units."""

from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array, at_places, smooth
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.joints import commands, states
from regrasp.gate.norms.lags import Lag, find_lag, typical_lag
from regrasp.gate.reference import Peers, Spread, thinned

_MOST_EPISODES = 32
_SHORTEST_S, _ENOUGH_FRAMES = 1.5, 40
_PAIRING_SMOOTH_S, _LAG_SMOOTH_S = 0.15, 0.03
_PAIRED, _TIGHT = 0.6, 0.85
_SAME_PLACE_BONUS = 0.03
_SAME_GAIN = 0.2
_USED_SHARE = 0.25
_DOUBTFUL_SHARE = 0.85


@dataclass(frozen=True, eq=False)
class Tracking:
    """One episode's paired joints, and what their commands call for once the lag is taken out.

    For a velocity command, both hold the change in a second instead of the position.
    """

    lag: Lag
    actual: Array
    expected: Array


class Following:
    """`state[i]` and `command[i]` number the joints of a pair. `usual` is `None` if no pair was found.

    Attributes:
        is_rate: The command is a velocity or a step, not a position.
        is_tight: The joint follows so closely that a change of calibration would show.
        is_assumed: The peers do not show this pair, but the streams match channel for channel elsewhere.
        tolerance: How far the joint usually is from what is expected.
    """

    def __init__(self, peers: Peers) -> None:
        self.states, self.commands = peers.norm(states), peers.norm(commands)
        self.usual: Lag | None = None
        self.spread_ms = 0.0
        self.state: Array = np.zeros(0, int)
        self.command: Array = np.zeros(0, int)
        usable = [measured for measured in self.states.examples if self.fits(measured) and not measured.zero_fills]
        usable = thinned(usable, _MOST_EPISODES)
        if not usable:
            return
        self._pair(usable)
        if not len(self.state):
            return
        self._gain: Array = self._sign / self.commands.scale[self.command] * self.scale
        self._offset: Array = np.zeros(len(self.state))
        self.is_assumed: Array = np.zeros(len(self.state), bool)
        self._calibrate([self.track(measured) for measured in usable])
        self._assume_the_rest()
        tracked = [self.track(measured) for measured in usable]
        self.usual, self.spread_ms = typical_lag([tracking.lag for tracking in tracked])
        errors = np.array([np.sqrt(np.mean((t.actual - t.expected) ** 2, axis=0)) for t in tracked])
        is_used = np.array([np.ptp(t.actual, axis=0) > _USED_SHARE * self.scale for t in tracked])
        in_use = (own[used] if used.sum() > 2 else own for own, used in zip(errors.T, is_used.T, strict=True))
        self.tolerance = np.array([np.quantile(own, 0.6, method="lower") for own in in_use])
        self.agreement = Spread.of(tracking.lag.agreement for tracking in tracked)

    @property
    def scale(self) -> Array:
        return np.asarray(self.states.scale[self.state])

    def fits(self, measured: Measurement) -> bool:
        is_long = measured.duration_s >= _SHORTEST_S / (3 if measured.frames >= _ENOUGH_FRAMES else 1)
        return is_long and self.states.fits(measured) and self.commands.fits(measured)

    @property
    def accounts_for_all_commands(self) -> bool:
        if self.usual is None:
            return False
        used = np.flatnonzero(self.commands.is_working & ~self.commands.is_gripper)
        return bool(len(used) and np.isin(used, self.command[self.is_tight & ~self.is_rate]).all())

    def is_followed(self, stream: str, channel: int) -> bool:
        """Whether it is either side of a tight pair."""
        sides = ((self.states, self.state), (self.commands, self.command)) if self.usual else ()
        return any(
            side.channels[joint] == (stream, channel) for side, joints in sides for joint in joints[self.is_tight]
        )

    def counted(self, travel: Array) -> Array:
        """The pairs that speak for an episode whose joints go so far: its arm's that move, else any that do."""
        is_used = (travel > _USED_SHARE * np.maximum(self.scale, self.states.arm_scale)) & ~self.is_assumed
        choices = (is_used & ~self.states.is_gripper[self.state], is_used, ~self.is_assumed)
        return next(choice for choice in choices if choice.any())

    def commanded_course(self, measured: Measurement, rows: slice) -> Array:
        """Where the commands in those rows lead each joint, up to a constant."""
        expected = self.commands.samples(measured)[rows, self.command] * self._gain + self._offset
        return np.where(self.is_rate, expected.cumsum(axis=0) / measured.trace_hz, expected)

    def commanded_travel(self, measured: Measurement, rows: slice) -> Array:
        course = self.commanded_course(measured, rows)
        return np.asarray(np.ptp(course, axis=0)) if len(course) else np.zeros(len(self.state))

    def track(self, measured: Measurement) -> Tracking:
        rate_hz = measured.trace_hz
        actual = self.states.samples(measured)[:, self.state]
        expected = self.commands.samples(measured)[:, self.command] * self._gain + self._offset
        moved = np.diff(actual, axis=0) * rate_hz
        asked = np.where(self.is_rate, expected[:-1], np.diff(expected, axis=0) * rate_hz)
        counts = self.counted(np.ptp(actual, axis=0))
        both = smooth(np.hstack([asked[:, counts], moved[:, counts]]), _LAG_SMOOTH_S * rate_hz)
        # Smoothing fades both sides out at the same rows, which would look like no lag.
        faded = min(int(np.ceil(2 * _LAG_SMOOTH_S * rate_hz)), len(both) // 8)
        both = both[faded : len(both) - faded]
        both /= np.linalg.norm(both, axis=0) + 1e-12
        # Joints that this episode hardly uses hold only noise.
        weights = (np.ptp(actual[:, counts], axis=0) / self.scale[counts]).clip(0.02, 1).astype(np.float32)
        lag = find_lag(both[:, : len(weights)] * weights, both[:, len(weights) :] * weights, rate_hz)
        # A joint that is reversed or swapped can mislead the search; the usual lag is then the better guess.
        is_doubtful = self.usual is not None and lag.agreement < _DOUBTFUL_SHARE * self.usual.agreement
        shift = (self.usual.ms if self.usual and is_doubtful else lag.ms) / 1000 * rate_hz
        rows = np.arange(max(int(np.ceil(shift)), 0), len(moved) + min(int(np.floor(shift)), 0))
        expected = at_places(expected, rows - shift)
        if self.is_rate.any():
            rates = smooth(np.hstack([moved[rows], expected]), _PAIRING_SMOOTH_S * rate_hz)
            return Tracking(
                lag,
                np.where(self.is_rate, rates[:, : len(self.state)], actual[rows]),
                np.where(self.is_rate, rates[:, len(self.state) :], expected),
            )
        return Tracking(lag, actual[rows], expected)

    def _pair(self, usable: list[Measurement]) -> None:
        found = np.array([self._correlations(measured) for measured in usable])
        is_known = ~np.isnan(found)
        ordered, known = np.sort(found, axis=0), is_known.sum(axis=0)
        typical = np.nan_to_num(np.take_along_axis(ordered, known[None] // 2, axis=0)[0]) * (
            known >= min(len(usable) / 4, 3)
        )
        is_rate, strength = np.abs(typical[1]) > np.abs(typical[0]), np.abs(typical).max(axis=0)
        is_same = np.equal.outer(*([channel for _, channel in side.channels] for side in (self.states, self.commands)))
        scores = strength + _SAME_PLACE_BONUS * is_same
        pairs = []
        while (best := np.unravel_index(scores.argmax(), scores.shape)) and scores[best] >= _PAIRED:
            pairs.append(best)
            scores[best[0]], scores[:, best[1]] = 0, 0
        self.state, self.command = np.array(sorted(pairs), int).reshape(-1, 2).T
        self.is_rate = is_rate[self.state, self.command]
        self.is_tight = strength[self.state, self.command] >= _TIGHT
        self._sign = np.sign(typical[self.is_rate.astype(int), self.state, self.command])

    def _correlations(self, measured: Measurement) -> Array:
        """Of each joint's speed with each command's change, and with the command itself; NaN for those at rest."""
        asked, sigma = self.commands.samples(measured), _PAIRING_SMOOTH_S * measured.trace_hz
        asked, actual = asked / self.commands.scale, self.states.samples(measured) / self.states.scale
        series = np.hstack([np.diff(actual, axis=0), np.diff(asked, axis=0), asked[:-1] - asked.mean(axis=0)])
        series = smooth(series - series.mean(axis=0), sigma)
        series /= np.linalg.norm(series, axis=0) + 1e-12
        moved, given = series[:, : actual.shape[1]], series[:, actual.shape[1] :]
        shifts = {round(seconds * measured.trace_hz) for seconds in (0, 0.1, 0.25)}
        at_shifts = np.array([moved[shift:].T @ given[: len(given) - shift] for shift in sorted(shifts)])
        best = np.take_along_axis(at_shifts, np.abs(at_shifts).argmax(axis=0)[None], axis=0)[0]
        is_used = np.outer(*((np.ptp(values, axis=0) > _USED_SHARE) for values in (actual, asked)))
        return np.where(is_used, np.stack(np.hsplit(best, 2)), np.nan)

    def _calibrate(self, tracked: list[Tracking]) -> None:
        gains = []
        for tracking in tracked:
            actual, expected = (v - v.mean(axis=0) for v in (tracking.actual, tracking.expected))
            is_used = np.ptp(expected, axis=0) > _USED_SHARE * self.scale
            gains.append(
                np.where(is_used, (actual * expected).sum(axis=0) / ((expected**2).sum(axis=0) + 1e-30), np.nan)
            )
        known = np.array(gains)
        gain = np.array([np.median(own[~np.isnan(own)]) if not np.isnan(own).all() else 1 for own in known.T])
        # A servo that falls a little short is still in its command's units.
        is_direct = ~self.is_rate & (np.abs(np.abs(self._gain * gain) - 1) < _SAME_GAIN)
        gain = np.where(is_direct, 1 / np.abs(self._gain), gain)
        self._gain = self._gain * gain
        self._offset = np.median([(t.actual - gain * t.expected).mean(axis=0) for t in tracked], axis=0)

    def _assume_the_rest(self) -> None:
        """A gripper that never responds, or a joint that few episodes use, still has its command."""
        pairs = zip(self.state.tolist(), self.command.tolist(), self._gain, self.is_rate, strict=True)
        matches: dict[tuple[str, str], list[bool]] = {}
        for state, command, gain, is_rate in pairs:
            (one, place), (other, other_place) = self.states.channels[state], self.commands.channels[command]
            matches.setdefault((one, other), []).append(
                place == other_place and not is_rate and abs(gain - 1) < _SAME_GAIN
            )
        alike = {one: other for (one, other), same in matches.items() if len(same) > 1 and np.mean(same) >= 0.75}
        for state, (name, place) in enumerate(self.states.channels):
            twin = (alike.get(name, ""), place)
            if state not in self.state and twin in self.commands.channels:
                command = self.commands.channels.index(twin)
                if command not in self.command and self.commands.width_of(twin[0]) == self.states.width_of(name):
                    self.state, self.command = np.append(self.state, state), np.append(self.command, command)
                    self._gain, self._offset = np.append(self._gain, 1), np.append(self._offset, 0)
                    self.is_rate, self.is_tight = np.append(self.is_rate, False), np.append(self.is_tight, False)
                    self.is_assumed = np.append(self.is_assumed, True)
