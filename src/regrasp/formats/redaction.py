"""Copies of shared files that lack some episodes, and in which the others keep their numbers."""

import uuid
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from regrasp.files.local import LocalFile
from regrasp.formats import side_files
from regrasp.formats.credit import is_credit
from regrasp.formats.extras import import_format
from regrasp.formats.recordings import find_recordings
from regrasp.formats.registry import FILE_FORMATS
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File

_ZARR_DOCUMENTS = (".zarray", ".zgroup", "zarr.json")
# These describe a dataset as a whole.
_GENERAL = frozenset(
    {"info.json", "stats.json", "modality.json", "tasks.jsonl", "tasks.parquet", "subtasks.parquet"}
    | {"trackio_off.json", "dataset_info.json", "features.json", *_ZARR_DOCUMENTS}
)


@dataclass(frozen=True)
class Redaction:
    """Of the episodes numbered `going`, from one dataset. `metadata` are its metadata files; copies go in `folder`."""

    going: Set[int]
    metadata: Mapping[str, File]
    folder: Path

    def of_recordings(self, file: File, path: str, staying: Set[int]) -> File | None:
        """For a file that holds the episodes `staying` too. `None` if it cannot be written without the others."""
        name = PurePosixPath(path).name
        target = self._free_path(name)
        kind = _kind_of(file, path)
        with suppress(DamagedFileError, SourceError):
            if self._is_zarr:
                is_done = self._rewrite_chunk(file, path, target)
            elif name.lower().endswith(".parquet"):
                is_done = bool(side_files.write_parquet_without(file, self.going, target))
            elif kind == "hdf5":
                is_done = import_format("hdf5.redaction").write_without(file, self.going, target)
            elif kind == "zarr":
                is_done = import_format("zarr.redaction").write_zip_without(file, self.going, target)
            elif ".tfrecord" in name:
                is_done = import_format("rlds.redaction").write_without(file, self.going, staying, target)
            else:
                is_done = False
            return LocalFile.at(target) if is_done else None
        return None

    def of_metadata(self, file: File, path: str) -> tuple[File | None, bool]:
        """What is left of a file, if anything; and whether that is sure to say nothing more of the episodes."""
        if side_files.number_in_name(path) in self.going:
            return None, True
        name = PurePosixPath(path).name
        if name in _GENERAL or is_credit(path) or not self.going:
            return file, True
        target, is_clean = self._free_path(name), False
        if name.lower().endswith(".parquet"):
            is_clean = side_files.write_parquet_without(file, self.going, target) is not None
        elif self._is_zarr and self._rewrite_chunk(file, path, target):
            is_clean = True
        elif name.lower().endswith(side_files.TEXT_SUFFIXES):
            with file.open() as stream:
                content, is_clean = side_files.text_without(stream.read(), self.going, name)
            target.write_bytes(content)
        is_clean |= side_files.number_in_name(path) is not None
        return LocalFile.at(target) if target.exists() else file, is_clean

    @property
    def _is_zarr(self) -> bool:
        return any(path.endswith(_ZARR_DOCUMENTS) for path in self.metadata)

    def _rewrite_chunk(self, file: File, path: str, target: Path) -> bool:
        write = import_format("zarr.redaction").write_chunk_without
        with suppress(DamagedFileError, SourceError):
            return bool(write({**self.metadata, path: file}, path, self.going, target))
        return False

    def _free_path(self, name: str) -> Path:
        self.folder.mkdir(exist_ok=True)
        return self.folder / f"{uuid.uuid4().hex}{PurePosixPath(name).suffix}"


def holds_more(file: File, path: str) -> bool:
    """Whether a file of recordings also has arrays that are no episode's own, and so could describe any."""
    is_hdf5 = _kind_of(file, path) == "hdf5"
    return is_hdf5 and bool(import_format("hdf5.redaction").has_other_arrays(file))


def _kind_of(file: File, path: str) -> str | None:
    return next((one.kind for one in find_recordings({PurePosixPath(path).name: file}, FILE_FORMATS)), None)
