"""The checks that judge each episode: ours, and those of installed packages."""

from collections.abc import Callable, Iterable, Iterator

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
    sensors,
    spikes,
    stillness,
    timing,
    video,
)
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding
from regrasp.model.plugins import load_plugins

RULES_VERSION = 2  # Raise it with any change to a verdict: stores are then judged again.

Outcome = Finding | NotChecked | Figure
Check = Callable[[Measurement, Reference, Limits], Iterable[Outcome]]
"""A pure function of one episode's measurement, what its peers show, and the limits."""

# Where two checks report one fault in a joint, the earlier one's finding is kept.
CHECKS: tuple[Check, ...] = (
    completeness.check_completeness,
    ranges.check_finite,
    ranges.check_ranges,
    video.check_video,
    mounting.check_mounting,
    pictures.check_pictures,
    timing.check_timing,
    timing.check_camera_sync,
    sensors.check_frozen_state,
    following.check_following,
    calibration.check_calibration,
    sensors.check_joints,
    stillness.check_stillness,
    spikes.check_spikes,
    camera_lag.check_camera_lag,
    cut_off.check_cut_off,
    outliers.check_outliers,
)


def plugin_checks() -> dict[str, Check]:
    return load_plugins("regrasp.checks")


def run_checks(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Outcome]:
    """A plug-in that fails stops the gate, since its silence would count as a pass."""
    for check in CHECKS:
        yield from check(measured, reference, limits)
    for name, check in plugin_checks().items():
        try:
            for outcome in check(measured, reference, limits):
                if not isinstance(outcome, Outcome):
                    raise TypeError(f"{outcome!r} is no Finding, NotChecked or Figure")
                yield outcome
        except Exception as error:
            raise RegraspError(
                f"The plug-in {name} of regrasp.checks failed on episode {measured.id}: {error!r}. "
                "Mend or uninstall it."
            ) from error
