"""openpi, which wants its own statistics and a mapping of the columns."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from regrasp.align.naming import ACTION, STATE
from regrasp.exports.trainers.base import ExportSummary, Trainer
from regrasp.exports.writers.registry import writer_for
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.channels import role_of, words
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

NORM_STATS = "norm_stats.json"
_ALOHA_WIDTH = 14
_ON_ARM = frozenset({"wrist", "hand", "gripper"})


class Openpi(Trainer):
    is_lerobot_train = False

    def refuse_unless_reads(self, to: str) -> None:
        if writer_for(to).lerobot_version != "v2.1":
            raise RegraspError(f"--to {to}: openpi loads only LeRobot v2.1. Use --to lerobot-v2.1.")

    def add_files(self, folder: Path) -> None:
        stats = json.loads((folder / layout.STATS).read_bytes())
        main = _main_columns(stats)
        own = {key: {k: stats[name][k] for k in ("mean", "std", "q01", "q99")} for key, name in main.items()}
        write_json(folder / NORM_STATS, {"norm_stats": own})

    def notes(self, export: ExportSummary) -> Iterator[str]:
        """Its ALOHA config is the one that takes any mapping and one to three cameras with no new code."""
        specs = export.target.written_specs
        main = _main_columns([spec.name for spec in specs if not spec.is_camera])
        cameras = [spec.name for spec in specs if spec.is_camera and spec.shape[-1] == 3]
        if not cameras:
            yield "openpi needs a colour camera, and this export has none."
            return
        images = _camera_slots(cameras)
        mapping = json.dumps({"images": images, **main, "prompt": "prompt"})
        yield (
            "For openpi, set data=LeRobotAlohaDataConfig(repo_id=REPO_ID, adapt_to_pi=False, "
            f"use_delta_joint_actions=False, action_sequence_keys=({json.dumps(main['actions'])},), "
            "base_config=DataConfig(prompt_from_task=True), "
            f"repack_transforms=_transforms.Group(inputs=[_transforms.RepackTransform({mapping})]))"
        )
        yield f"It reads the export from $HF_LEROBOT_HOME/REPO_ID, and {NORM_STATS} from assets/CONFIG/REPO_ID/."
        if unused := [name for name in cameras if name not in images.values()]:
            yield f"openpi takes three cameras, so that leaves out {some_of(unused)}."
        if (width := next(spec.width for spec in specs if spec.name == main["actions"])) > _ALOHA_WIDTH:
            yield f"Its AlohaOutputs returns {_ALOHA_WIDTH} channels of an action. Change that to {width}."


def _camera_slots(cameras: Sequence[str]) -> dict[str, str]:
    """A view of the scene comes first, and a right wrist's keeps its side."""
    scene = min(cameras, key=lambda name: not _ON_ARM.isdisjoint(words(name)))
    others = sorted((name for name in cameras if name != scene), key=lambda name: _ON_ARM.isdisjoint(words(name)))[:2]
    sides = ["cam_left_wrist", "cam_right_wrist"]
    if others and ("right" in words(others[0]) or (len(others) > 1 and "left" in words(others[1]))):
        sides.reverse()
    return {"cam_high": scene, **dict(zip(sides, others, strict=False))}


def _main_columns(names: Collection[str]) -> dict[str, str]:
    """Under openpi's names for them."""
    found = {}
    for key, usual, role in (("state", STATE, Role.STATE), ("actions", ACTION, Role.ACTION)):
        own = [name for name in names if role_of(name) is role and ".images." not in name]
        if usual not in own and len(own) != 1:
            raise RegraspError(
                f"openpi takes one column as its {key}, and this export has {some_of(own) or 'none'}. "
                f"Make the release with --rename OLD={usual}."
            )
        found[key] = usual if usual in own else own[0]
    return found
