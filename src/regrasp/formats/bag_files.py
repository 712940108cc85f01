"""Telling a bag by its first bytes, and which files are the parts of one. This needs none of the ROS libraries."""

import re
import struct
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from regrasp.engine.caches import job_cache
from regrasp.files.damage import reading
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import NS_PER_S

MCAP_MAGIC = b"\x89MCAP0\r\n"
BAG_MAGIC = b"#ROSBAG V2.0\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BAG_SIGNATURE = b"|".join([MCAP_MAGIC, re.escape(BAG_MAGIC), SQLITE_MAGIC + b".*CREATE TABLE messages"])
BAG_METADATA = "metadata.yaml"
MAX_INDEX_BYTES = 16 << 20
# rosbag2 names a part `run_1.mcap`, or of late `1_run_DATE.mcap`. ROS 1 names it `run_DATE_1.bag` or `run_1.bag`.
_NUMBER_LAST = re.compile(r"(?P<stem>.+)_[0-9]{1,5}\.(mcap|db3)(\.zstd?)?")
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})_(?P<stem>.*)_(?P<date>\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d)\.(mcap|db3)")
_ROS1_PART = re.compile(r"(?P<stem>.*?)(?P<date>(_?\d{4}(-\d\d){5})?)_(?P<number>\d{1,5})\.bag(\.active)?")
_EPISODE_STEM = re.compile(r"(?<![a-z])(episode|ep|demo|trial|take|rollout|traj)$", re.I)
_MOST_SEAM_S = 0.5  # A recorder that splits loses no message, and a new one takes longer than this to start.


def recording_titles(bags: Collection[str], files: Mapping[str, File]) -> dict[str, str]:
    """For each of the `bags` among a folder's `files`, the title of its recording. The parts of one share it."""
    unpacked = {name: name.removesuffix(".zstd") for name in bags}
    firsts = {part: run[0] for run in _runs(set(unpacked.values()), files) if run[1:] for part in run}
    return {name: firsts.get(unpacked[name]) or _split_stem(name, files) or name for name in bags}


def _split_stem(name: str, files: Mapping[str, File]) -> str | None:
    """`episode_0.mcap` and `episode_1.mcap` are two episodes, unless rosbag2 left its marks on them."""
    if not (part := _NUMBER_LAST.fullmatch(name)):
        return None
    is_marked = ".db3" in name or re.search(r"rosbag2|([_-][0-9]{2}){3}$", part["stem"])
    return part["stem"] if BAG_METADATA in files or (is_marked and not _EPISODE_STEM.search(part["stem"])) else None


def _runs(names: Collection[str], files: Mapping[str, File]) -> list[list[str]]:
    """Parts that share no stem, or whose stem proves nothing: each continues one with the number before."""
    parts = filter(None, (_NUMBER_FIRST.fullmatch(name) or _ROS1_PART.fullmatch(name) for name in names))
    runs: list[list[str]] = []
    awaiting: dict[tuple[str, int], list[tuple[str, list[str]]]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (int(part["number"]), part["date"], part.string)):
        is_ros1 = part.re is _ROS1_PART
        if is_ros1 and _EPISODE_STEM.search(part["stem"]):
            continue
        step = int(is_ros1 or BAG_METADATA not in files)  # A bag's own folder holds no other, and may lack a part.
        number = int(part["number"]) * step
        earlier = (run for date, run in reversed(awaiting[part["stem"], number]) if not step or date <= part["date"])
        run = next((run for run in earlier if not is_ros1 or _continues(run, part.string, files)), None)
        if run is None:
            runs.append(run := [])
        run.append(part.string)
        awaiting[part["stem"], number + step].append((part["date"], run))
    return runs


def _continues(run: list[str], name: str, files: Mapping[str, File]) -> bool:
    """People number ROS 1 episodes as its recorder numbers parts, so only their times tell."""
    before, after = _logged_s(files[run[-1]]), _logged_s(files[name])
    if before and after:
        return abs(after[0] - before[1]) < _MOST_SEAM_S
    return len(run) > 1 and name.endswith(".active")  # The recorder died before it wrote this part's index.


@job_cache(1024)
def _logged_s(file: File) -> tuple[float, float] | None:
    """The times of a ROS 1 bag's first and last messages, from the list of chunks in its index."""
    index = b""
    with suppress(DamagedFileError), reading(file) as stream:
        field = re.search(rb"index_pos=(.{8})", stream.read(4096), re.DOTALL)
        if field and 0 < (position := int.from_bytes(field[1], "little")) < file.size:
            stream.seek(position)
            index = stream.read(MAX_INDEX_BYTES)
    stamps = re.findall(rb"(?:\x13\0\0\0start|\x11\0\0\0end)_time=(.{8})", index, re.DOTALL)
    times_s = [seconds + rest / NS_PER_S for seconds, rest in struct.iter_unpack("<II", b"".join(stamps))]
    return (min(times_s), max(times_s)) if times_s else None
