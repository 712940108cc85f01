"""The JSON and YAML files that describe a recording, or all those of a folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged, read_whole
from regrasp.formats.documents import (
    MAX_DOCUMENT_BYTES,
    as_int,
    as_object,
    as_text,
    parse_json,
    read_lines,
    refuse_deep,
)
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

NUMBERED = re.compile(r"^_?(episode|ep|demo|traj|trajectory|meta|metadata|info|)[_-]?(?P<number>[0-9]{1,7})", re.I)
_DOCUMENT = re.compile(r"\.jsonl?$|(^|/)(meta|metadata|info)\.ya?ml$", re.I)
_ID_KEYS = ("episode", "episode_id", "episode_index", "id", "name")
_MAX_YAML_BYTES = 16 << 20


@dataclass(frozen=True)
class SideFile:
    """`entries` are from a list with an object for each episode, by `episode_key`. `unread` is why it has nothing."""

    fields: Mapping[str, object]
    entries: Mapping[str, Mapping[str, object]]
    unread: str = ""


def is_document(path: str) -> bool:
    return bool(_DOCUMENT.search(path))


def episode_key(name: object) -> str:
    """The same for `episode_003.npz`, `episode_3` and 3."""
    stem = PurePosixPath(as_text(name).removesuffix(".gz")).stem
    return str(int(match["number"])) if (match := NUMBERED.fullmatch(stem)) else stem


def read_json(file: File, suffix: str) -> object:
    try:
        return list(read_lines(file)) if suffix == ".jsonl" else parse_json(read_whole(file, MAX_DOCUMENT_BYTES))
    except ValueError as error:
        raise damaged(file, f"not valid JSON ({error})", "Mend or remove it.") from error


@job_cache(8)
def read_side_file(file: File, name: str) -> SideFile:
    stem, _, suffix = name.rpartition(".")
    try:
        document = read_json(file, f".{suffix.lower()}") if suffix.lower().startswith("json") else _read_yaml(file)
    except ValueError as error:
        return SideFile({}, {}, str(error))
    listed = document.items() if isinstance(document, dict) else [(stem, document)]
    fields = {as_text(key): as_text(value) if isinstance(value, str) else value for key, value in listed}
    tasks, entries = fields.get("tasks"), dict[str, Mapping[str, object]]()
    for key in [key for key in fields if re.match("episode|demo|traj|meta|info|annotation|label", key, re.I)]:
        rows = [as_object(row) for row in value] if isinstance(value := fields[key], list) else []
        if id_key := next((id_key for id_key in _ID_KEYS if rows and all(id_key in row for row in rows)), None):
            entries |= {episode_key(row[id_key]): _task_at(as_int(row.get("task_index")), tasks) | row for row in rows}
            del fields[key]
    if any("task_index" in entry for entry in entries.values()):
        fields.pop("tasks", None)
    return SideFile(fields, entries)


def _task_at(index: int | None, tasks: object) -> dict[str, object]:
    if not isinstance(tasks, list) or index is None or not 0 <= index < len(tasks):
        return {}
    task = tasks[index]
    return task if isinstance(task, dict) else {"task": task}


def _read_yaml(file: File) -> object:
    """Raises `ValueError`. A few aliases can stand for more values than fit in memory."""
    import yaml

    try:
        content = read_whole(file, _MAX_YAML_BYTES)
        if b"*" in content and any(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)):
            raise ValueError("has YAML aliases, which are not followed")
        refuse_deep(document := yaml.safe_load(content))
    except (yaml.YAMLError, RecursionError, DamagedFileError) as error:
        raise ValueError(f"is no plain YAML of at most {_MAX_YAML_BYTES >> 20} MB") from error
    return document
