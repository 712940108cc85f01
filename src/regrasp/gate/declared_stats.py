"""Comparing a dataset's normalisation statistics with its data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.gate.limits import Limits
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.finding import Finding, Severity
from regrasp.model.moments import QUANTILES, Moments
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

Array = NDArray[Any]
Ranks = dict[str, dict[str, Array]]

_REMEDY = "regrasp convert writes exact statistics."


def count_ranks(episode: Episode, declared: Mapping[str, Mapping[str, Any]], limits: Limits) -> Ranks:
    """Summed over all episodes, these counts tell whether a quantile is right, without pooling the values."""
    ranks: Ranks = {}
    for signal in episode.signals(Role.STATE, Role.ACTION):
        entry, width = declared.get(signal.spec.name, {}), signal.spec.width
        low, high = _figure(entry, "min", width), _figure(entry, "max", width)
        for name in QUANTILES:
            if (said := _figure(entry, name, width)) is not None and low is not None and high is not None:
                with np.errstate(invalid="ignore"):
                    slack = limits.stats_share * (high - low) + _rounding(said)
                    outside = (signal.matrix < said - slack).sum(axis=0), (signal.matrix > said + slack).sum(axis=0)
                ranks.setdefault(signal.spec.name, {})[name] = np.stack(outside)
    return ranks


def check_declared_stats(
    dataset: Dataset, moments: Mapping[str, Moments], ranks: Ranks, is_whole: bool, limits: Limits
) -> Iterator[Finding]:
    """`is_whole` says that every episode was read; statistics cannot be compared with a part."""
    if dataset.declared_stats is None:
        return
    unusable, wrong, quantiles = [], [], []
    for name, spec in dataset.streams.items():
        entry = dataset.declared_stats.get(name, {})
        if spec.is_camera:
            unusable += _unusable_for_camera(name, entry)
        elif spec.role in (Role.STATE, Role.ACTION) and name in moments:
            if problem := _unusable(spec, entry, moments[name]):
                unusable.append(problem)
            elif is_whole and (problem := _worst_moment(spec, entry, moments[name], limits)):
                wrong.append(problem)
            elif is_whole and (problem := _worst_quantile(spec, entry, moments[name], ranks.get(name, {}))):
                quantiles.append(problem)
    for check, opening, problems in (
        ("degenerate_stats", "the statistics cannot normalise", unusable),
        ("wrong_stats", "the statistics are not those of the data", wrong),
        (
            "wrong_quantiles",
            "the quantiles are not those of the pooled data (LeRobot averages each episode's)",
            quantiles,
        ),
    ):
        if problems:
            message = f"{opening}: {some_of(problems, 2)}"
            yield Finding(check, Severity.WARNING, message, evidence={"problems": problems}, remedy=_REMEDY)


def _figure(entry: Mapping[str, Any], name: str, width: int | None = None) -> Array | None:
    try:
        values = np.array(entry[name], np.float64).ravel()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return values if width in (None, len(values)) else None


def _rounding(values: Array) -> Array:
    return np.asarray(1e-4 * np.abs(values) + 1e-6)


def _unusable_for_camera(name: str, entry: Mapping[str, Any]) -> list[str]:
    mean, std, low, high = (_figure(entry, key) for key in ("mean", "std", "min", "max"))
    if mean is None or std is None:
        return [f"{name} has none"]
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        return [f"{name} has NaN"]
    is_flat = low is not None and high is not None and np.array_equal(low, high)
    return [f"{name} has a deviation of 0"] if not is_flat and (std < 1e-6).all() else []


def _unusable(spec: StreamSpec, entry: Mapping[str, Any], actual: Moments) -> str | None:
    if not entry:
        return f"{spec.name} has none"
    for key in ("mean", "std", "min", "max"):
        said = _figure(entry, key, spec.width)
        if said is None:
            return f"{spec.name} has no {key} for each of its {spec.width} channels"
        if not np.isfinite(said).all():
            return f"{spec.name} has a {key} of NaN or infinity"
        if key == "std" and (flat := np.flatnonzero((said <= 0) & (actual.std > 10 * _rounding(actual.mean)))).size:
            return f"{spec.name} has a std of 0 for {spec.channel_name(int(flat[0]))}, which varies"
    return None


def _worst_moment(spec: StreamSpec, entry: Mapping[str, Any], actual: Moments, limits: Limits) -> str | None:
    travel = np.where(actual.count > 0, actual.high - actual.low, np.inf)
    # LeRobot's float32 sums lose a deviation that is tiny beside the mean.
    slack = 50 * _rounding(actual.mean)
    worst, problem = 1.0, None
    for key, true, size in (
        ("mean", actual.mean, 2 * actual.std),
        ("std", actual.std, 2 * actual.std),
        ("min", actual.low, travel),
        ("max", actual.high, travel),
    ):
        said = _figure(entry, key, spec.width)
        assert said is not None
        with np.errstate(invalid="ignore"):
            excess = np.nan_to_num(np.abs(said - true) / (limits.stats_share * size + slack)) * (actual.count > 0)
        if excess.max() > worst:
            worst, channel = excess.max(), int(excess.argmax())
            problem = (
                f"{spec.name} has {key} {said[channel]:.4g} for {spec.channel_name(channel)}, truly {true[channel]:.4g}"
            )
    return problem


def _worst_quantile(
    spec: StreamSpec, entry: Mapping[str, Any], actual: Moments, ranks: Mapping[str, Array]
) -> str | None:
    worst, problem = 0.0, None
    count = np.maximum(actual.count, 1)
    for key, (below, above) in ranks.items():
        share = QUANTILES[key]
        for side, outside, allowed in (("above", below, share), ("below", above, 1 - share)):
            excess = (outside - 1) / count - allowed
            if excess.max() > worst:
                worst, channel = excess.max(), int(excess.argmax())
                said = np.ravel(entry[key])[channel]
                problem = (
                    f"{spec.name} has {key} {float(said):.4g} for {spec.channel_name(channel)}, "
                    f"well {side} {outside[channel] / count[channel]:.0%} of its values"
                )
    return problem
