"""A folder as a backend: write aside, sync, then publish in one step."""

import errno
import filecmp
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from regrasp.files.durable import sync_file, sync_folder
from regrasp.files.local import LocalFile
from regrasp.model.files import File
from regrasp.store.backends.base import Listed

SCRATCH = "tmp"
_WRAPPED = "content"  # On a drive without hard links, a created key is a folder that holds this file.
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EACCES}


@dataclass(frozen=True)
class LocalBackend:
    root: Path

    @property
    def location(self) -> str:
        return str(self.root)

    def get(self, key: str) -> bytes | None:
        try:
            return self._content(key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, key: str) -> int | None:
        try:
            status = os.stat(f"{self.root}/{key}")  # noqa: PTH116 (a Path costs more than the call)
            return (self._content(key).stat() if stat.S_ISDIR(status.st_mode) else status).st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def file(self, key: str, size: int) -> File:
        return LocalFile(str(self.root / key), size, 0)

    def list(self, folder: str, after: str | None = None) -> Iterator[Listed]:
        try:
            names = os.listdir(self.root / folder)  # noqa: PTH208 (a Path for each of 10,000 names is slow)
        except (FileNotFoundError, NotADirectoryError):
            return
        for name in names:
            key = f"{folder}/{name}" if folder else name
            if after is not None and key <= after and not after.startswith(f"{key}/"):
                continue
            path = self.root / key
            if path.is_dir():
                if not (path / _WRAPPED).is_file():
                    yield from self.list(key, after)
                    continue
                path /= _WRAPPED
            with suppress(FileNotFoundError):  # Another process deleted it meanwhile.
                status = path.stat()
                yield Listed(key, status.st_size, status.st_mtime)

    def create(self, key: str, content: bytes) -> bool:
        target = self.root / key
        _make_folder(target.parent)
        with self.scratch() as path:
            path.write_bytes(content)
            sync_file(path)
            try:
                os.link(path, target)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                if not self._create_by_renaming(path, target):
                    return False
        sync_folder(target.parent)
        return True

    def put(self, key: str, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            with self.scratch() as path:
                path.write_bytes(content)
                self.put(key, path)
            return
        target = self.root / key
        _make_folder(target.parent)
        sync_file(content)
        try:
            content.replace(target)
        except PermissionError:  # Windows will not replace a file that is open, as when two writers store the same.
            if not (target.is_file() and filecmp.cmp(content, target, shallow=False)):
                raise
        sync_folder(target.parent)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        _make_folder(self.root / SCRATCH)
        path = self.root / SCRATCH / uuid.uuid4().hex
        try:
            yield path
        finally:
            with suppress(OSError):  # gc takes what is left.
                _remove(path)

    def delete(self, key: str) -> None:
        _remove(self.root / key)

    def _content(self, key: str) -> Path:
        path = self.root / key
        return path / _WRAPPED if path.is_dir() else path

    def _create_by_renaming(self, written: Path, target: Path) -> bool:
        """Renaming a file replaces the target, but renaming a folder onto one that is not empty fails."""
        with self.scratch() as wrapper:
            wrapper.mkdir()
            written.rename(wrapper / _WRAPPED)
            sync_folder(wrapper)
            try:
                wrapper.rename(target)
            except OSError:
                if target.exists():
                    return False
                raise
        return True


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
