"""Similar episodes: the catalog draws up a short list, and the gate's measurements put it in order."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np

from regrasp.gate.measurement import TRACE_LEVELS, Array, Measurement
from regrasp.gate.profile.channels import evenly_along
from regrasp.gate.storage import from_bytes
from regrasp.review.index import Index, ListedEpisode
from regrasp.review.tables import literal
from regrasp.store.views import quoted

MOST_SIMILAR = 48
_SHORT_LIST = 300
_WEIGHTS = {"embodiment": 1, "task": 1, "outcome": 0.2, "failure_mode": 0.2, "regime": 0.1, "scene": 0.1, "rig": 0.05}
_LENGTH_WEIGHT, _FINDING_WEIGHT, _MOTION_WEIGHT, _PICTURE_WEIGHT = 0.25, 0.1, 2.0, 3.0

Traits = tuple[dict[str, tuple[Array, Array]], dict[str, Array]]
"""By stream, the path and each channel's scale; by camera, the opening picture."""


def most_similar(index: Index, model: ListedEpisode, condition: str) -> list[str]:
    """The episode itself, then the nearest of those that meet `condition`."""
    own, facts = literal(model.id), model.facts
    terms = [
        f"{weight} * ({quoted(key)}::VARCHAR IS DISTINCT FROM {literal(str(facts[key]))})::INT"
        for key, weight in _WEIGHTS.items()
        if facts.get(key)
    ]
    shared = f"""SELECT episode FROM findings WHERE check_name IN
        (SELECT check_name FROM findings WHERE episode = {own} AND severity <> 'info')"""
    terms.append(f"{_FINDING_WEIGHT} * (id NOT IN ({shared}))::INT")
    terms.append(f"{_LENGTH_WEIGHT} * abs(ln((duration_s + 0.1) / {facts['duration_s'] + 0.1}))")
    listed = index.ask(
        f"""SELECT id, {" + ".join(terms)} AS distance FROM episodes WHERE ({condition}) AND id <> {own}
        ORDER BY distance, id LIMIT {_SHORT_LIST}""",
        "findings",
    )
    distances, traits = {row["id"]: row["distance"] for row in listed}, dict[str, Traits]()
    for row in index.snapshot.rows("measurements", episode=[model.id, *distances]):
        with suppress(TypeError, KeyError, ValueError):  # The table also holds other caches, and older versions.
            traits[row["episode"]] = _traits(row["measurement"])
    for episode in distances if model.id in traits else ():
        distances[episode] += _distance(traits[model.id], traits.get(episode, ({}, {})))
    return [model.id, *sorted(distances, key=distances.__getitem__)[: MOST_SIMILAR - 1]]


@lru_cache(maxsize=2 * _SHORT_LIST)
def _traits(packed: bytes) -> Traits:
    measured = from_bytes(packed)
    if not isinstance(measured, Measurement):
        raise TypeError
    pictures = {name: looks.opening for name in measured.cameras if (looks := measured.looks(name))}
    return dict(_paths(measured)), pictures


def _paths(measured: Measurement) -> Iterator[tuple[str, tuple[Array, Array]]]:
    for name, trace in measured.traces.items():
        summary, kept = measured.signals[name], trace.channels
        if len(kept):
            shares = evenly_along(trace.samples / TRACE_LEVELS)
            path = np.tile(summary.centre, (len(shares), 1))
            path[:, kept] = summary.low[kept] + shares * summary.travel[kept]
            is_used = summary.moves if summary.moves.any() else summary.travel > 0
            yield name, (path, np.where(is_used, summary.travel, np.nan))


def _distance(model: Traits, other: Traits) -> float:
    """Streams that the other lacks count as wholly unlike."""
    motions = [
        float(np.nanmean(np.nan_to_num(np.abs(path - other[0][name][0]), nan=np.inf) / scale).clip(0, 1))
        if name in other[0] and other[0][name][0].shape == path.shape
        else 1.0
        for name, (path, scale) in model[0].items()
    ]
    pictures = [
        float(np.abs(picture.astype(float) - other[1][name]).mean() / 255) if name in other[1] else 0.5
        for name, picture in model[1].items()
    ]
    return float(_MOTION_WEIGHT * np.mean(motions or [0]) + _PICTURE_WEIGHT * np.mean(pictures or [0]))
