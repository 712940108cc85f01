"""Finding each episode's rows by looking at the data files themselves."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from regrasp.files.damage import LFS_REMEDY, damaged, is_lfs_pointer
from regrasp.formats.columns import from_numbers, is_list, to_numbers
from regrasp.formats.documents import as_int
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.metadata import Metadata
from regrasp.formats.parquet import lacks_footer, open_parquet, read_rows
from regrasp.formats.parquet_recovery import recover
from regrasp.formats.roles import natural_key
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.pickling import QuicklyPickled
from regrasp.model.wording import count_of, episodes_named, some_of

_COUNTERS = ("episode_index", "frame_index", "index", "task_index")
_MAX_UNLISTED_EPISODES = 1_000_000


@dataclass(frozen=True, slots=True)
class RowRun(QuicklyPickled):
    """Neighbouring rows of one episode, with the `frame_index` and `index` of the first, and their task numbers."""

    path: str
    file: File
    start: int
    stop: int
    first_frame: int | None
    first_index: int | None
    tasks: tuple[int, ...]

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass
class DataTables:
    """`lost` says why an episode has no rows; `columns` counts those with each column, `first_with` names one."""

    rows: dict[int, list[RowRun]] = field(default_factory=dict)
    lost: dict[int, str] = field(default_factory=dict)
    columns: Counter[str] = field(default_factory=Counter)
    first_with: dict[str, int] = field(default_factory=dict)

    def length(self, episode: int) -> int:
        return sum(len(rows) for rows in self.rows[episode])


@dataclass(frozen=True, slots=True)
class _FileScan:
    columns: tuple[str, ...]
    runs: list[tuple[int | None, RowRun]]


def find_rows(location: str, files: Mapping[str, File], meta: Metadata) -> DataTables:
    paths = _data_paths(files, meta)
    declared = {n: meta.data_path(n) for n in meta.episodes}
    scans, broken = _scan_all(paths, files, meta)
    if not any(scan.runs for scan in scans.values()):
        raise SourceError(_why_no_rows(location, paths, files, broken))
    named = set(declared.values())
    trusted = {path for path in scans if path in named or layout.episode_in_name(path) in meta.episodes}
    usual = Counter(frozenset(scans[path].columns) for path in trusted or _likeliest(scans, meta)).most_common(1)[0][0]
    tables, foreign, repeated, renumbered = DataTables(), [], [], []
    for path in sorted(scans, key=lambda path: (path not in named, path not in trusted)):
        scan = scans[path]
        if path not in named and set(scan.columns) != usual:
            foreign.append(path)
            continue
        in_name = layout.episode_in_name(path) if len(scan.runs) == 1 else None
        for in_column, rows in scan.runs:
            number = next((n for n in (in_name, in_column) if n is not None), len(tables.rows))
            if in_column not in (None, number):
                renumbered.append(number)
            if number not in tables.rows:
                tables.rows[number] = [rows]
                tables.columns.update(scan.columns)
                tables.first_with = dict.fromkeys(scan.columns, number) | tables.first_with
            elif tables.rows[number][-1].file == rows.file or rows.first_frame == tables.length(number):
                tables.rows[number].append(rows)
            else:
                repeated.append(path)
        if not scan.runs:
            broken[path] = f"{files[path].location}: holds no rows. Record its episodes again."
    tables.rows = dict(sorted(tables.rows.items()))
    _report_strays(meta, foreign, "of another schema, which the metadata does not list")
    _report_strays(meta, list(dict.fromkeys(repeated)), "with episode numbers that other files hold")
    if renumbered:
        message = f"the episode_index column contradicts the file's name in {episodes_named(renumbered)}"
        meta.disagree("episode_numbering", message, episodes=renumbered)
    _explain_lost(location, tables, meta, declared, broken)
    return tables


def _data_paths(files: Mapping[str, File], meta: Metadata) -> list[str]:
    folder = str(meta.info.data_path).partition("/")[0]
    tables = [path for path in files if path.endswith(".parquet") and not path.startswith("meta/")]
    usual = [path for path in tables if path.startswith(("data/", f"{folder}/"))]
    return sorted(usual or tables, key=natural_key)


def _likeliest(scans: Mapping[str, _FileScan], meta: Metadata) -> list[str]:
    """The files that share most columns with the declared features."""
    overlap = {path: len(meta.features.keys() & scan.columns) for path, scan in scans.items()}
    most = max(overlap.values())
    return [path for path in scans if overlap[path] == most]


def _scan_all(
    paths: list[str], files: Mapping[str, File], meta: Metadata
) -> tuple[dict[str, _FileScan], dict[str, str]]:
    scans: dict[str, _FileScan] = {}
    broken: dict[str, str] = {}
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for path in paths:
        try:
            scan = _scan(path, files[path])
            scans[path] = _FileScan(shared.setdefault(scan.columns, scan.columns), scan.runs)
        except DamagedFileError as error:
            broken[path] = str(error)
    intact = next((scan.runs[0][1].file for scan in scans.values() if scan.runs), None)
    for path in [path for path in broken if lacks_footer(files[path])]:
        if rescued := _rescue(path, files[path], intact, meta):
            scans[path] = rescued
            episodes = [number for number, _ in rescued.runs if number is not None]
            message = (
                f"{path} has no Parquet footer, so LeRobot cannot open it: the recording died before finalize(), "
                f"or the copy was cut short. Recovered from its pages: {episodes_named(episodes)}"
            )
            meta.disagree("missing_footer", message, Severity.ERROR, file=path, episodes=episodes)
    return {path: scans[path] for path in paths if path in scans}, broken


def _scan(path: str, file: File) -> _FileScan:
    with open_parquet(file) as parquet:
        columns = tuple(parquet.schema_arrow.names)
        if len(set(columns)) < len(columns):
            raise damaged(file, "two of its columns have the same name", "Rename one.")
        count = parquet.metadata.num_rows
        table = parquet.read([name for name in _COUNTERS if name in columns], use_threads=False)
    episode, frame, index, task = (to_numbers(table[name]) if name in columns else None for name in _COUNTERS)
    if episode is not None and not np.isfinite(episode).all():
        raise damaged(file, "episode_index is empty in some rows", "Fill it in.")
    edges = [0, *([] if episode is None else (np.flatnonzero(np.diff(episode[:, 0])) + 1).tolist()), count]
    runs = []
    for start, stop in pairwise(edges if count else []):
        number, first_frame, first_index = (
            None if counter is None else as_int(counter[start].flat[0].item()) for counter in (episode, frame, index)
        )
        used = () if task is None else map(as_int, np.unique(task[start:stop]).tolist())
        tasks = tuple(n for n in used if n is not None)
        runs.append((number, RowRun(path, file, start, stop, first_frame, first_index, tasks)))
    return _FileScan(columns, runs)


def _rescue(path: str, file: File, intact: File | None, meta: Metadata) -> _FileScan | None:
    """Recover whole episodes, taking the schema from an intact file or else from the features."""
    try:
        sample = read_rows(intact, 0, 1) if intact else _declared_row(meta)
        widths = [width for column in sample.columns for width in _values_per_row(column)]
        recovered = recover(file, sample.schema, widths) if widths else None
        scan = _scan(path, recovered) if recovered else None
    except (DamagedFileError, TypeError, ValueError, MemoryError):
        return None
    if scan is None or any(number is None or rows.first_frame not in (0, None) for number, rows in scan.runs):
        return None
    whole = [(n, rows) for n, rows in scan.runs if meta.listed(n or 0).length in (None, len(rows))]
    return _FileScan(scan.columns, whole) if whole else None


def _declared_row(meta: Metadata) -> pa.Table:
    row = {}
    for name, feature in meta.features.items():
        if feature.dtype in ("image", "string"):
            row[name] = pa.array([{"bytes": b"", "path": ""} if feature.dtype == "image" else ""])
        elif feature.dtype != "video":
            row[name] = from_numbers(
                np.zeros((1, *(feature.document.get("shape") or [1])), feature.document.get("dtype"))
            )
    return pa.table(row)


def _values_per_row(column: pa.ChunkedArray) -> list[int]:
    if pa.types.is_struct(column.type):
        return [1] * column.type.num_fields
    numbers = to_numbers(column) if is_list(column.type) else None
    return [1 if numbers is None else math.prod(numbers.shape[1:])]


def _why_no_rows(location: str, paths: list[str], files: Mapping[str, File], broken: Mapping[str, str]) -> str:
    if not paths:
        return (
            f"{location}: has metadata but no Parquet files under data/, so it holds no episodes. "
            "Copy or download the whole dataset, with data/ and videos/."
        )
    if all(is_lfs_pointer(files[path]) for path in paths):
        return f"{location}: its {count_of(len(paths), 'data file')} are Git LFS pointers, not data. {LFS_REMEDY}"
    return next(iter(broken.values()), f"{location}: its data files hold no rows. Record some episodes first.")


def _report_strays(meta: Metadata, paths: list[str], why: str) -> None:
    if paths:
        message = f"ignored {count_of(len(paths), 'file')} {why}: {some_of(paths, 3)}"
        remedy = "Move them out of data/: LeRobot loads every Parquet file there."
        meta.findings.append(
            Finding("stray_files", Severity.WARNING, message, evidence={"files": paths}, remedy=remedy)
        )


def _explain_lost(
    location: str, tables: DataTables, meta: Metadata, declared: Mapping[int, str | None], broken: Mapping[str, str]
) -> None:
    by_name = {layout.episode_in_name(path): path for path in broken}
    expected = set(meta.episodes)
    if broken:  # The list of episodes may have died with the data; info.json is written earlier.
        expected |= set(range(min(meta.info.total_episodes or 0, _MAX_UNLISTED_EPISODES)))
    blamed = {rows.path for parts in tables.rows.values() for rows in parts}  # A recovered file is reported already.
    absent = []
    for number in sorted(expected - tables.rows.keys()):
        path = by_name.get(number) or declared.get(number) or (list(broken)[-1] if broken else "")
        if path in broken:
            tables.lost[number] = broken[path]
            blamed.add(path)
        else:
            absent.append(number)
    remedy = "Copy or download the missing files, or convert the rest."
    if len(absent) > len(tables.rows):
        message = f"the metadata lists {episodes_named(absent)}, which no data file holds"
        meta.findings.append(
            Finding("missing_episodes", Severity.ERROR, message, evidence={"episodes": absent}, remedy=remedy)
        )
    else:
        tables.lost |= dict.fromkeys(absent, f"{location}: the metadata lists it, but no data file holds it. {remedy}")
    unexplained = [message for path, message in broken.items() if path not in blamed]
    if unexplained:
        more = f" {count_of(len(unexplained) - 1, 'more file')} cannot be read either." if unexplained[1:] else ""
        meta.findings.append(Finding("damaged_file", Severity.WARNING, unexplained[0] + more))
