"""What rosbag2's `metadata.yaml` says that the bag itself does not."""

import re
from contextlib import suppress
from textwrap import dedent
from typing import Any

import yaml

from regrasp.files.damage import read_whole
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

_MOST_BYTES, _MOST_BLOCK = 16 << 20, 1 << 16


def read_description(file: File) -> tuple[int, dict[str, str]]:
    """How many parts the bag had, and its `custom_data`. A bag can be read without them, so damage gives nothing."""
    try:
        text = read_whole(file, _MOST_BYTES).decode(errors="replace").replace("\r\n", "\n")
    except DamagedFileError:
        return 0, {}
    parts, custom = _block(text, "relative_file_paths"), _block(text, "custom_data")
    pairs = custom.items() if isinstance(custom, dict) else ()
    return (
        len({part for part in parts if isinstance(part, str)}) if isinstance(parts, list) else 0,
        {key: value for key, value in pairs if isinstance(value, str) and value},
    )


def _block(text: str, key: str) -> Any:
    """One key alone is parsed: the rest, with every topic's settings, takes longer than a short bag does."""
    if match := re.search(rf"^( +){key}:.*(\n\1[ -].*)*", text, re.M):
        with suppress(yaml.YAMLError, RecursionError, ValueError, TypeError):
            # rosbag2 writes text without quotes, and only this loader leaves `007` and `2026-01-05` as they are.
            return yaml.load(dedent(match[0][:_MOST_BLOCK]), yaml.BaseLoader)[key]
    return None
