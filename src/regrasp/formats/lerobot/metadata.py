"""What `meta/` declares. Nothing here is trusted until it has been compared with the data."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from regrasp.formats.columns import is_text
from regrasp.formats.documents import RESTORE, as_int, as_object, as_text, read_lines, read_object
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.declarations import (
    UNDECLARED,
    UNLISTED,
    DeclaredEpisode,
    DeclaredFeature,
    DeclaredInfo,
    DeclaredPart,
)
from regrasp.formats.lerobot.declared_stats import are_apart, pool_episode_stats
from regrasp.formats.parquet import open_parquet, read_table
from regrasp.formats.roles import natural_key
from regrasp.model.channels import role_of
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.moments import Stats
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

_BODY = (Role.STATE, Role.ACTION)


@dataclass
class Metadata:
    """`episodes` is by episode number, in the order listed. `parts` are the entries of `modality`, which is JSON."""

    info: DeclaredInfo
    is_v3: bool
    features: dict[str, DeclaredFeature]
    tasks: dict[int, str] = field(default_factory=dict)
    episodes: dict[int, DeclaredEpisode] = field(default_factory=dict)
    modality: object = field(default_factory=dict)
    parts: list[DeclaredPart] = field(default_factory=list)
    stats: dict[str, Stats] | None = None
    findings: list[Finding] = field(default_factory=list)

    def disagree(self, check: str, message: str, severity: Severity = Severity.WARNING, **evidence: Any) -> None:
        """Report a difference between the metadata and the data that converting mends."""
        stream = evidence.pop("stream", None)
        self.findings.append(Finding(check, severity, message, stream, evidence=evidence, remedy=layout.CONVERT_REMEDY))

    def feature(self, name: str) -> DeclaredFeature:
        return self.features.get(name, UNDECLARED)

    def listed(self, episode: int) -> DeclaredEpisode:
        return self.episodes.get(episode, UNLISTED)

    def unused_tasks(self, episode: int, numbers: Collection[int]) -> list[str]:
        """The listed tasks that none of the episode's rows has, given their task numbers."""
        listed = self.listed(episode).tasks
        used = {self.tasks.get(number, next(iter(listed), "")).strip() for number in numbers or [-1]}
        return [task for task in listed if task.strip() not in (*used, "") and not task.isdecimal()]

    def template_values(self, episode: int, prefix: str) -> dict[str, int | None]:
        """What a path template may name. `prefix` is `data` or `videos/CAMERA`."""
        row = self.listed(episode).row
        chunk, file = as_int(row.get(f"{prefix}/chunk_index")), as_int(row.get(f"{prefix}/file_index"))
        own_chunk = episode // (self.info.chunks_size or layout.CHUNK_SIZE)
        return {
            "episode_index": episode,
            "episode_chunk": own_chunk if chunk is None else chunk,
            "episode_file": file,
            "chunk_index": chunk,
            "file_index": file,
        }

    def data_path(self, episode: int) -> str | None:
        return layout.fill_template(self.info.data_path, self.template_values(episode, "data"))

    @contextmanager
    def tolerating_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedFileError as error:
            self.findings.append(Finding("damaged_metadata", Severity.WARNING, str(error)))


def read_metadata(location: str, files: Mapping[str, File]) -> Metadata:
    if layout.INFO not in files:
        raise SourceError(
            f"{location}: {layout.INFO} is missing, so the rate, cameras and channel names are unknown. {RESTORE}"
        )
    info = read_object(files[layout.INFO])
    version = str(info.get("codebase_version")).lstrip("vV")
    if version.startswith("1."):
        raise SourceError(f"{location}: is LeRobot v{version}. Convert it to v2.0 or later with LeRobot first.")
    is_v3 = version.startswith("3.") or (not version.startswith("2.") and layout.TASKS_V3 in files)
    features = {name: DeclaredFeature.parse(feature) for name, feature in as_object(info.get("features")).items()}
    meta = Metadata(DeclaredInfo.parse(info), is_v3, features)
    if version not in ("2.0", "2.1", "3.0"):
        message = f"info.json declares version {info.get('codebase_version')}; it was read by its content"
        meta.disagree("unknown_version", message)
    for read in (_read_tasks, _read_episodes, _read_stats, _read_modality):
        with meta.tolerating_damage():
            read(meta, files)
    return meta


def _report_missing(meta: Metadata, what: str, instead: str) -> None:
    meta.disagree("missing_metadata", f"{what} is missing; {instead}", file=what)


def _read_tasks(meta: Metadata, files: Mapping[str, File]) -> None:
    if layout.TASKS_V3 in files and (meta.is_v3 or layout.TASKS_V2 not in files):
        _read_task_table(meta, files[layout.TASKS_V3])
    elif layout.TASKS_V2 in files:
        for position, row in enumerate(read_lines(files[layout.TASKS_V2])):
            number = as_int(row.get("task_index"))
            meta.tasks[position if number is None else number] = as_text(row.get("task"))
    else:
        path = layout.TASKS_V3 if meta.is_v3 else layout.TASKS_V2
        _report_missing(meta, path, "instructions were taken from the list of episodes where it has them")


def _read_task_table(meta: Metadata, file: File) -> None:
    table = read_table(file)
    texts = [column.name for column in table.schema if is_text(column.type)]
    if not texts:
        raise DamagedFileError(f"{file.location}: has no column of text. {RESTORE}")
    name = next((name for name in ("task", "__index_level_0__") if name in texts), texts[0])
    positions = list(range(len(table)))
    numbers = [as_int(n) for n in table["task_index"].to_pylist()] if "task_index" in table.schema.names else positions
    meta.tasks = {n: as_text(text) for n, text in zip(numbers, table[name].to_pylist(), strict=True) if n is not None}
    try:
        is_index = name in (table.schema.pandas_metadata or {}).get("index_columns", ())
    except ValueError:
        is_index = False
    if not is_index:
        meta.disagree(
            "task_table",
            "tasks.parquet has no pandas index of text, so LeRobot gives policies a number for their instruction",
        )
    elif numbers != positions:
        meta.disagree("task_table", "tasks.parquet is not in task_index order, so LeRobot gives the wrong instruction")


def _read_episodes(meta: Metadata, files: Mapping[str, File]) -> None:
    tables = [path for path in files if path.startswith("meta/episodes") and path.endswith(".parquet")]
    if tables and (meta.is_v3 or layout.EPISODES_V2 not in files):
        for path in sorted(tables, key=natural_key):
            with meta.tolerating_damage(), open_parquet(files[path]) as parquet:
                wanted = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
                _add_episodes(meta, parquet.read(wanted, use_threads=False).to_pylist())
    elif layout.EPISODES_V2 in files:
        _add_episodes(meta, read_lines(files[layout.EPISODES_V2]))
    else:
        _report_missing(meta, "meta/episodes/" if meta.is_v3 else layout.EPISODES_V2, "episodes were found in the data")


def _add_episodes(meta: Metadata, rows: Iterable[object]) -> None:
    for listed in map(DeclaredEpisode.parse, rows):
        number = as_int(listed.row.get("episode_index"))
        meta.episodes.setdefault(len(meta.episodes) if number is None else number, listed)


def _read_stats(meta: Metadata, files: Mapping[str, File]) -> None:
    """LeRobot reads each episode's in v2.1, and else `stats.json`, which GR00T always reads."""
    is_v21 = meta.info.codebase_version == "v2.1"
    if (needed := layout.EPISODE_STATS_V2 if is_v21 else layout.STATS) not in files:
        is_for_groot = layout.STATS in files and layout.MODALITY in files
        message = f"{needed} is missing; LeRobot needs it to normalise"
        meta.disagree("missing_metadata", message, Severity.INFO if is_for_groot else Severity.WARNING, file=needed)
    if layout.STATS in files:
        meta.stats = {name: as_object(entry) for name, entry in read_object(files[layout.STATS]).items()}
    if layout.EPISODE_STATS_V2 not in files or not (is_v21 or meta.stats is None):
        return
    episodes = (as_object(row.get("stats")) for row in read_lines(files[layout.EPISODE_STATS_V2]))
    if meta.stats is None:
        meta.stats = pool_episode_stats(episodes)
        return
    body = [name for name, f in meta.features.items() if f.dtype.startswith("float") and role_of(name) in _BODY]
    pooled = pool_episode_stats({name: own.get(name) for name in body} for own in episodes)
    if names := [name for name in body if are_apart(meta.stats.get(name, {}), pooled.get(name, {}))]:
        message = f"{layout.STATS}, which GR00T reads, and {needed}, which LeRobot reads, differ on {some_of(names)}"
        meta.disagree("stats_disagree", message, columns=names)


def _read_modality(meta: Metadata, files: Mapping[str, File]) -> None:
    if layout.MODALITY in files:
        meta.modality = read_object(files[layout.MODALITY])
        meta.parts = list(DeclaredPart.all_in(meta.modality))
