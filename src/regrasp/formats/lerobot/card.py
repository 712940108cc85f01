"""The dataset card, and the command that trains on a dataset."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.target import Target
from regrasp.model.wording import count_of, shell_command

PROVENANCE = "meta/provenance.json"
# lerobot 0.7 uploads each run to Trackio. It refuses --wandb.enable, and older releases refuse --trackio.*,
# but all of them read a `wandb` section in a JSON config, which 0.7 applies to Trackio.
TRACKIO_OFF = "meta/trackio_off.json"
_PACKAGED_TRACKIO_OFF = Path(__file__).with_name("trackio_off.json")
_MOST_TASKS = 20


def write_card(
    folder: Path, target: Target, *, episodes: int, frames: int, tasks: Sequence[str], licenses: Sequence[str | None]
) -> None:
    terms = ", ".join(_code(name) if name else "not stated" for name in dict.fromkeys(licenses))
    streams = "\n".join(f"- {_code(spec.name)}: {spec.dtype} {list(spec.shape)}" for spec in target.written_specs)
    listed = "\n".join(f"- {_code(task)}" for task in tasks[:_MOST_TASKS])
    more = f"\n- and {len(tasks) - _MOST_TASKS:,} more" if len(tasks) > _MOST_TASKS else ""
    text = f"""---
{license_front(licenses)}task_categories:
- robotics
tags:
- LeRobot
configs:
- config_name: default
  data_files: data/*/*.parquet
---

# Robot episodes

{count_of(episodes, "episode")} and {count_of(frames, "frame")} at {target.rate_hz:g} Hz, in LeRobot {target.version}.
Robot: {_code(target.embodiment or "not stated")}. Licence of the source: {terms}.

Written by Regrasp and compared with its source. `{PROVENANCE}` says where each episode came from,
and which were left out.

## Tasks

{listed}{more}

## Streams

{streams}
"""
    (folder / layout.CARD).write_text(text, encoding="utf-8", newline="\n")
    (folder / TRACKIO_OFF).write_bytes(_PACKAGED_TRACKIO_OFF.read_bytes())


def license_front(licenses: Sequence[str | None]) -> str:
    """A card's line for the licence, if all sources state the same one."""
    declared = licenses[0].lower() if len(set(licenses)) == 1 and licenses[0] else None
    # The Hub refuses a card whose licence is not one of its identifiers.
    known = declared if re.fullmatch(r"[a-z0-9.+-]+", declared or "") else "other"
    return f"license: {json.dumps(known)}\n" if declared else ""


def _code(text: str) -> str:
    """Inside a code span, Markdown and HTML are only text."""
    return "`" + (" ".join(text.replace("`", "'").split())[:200] or " ") + "`"


def train_command(
    location: str,
    policy: str = "act",
    *,
    episodes: Sequence[int] | None = None,
    is_v3: bool | None = None,
    options: Sequence[str] = (),
) -> str:
    """A command that uploads nothing. `episodes` are the copy's own numbers, if it must not train on all.

    `is_v3` is needed only for a copy that is not yet in the folder `location`.
    """
    is_v3 = not Path(location, layout.TASKS_V2).exists() if is_v3 is None else is_v3
    location = local_mirror(location) or location
    dataset = [f"--dataset.repo_id={repo_id(location)}"]
    if not location.startswith("hf://"):
        dataset.append(f"--dataset.root={location}")
    if episodes is not None:
        dataset.append(f"--dataset.episodes=[{','.join(map(str, episodes))}]")
    chosen = [f"--policy.type={policy}"]
    if policy == "smolvla":  # Its type alone loads no weights, and --policy.path would want the base's camera names.
        chosen += ["--policy.load_vlm_weights=true", *["--policy.pretrained_path=lerobot/smolvla_base"] * is_v3]
    private = ["--policy.push_to_hub=false", f"--config_path={_trackio_off(location)}"]
    return shell_command(["lerobot-train", *chosen, *options, *private, *dataset])


def local_mirror(location: str) -> str | None:
    """Where to download a dataset on S3, which LeRobot cannot read. No folder of the user's has that name."""
    return f"s3-mirror/{location.removeprefix('s3://').rstrip('/')}" if location.startswith("s3://") else None


def repo_id(location: str) -> str:
    """The name under which the printed command opens it. Scores are tied to it, so no folder's name is in it."""
    if location.startswith("hf://"):
        return location.removeprefix("hf://datasets/").rstrip("/")
    return "local/copy"


def _trackio_off(location: str) -> Path:
    """The copy's own file, which travels with it; ours for a dataset that is remote or was written without one."""
    own = Path(location, TRACKIO_OFF)
    lacks_it = "://" in location or (Path(location, layout.INFO).exists() and not own.exists())
    return _PACKAGED_TRACKIO_OFF if lacks_it else own
