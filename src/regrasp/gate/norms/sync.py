"""How a camera's pictures move with the joints, learnt from the peers by canonical correlation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array, at_places, smooth
from regrasp.gate import constants as const
from regrasp.gate.measure.flow import expand_flow, flipped_flow, picture_change
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.lags import Lag, find_lag, typical_lag
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Peers, Reference, thinned
from regrasp.gate.score import Spread

Projection = tuple[Array, Array]


@dataclass(frozen=True)
class _Example:
    id: str
    joints: Array
    cells: Array
    rate_hz: float

    def products(self, lag_ms: float) -> Array:
        shifted = at_places(self.joints, np.arange(len(self.joints)) - lag_ms / 1000 * self.rate_hz)
        both = np.hstack([shifted, self.cells])
        return np.asarray(both.T @ both, np.float64)


class Sync:
    """`usual` is `None` where the pictures do not follow the joints well enough to tell.

    An episode is always scored by a fit that left it out. `foreign` is the agreement of mismatched pairs.
    `is_lively` says that the pictures move, and `is_unrelated` that many episodes match no better than such pairs.
    """

    def __init__(self, peers: Peers, camera: str) -> None:
        self.channels, self._camera = channels_of(peers), camera
        self.usual: Lag | None = None
        self.is_lively = self.is_unrelated = False
        self._known: dict[str, Lag] = {}
        self._latest: dict[str, Lag] = {}
        usable = [m for m in peers.measurements if self._has_pictures(m, camera)]
        usable = thinned(usable, const.FITTED_EPISODES)
        if len(usable) < const.SYNC_FOLDS or not len(self.channels.body):
            return
        flows = [own.flow for m in usable if (own := m.pictures(camera)) and own.flow is not None]
        if (
            np.median([np.quantile(picture_change(flow[::4]), const.MOST_SHARE) for flow in flows])
            < const.FAINT_CHANGE_LEVELS
        ):
            return
        self.is_lively, examples = True, self._scaled_examples(usable)
        self.rows = sum(len(example.joints) for example in examples)
        lags = self._fit(examples, [_first_guess(examples)] * len(examples))
        for _ in range(2):  # Each episode at its own lag, and without those that do not fit.
            usual, _ = typical_lag(lags)
            least = const.SETTLED_SHARE * usual.agreement
            lags = self._fit(examples, [lag.ms if lag.agreement > least else None for lag in lags])
        self._known = {example.id: lag for example, lag in zip(examples, lags, strict=True)}
        usual, self.lags_ms = typical_lag(lags)
        self.agreements = Spread.of(lag.agreement for lag in lags)
        pairs = zip(examples, [*examples[1:], examples[0]], strict=True)
        self.foreign = float(np.median([self._lag(a.id, a.joints, b.cells, a.rate_hz).agreement for a, b in pairs]))
        least = max(2 * self.foreign, const.NOTABLE_SHARE) if len(lags) >= const.SETUP_EPISODES else 1
        if usual.agreement >= min(least, const.SYNC_AGREEMENT) and self.lags_ms.sigma <= const.SYNC_SPREAD_MS:
            self.usual = usual
        elif len(lags) >= const.SETUP_EPISODES and self.rows >= const.UNRELATED_ROWS:
            # A faint but true match still peaks at one lag. A match by chance peaks anywhere.
            is_chance = usual.agreement < least and self.lags_ms.sigma > const.STANDS_OUT * const.SYNC_SPREAD_MS
            self.is_unrelated = is_chance and self.agreements.values.max() < max(least, const.SYNC_AGREEMENT)

    def lag(self, measured: Measurement, camera: str | None = None, flip: tuple[int, int] = (1, 1)) -> Lag | None:
        """With `camera`, as if that camera's pictures were this one's, and flipped by the steps in `flip`."""
        if self.usual is None:
            return None
        if camera is None and (known := self._known.get(measured.id) or self._latest.get(measured.id)):
            return known
        if not self._has_pictures(measured, camera or self._camera):
            return None
        example = self._scaled(measured, *self._features(measured, camera or self._camera, flip))
        lag = self._lag(example.id, example.joints, example.cells, example.rate_hz)
        if camera is None:  # Several checks ask in turn.
            self._latest = {measured.id: lag}
        return lag

    def gain_if_reversed(self, measured: Measurement, joint: int) -> float | None:
        """How much better the pictures agree with the joints once this one of the `body` is turned the other way."""
        if (own := self.lag(measured)) is None or self.rows < const.FOREIGN_ROWS:
            return None
        example = self._scaled(measured, *self._features(measured, self._camera))
        example.joints[:, joint] *= -1
        return self._lag(example.id, example.joints, example.cells, example.rate_hz).agreement - own.agreement

    def _has_pictures(self, measured: Measurement, camera: str) -> bool:
        pictures = measured.pictures(camera)
        flow = pictures.flow if pictures else None
        return flow is not None and len(flow) >= const.SYNC_S * measured.trace_hz

    def _features(self, measured: Measurement, camera: str, flip: tuple[int, int] = (1, 1)) -> tuple[Array, Array]:
        pictures = measured.cameras[camera].pictures
        assert pictures is not None and pictures.flow is not None
        speeds = np.diff(self.channels.path(measured)[: len(pictures.flow) + 1], axis=0).clip(-1, 1)
        both = np.hstack([speeds, np.abs(speeds), expand_flow(flipped_flow(pictures.flow, *flip))]).astype(np.float32)
        narrow, wide = (seconds * measured.trace_hz for seconds in const.SYNC_BAND_S)
        passed = smooth(both - both.mean(axis=0), narrow, without=max(wide, 2.0))
        # The filter rings at the ends, alike in both, which would look like agreement at no lag.
        ramp = (np.arange(len(both)) / max(2 * wide, 1)).clip(0, 1).astype(np.float32)
        passed *= np.minimum(ramp, ramp[::-1])[:, None]
        return passed[:, : 2 * speeds.shape[1]], passed[:, 2 * speeds.shape[1] :]

    def _scaled_examples(self, usable: list[Measurement]) -> list[_Example]:
        raw, samples = [], 0
        for measured in usable:
            if samples < const.SYNC_ROWS:
                raw.append((measured, *self._features(measured, self._camera)))
                samples += len(raw[-1][1])
        joints = np.quantile([entry[1].std(axis=0) for entry in raw], const.USUAL_QUANTILE, axis=0)
        cells = np.quantile([entry[2].std(axis=0) for entry in raw], const.USUAL_QUANTILE, axis=0).reshape(3, -1)
        self._scales = [
            (3 * np.maximum(sigma, 0.2 * np.quantile(sigma, 0.75, axis=-1, keepdims=True)).ravel() + 1e-6).astype("f4")
            for sigma in (joints, cells)
        ]
        return [self._scaled(*entry) for entry in raw]

    def _scaled(self, measured: Measurement, joints: Array, cells: Array) -> _Example:
        joints, cells = np.tanh(joints / self._scales[0]), np.tanh(cells / self._scales[1])
        return _Example(measured.id, joints, cells, measured.trace_hz)

    def _fit(self, examples: list[_Example], lags_ms: Sequence[float | None]) -> list[Lag]:
        self._folds = {example.id: number % const.SYNC_FOLDS for number, example in enumerate(examples)}
        width = examples[0].joints.shape[1]
        sums = np.zeros((const.SYNC_FOLDS, *[width + examples[0].cells.shape[1]] * 2))
        for example, lag_ms in zip(examples, lags_ms, strict=True):
            if lag_ms is not None:
                sums[self._folds[example.id]] += example.products(lag_ms)
        self._projections = [_canonical(sums.sum(axis=0) - own, width) for own in sums]
        return [self._lag(e.id, e.joints, e.cells, e.rate_hz) for e in examples]

    def _lag(self, episode: str, joints: Array, cells: Array, rate_hz: float) -> Lag:
        for_joints, for_cells = self._projections[self._folds.get(episode, 0)]
        length = min(len(joints), len(cells))
        return find_lag(joints[:length] @ for_joints, cells[:length] @ for_cells, rate_hz)


def sync_of(reference: Reference, camera: str) -> Sync:
    """The same task moves the same parts of the picture, but more episodes make a better fit."""
    if len(reference.task.measurements) >= 4 * const.SYNC_FOLDS and reference.task.norm(Sync, camera).usual:
        return reference.task.norm(Sync, camera)
    return reference.robot.norm(Sync, camera)


def _whitener(products: Array) -> Array:
    ridge = const.SYNC_RIDGE * max(float(np.trace(products)) / len(products), 1e-9)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(products + ridge * np.eye(len(products)))))


def _canonical(products: Array, width: int) -> Projection:
    joints, cells = _whitener(products[:width, :width]), _whitener(products[width:, width:])
    left, strength, right = np.linalg.svd(joints @ products[:width, width:] @ cells.T, full_matrices=False)
    kept = strength[: const.SYNC_COMPONENTS].clip(0, 0.95)
    weights = np.sqrt(kept / (1 - kept**2))
    left, right = left[:, : len(kept)], right[: len(kept)]
    return (joints.T @ left * weights).astype(np.float32), (cells.T @ right.T * weights).astype(np.float32)


def _first_guess(examples: list[_Example]) -> float:
    """The lag at which the joints explain most of the pictures."""
    rate_hz = float(np.median([example.rate_hz for example in examples]))
    reach, step = round(const.LAG_REACH_S * rate_hz), max(round(rate_hz / 15), 1)
    joints, cells = (np.vstack([getattr(e, part) for e in examples])[:8000] for part in ("joints", "cells"))
    joints, cells = (part @ _whitener(part.T @ part).T.astype(np.float32) for part in (joints, cells))
    shifts = range(-(reach // step) * step, reach + 1, step)
    best = max(shifts, key=lambda shift: float(np.sum((np.roll(joints, shift, axis=0).T @ cells) ** 2)))
    return best * 1000 / rate_hz
