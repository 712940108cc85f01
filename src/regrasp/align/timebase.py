"""Putting the clocks of several devices on one time base."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.align.interpolate import Nanoseconds
from regrasp.model.episode import Episode
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import NS_PER_S, Clock, Role
from regrasp.model.wording import some_of

# A message is logged after it is stamped, and soon. Outside this, the stamp is from another clock.
_SHARED_OFFSET_S = (-0.005, 0.5)
_MOST_SHARED_DRIFT_S = 0.02
_MOST_DELAY_S = 0.25
_FEWEST_FOR_DRIFT = 20
_WINDOWS = 10
_GAP_PERIODS, _GAP_S = 10, 1.0


@dataclass(frozen=True)
class ClockFit:
    """`log = header + offset + drift * (header - origin)`, for the messages that were delayed least.

    So the offset includes the shortest delay, which no timestamps can tell from a difference between clocks.
    """

    origin_ns: int
    offset_ns: int
    drift: float
    delay_s: float

    def apply(self, header_ns: Nanoseconds) -> Nanoseconds:
        drifted_ns = np.rint(self.drift * (header_ns - self.origin_ns)).astype(np.int64)
        return np.asarray(header_ns + self.offset_ns + drifted_ns)


@dataclass(frozen=True, eq=False)
class TimeBase:
    """Absolute times for each topic. `fits` has the device clocks that were moved."""

    authority: str
    times_ns: Mapping[str, Nanoseconds]
    clocks: Mapping[str, Clock]
    fits: Mapping[str, Mapping[str, float]]
    findings: Sequence[Finding]


def fit_clock(header_ns: Nanoseconds, log_ns: Nanoseconds) -> ClockFit | None:
    """`None` if the stamps are missing, stand still, or jump against the log."""
    if not header_ns.all() or (len(header_ns) > 2 and 2 * len(np.unique(header_ns)) <= len(header_ns)):
        return None
    first_ns = int(log_ns[0]) - int(header_ns[0])
    elapsed, apart = (header_ns - header_ns[0]).astype(np.float64), (log_ns - header_ns - first_ns).astype(np.float64)
    drift = 0.0
    if len(elapsed) >= _FEWEST_FOR_DRIFT:
        windows = np.array_split(np.arange(len(elapsed)), _WINDOWS)
        for _ in range(2):  # The first pass takes out enough drift for the second to find the true minima.
            level = apart - drift * elapsed
            best = np.array([window[level[window].argmin()] for window in windows])
            one, other = np.triu_indices(_WINDOWS, 1)
            spans, rises = (values[best[other]] - values[best[one]] for values in (elapsed, apart))
            drift = float(np.median(rises[spans > 0] / spans[spans > 0])) if np.any(spans > 0) else 0.0
    level = apart - drift * elapsed
    floor = float(np.quantile(level, 0.01, method="lower"))
    if (
        not -0.99 < drift < 100
        or np.quantile(level, 0.9) - floor > _MOST_DELAY_S * NS_PER_S
        or floor - level.min() > NS_PER_S
    ):
        return None
    return ClockFit(int(header_ns[0]), first_ns + round(floor), drift, float(np.median(level) - floor) / NS_PER_S)


def choose_time_base(stamps: Mapping[str, tuple[Nanoseconds, Nanoseconds]]) -> TimeBase:
    """From each topic's header and log times. Headers rule if they are all on the recorder's clock."""
    times, clocks, fits, unusable = {}, {}, {}, []
    moved: list[ClockFit] = []
    for name, (header_ns, log_ns) in sorted(stamps.items(), key=lambda item: -len(item[1][0])):
        fit = fit_clock(header_ns, log_ns)
        times[name], clocks[name] = log_ns, Clock.HOST
        if fit is None:
            unusable += [name] if header_ns.any() and len(header_ns) > 2 else []
        elif _is_shared(fit, header_ns):
            times[name], clocks[name] = header_ns, Clock.HARDWARE
        elif len(header_ns) > 2:  # Fewer are latched messages, stamped long before the recording.
            # Topics that share a clock move together, and so stay in step however late each was logged.
            fit = next((other for other in moved if _is_same_clock(other, header_ns, log_ns)), fit)
            moved += [] if fit in moved else [fit]
            times[name], clocks[name] = fit.apply(header_ns), Clock.HARDWARE
            fits[name] = {"offset_s": fit.offset_ns / NS_PER_S, "drift_ppm": round(fit.drift * 1e6, 1)}
    findings = []
    if fits:
        name, fit_of_one = next(iter(fits.items()))
        message = (
            f"the headers of {some_of(fits, 3)} are on another clock than the log, and were moved onto the log's "
            f"({name} by {fit_of_one['offset_s']:,.3f} s and {fit_of_one['drift_ppm']:,g} ppm)"
        )
        findings.append(Finding("clocks_differ", Severity.INFO, message, evidence={"fits": fits}))
    if unusable:
        message = f"the headers of {some_of(unusable, 3)} stand still or jump, so the times of logging are used"
        findings.append(Finding("unusable_headers", Severity.INFO, message, evidence={"topics": unusable}))
    is_stamped = Clock.HARDWARE in clocks.values()
    return TimeBase("header" if is_stamped and not fits else "log", times, clocks, fits, findings)


def gap_findings(episode: Episode) -> Iterator[Finding]:
    """Silences in streams that otherwise come steadily. The gate looks at the lead stream itself."""
    visited = {(len(episode.lead), episode.lead.times_ns.tobytes())}
    for name, stream in episode.streams.items():
        key = len(stream), stream.times_ns.tobytes()
        if stream.spec.role in (Role.LABEL, Role.OTHER) or len(stream) < 10 or key in visited:
            continue
        visited.add(key)
        times_s = stream.times_s
        period_s, longest = typical_step(times_s), int(np.diff(times_s).argmax())
        start_s, end_s = times_s[longest : longest + 2].tolist()
        if period_s and end_s - start_s > (limit_s := max(_GAP_PERIODS * period_s, _GAP_S)):
            message = f"it is silent for {end_s - start_s:.3g} s; {period_s * 1000:.0f} ms is usual"
            evidence = {"gap_s": end_s - start_s, "limit_s": limit_s}
            remedy = "Cut the recording there with --cut, if that is a pause between episodes."
            yield Finding("stream_gap", Severity.WARNING, message, name, max(start_s, 0), end_s, evidence, remedy)


def _is_same_clock(fit: ClockFit, header_ns: Nanoseconds, log_ns: Nanoseconds) -> bool:
    rest = fit_clock(fit.apply(header_ns), log_ns)
    return rest is not None and _is_shared(replace(rest, offset_ns=abs(rest.offset_ns)), header_ns)


def _is_shared(fit: ClockFit, header_ns: Nanoseconds) -> bool:
    drifted_s = abs(fit.drift) * float(np.ptp(header_ns)) / NS_PER_S
    return _SHARED_OFFSET_S[0] <= fit.offset_ns / NS_PER_S <= _SHARED_OFFSET_S[1] and drifted_s <= _MOST_SHARED_DRIFT_S
