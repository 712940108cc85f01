"""Datasets in which a quarter of the episodes have one planted fault each."""

import json
import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from common import WORK, real_dataset
from fault_kinds import KINDS, LASTING, OUT_OF_RANGE, UNDECODABLE, Site

from regrasp.files.local import LocalFile, LocalFolder
from regrasp.formats.registry import open_datasets
from regrasp.model.stream import VideoClip
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, ArmRecording, record, write_dataset
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video

BAD_SHARE = 0.25
_LIMIT_MARGIN = 0.3


@dataclass(frozen=True)
class Robot:
    """`joints` counts the leading channels that are arm joints. `dataset` is `None` for the simulated arm."""

    name: str
    dataset: str | None
    episodes: range
    joints: int
    gripper: int
    features: frozenset
    fixed_camera: str | None = None
    only: tuple = field(default=())

    def has(self, feature):
        return not feature or feature in self.features or (feature == "fixed_camera" and bool(self.fixed_camera))

    @cached_property
    def _source(self):
        return open_datasets(LocalFolder(real_dataset(self.dataset)))[0]

    def decoded(self, number, with_pictures=True):
        if self.dataset is None:
            own = record(number, seconds=6 + number % 5, size=(160, 120), **({} if with_pictures else {"cameras": ()}))
            stamps = 1.7e9 + own.times_s.astype(np.float64) + np.sin(own.times_s) * 0.002
            return replace(own, signals={**own.signals, "timestamp.front": stamps, "timestamp.wrist": stamps + 0.001})
        episode = self._source.episodes[number].load()
        cameras = episode.cameras if with_pictures else ()
        return ArmRecording(
            self._source.rate_hz,
            episode.lead.times_s.astype(np.float32),
            {name: episode.streams[name].values.copy() for name in (STATE, ACTION)},
            {camera.spec.name: np.stack([picture.rgb() for picture in pictures(camera)]) for camera in cameras},
            episode.manifest.task,
            channels={name: episode.streams[name].spec.channels for name in (STATE, ACTION)},
        )

    def untouched(self, number):
        """Its video has been through the encoder once, as every planted one has."""
        folder = WORK / "faults" / self.name / "untouched" / str(number)
        if not (folder / "done").exists():
            folder.mkdir(parents=True, exist_ok=True)
            whole = self.decoded(number)
            for camera, frames in whole.cameras.items():
                encode_video(folder / f"{camera}.mp4", frames, whole.rate_hz)
            (folder / "done").touch()
        own = self.decoded(number, with_pictures=False)
        clips = {path.stem: VideoClip(LocalFile.at(path), 0, len(own.times_s)) for path in sorted(folder.glob("*.mp4"))}
        return replace(own, videos=clips)

    @cached_property
    def _states(self):
        return [self.decoded(number, with_pictures=False).signals[STATE] for number in self.episodes]

    @cached_property
    def working_joints(self):
        travel = np.median([np.ptp(states[:, : self.joints], axis=0) for states in self._states], axis=0)
        return np.flatnonzero(travel > 0.25 * travel.max())

    @cached_property
    def limits(self):
        every = np.concatenate(self._states)
        margin = _LIMIT_MARGIN * np.ptp(every, axis=0) + 0.01
        return every.min(axis=0) - margin, every.max(axis=0) + margin

    def past_limit(self, recording, joint, share):
        low, high = (limit[joint] for limit in self.limits)
        return high + share * (high - low) - recording.signals[STATE][:, joint].max()


_SEVERAL_CAMERAS = ("cameras swapped", "camera skew", "camera lag", "camera moved", "gripper never responds")
_ALL = frozenset({"position_actions", "gripper_state"})
ROBOTS = {
    robot.name: robot
    for robot in (
        Robot("g1", "g1_bottle_v30", range(45), 14, 23, _ALL, "observation.images.cam_high"),
        Robot("cr5", "cr5_banana_v21", range(27, 81), 6, 6, frozenset()),
        Robot("generated", None, range(24), 4, 4, _ALL | {"cameras", "camera_times"}, FRONT, _SEVERAL_CAMERAS),
    )
}


def plan_rounds(robot, seed):
    """Each round lists its faults: the kind, the strength's number, and the episodes that have it."""
    random = np.random.default_rng([seed, len(robot.episodes)])
    kinds = [k for k in KINDS.values() if robot.has(k.needs) and (not robot.only or k.name in robot.only)]
    alone = [(kind.name, strength) for kind in kinds if kind is not OUT_OF_RANGE for strength in kind.strengths]
    alone = [alone[index] for index in random.permutation(len(alone))]
    count, each = len(robot.episodes), int(BAD_SHARE * len(robot.episodes))
    groups = [alone[start : start + each] for start in range(0, len(alone), each)]
    if OUT_OF_RANGE in kinds:  # Apart, since declared limits would give other faults away.
        groups.append([(OUT_OF_RANGE.name, strength) for strength in OUT_OF_RANGE.strengths])
    rounds = [
        [
            {"kind": name, "strength": strength, "episodes": [int(place)]}
            for (name, strength), place in zip(group, 2 + random.permutation(count - 2), strict=False)
        ]
        for group in groups
    ]
    for pair in LASTING:
        firsts = count - each + random.integers(0, max(each - 5, 1), 2)
        rounds.append(
            [
                {"kind": name, "strength": strength, "episodes": list(range(int(first), count)), "lasts": True}
                for (name, strength), first in zip(pair, firsts, strict=True)
                if robot.has(KINDS[name].needs)
            ]
        )
    return rounds


def write_round(robot, planted, seed, folder):
    shutil.rmtree(folder, ignore_errors=True)
    write_dataset(
        folder, (_episode(robot, planted, seed, place) for place in range(len(robot.episodes))), version="v2.1"
    )
    for fault in planted:
        if fault["kind"] == UNDECODABLE.name:
            path = min(folder.glob(f"videos/*/*/episode_{fault['episodes'][0]:06d}.mp4"))
            content = bytearray(path.read_bytes())
            start, length = len(content) // 2, int(fault["strength"] * len(content))
            content[start : start + length] = np.random.default_rng(seed).bytes(length)
            path.write_bytes(content)
    if any(fault["kind"] == OUT_OF_RANGE.name for fault in planted):
        info = json.loads((folder / "meta/info.json").read_text())
        info["features"][STATE].update(min=robot.limits[0].tolist(), max=robot.limits[1].tolist())
        (folder / "meta/info.json").write_text(json.dumps(info))


def _episode(robot, planted, seed, place):
    own = [fault for fault in planted if place in fault["episodes"]]
    number = robot.episodes[place]
    needs_pictures = any(KINDS[fault["kind"]].pictures for fault in own)
    recording = robot.decoded(number) if needs_pictures else robot.untouched(number)
    taken = {episode for fault in planted for episode in fault["episodes"]}
    for fault in own:
        random = np.random.default_rng([seed, fault["episodes"][0], list(KINDS).index(fault["kind"])])
        joint, other_joint = random.choice(robot.working_joints, 2, replace=False).tolist()
        camera = str(random.choice([*recording.cameras, *recording.videos]))
        earlier = robot.episodes[random.choice([p for p in range(fault["episodes"][0]) if p not in taken])]

        def donor(pictures=True, earlier=earlier):
            return robot.decoded(earlier) if pictures else robot.untouched(earlier)

        site = Site(robot, random, camera, joint, other_joint, _moving_moment(recording, robot, random), donor)
        strength = fault["strength"]
        recording = KINDS[fault["kind"]].plant(
            recording, tuple(strength) if isinstance(strength, list) else strength, site
        )
    return recording


def _moving_moment(recording, robot, random):
    """In the middle of the episode, where the arm moves for the next half second: a freeze at rest is no fault."""
    joints, ahead = recording.signals[STATE][:, : robot.joints], round(0.4 * recording.rate_hz)
    moved = np.linalg.norm(joints[ahead:] - joints[:-ahead], axis=1)
    frames = np.arange(int(0.15 * len(joints)), int(0.65 * len(joints)))
    brisk = frames[moved[frames] >= np.median(moved[frames])]
    return float(brisk[int(random.random() * len(brisk))] / recording.rate_hz)
