"""NaN and infinity, and values past declared limits."""

from collections.abc import Iterable, Iterator

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Reference
from regrasp.gate.result import NotChecked
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import count_of, plain_number, some_of, suggestion


def check_finite(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    for name, invalid in measured.invalid.items():
        spec = reference.specs.get(name)
        role = spec.role if spec else Role.OTHER
        names = some_of((reference.channel(name, channel) for channel in invalid.channels), 3)
        evidence = {"channel": invalid.channels[0], "channels": invalid.channels, "frames": invalid.frames}
        is_fatal = role in (Role.STATE, Role.ACTION)  # In a label, NaN is how "unknown" is usually written.
        yield Finding(
            "non_finite",
            Severity.ERROR if is_fatal else Severity.INFO,
            f"NaN or infinity in {count_of(invalid.frames, 'frame')} of {names}",
            name,
            invalid.span[0],
            invalid.span[1],
            {**evidence, "limit": 0, "samples": invalid.samples},
            "One such value makes the training loss NaN."
            + (" Converting with --repair spikes interpolates them." if invalid.samples and is_fatal else ""),
        )


def check_ranges(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    declared = {spec.name: ranges for spec in channels_of(reference.robot).specs if (ranges := _ranges(spec, limits))}
    if not declared:
        yield NotChecked("joint_limits", "no joint or gripper limits are declared")
    for name, ranges in declared.items():
        summary, moments = measured.signals[name], measured.moments[name]
        channels = np.array(list(ranges))
        lows, highs = np.array(list(ranges.values())).T
        under, over = (lows - moments.low[channels]) / (highs - lows), (moments.high[channels] - highs) / (highs - lows)
        excess = np.maximum(under, over)
        if excess.max() <= limits.range_slack_share:
            continue
        worst = int(excess.argmax())
        channel, is_over = int(channels[worst]), over[worst] >= under[worst]
        value = (moments.high if is_over else moments.low)[channel]
        evidence = {"channel": channel, "channels": channels[excess > limits.range_slack_share]}
        at_s = float((summary.highest_at_s if is_over else summary.lowest_at_s)[channel])
        yield Finding(
            "out_of_range",
            Severity.ERROR,
            f"{reference.channel(name, channel)} reaches {plain_number(value)}, "
            f"outside its limits of {lows[worst]:g} to {highs[worst]:g}",
            name,
            at_s,
            at_s + 1 / measured.rate_hz,
            {**evidence, "value": value, "low": lows[worst], "high": highs[worst]},
            "Check the calibration, and that the limits are in the recording's units.",
        )


def refuse_unknown_ranges(specs: Iterable[StreamSpec], limits: Limits) -> None:
    """A limit that names nothing would pass everything."""
    channels: dict[str, list[str]] = {}
    for spec in specs:
        if spec.role in (Role.STATE, Role.ACTION):
            channels.setdefault(spec.name, []).extend([*(spec.channels or ()), *map(str, range(spec.width))])
    for stream, ranges in limits.ranges.items():
        if stream not in channels:
            raise RegraspError(
                f"The limits give ranges for {stream}, which is no state or action here. {suggestion(stream, channels)}"
            )
        for channel in ranges:
            if channel not in channels[stream]:
                raise RegraspError(
                    f"The limits give a range for {channel}, which {stream} lacks. "
                    f"{suggestion(channel, channels[stream])}"
                )


def _ranges(spec: StreamSpec, limits: Limits) -> dict[int, tuple[float, float]]:
    given = limits.ranges.get(spec.name, {})
    keys = ((n, key) for n in range(spec.width if given else 0) for key in (str(n), spec.channel_name(n)))
    return {**spec.ranges, **{channel: given[key] for channel, key in keys if key in given}}
