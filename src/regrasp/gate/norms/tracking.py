"""How closely and how late the joints usually follow their commands. All sizes are in each joint's `scale`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regrasp.align.series import Array, at_places, smooth
from regrasp.gate import constants as const
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.lags import Lag, find_lag, typical_lag
from regrasp.gate.profile.channels import can_be_tracked, channels_of
from regrasp.gate.reference import Peers, thinned
from regrasp.gate.score import Spread, typical


@dataclass(frozen=True, eq=False)
class Tracking:
    """One episode's paired joints, and what their commands call for once the lag is taken out.

    For a velocity command, both hold the change in a second instead of the position. `counts` has the pairs that
    speak for the episode: its arm's that move, else any that do.
    """

    lag: Lag
    shift_ms: float
    actual: Array
    expected: Array
    counts: Array

    @property
    def misfit(self) -> float:
        """The logarithm of the error that lasts through much of the episode, in its middling joint."""
        apart = np.sort(np.abs(self.actual - self.expected)[:, self.counts], axis=0)
        return float(np.log(np.median(apart[int(const.USUAL_QUANTILE * len(apart))]) + const.VISIBLE_SHARE))

    @property
    def errors(self) -> Array:
        """A stall holds one moment's error for as long as it lasts, and says nothing more about the commands."""
        apart = self.actual - self.expected
        return np.asarray(np.sqrt(np.mean(apart[np.append(True, np.diff(apart, axis=0).any(axis=1))] ** 2, axis=0)))


class Following:
    """`usual` is `None` if no joint follows a command. The spreads of errors and disagreement are of logarithms.

    With `is_echo`, the joints' own measured velocities stand in for commands.
    """

    def __init__(self, peers: Peers, is_echo: bool = False) -> None:
        self._peers, self.channels, self.is_echo = peers, channels_of(peers), is_echo
        self.pairs = pairs = self.channels.echoes if is_echo else self.channels.pairs
        self.usual: Lag | None = None
        if not len(pairs):
            return
        self.gain, self._offset = pairs.sign, np.zeros(len(pairs))
        usable = [m for m in peers.measurements if can_be_tracked(m) and not m.zero_fills]
        examples = thinned(usable, const.FITTED_EPISODES)
        self._reach_s = const.LAG_REACH_S
        if (usual := self._learn_lags(examples)).ms > const.SLOWEST_SERVO_MS:  # An episode may be later still.
            self._reach_s += usual.ms / 1000
            self._learn_lags(examples)
        first = [self._aligned(measured, *found) for measured, found in self._lags.items()]
        is_used = np.array([np.ptp(own.expected, axis=0) > const.USED_SHARE for own in first])
        # A joint at rest gives a slope of noise over noise.
        slopes, correlations = np.array([fit_line(own.actual, own.expected) for own in first]).swapaxes(0, 1)
        self.correlation = typical(correlations, is_used)
        gain = typical(slopes, is_used | ~is_used.any(axis=0))
        is_known = is_used.sum(axis=0) >= const.FEWEST_IN_A_GROUP
        is_used |= ~is_known
        gain = np.where(gain == 0, 1, gain)
        offset = Spread.of((own.actual - gain * own.expected).mean(axis=0) for own in first).median
        self.gain, self._offset = (self.gain * gain).astype(np.float32), offset.astype(np.float32)
        errors = np.array([self.track(measured).errors for measured in examples])
        self.tolerance = np.maximum(typical(errors, is_used), const.TREMOR_SHARE / 2)
        # An episode that leaves a joint at rest says nothing of how it follows.
        spread = Spread.of(np.log(np.where(is_used, errors.clip(const.TREMOR_SHARE / 2), self.tolerance)))
        self.errors = replace(spread, median=np.where(is_known, spread.median, np.inf))
        self.misfits = Spread.of(self.track(measured).misfit for measured in examples)
        self.disagreement = Spread.of(disagreement(lag) for lag, _ in self._lags.values())

    def _learn_lags(self, examples: Sequence[Measurement]) -> Lag:
        self._lags = {measured: self._lag(measured) for measured in examples}
        self.usual, self.lags_ms = typical_lag([lag for lag, _ in self._lags.values()])
        return self.usual

    def track(self, measured: Measurement) -> Tracking:
        return self._peers.view(_track, measured, self)

    def commanded(self, measured: Measurement, start_s: float, end_s: float) -> Array:
        """Where the commands of that time lead each joint; for velocities, up to a constant."""
        # Commands run ahead, so the end of a true rest already holds the next motion's.
        assert self.usual is not None
        ahead_s = max(self.usual.ms, self.track(measured).shift_ms, 0) / 1000 + const.SERVO_LAGS_S[1]
        expected = self._expected(measured)[measured.rows_between(start_s, end_s - ahead_s)]
        is_live = np.diff(expected, axis=0).any()  # If every command stands still, the whole recording does.
        return np.where(self.pairs.is_rate, expected.cumsum(axis=0) / measured.trace_hz * is_live, expected)

    def is_obeyed(self, measured: Measurement, apart_from: slice) -> bool:
        """Whether most joints follow in the other rows. If not, the commands say nothing of what they should do."""
        misfits = self.misfits_beside(measured, apart_from)
        return bool(np.median(misfits[self.track(measured).counts]) < const.FOREIGN_ERRORS)

    def misfits_beside(self, measured: Measurement, rows: slice) -> Array:
        """Each joint's mean error in the other rows, over its `tolerance`; 0 if too few are left to tell."""
        tracking = self.track(measured)
        apart = np.delete(np.abs(tracking.actual - tracking.expected), rows, axis=0)
        if len(apart) < const.USED_SHARE * len(tracking.actual):
            return np.zeros(len(self.pairs))
        return np.asarray(apart.mean(axis=0) / self.tolerance)

    def keeps_track(self, measured: Measurement, joint: int, at_s: float) -> bool:
        """Whether a joint's step at that time leaves it as near its command as it was. A loose joint may swing."""
        if not (pairs := np.flatnonzero(self.pairs.state == joint)).size:
            return False
        actual, rate_hz = self.channels.samples(measured)[:, joint], measured.trace_hz
        told = np.arange(len(actual)) - self.track(measured).shift_ms / 1000 * rate_hz
        asked, is_rate = at_places(self._expected(measured), told)[:, pairs[0]], self.pairs.is_rate[pairs[0]]
        apart = actual - (asked.cumsum() / rate_hz if is_rate else asked)
        row = int(np.searchsorted(measured.times_s, at_s - 1e-6).clip(1, len(actual) - 1))
        # A sum of speeds soon drifts, and a slow joint may trail for a while by as much as it jumped.
        reaches = [const.PASSING_ROWS] if is_rate else [math.ceil(const.LAG_REACH_S * rate_hz), len(actual)]
        left = np.array([np.median(apart[row:][:reach]) - np.median(apart[:row][-reach:]) for reach in reaches])
        step, slack = actual[row] - actual[row - 1], const.FOREIGN_ERRORS * self.tolerance[pairs[0]] * ~is_rate
        return bool((left * np.sign(step)).max() < max(abs(step) / 2, slack))

    def departure(self, measured: Measurement, start: int, stop: int) -> Array:
        """How far each joint has drawn away from the commands of these rows by their end, other than by one leap."""
        shift = round(self.track(measured).shift_ms / 1000 * measured.trace_hz)
        actual = self.channels.samples(measured)[max(start + shift, 0) : max(stop + shift, 0) + 1, self.pairs.state]
        if len(actual) <= const.PASSING_ROWS:
            return np.zeros(len(self.pairs))
        apart = np.abs(actual - self._expected(measured)[start])
        # A joint may swing past a waypoint, but then comes back and stays.
        late = np.median(apart[len(apart) // 2 :], axis=0)
        far = np.maximum(late, apart[-const.PASSING_ROWS :].min(axis=0))
        return np.asarray(far - apart[: len(apart) // 2].min(axis=0) - np.diff(apart, axis=0).max(axis=0).clip(0))

    def least_asked(self, measured: Measurement, least: float = const.NOTABLE_SHARE) -> Array:
        """How far a command must go before a joint that stays put has failed to follow it."""
        size = (self.channels.yardstick(measured) / self.channels.scale)[self.pairs.state]
        return np.asarray(np.maximum(least * size, const.STANDS_OUT * self.tolerance * ~self.pairs.is_rate))

    def _actual(self, measured: Measurement) -> Array:
        """For a soft servo, where it is heading."""
        actual, ease_s = self.channels.samples(measured)[:, self.pairs.state], self.pairs.ease_s
        if not ease_s.any():
            return actual
        return np.asarray(
            actual + ease_s * measured.trace_hz * np.diff(actual, axis=0, append=actual[-1:] * 2 - actual[-2:-1])
        )

    def _expected(self, measured: Measurement) -> Array:
        return np.asarray(self.channels.samples(measured)[:, self.pairs.command] * self.gain + self._offset)

    def _lag(self, measured: Measurement) -> tuple[Lag, Array]:
        pairs, rate_hz, samples = self.pairs, measured.trace_hz, self.channels.samples(measured)
        actual, asked = self._actual(measured), samples[:, pairs.command] * pairs.sign
        travel = np.ptp(actual, axis=0)
        is_used = travel > const.USED_SHARE
        is_arm = is_used & ~self.channels.is_gripper[pairs.state]
        # A rotation may be spelt with the other sign than its command.
        choices = (is_arm & ~self.channels.is_rotation[pairs.state], is_arm, is_used, np.ones(len(pairs), bool))
        counts = next(choice for choice in choices if choice.any())
        speeds = np.where(pairs.is_rate, asked[:-1], np.diff(asked, axis=0)), np.diff(actual, axis=0)
        both = smooth(np.hstack([own[:, counts] for own in speeds]), const.LAG_SMOOTH_S * rate_hz)
        # Smoothing fades both sides out at the same rows, which would look like no lag.
        faded = min(int(np.ceil(2 * const.LAG_SMOOTH_S * rate_hz)), len(both) // 8)
        both = both[faded : len(both) - faded]
        both *= np.tile(travel[counts].clip(const.TREMOR_SHARE, 1), 2) / (np.linalg.norm(both, axis=0) + 1e-12)
        return find_lag(both[:, : counts.sum()], both[:, counts.sum() :], rate_hz, self._reach_s), counts

    def _aligned(self, measured: Measurement, lag: Lag, counts: Array) -> Tracking:
        assert self.usual is not None
        rate_hz, actual = measured.trace_hz, self._actual(measured)
        # A joint that is reversed or swapped can mislead the search; the usual lag is then the better guess.
        is_sure = lag.agreement > const.TIGHT_CORRELATION * self.usual.agreement
        shift = np.clip((lag if is_sure else self.usual).ms / 1000 * rate_hz, -len(actual) / 3, len(actual) / 3)
        rows = np.arange(max(int(np.ceil(shift)), 0), len(actual) - 1 + min(int(np.floor(shift)), 0))
        expected, moved = at_places(self._expected(measured), rows - shift), (actual[rows + 1] - actual[rows]) * rate_hz
        actual = actual[rows]
        if (is_rate := self.pairs.is_rate).any():
            for own, speeds in ((actual, moved), (expected, expected)):
                mean = speeds[:, is_rate].mean(axis=0)
                own[:, is_rate] = smooth(speeds[:, is_rate] - mean, const.PAIRING_SMOOTH_S * rate_hz) + mean
        return Tracking(lag, float(shift * 1000 / rate_hz), actual, expected, counts)


def _track(measured: Measurement, _: Peers, following: Following) -> Tracking:
    return following._aligned(measured, *(following._lags.get(measured) or following._lag(measured)))


def following_of(measured: Measurement, peers: Peers, is_echo: bool = False) -> Following | None:
    """`None` unless the episode's joints can be compared with their commands."""
    following = peers.robot.norm(Following, True) if is_echo else peers.robot.norm(Following)
    return following if following.usual and can_be_tracked(measured) else None


def disagreement(lag: Lag) -> float:
    return float(np.log(max(1 - lag.agreement, 0) + const.TREMOR_SHARE))


def fit_line(actual: Array, expected: Array) -> tuple[Array, Array]:
    """For each column, the slope of `actual` over `expected`, and their correlation."""
    one, other = (own - own.mean(axis=0, dtype=np.float64) for own in (actual, expected))
    product, squares = (one * other).sum(axis=0), (other**2).sum(axis=0) + 1e-30
    return product / squares, product / np.sqrt(squares * (one**2).sum(axis=0) + 1e-300)
