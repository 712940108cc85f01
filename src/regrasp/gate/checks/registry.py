"""The checks that judge each episode: ours, and those of installed packages.

Inside Regrasp, a check is a file in this package and a line in `CHECKS`. Those of other packages run after ours, and if
one raises, the command stops and names it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NoReturn, TypeGuard

from regrasp.gate.checks import (
    calibration,
    camera_lag,
    completeness,
    cut_off,
    following,
    mounting,
    outliers,
    pictures,
    ranges,
    recorder,
    sensors,
    spikes,
    stillness,
    timing,
    video,
)
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Figure, Guess, NotChecked
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity
from regrasp.model.plugins import load_plugins

RULES_VERSION = 10  # Raise it with any change to a verdict: stores are then judged again.

Outcome = Finding | NotChecked | Figure
Check = Callable[[Measurement, Reference, Limits], Iterable[Outcome]]
"""A pure function of one episode's measurement, what its peers show, and the limits."""


def _guessing(check: Check) -> Check:
    """For a check that knows only what the peers show, or which part a channel seems to play."""
    return lambda *given: (Guess.of(one) if isinstance(one, Finding) else one for one in check(*given))


# Where two checks report one fault in a joint, the earlier one's finding is kept.
CHECKS: tuple[Check, ...] = (
    completeness.check_completeness,
    ranges.check_finite,
    ranges.check_ranges,
    video.check_video,
    _guessing(recorder.check_recorder),
    _guessing(mounting.check_mounting),
    _guessing(pictures.check_pictures),
    timing.check_timing,
    timing.check_camera_sync,
    sensors.check_frozen_state,
    _guessing(following.check_frozen_actions),
    _guessing(following.check_following),
    _guessing(calibration.check_calibration),
    _guessing(sensors.check_joints),
    stillness.check_stillness,
    spikes.check_spikes,
    _guessing(camera_lag.check_camera_lag),
    _guessing(cut_off.check_cut_off),
    _guessing(outliers.check_outliers),
)


class _PeersNeededError(Exception):
    pass


class _WithheldPeers(Peers):
    """In place of the peers, for a check whose way of doing without them we cannot know."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise _PeersNeededError


def plugin_checks() -> dict[str, Check]:
    return load_plugins("regrasp.checks")


def run_checks(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Outcome]:
    """A plug-in that fails stops the gate, since its silence would count as a pass."""
    alone = Peers([measured], reference.specs, limits)
    for check in CHECKS:
        yield from _run(check, measured, reference, limits, alone)
    for name, check in plugin_checks().items():
        try:
            for outcome in _run(check, measured, reference, limits, _WithheldPeers()):
                if not isinstance(outcome, Outcome):
                    raise TypeError(f"{outcome!r} is no Finding, NotChecked or Figure")
                yield outcome
        except Exception as error:
            raise RegraspError(
                f"The plug-in {name} of regrasp.checks failed on episode {measured.id}: {error!r}. "
                "Mend or uninstall it."
            ) from error


def _run(check: Check, measured: Measurement, reference: Reference, limits: Limits, alone: Peers) -> Iterable[Outcome]:
    """An error is a fact only if the check finds it again with no other episode to look at. Else it is a guess."""
    outcomes = list(check(measured, reference, limits))
    if not any(map(_is_error, outcomes)):
        return outcomes
    facts = set()
    with suppress(_PeersNeededError):
        for again in filter(_is_error, check(measured, Reference(alone, alone, reference.specs), limits)):
            facts.add((again.check, again.stream))
    return [Guess.of(one) if _is_error(one) and (one.check, one.stream) not in facts else one for one in outcomes]


def _is_error(outcome: Outcome) -> TypeGuard[Finding]:
    return isinstance(outcome, Finding) and outcome.severity == Severity.ERROR
