"""openpi, which wants its own statistics and a mapping of the columns."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

from regrasp.align.naming import ACTION, STATE
from regrasp.exports.trainers.base import ExportSummary, Trainer
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.channels import role_of
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

NORM_STATS = "norm_stats.json"


class Openpi(Trainer):
    is_lerobot_train = False

    def add_files(self, folder: Path) -> None:
        stats = json.loads((folder / layout.STATS).read_bytes())
        main = _main_columns(stats)
        own = {key: {k: stats[name][k] for k in ("mean", "std", "q01", "q99")} for key, name in main.items()}
        write_json(folder / NORM_STATS, {"norm_stats": own})

    def notes(self, export: ExportSummary) -> Iterator[str]:
        specs = export.target.written_specs
        mapping = {f"observation/{layout.short_name(spec.name)}": spec.name for spec in specs if spec.is_camera}
        main = _main_columns([spec.name for spec in specs if not spec.is_camera])
        mapping |= {"observation/state": main["state"], "actions": main["actions"], "prompt": "prompt"}
        yield f"For openpi, use RepackTransform({json.dumps(mapping)}),"
        yield f"with action_sequence_keys=({json.dumps(main['actions'])},) and prompt_from_task=True."
        yield f"Copy {NORM_STATS} to assets/CONFIG/REPO_ID/. It does not hold if the config turns actions into deltas."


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
