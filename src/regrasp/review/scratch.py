"""Files that are made for the browser, in a temporary folder of bounded size."""

import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from regrasp.store.objects import sha256_of

MOST_BYTES = 2 << 30
_LOCKS = 64
_IN_USE_S = 60


class Scratch:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="regrasp-review-", ignore_cleanup_errors=True)
        self._locks, self._usage_lock = [threading.Lock() for _ in range(_LOCKS)], threading.Lock()
        self._used: dict[Path, tuple[int, float]] = {}

    def file(self, key: object, suffix: str, make: Callable[[Path], object]) -> Path:
        """The file for `key`, which is made once however many ask for it at the same time."""
        path = self._path(key, suffix)
        with self._locks[int(path.stem, 16) % _LOCKS]:
            if not path.exists():
                partial = path.with_stem(f"partial-{path.stem}")
                path.parent.mkdir(mode=0o700, exist_ok=True)  # The system may sweep it while the app stands idle.
                try:
                    make(partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
            self._note(path)
        return path

    def has(self, key: object, suffix: str) -> bool:
        return self._path(key, suffix).exists()

    def clear(self) -> None:
        with self._usage_lock:
            for path in list(self._used):
                self._drop(path)

    def close(self) -> None:
        self._folder.cleanup()

    def _path(self, key: object, suffix: str) -> Path:
        return Path(self._folder.name, sha256_of(ascii(key).encode())[:32] + suffix)

    def _note(self, path: Path) -> None:
        with self._usage_lock:
            self._used.pop(path, None)
            self._used[path] = path.stat().st_size, time.monotonic()
            excess = sum(size for size, _ in self._used.values()) - MOST_BYTES
            for oldest, (size, moment) in list(self._used.items()):
                if excess <= 0 or time.monotonic() - moment < _IN_USE_S:
                    break
                excess -= size
                self._drop(oldest)

    def _drop(self, path: Path) -> None:
        del self._used[path]
        with suppress(OSError):
            path.unlink()
