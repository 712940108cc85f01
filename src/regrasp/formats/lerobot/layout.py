"""The names and paths that LeRobot fixes."""

import re
from collections.abc import Mapping

INFO = "meta/info.json"
STATS = "meta/stats.json"
MODALITY = "meta/modality.json"
TASKS_V2, TASKS_V3 = "meta/tasks.jsonl", "meta/tasks.parquet"
SUBTASKS = "meta/subtasks.parquet"
EPISODES_V2, EPISODE_STATS_V2 = "meta/episodes.jsonl", "meta/episodes_stats.jsonl"
CARD = "README.md"
SCORE_FILE = re.compile(r"scores/[^/]+\.parquet|sarm_progress\.parquet")
LANCE_FILE = re.compile(r"(.*/)?(frames|videos|meta)\.lance/|(.*/)?__manifest/")

DATA_V2 = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_V2 = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
DATA_V3 = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_V3 = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_V3 = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

CHUNK_SIZE = 1000
BOOKKEEPING = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
# LeRobot compares video times to this tolerance in float32, whose spacing exceeds it from 1,024 s on.
TOLERANCE_S = 1e-4
MAX_VIDEO_S = 1024

CONVERT_REMEDY = "regrasp convert writes a copy in which the metadata matches the data."

_FIELD = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


def fill_template(template: object, values: Mapping[str, int | str | None]) -> str | None:
    """The path that a template names. Unlike `str.format`, it evaluates nothing that a dataset wrote."""
    if not isinstance(template, str) or any(values.get(name) is None for name, _ in _FIELD.findall(template)):
        return None
    path = _FIELD.sub(lambda field: str(values[field[1]]).zfill(int(field[2] or 0)), template)
    return path.replace("\\", "/").removeprefix("./")


def leads_outside(template: object) -> bool:
    if not isinstance(template, str):
        return False
    return ".." in re.split(r"[/\\]", template) or re.match(r"[/\\~]|\w+:", template) is not None


def episode_in_name(path: str) -> int | None:
    match = re.search(r"episode[_-]?(\d{1,18})\.\w+$", path)
    return int(match[1]) if match else None


def short_name(camera: str) -> str:
    return re.sub(r"^observations?\.(images?\.)?", "", camera)
