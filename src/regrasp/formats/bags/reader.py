"""One recording, which may be split over several files, as one episode with every topic at its own rate.

Headers are the time base if they are on the recorder's clock: at most 0.5 s before the log, and not drifting. Those on
another clock are moved onto the log's, by an offset and a drift fitted to the messages that were delayed least; the
shortest delay cannot be told from an offset. Topics that share a clock move together. Those whose headers are missing,
stand still or jump use the log. The manifest has `time_base` and `clock_fits`.

The instruction is the text on a topic such as `/task`, else such a key in MCAP's metadata or in `custom_data` of
`metadata.yaml`. Blobs and topics that cannot be decoded are named, which sends the episode to review if the topic is
damaged or is named like a state or an action. Parameter events and `/clock` are passed over.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from regrasp.align.clocks import nominal_rate, typical_step
from regrasp.align.cutting import samples_of
from regrasp.align.timebase import choose_time_base, gap_findings
from regrasp.engine.caches import job_cache, on_job_end
from regrasp.files.damage import damaged
from regrasp.files.derived import forget_derived
from regrasp.formats.arrays import ASSUMED_RATE_HZ, in_order, unread_fields
from regrasp.formats.bag_files import BAG_METADATA
from regrasp.formats.bags.containers import Message, Scan, Topic
from regrasp.formats.bags.decoding import UndecodableError, decoder_for, fields_of
from regrasp.formats.bags.description import read_description
from regrasp.formats.bags.header import HEADER
from regrasp.formats.bags.joint_sets import settle_joint_sets
from regrasp.formats.bags.native import METADATA, NativeEpisode
from regrasp.formats.bags.pictures import Source
from regrasp.formats.bags.recorded import RecordedEpisode
from regrasp.formats.bags.streams import streams_of
from regrasp.formats.bags.topics import RobotClock, TopicCollector, TopicTrack
from regrasp.formats.recordings import Contents, Recording, cut_off
from regrasp.formats.roles import TASK_WORDS, guess_role, is_command
from regrasp.formats.stated import StatedFields
from regrasp.model.channels import words
from regrasp.model.episode import TASK_SPEC, TASK_STREAM, Episode, Manifest
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import NS_PER_S, Camera, Records, Role, Stream, VideoClip
from regrasp.model.wording import some_of

MAX_NUMBERS = 100_000_000
_GLANCE_MESSAGES, _GLANCE_BYTES = 2000, 32 << 20
_FEWEST_STEADY = 3
_BODY = (Role.STATE, Role.ACTION)
_HOUSEKEEPING = ("ParameterEvent", "WriteSplitEvent", "rosgraph_msgs/msg/Clock", "rosgraph_msgs/Clock")


@dataclass(frozen=True, slots=True)
class BagEpisode:
    """`declared_parts` and `custom_data` are from `metadata.yaml`."""

    sources: tuple[Source, ...]
    declared_parts: int = 0
    custom_data: Mapping[str, str] = field(default_factory=dict, compare=False)
    source_index: int = 0

    def files(self) -> Sequence[File]:
        return [file for source in self.sources for file in source if file is not None]

    def load(self) -> Episode:
        episode = _load(self.sources)
        attributes, findings = {**self.custom_data, **episode.manifest.attributes}, episode.findings
        if self.declared_parts > len(self.sources):
            lack = f"{BAG_METADATA} lists {self.declared_parts} parts, and {len(self.sources)} are here"
            findings = (*findings, cut_off(self.sources[0][0], lack))
        manifest = replace(
            episode.manifest, attributes=attributes, task=episode.manifest.task or StatedFields(attributes).task
        )
        return replace(episode, manifest=manifest, findings=findings)


def read_contents(recording: Recording, layout: str | None) -> Contents:
    files = recording.files
    parts = [name for name in files if not name.endswith(("-wal", BAG_METADATA))]
    sources = tuple((files[name], files.get(f"{name}-wal")) for name in parts)
    scan, size = Scan(*sources[0]), 0
    for *_, content, _ in islice(scan.messages(), _GLANCE_MESSAGES):
        if (size := size + len(content)) > _GLANCE_BYTES or HEADER in scan.metadata:
            break
    if HEADER in scan.metadata:  # A folder of these is one rig's, whichever streams an episode got to.
        return Contents(scan.format, [RecordedEpisode(sources[0][0])], frozenset([HEADER]), is_one_recording=True)
    described = next((read_description(file) for name, file in files.items() if name.endswith(BAG_METADATA)), (0, {}))
    ref = NativeEpisode(sources[0][0]) if METADATA in scan.metadata else BagEpisode(sources, *described)
    return Contents(scan.format, [ref], frozenset(topic.name for topic in scan.topics.values()), is_one_recording=True)


@job_cache(1)  # The episodes that are cut from one recording follow one another.
def _load(sources: tuple[Source, ...]) -> Episode:
    collectors, findings, metadata = _collect(sources)
    tracks = dict(_named_tracks(collectors))
    stamps = {name: (np.array(t.header_ns, np.int64), np.array(t.log_ns, np.int64)) for name, t in tracks.items()}
    base = choose_time_base(stamps)
    streams: dict[str, Stream] = {}
    clocks = {}
    for name, track in tracks.items():
        try:
            parts = list(streams_of(name, track, sources))
        except UndecodableError as error:
            findings.append(_undecodable(name, str(error)))
            continue
        for stream, rows in parts:
            times_ns = base.times_ns[name][rows]
            stream = replace(stream, times_ns=times_ns, clock=base.clocks[name])
            if isinstance(stream, Camera) and isinstance(stream.frames, VideoClip):  # Its frames cannot move.
                stream = replace(stream, times_ns=np.maximum.accumulate(times_ns))
            elif np.any(np.diff(times_ns) < 0):
                order = np.argsort(times_ns, kind="stable")
                stream, rows = samples_of(stream, order), rows[order]
            streams[stream.spec.name] = stream
            clocks[stream.spec.name] = {"header": stamps[name][0][rows], "log": stamps[name][1][rows]}
        track.layouts.clear()
    if not streams:
        cause = findings[0].message.removeprefix(f"{sources[0][0].location}: ") if findings else "it holds no messages"
        raise damaged(sources[0][0], cause.partition("; everything")[0], "There is nothing to read in it.")
    # A goal that was sent once is not the action, if any other command is there.
    streams = dict(sorted(in_order(streams).items(), key=lambda item: len(item[1]) < _FEWEST_STEADY))
    lead = _lead(streams)
    start_ns = int(lead.times_ns[0])
    streams = {
        name: replace(s, times_ns=s.times_ns - start_ns) for name, s in {lead.spec.name: lead, **streams}.items()
    }
    step_ns = typical_step(lead.times_ns)
    manifest = Manifest(
        task=_take_task(streams),
        rate_hz=nominal_rate(NS_PER_S / step_ns) if step_ns else _mean_rate(lead),
        start_ns=start_ns,
        attributes=metadata,
        lead=lead.spec.name,
        time_base=base.authority,
        clock_fits=base.fits,
    )
    episode = Episode(manifest, streams, (), clocks)
    return replace(episode, findings=(*findings, *base.findings, *gap_findings(episode)))


def _collect(sources: Sequence[Source]) -> tuple[dict[str, TopicCollector], list[Finding], dict[str, str]]:
    collectors: dict[str, TopicCollector] = {}
    problems: dict[str, str] = {}
    unknown: set[Topic] = set()
    failures: Counter[str] = Counter()
    clock = RobotClock()
    findings, metadata, size = [], dict[str, str](), 0
    for number, source in enumerate(sources):
        scan = Scan(*source)
        for topic, log_ns, _, content, place in _messages(scan, is_only_part=len(sources) == 1):
            if topic in unknown or topic.type.endswith(_HOUSEKEEPING):
                continue
            collector = collectors.get(topic.name) or collectors.setdefault(topic.name, TopicCollector(topic, clock))
            decode = None
            try:
                decode = decoder_for(topic)
                message = decode(content)
                if topic.type.endswith("/Log"):
                    message = {"data": (fields_of(message) or {}).get("msg", "")}
                size += collector.add(message, log_ns, number, place)
            except UndecodableError as error:
                problems.setdefault(topic.name, str(error))
                failures[topic.name] += 1
                unknown |= set() if decode else {topic}
            if size > MAX_NUMBERS:
                raise damaged(source[0], f"its signals exceed {MAX_NUMBERS:,} numbers", "Split or filter the bag.")
        findings += [cut_off(source[0], scan.damage[0])] if scan.damage else []
        own = {f"{n}.{key}": v for n, entries in scan.metadata.items() for key, v in entries.items() if n != "rosbag2"}
        metadata |= {key: value for key, value in own.items() if len(value) <= 4096}
        unread = [*scan.attachments, *sorted(own.keys() - metadata.keys())]
        findings += unread_fields(unread, "they are attachments, or metadata of over 4,096 characters")
    for name, problem in settle_joint_sets(list(collectors.values()), MAX_NUMBERS - size):
        problems.setdefault(name, problem)
        failures[name] += 1
    for name, problem in problems.items():
        is_partial = any(track.log_ns for track in collectors[name].tracks.values())
        finding = _undecodable(name, problem, f"{failures[name]:,} of the messages of " if is_partial else "")
        # A type that is not known is no fault of one recording, and would send all of them to review.
        is_foreign = not is_partial and collectors[name].topic in unknown and guess_role(name) not in _BODY
        findings.append(replace(finding, severity=Severity.INFO) if is_foreign and not is_command(name) else finding)
    skipped = [f"{name}.{path}" for name, collector in collectors.items() for path in sorted(collector.skipped)]
    findings += unread_fields(skipped, "blobs and long lists are no signals")
    if unnamed := [name for name, collector in collectors.items() if collector.is_unnamed]:
        message = f"the joints of {some_of(unnamed)} have no names, so they are matched by position"
        findings.append(Finding("unnamed_joints", Severity.INFO, message, remedy="A rig can name them."))
    return collectors, findings, metadata


def _messages(scan: Scan, *, is_only_part: bool) -> Iterator[Message]:
    try:
        yield from scan.messages()
    except DamagedFileError as error:  # A recorder that dies just after a split leaves an empty last part.
        if is_only_part:
            raise
        scan.damage.append(str(error).removeprefix(f"{scan.file.location}: ").partition(". ")[0])


def _undecodable(topic: str, problem: str, some: str = "") -> Finding:
    message = f"{some}{topic} cannot be read: {problem}"
    return Finding("undecodable_topic", Severity.WARNING, message, evidence={"topic": topic})


def _named_tracks(collectors: dict[str, TopicCollector]) -> Iterator[tuple[str, TopicTrack]]:
    for topic, collector in sorted(collectors.items()):
        tracks = {part: track for part, track in collector.tracks.items() if track.log_ns}
        sets = [part for part, track in tracks.items() if track.is_set_of_joints and "" not in tracks]
        # Between two arms the name decides, as which of them sent a message more is chance.
        sizes = {part: (len(tracks[part].joints or ()), len(tracks[part].log_ns) >= _FEWEST_STEADY) for part in sets}
        main = max(sorted(sets), key=sizes.__getitem__, default="")
        for part, track in tracks.items():
            yield topic if part == main else f"{topic}/{part}", track


def _lead(streams: dict[str, Stream]) -> Stream:
    """The measured joints if there are any: they come steadily, and commands may come only when they change."""

    def rank(stream: Stream) -> tuple[bool, int, int]:
        role, convention = stream.spec.role, stream.spec.convention
        is_joints = role is Role.STATE and convention.get("space") == "joint" and convention.get("mode") == "absolute"
        order = (Role.STATE, Role.ACTION, Role.CAMERA, Role.DEPTH, Role.OTHER, Role.LABEL).index(role)
        return len(stream) < 2, -1 if is_joints else order, -len(stream) * (stream.spec.width if is_joints else 1)

    return min(streams.values(), key=rank)


def _mean_rate(stream: Stream) -> float:
    span_s = float(np.ptp(stream.times_s))
    return nominal_rate((len(stream) - 1) / span_s) if span_s else ASSUMED_RATE_HZ


def _take_task(streams: dict[str, Stream]) -> str:
    """Also copies the topic of instructions to the stream `task`."""
    for name, stream in list(streams.items()):
        if isinstance(stream, Records) and TASK_WORDS.intersection(words(name)[-2:]) and "status" not in name:
            streams[TASK_STREAM] = replace(stream, spec=TASK_SPEC)
            return str(stream.values[0].as_py())
    return ""


on_job_end(forget_derived)
