"""Comparing a dataset's normalisation statistics with its data."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.finding import Finding, Severity
from regrasp.model.moments import QUANTILES, Moments
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import plain_number, some_of

Statistics = Mapping[str, Array | None]
"""One stream's declared statistics by name, each flattened. `None` stands for one that is not numbers."""
Ranks = dict[str, dict[str, Array]]

_REMEDY = "Training scales the values by these figures. regrasp convert writes a copy that has the right ones."
_QUANTILES_REMEDY = (
    "This is common, because LeRobot averages the percentiles of single episodes. It matters only to policies that "
    "scale their values by percentiles, such as pi0.5. regrasp convert writes a copy that has the right ones."
)


def declared_quantiles(dataset: Dataset) -> dict[str, Statistics]:
    """The statistics of each stream that declares quantiles, which `count_ranks` needs in the workers."""
    names = (name for name, own in (dataset.declared_stats or {}).items() if "q01" in own or "q99" in own)
    return {name: _statistics(dataset, name) for name in names}


def count_ranks(episode: Episode, statistics: Mapping[str, Statistics], limits: Limits) -> Ranks:
    """Summed over all episodes, these counts tell whether a quantile is right, without pooling the values."""
    ranks: Ranks = {}
    for signal in episode.signals(Role.STATE, Role.ACTION):
        entry, width = statistics.get(signal.spec.name, {}), signal.spec.width
        low, high = _figure(entry, "min", width), _figure(entry, "max", width)
        if low is None or high is None:
            continue
        matrix = np.asfortranarray(signal.matrix)  # Sums down a column are then several times quicker.
        for name in QUANTILES:
            if (declared := _figure(entry, name, width)) is not None:
                with np.errstate(invalid="ignore"):
                    slack = limits.stats_share * (high - low) + _rounding(declared)
                    outside = (matrix < declared - slack).sum(axis=0), (matrix > declared + slack).sum(axis=0)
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
        entry = _statistics(dataset, name)
        if spec.is_camera:
            unusable += _unusable_for_camera(name, entry)
        elif spec.role in (Role.STATE, Role.ACTION) and name in moments:
            if problem := _unusable(spec, entry, moments[name]):
                unusable.append(problem)
            elif is_whole and (problem := _worst_moment(spec, entry, moments[name], limits)):
                wrong.append(problem)
            elif is_whole and (problem := _worst_quantile(spec, entry, moments[name], ranks.get(name, {}))):
                quantiles.append(problem)
    for check, opening, problems, remedy in (
        ("degenerate_stats", "the statistics in meta/ are missing or unusable", unusable, _REMEDY),
        ("wrong_stats", "the statistics in meta/ do not fit the data", wrong, _REMEDY),
        ("wrong_quantiles", "the percentiles in meta/ do not fit the data", quantiles, _QUANTILES_REMEDY),
    ):
        if problems:
            message = f"{opening}: {problems[0] if problems is quantiles else some_of(problems, 2)}"
            yield Finding(check, Severity.WARNING, message, evidence={"problems": problems}, remedy=remedy)


def _statistics(dataset: Dataset, stream: str) -> Statistics:
    declared = (dataset.declared_stats or {}).get(stream, {})
    statistics: dict[str, Array | None] = dict.fromkeys(declared)
    for name, values in declared.items():
        with suppress(TypeError, ValueError, OverflowError):
            statistics[name] = np.array(values, np.float64).ravel()
    return statistics


def _figure(entry: Statistics, name: str, width: int) -> Array | None:
    values = entry.get(name)
    return values if values is not None and len(values) == width else None


def _rounding(values: Array) -> Array:
    return np.asarray(1e-4 * np.abs(values) + 1e-6)


def _unusable_for_camera(name: str, entry: Statistics) -> list[str]:
    mean, std, low, high = map(entry.get, ("mean", "std", "min", "max"))
    if mean is None or std is None:
        return [f"{name} has none"]
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        return [f"{name} has NaN"]
    is_flat = low is not None and high is not None and np.array_equal(low, high)
    return [f"{name} has a deviation of 0"] if not is_flat and (std < 1e-6).all() else []


def _unusable(spec: StreamSpec, entry: Statistics, actual: Moments) -> str | None:
    if not entry:
        return f"{spec.name} has none"
    for key in ("mean", "std", "min", "max"):
        declared = _figure(entry, key, spec.width)
        if declared is None:
            return f"{spec.name} has no {key} for each of its {spec.width} channels"
        if not np.isfinite(declared).all():
            return f"{spec.name} has a {key} of NaN or infinity"
        if key == "std" and (flat := np.flatnonzero((declared <= 0) & (actual.std > 10 * _rounding(actual.mean)))).size:
            return f"{spec.name} has a std of 0 for {spec.channel_name(int(flat[0]))}, which varies"
    return None


def _worst_moment(spec: StreamSpec, entry: Statistics, actual: Moments, limits: Limits) -> str | None:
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
        declared = _figure(entry, key, spec.width)
        assert declared is not None
        with np.errstate(invalid="ignore"):
            excess = np.nan_to_num(np.abs(declared - true) / (limits.stats_share * size + slack)) * (actual.count > 0)
        if excess.max() > worst:
            worst, channel = excess.max(), int(excess.argmax())
            problem = (
                f"{spec.name} has {key} {plain_number(declared[channel])} for {spec.channel_name(channel)}, "
                f"where the data has {plain_number(true[channel])}"
            )
    return problem


def _worst_quantile(spec: StreamSpec, entry: Statistics, actual: Moments, ranks: Mapping[str, Array]) -> str | None:
    worst, problem = 0.0, None
    count = np.maximum(actual.count, 1)
    for key, (below, above) in ranks.items():
        share = QUANTILES[key]
        for side, outside, allowed in (("below", below, share), ("above", above, 1 - share)):
            excess = (outside - 1) / count - allowed
            if excess.max() > worst:
                worst, channel = excess.max(), int(excess.argmax())
                declared = np.asarray(entry[key])[channel]
                name = spec.channel_name(channel) + f" in {spec.name}" * bool(spec.channels)
                problem = (
                    f"{allowed:.0%} of the values of {name} should lie {side} "
                    f"{plain_number(float(declared))}, but {outside[channel] / count[channel]:.0%} do"
                )
    return problem
