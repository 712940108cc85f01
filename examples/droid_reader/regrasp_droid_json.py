"""Reads DROID episodes kept as annotation/SPLIT/N.json beside videos/SPLIT/N/CAMERA.mp4."""

import json
import re
from dataclasses import dataclass

import regrasp

RATE_HZ = 15  # DROID's. The videos, and `states`, have every third step.
CAMERAS = ("exterior_1", "exterior_2", "wrist")
ANNOTATION = re.compile(r"annotation/(?P<split>\w+)/(?P<number>\d+)\.json")
JOINTS = {"space": "joint", "mode": "absolute"}
POSE = {"space": "end_effector", "mode": "absolute", "rotation": "euler_xyz", "position_at": [0], "rotation_at": [3]}


@dataclass(frozen=True)
class DroidEpisode:
    """Small and picklable, because workers load it."""

    source_index: int
    split: str
    annotation: object
    videos: dict

    def files(self):
        return [self.annotation, *self.videos.values()]

    def load(self):
        try:
            with self.annotation.open() as stream:
                fields = json.load(stream)
            arrays = {name: v for name, v in fields.items() if name.startswith(("observation.", "action.", "states"))}
            task, facts = fields["texts"][0], {"split": self.split, "success": bool(fields["success"])}
        except (ValueError, LookupError, AttributeError) as error:
            message = f"{self.annotation.location}: is no DROID annotation ({error!r}). Copy it again."
            raise regrasp.DamagedFileError(message) from error
        return regrasp.build_episode(
            arrays,
            rate_hz=RATE_HZ,
            rates_hz={"states": RATE_HZ / 3},
            videos=self.videos,
            task=task,
            embodiment="franka_panda",
            attributes=facts,
            conventions={name: JOINTS for name in arrays if name.endswith("joint_position")}
            | {name: POSE for name in arrays if name.endswith(("cartesian_position", "states"))},
        )


class DroidJsonReader:
    def recognises(self, folder):
        return folder.has("videos") and (folder.has("annotation/train") or folder.has("annotation/val"))

    def open(self, folder):
        files, episodes = folder.files(), []
        for match in filter(None, map(ANNOTATION.fullmatch, files)):
            paths = {name: f"videos/{match['split']}/{match['number']}/{n}.mp4" for n, name in enumerate(CAMERAS)}
            videos = {name: files[path] for name, path in paths.items() if path in files}
            episodes.append(DroidEpisode(int(match["number"]), match["split"], files[match[0]], videos))
        return regrasp.build_dataset(folder, "DROID JSON", sorted(episodes, key=lambda episode: episode.source_index))
