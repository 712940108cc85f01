"""The robots of `faults.py`, and the real faults that their untouched episodes have."""

import math
import sys
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module

from common import DATA, PROJECT, WORK

from regrasp.files.local import LocalFolder
from regrasp.formats.registry import open_datasets
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset

FETCHED = WORK / "robots"
CAMERA = "observation.images."


@dataclass(frozen=True, eq=False)
class Robot:
    """Faults are planted only in a robot that has `joints`.

    Attributes:
        source: For a robot that is fetched: its GitHub repository, commit and folder.
        joints: How many of the state's leading channels are an arm's.
        gripper: Its channel in the action, and in the state.
        features: `commands` if the action's leading channels drive those joints; also `position_actions`.
        rates: By stream, the channels that are zero while the robot waits.
        arm: The state's channels that show motion, if `joints` does not say and not all do.
        radian: In the joints' unit, where that is neither radians nor degrees.
        widest: In pixels. Larger pictures are shrunk for the rounds with planted faults.
        is_held_out: No rule was shaped on it, and it plays no part in choosing the tail.
        absent: The episodes whose video could not be fetched.
        faulty: Real faults, model-labelled from plots before any tuning: the evidence, and the episodes.
        seen_later: The same, for those that were noticed only once the gate had flagged them.
    """

    name: str
    path: object
    source: str = ""
    joints: int = 0
    gripper: tuple = (None, None)
    features: str = ""
    rates: dict = field(default_factory=dict)
    fixed_camera: str | None = None
    faulty: dict = field(default_factory=dict)
    seen_later: dict = field(default_factory=dict)
    is_held_out: bool = False
    arm: slice | None = None
    radian: float | None = None
    widest: int = 160
    part: int = 0
    most: int | None = None
    most_planted: int | None = None
    only: tuple = ()
    absent: tuple = ()

    @cached_property
    def dataset(self):
        if self.name == "generated" and not self.path.exists():
            write_dataset(self.path, (record(n, seconds=6 + n % 5, size=(160, 120)) for n in range(24)))
        if self.name == "droid":
            sys.path.append(str(PROJECT / "examples/droid_reader"))
            return import_module("regrasp_droid_json").DroidJsonReader().open(LocalFolder(self.path))
        return open_datasets(LocalFolder(self.path))[self.part]

    @property
    def numbers(self):
        return [number for number in range(len(self.dataset.episodes))[: self.most] if number not in self.absent]

    @property
    def unsound(self):
        return {number for numbers in (self.faulty | self.seen_later).values() for number in numbers}

    @property
    def cameras(self):
        return [name for name, spec in self.dataset.streams.items() if spec.is_camera]

    def has(self, feature):
        known = {
            "": True,
            "video": self.cameras,
            "cameras": len(self.cameras) > 1,
            "fixed_camera": self.fixed_camera,
            "gripper": self.gripper[0] is not None,
            "gripper_state": self.gripper[1] is not None,
            "task": self.dataset.format.startswith("LeRobot"),
        }
        return bool(known.get(feature, feature in self.features.split()))


_WAITS = "the joints stay within 1% of their range for as long as the weakest planted wait: 3 s, or 4 s at an end"
_STALE = "the first row is 3 to 41% of a joint's range from the second, and the next rows hardly move"
_STALLS = "the camera drops to about 2 pictures a second, each a leap from the last, while the arm goes on"
_SHIFTED = "the whole view, table and all, lies 3 to 8% from that of the episodes before and after"
_POSITIONS = "commands position_actions"
_ISAAC_VELOCITIES = ("obs/joint_vel", "states/articulation/robot/joint_velocity")
_ODD = DATA / "lerobot-odd"
_ROBOTS = (
    Robot(
        "g1",
        DATA / "lerobot/g1_bottle_v30",
        "",
        14,
        (23, 23),
        _POSITIONS,
        fixed_camera=f"{CAMERA}cam_high",
        seen_later={
            "it stops after 7 s of a task that takes 12 s": (25,),
            _SHIFTED: (*range(14, 19), 38),
        },
    ),
    Robot(
        "cr5",
        DATA / "lerobot/cr5_banana_v21",
        joints=6,
        gripper=(6, None),
        features="commands",
        rates={ACTION: slice(6)},
        widest=320,
        faulty={
            _STALE: (11, 15, 24, 25, 27, 28, 34, 37, 41, 42, 43, 45, 49, 53, 58, 63, 66, 67, 69, 73, 79),
            _WAITS: (2, 7, 14, 22, 23, 32, 55, 58, 76),
        },
        seen_later={"the last joint's first row is 0.05 rad from the second, and the next rows hardly move": (61,)},
    ),
    Robot("so101_two_arms", _ODD / "so101_bimanual_no_video", "", 5, (5, 5), _POSITIONS, faulty={_WAITS: (9,)}),
    Robot(
        "agibot",
        _ODD / "agibot_no_video",
        faulty={"the arm shakes at about 7 Hz for a second": (7, 19, 23)},
        seen_later={"the arm stands still for 3.6 s": (1,)},
        arm=slice(14, 42),
    ),
    Robot("gr00t", _ODD / "gr00t_v20"),
    Robot(
        "franka",
        DATA / "hdf5/isaaclab-franka",
        "",
        7,
        (6, None),
        rates={ACTION: slice(6), **dict.fromkeys(_ISAAC_VELOCITIES, slice(None))},
    ),
    Robot("franka_failures", DATA / "hdf5/isaaclab-franka", part=1),
    Robot("pusht", DATA / "zarr/pusht.zarr", joints=2, features=_POSITIONS, fixed_camera="img"),
    Robot("ur3e", DATA / "folders/ur3e_csv"),
    Robot("bridge", DATA / "rlds/rlds-octo-bridge", most=25),  # The other 25 are exact copies of these.
    Robot(
        "r1",
        FETCHED / "r1",
        "Beable1/r1-project 1058ee5 'output copy'",
        joints=6,
        gripper=(7, 7),
        features="commands",
        rates={STATE: slice(None), ACTION: slice(None)},
        most_planted=20,
        seen_later={
            "it stops after 5 s of a task that takes a minute": (79,),
            _STALLS: (0, 1, 4, 5, 10, 11, 13, 14, 51, 59, 60),
        },
    ),
    Robot(
        "so101",
        FETCHED / "so101",
        "Chethantu/Robothon_Final 1fe05a1 data/pick_place",
        5,
        (5, 5),
        _POSITIONS,
        faulty={_WAITS: (*range(15), 16, 17, 18)},
    ),
    Robot(
        "hilserl",
        FETCHED / "hilserl",
        "wddycn/ycn_hilserl_sim 3c48e44 ycn_records_gamepad",
        joints=7,
        gripper=(3, 14),
        rates={STATE: slice(7, 14), ACTION: slice(3)},
        fixed_camera=f"{CAMERA}front",
        faulty={_WAITS: (0,)},
    ),
    Robot("kuka", FETCHED / "kuka", "Himanshu12328/7DOF_Robotic_Manipulation_IL be394a5 data", 7, features=_POSITIONS),
    Robot("mujoco", FETCHED / "mj", "ch33nchan/hybrid-rl c52bc92 data/raw/mj_pick_place_phase_boost", arm=slice(3)),
    Robot(
        "generated",
        WORK / "faults/generated/dataset",
        joints=4,
        gripper=(4, 4),
        features=f"{_POSITIONS} camera_times",
        fixed_camera=FRONT,
        only=("cameras swapped", "camera skew", "camera lag", "camera moved", "gripper never responds"),
    ),
    Robot(
        "cloth",
        FETCHED / "cloth",
        "WangzyNicole/Bimanual-Cloth-Manipulation 4c2af68 dataset",
        5,
        (5, 5),
        _POSITIONS,
        seen_later={"every frame of cam0 is all zeros": (0,)},
        radian=4096 / (2 * math.pi),
    ),
    Robot(
        "six_axis",
        FETCHED / "act",
        "chenfei-source/ACT-robot-manipulation befd64a dataset",
        6,
        (5, 6),
    ),
    Robot(
        "lingzu",
        FETCHED / "lingzu",
        "yipiandanxinxiangyangkai/open_50 6fbd828, with its folder `video` renamed `videos`",
        14,
        (30, 30),
        _POSITIONS,
        fixed_camera="image",
        absent=(1, 2, 7, 9, 25, 33, 34),
        seen_later={
            "a finger's command leaps to and fro 4 to 8 times in a second": (
                *(4, 14, 15, 16, 18, 20, 21, 22, 23, 26, 28, 29, 30, 32, 37, 42, 47),
            )
        },
    ),
    Robot(
        "droid",
        DATA / "custom/droid_json",
        faulty={"its task is blank": (0, 4, 5, 6, 9)},
        seen_later={"every reading stops at speed for 1.4 s while the commands go on": (2,)},
    ),
    Robot(
        "indy7",
        FETCHED / "indy7",
        "KJG97/irim_indy7 610738d datasets/dataset.hdf5",
        6,
        rates={ACTION: slice(6), **dict.fromkeys(_ISAAC_VELOCITIES, slice(None))},
    ),
    Robot(
        "piper",
        FETCHED / "piper",
        "chenfei-source/smolVLA-robot-manipulation de90742 data",
        6,
        (5, 6),
        is_held_out=True,
    ),
)
ROBOTS = {robot.name: robot for robot in _ROBOTS}
