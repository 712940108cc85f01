"""The MCAP files that the recorder writes. Each part describes itself as it begins, so any start of one is valid."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.clocks import nominal_rate, typical_step
from regrasp.align.cutting import samples_of
from regrasp.align.interpolate import Nanoseconds
from regrasp.align.timebase import TimeBase, choose_time_base, gap_findings
from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.files.locks import is_held
from regrasp.formats import control
from regrasp.formats.bags.containers import Scan
from regrasp.formats.bags.decoding import UndecodableError, decoder_for
from regrasp.formats.bags.header import EVENTS, HEADER, STREAMS, VERSION, RecordingHeader
from regrasp.formats.bags.messages import COMPRESSED_IMAGE, signal_values, text_of
from regrasp.formats.bags.native import refuse_newer, sharing_times
from regrasp.formats.bags.streams import streams_of
from regrasp.formats.bags.topics import TopicCollector
from regrasp.formats.documents import parse_json
from regrasp.formats.recordings import cut_off
from regrasp.model.episode import Episode, Manifest, Regime
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import NS_PER_S, Clock, Records, Role, Signal, Stream, StreamSpec
from regrasp.model.validation import from_known_keys
from regrasp.model.wording import count_of, some_of

_MARKS = {"phase": control.PHASE, "mode": control.MODE}


@dataclass(frozen=True)
class _DeclaredStream:
    """`wire` and `offset` find a signal's values. In version 1 they follow the device's time, in a type of our own."""

    name: str
    role: str
    dtype: str
    shape: list[int]
    channels: list[str] | None
    wire: str | None = None
    offset: int = 8


@dataclass(frozen=True)
class _Event:
    """One call to the recorder. `name` is a reason, a phase or a mode; `samples` counts those dropped, by stream."""

    event: str
    at_ns: int = 0
    name: str | None = None
    samples: Mapping[str, int] = field(default_factory=dict)
    outcome: str | None = None
    failure_mode: str | None = None
    ended_by: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class _RecordedMessages:
    scan: Scan
    logged: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    published: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    numbers: dict[str, bytearray] = field(default_factory=lambda: defaultdict(bytearray))
    cameras: dict[str, TopicCollector] = field(default_factory=dict)
    events: list[_Event] = field(default_factory=list)

    def read(self) -> None:
        for topic, log_ns, publish_ns, content, place in self.scan.messages():
            if topic.name == EVENTS:
                self.events.append(from_known_keys(_Event, {**parse_json(text_of(content)), "at_ns": log_ns}))
                continue
            self.logged[topic.name].append(log_ns)
            if topic.type != COMPRESSED_IMAGE:
                self.numbers[topic.name] += content
                # MCAP repeats the time of logging where there is no other.
                self.published[topic.name].append(0 if publish_ns == log_ns else publish_ns)
            else:
                collector = self.cameras.get(topic.name) or self.cameras.setdefault(topic.name, TopicCollector(topic))
                collector.add(decoder_for(topic)(content), log_ns, 0, place)

    def stream(self, topic: str, entry: _DeclaredStream) -> tuple[Stream, Nanoseconds]:
        """With the times of logging, and the device's beside it."""
        log_ns, name, role = np.array(self.logged[topic], np.int64), entry.name, Role(entry.role)
        if topic in self.cameras:
            track = self.cameras[topic].tracks[""]
            [(camera, _)] = streams_of(name, track, [(self.scan.file, None)])
            spec = replace(camera.spec, role=role, frame=None)
            return replace(camera, spec=spec, times_ns=log_ns), np.array(track.header_ns, np.int64)
        channels = tuple(entry.channels) if entry.channels else None
        spec = StreamSpec(name, role, entry.dtype, tuple(entry.shape), channels)
        values = signal_values(self.numbers[topic], len(log_ns), spec, entry.wire, entry.offset)
        return Signal(spec, log_ns, Clock.HOST, values), np.array(self.published[topic], np.int64)

    def last(self, kind: str) -> _Event | None:
        return next((event for event in reversed(self.events) if event.event == kind), None)


@dataclass(frozen=True, slots=True)
class RecordedEpisode:
    file: File
    source_index: int = 0

    def files(self) -> Sequence[File]:
        return [self.file]

    def load(self) -> Episode:
        contents = _RecordedMessages(Scan(self.file))
        try:
            contents.read()
            header = parse_json(contents.scan.metadata[HEADER]["episode"].encode())
            refuse_newer(self.file, header.pop("version"), VERSION)
            if not contents.last("end") and _is_alive(self.file):
                raise DamagedFileError(f"{self.file.location}: is still being recorded. Try again when it has ended.")
            return _episode(contents, from_known_keys(RecordingHeader, header))
        except (KeyError, TypeError, ValueError, OverflowError, struct.error, UndecodableError) as error:
            raise damaged(self.file, f"its messages do not match the records that describe them ({error})") from error


def _is_alive(file: File) -> bool:
    """It was read only as far as it was listed, and its recorder may have finished it since."""
    if not isinstance(file, LocalFile):
        return False
    try:
        return is_held(file.location) or LocalFile.at(file.location).size > file.size
    except OSError:
        return False


def _episode(contents: _RecordedMessages, header: RecordingHeader) -> Episode:
    declared = {
        topic: from_known_keys(_DeclaredStream, parse_json(text.encode()))
        for topic, text in contents.scan.metadata.get(STREAMS, {}).items()
    }
    found = {e.name: contents.stream(topic, e) for topic, e in declared.items() if contents.logged[topic]}
    rewards = found.pop(control.REWARD, (None,))[0]
    if not found:
        raise damaged(contents.scan.file, "it holds no samples", "There is nothing to read in it.")
    roles = (Role.ACTION, Role.STATE, Role.CAMERA, Role.DEPTH, Role.OTHER, Role.LABEL)
    lead = min(found, key=lambda n: (len(found[n][0]) < 2, roles.index(found[n][0].spec.role), n != "action"))
    base = _time_base({name: (device_ns, s.times_ns) for name, (s, device_ns) in found.items()}, header.sim_fps)
    zero_ns = int(base.times_ns[lead].min())
    streams: dict[str, Stream] = {}
    for name in sorted(found, key=lambda name: (name != lead, name)):
        stream = replace(found[name][0], times_ns=base.times_ns[name] - zero_ns, clock=base.clocks[name])
        if np.any(np.diff(stream.times_ns) < 0):
            stream = samples_of(stream, np.argsort(stream.times_ns, kind="stable"))
        streams[name] = stream
    streams = sharing_times(streams)
    rows = _EventColumns(streams[lead], found[lead][0].times_ns)
    regime = Regime(str(header.regime))
    if any(event.event == "takeover" for event in contents.events):
        regime = Regime.INTERVENTION
    streams |= rows.of_events(contents.events, has_policy=regime in (Regime.ROLLOUT, Regime.INTERVENTION))
    if isinstance(rewards, Signal):
        streams[control.REWARD] = rows.of_rewards(rewards)
    end, step_ns = contents.last("end") or _Event("end", ended_by="cut"), typical_step(streams[lead].times_ns)
    dropped = (contents.last("dropped") or _Event("dropped")).samples
    manifest = Manifest(
        task=str(header.task),
        rate_hz=header.sim_fps or (nominal_rate(NS_PER_S / step_ns) if step_ns else 1.0),
        embodiment=header.embodiment,
        regime=regime,
        simulated=header.simulated,
        start_ns=int(found[lead][0].times_ns[0]) if header.sim_fps else zero_ns,
        context={**header.context, **end.context},
        attributes={
            **{key: value for key in ("outcome", "failure_mode") if (value := getattr(end, key))},
            control.ENDED_BY: end.ended_by,
            control.DROPPED: sum(dropped.values()),
        },
        lead=lead,
        time_base=None if header.sim_fps else base.authority,
        clock_fits=base.fits,
    )
    episode = Episode(manifest, streams)
    findings = (*_losses(contents, episode, dropped), *base.findings, *gap_findings(episode))
    return replace(episode, findings=findings)


def _time_base(stamps: dict[str, tuple[Nanoseconds, Nanoseconds]], sim_fps: float | None) -> TimeBase:
    if sim_fps:
        times = {name: device_ns for name, (device_ns, _) in stamps.items()}
        return TimeBase("header", times, dict.fromkeys(stamps, Clock.SYNTHETIC), {}, ())
    # Zero means no stamp, but a device's clock may also begin there.
    return choose_time_base(
        {name: (own + int(own[0] == 0 and own[1:].all() and len(own) > 1), log) for name, (own, log) in stamps.items()}
    )


def _losses(contents: _RecordedMessages, episode: Episode, dropped: Mapping[str, int]) -> list[Finding]:
    findings = []
    if episode.manifest.attributes[control.ENDED_BY] == "cut":
        message = f"the loop died or the disk failed, so the episode is cut after {episode.duration_s:.1f} s"
        findings.append(
            Finding("cut_recording", Severity.WARNING, message, remedy="Decide whether the part is of use.")
        )
    elif contents.scan.damage:
        findings.append(cut_off(contents.scan.file, contents.scan.damage[0]))
    if total := sum(dropped.values()):
        message = f"the recorder dropped {count_of(total, 'sample')} of {some_of(dropped)}"
        remedy = "Its log says why: a slow disk, too many pixels, or samples of another shape."
        findings.append(Finding("dropped_samples", Severity.WARNING, message, evidence=dropped, remedy=remedy))
    return findings


@dataclass(frozen=True, eq=False)
class _EventColumns:
    """Events become columns beside the lead stream, by the order of the calls, so they outlast any cut or copy."""

    lead: Stream
    log_ns: Nanoseconds

    def of_events(self, events: Sequence[_Event], *, has_policy: bool) -> dict[str, Stream]:
        count = len(self.lead)
        texts: dict[str, NDArray[Any]] = defaultdict(lambda: np.full(count, "", object))
        is_human, since = np.zeros(count, bool), None
        for event in events:
            row, kind = min(int(np.searchsorted(self.log_ns, event.at_ns)), count - 1), event.event
            if kind == "takeover":
                since = row if since is None else since
                is_human[since:] = True
                if event.name:
                    texts[control.REASON][since:] = event.name
            elif kind == "hand_back" and since is not None:
                # However brief a takeover was, it keeps one row.
                row, since = max(int(np.searchsorted(self.log_ns, event.at_ns)), since + 1), None
                is_human[row:] = False
                if control.REASON in texts:
                    texts[control.REASON][row:] = ""
            elif kind == "safety_stop":
                texts[control.SAFETY_STOP][row] = event.name
            elif kind in _MARKS:
                texts[_MARKS[kind]][row:] = event.name
        timed = self.lead.times_ns, self.lead.clock
        streams: dict[str, Stream] = {
            name: Records(StreamSpec(name, Role.LABEL, "string", (1,)), *timed, pa.array(list(map(str, values))))
            for name, values in texts.items()
        }
        flag = Signal(StreamSpec(control.INTERVENTION, Role.LABEL, "bool", (1,)), *timed, is_human[:, None])
        return streams | ({control.INTERVENTION: flag} if has_policy else {})

    def of_rewards(self, rewards: Signal) -> Signal:
        """A reward belongs to the last action before it."""
        rows = (np.searchsorted(self.log_ns, rewards.times_ns, "right") - 1).clip(0)
        sums = np.bincount(rows, rewards.matrix[:, 0], len(self.lead)).astype(np.float32)
        spec = StreamSpec(control.REWARD, Role.LABEL, "float32", (1,))
        return Signal(spec, self.lead.times_ns, self.lead.clock, sums[:, None])
