"""A robot's episodes, untouched and planted, as measurements. Video is decoded once; the signals are measured anew."""

import hashlib
import pickle
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from common import WORK
from fault_kinds import KINDS, LASTING, UNDECODABLE, Site
from PIL import Image

from regrasp.align.cutting import without_final_observation
from regrasp.engine.caches import clear_caches
from regrasp.files.local import LocalFile
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import MEASUREMENT_VERSION, measure
from regrasp.gate.measure.timing import measure_timing
from regrasp.gate.reference import peer_group
from regrasp.gate.storage import to_bytes
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.stream import NS_PER_S, Camera, Clock, Role, Signal, VideoClip
from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video

SEED = 1
LASTING_EPISODES = 5
_LIMIT_MARGIN = 0.3


@dataclass(frozen=True)
class Planting:
    """`hosts` are the episodes that have the fault: one, or a run of them. `donor` is an earlier, untouched one."""

    kind: str
    strength: object
    hosts: tuple
    donor: int
    serial: int


@dataclass(frozen=True, eq=False)
class Take:
    """An episode without its video, and what measuring that gave. `episode` is `None` if it cannot be read."""

    episode: Episode | None
    cameras: dict
    recording: ArmRecording | None = None
    camera_skew: tuple | None = None

    def measured(self, change=lambda signal: signal):
        streams = {n: change(s) if isinstance(s, Signal) else s for n, s in self.episode.streams.items()}
        own = measure(replace(self.episode, streams=streams), Limits())
        digests = "".join(camera.digest for camera in self.cameras.values())
        own = replace(own, timing=replace(own.timing, camera_skew=self.camera_skew))
        return replace(own, id=own.id + hashlib.sha256(digests.encode()).hexdigest()[:8], cameras=self.cameras)

    @cached_property
    def packed(self):
        return self.episode and to_bytes(self.measured())


def _take(episode, recording=None, cameras=None):
    try:
        cameras = cameras or (measure(episode, Limits()).cameras if episode.cameras else {})
    except RegraspError:
        return Take(None, {}, recording)
    finally:
        clear_caches()
    blind = {name: stream for name, stream in episode.streams.items() if not isinstance(stream, Camera)}
    return Take(replace(episode, streams=blind), cameras, recording, measure_timing(episode).camera_skew)


class Bench:
    """What it has decoded stays under `.bench/faults`, so that a run resumes. Delete that after changing a planting."""

    def __init__(self, robot):
        self.robot, self._folder = robot, WORK / "faults" / robot.name / str(MEASUREMENT_VERSION)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._takes, self._source, self.recording = {}, cache(self._source), cache(self.recording)
        first = self.original(0).episode
        self._names = {
            first.signals(role)[0].spec.name: own for role, own in ((Role.STATE, STATE), (Role.ACTION, ACTION))
        }
        self.state = next(iter(self._names))

    def _kept(self, name, make):
        path = self._folder / f"{name}.pickle"
        if name not in self._takes:
            if not path.exists():
                path.with_suffix(".partial").write_bytes(pickle.dumps(make()))
                path.with_suffix(".partial").replace(path)
            self._takes[name] = pickle.loads(path.read_bytes())
        return self._takes[name]

    def original(self, number):
        return self._kept(f"original-{number}", lambda: _take(self.robot.dataset.episodes[number].load()))

    def untouched(self, number):
        """Its video has been through the encoder once, as every planted one has."""
        return self._kept(
            f"untouched-{number}", lambda: self._recorded(self.recording(number, True), number, f"{number}")
        )

    def planted(self, planting, host):
        name = f"planted-{planting.serial}-{host}"
        return self._kept(name, lambda: self._recorded(self._plant(planting, host), host, name, planting))

    @cached_property
    def pool(self):
        """The episodes of its commonest task."""
        groups = {number: peer_group(self.original(number).measured()) for number in self.robot.numbers}
        commonest = max(groups.values(), key=list(groups.values()).count)
        return [number for number, group in groups.items() if group == commonest][: self.robot.most_planted]

    @cached_property
    def plantings(self):
        robot, random = self.robot, np.random.default_rng(SEED)
        kinds = [k for k in KINDS.values() if robot.has(k.needs) and (not robot.only or k.name in robot.only)]
        faults = [(kind.name, strength) for kind in kinds for strength in kind.strengths]
        known = {number for numbers in robot.faulty.values() for number in numbers}
        hosts = random.permutation([number for number in self.pool[2:] if number not in known]).tolist()
        found = [
            (*faults[n], (hosts[serial % len(hosts)],)) for serial, n in enumerate(random.permutation(len(faults)))
        ]
        if len(self.pool) >= 4 * LASTING_EPISODES:
            run = tuple(self.pool[-LASTING_EPISODES:])
            found += [(name, strength, run) for name, strength in LASTING if robot.has(KINDS[name].needs)]
        return [
            Planting(kind, strength, own, int(random.choice([n for n in self.pool if n < own[0]])), serial)
            for serial, (kind, strength, own) in enumerate(found)
        ]

    @cached_property
    def states(self):
        return [self.original(number).episode.streams[self.state].matrix for number in self.pool]

    @cached_property
    def working_joints(self):
        travel = np.median([np.ptp(states[:, : self.robot.joints], axis=0) for states in self.states], axis=0)
        return np.flatnonzero(travel > 0.25 * travel.max())

    @cached_property
    def radian(self):
        is_in_degrees = np.abs(np.concatenate(self.states)[:, : self.robot.joints]).max() > 10
        return self.robot.radian or (57.3 if is_in_degrees else 1)

    @cached_property
    def limits(self):
        every = np.concatenate(self.states)
        margin = _LIMIT_MARGIN * np.ptp(every, axis=0) + 0.01
        return every.min(axis=0) - margin, every.max(axis=0) + margin

    def _source(self, number):
        return without_final_observation(self.robot.dataset.episodes[number].load())

    def recording(self, number, with_pictures):
        if not with_pictures:
            return self.untouched(number).recording
        episode = self._source(number)
        own = episode.signals(Role.STATE, Role.ACTION)
        signals = {self._names.get(s.spec.name, s.spec.name): s.matrix.astype(np.float32) for s in own}
        times_s = episode.lead.times_s
        if self.robot.has("camera_times"):
            stamps = 1.7e9 + times_s + np.sin(times_s) * 0.002
            signals |= {"timestamp.front": stamps, "timestamp.wrist": stamps + 0.001}
        cameras = {
            camera.spec.name: np.stack([_shrunk(p.rgb(), self.robot.widest) for p in pictures(camera)])
            for camera in episode.cameras
        }
        channels = {self._names.get(s.spec.name, s.spec.name): s.spec.channels for s in own}
        return ArmRecording(
            episode.manifest.rate_hz, times_s, signals, cameras, episode.manifest.task, channels=channels
        )

    def _plant(self, planting, host):
        kind, random = KINDS[planting.kind], np.random.default_rng([SEED, planting.serial])
        recording = self.recording(host, kind.pictures)
        joint, other_joint = random.choice(self.working_joints, 2, replace=len(self.working_joints) < 2).tolist()
        camera = str(random.choice(self.robot.cameras or [""]))
        at_s = _moving_moment(recording, self.robot, random)
        site = Site(
            self,
            random,
            camera,
            joint,
            other_joint,
            at_s,
            lambda pictures=True: self.recording(planting.donor, pictures),
        )
        return kind.plant(recording, planting.strength, site)

    def _recorded(self, recording, number, name, planting=None):
        """As the LeRobot reader would give it back."""
        videos, source = dict(recording.videos), self._source(number)
        for camera, frames in recording.cameras.items():
            path = self._folder / f"{name}-{camera}.mp4"
            encode_video(path, frames, recording.rate_hz, options={"preset": "superfast"})
            videos[camera] = VideoClip(LocalFile.at(path), 0, len(frames))
        if planting and planting.kind == UNDECODABLE.name:
            camera, path = min(videos), self._folder / f"{name}.mp4"
            content = bytearray((self._folder / f"{number}-{camera}.mp4").read_bytes())
            start, length = len(content) // 2, int(planting.strength * len(content))
            content[start : start + length] = np.random.default_rng(SEED).bytes(length)
            path.write_bytes(content)
            videos[camera] = replace(videos[camera], file=LocalFile.at(path))
        times_s = recording.times_s.astype(np.float64) - recording.times_s[0]
        is_steady = np.abs(times_s - np.arange(len(times_s)) / recording.rate_hz).max() < 1e-4
        times_ns, clock = np.rint(times_s * NS_PER_S).astype(np.int64), Clock.SYNTHETIC if is_steady else Clock.HOST
        streams = {
            own.spec.name: Signal(
                own.spec, times_ns, clock, recording.signals[self._names.get(own.spec.name, own.spec.name)]
            )
            for own in source.signals(Role.STATE, Role.ACTION)
        }
        streams |= {key: stream for key, stream in source.streams.items() if key == "task"}
        for camera, clip in videos.items():
            spec = replace(
                source.streams[camera].spec, shape=(*_size(source.streams[camera].spec.shape, self.robot.widest), 3)
            )
            streams[camera] = Camera(spec, times_ns[: clip.count], clock, clip)
            if (stamps := recording.signals.get(f"timestamp.{camera.rpartition('.')[2]}")) is not None:
                own_ns = np.rint((stamps - 1.7e9) * NS_PER_S).astype(np.int64)
                streams[camera] = Camera(spec, own_ns, Clock.HARDWARE, clip)
        episode = Episode(replace(source.manifest, task=recording.task, lead=None), streams)
        # A fault in the signals alone leaves the video as it was measured.
        host = planting and not self.robot.has("camera_times") and self.untouched(number)
        is_same = host and videos == host.recording.videos and np.array_equal(recording.times_s, host.recording.times_s)
        return _take(episode, replace(recording, cameras={}, videos=videos), host.cameras if is_same else None)


def _size(shape, widest):
    step = -(-shape[1] // widest)
    return shape[0] // step, shape[1] // step


def _shrunk(picture, widest):
    step = -(-picture.shape[1] // widest)
    return picture if step == 1 else np.asarray(Image.fromarray(picture).reduce(step))


def _moving_moment(recording, robot, random):
    """In the middle of the episode, where the arm moves for the next half second: a freeze at rest is no fault."""
    joints, ahead = recording.signals[STATE][:, : robot.joints], round(0.4 * recording.rate_hz)
    joints = joints.cumsum(axis=0) if robot.rates.get(STATE) == slice(None) else joints
    moved = np.linalg.norm(joints[ahead:] - joints[:-ahead], axis=1)
    frames = np.arange(int(0.15 * len(joints)), int(0.65 * len(joints)))
    brisk = frames[moved[frames] >= np.median(moved[frames])]
    return float(brisk[int(random.random() * len(brisk))] / recording.rate_hz)
