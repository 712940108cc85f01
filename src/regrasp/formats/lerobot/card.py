"""The dataset card, and the command that trains on a dataset."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.target import Target
from regrasp.model.wording import count_of, shell_command

PROVENANCE = "meta/provenance.json"
_MOST_TASKS = 20


def write_card(
    folder: Path, target: Target, *, episodes: int, frames: int, tasks: Sequence[str], licenses: Sequence[str | None]
) -> None:
    declared = licenses[0].lower() if len(set(licenses)) == 1 and licenses[0] else None
    # The Hub refuses a card whose licence is not one of its identifiers.
    known = declared if re.fullmatch(r"[a-z0-9.+-]+", declared or "") else "other"
    front = f"license: {json.dumps(known)}\n" if declared else ""
    terms = ", ".join(_code(name) if name else "not stated" for name in dict.fromkeys(licenses))
    streams = "\n".join(f"- {_code(spec.name)}: {spec.dtype} {list(spec.shape)}" for spec in target.written_specs)
    listed = "\n".join(f"- {_code(task)}" for task in tasks[:_MOST_TASKS])
    more = f"\n- and {len(tasks) - _MOST_TASKS:,} more" if len(tasks) > _MOST_TASKS else ""
    text = f"""---
{front}task_categories:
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


def _code(text: str) -> str:
    """Inside a code span, Markdown and HTML are only text."""
    return "`" + (" ".join(text.replace("`", "'").split())[:200] or " ") + "`"


def train_command(location: str, policy: str = "act") -> str:
    if location.startswith("hf://"):
        dataset = [f"--dataset.repo_id={location.removeprefix('hf://datasets/').rstrip('/')}"]
    else:
        name = re.sub(r"[^A-Za-z0-9]+", "_", Path(location).resolve().name).strip("_") or "dataset"
        dataset = [f"--dataset.repo_id=local/{name}", f"--dataset.root={location}"]
    arguments = ["lerobot-train", f"--policy.type={policy}", "--policy.push_to_hub=false", *dataset]
    return shell_command(arguments)
