"""Pickles that travel between machines with their scratch files, and that name the other files which they need."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regrasp.files.local import LocalFile

_PLACE_ATTRIBUTES = ("location", "link")  # Of files, folders and stores; and of a store's linked files.


@dataclass(frozen=True)
class Parcel:
    """A pickled value, with the scratch files that it refers to.

    Attributes:
        needs: The sender's paths that the content refers to, other than those in its scratch folder.
    """

    content: bytes
    needs: frozenset[str]
    files: dict[str, bytes] = field(default_factory=dict)

    def open(self, scratch: Path | None) -> Any:
        """Paths that lay in the sender's scratch folder now lie in this one."""
        for name, content in self.files.items():
            assert scratch
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)
        return _Unpacker(self.content, scratch).load()


def wrap(value: Any, scratch: Path | None, *, with_files: bool = False) -> Parcel:
    packer = _Packer(content := io.BytesIO(), scratch)
    packer.dump(value)
    found = scratch.rglob("*") if scratch and with_files else ()
    files = {path.relative_to(scratch or "").as_posix(): path.read_bytes() for path in found if path.is_file()}
    return Parcel(content.getvalue(), frozenset(place for place in packer.places if _exists(place)), files)


def _exists(place: str) -> bool:
    try:
        return bool(place) and "://" not in place and Path(place).exists()
    except OSError:
        return False


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, scratch: Path | None) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._scratch = scratch
        self.places: set[str] = set()

    def persistent_id(self, value: Any) -> tuple[bool, str] | None:
        if self._scratch and isinstance(value, Path | LocalFile):
            path = value if isinstance(value, Path) else Path(value.location)
            if path.is_relative_to(self._scratch):
                return isinstance(value, Path), path.relative_to(self._scratch).as_posix()
        self.places.update(own for name in _PLACE_ATTRIBUTES if isinstance(own := getattr(value, name, None), str))
        return None


class _Unpacker(pickle.Unpickler):
    def __init__(self, content: bytes, scratch: Path | None) -> None:
        super().__init__(io.BytesIO(content))
        self._scratch = scratch

    def persistent_load(self, token: tuple[bool, str]) -> Path | LocalFile:
        is_path, name = token
        assert self._scratch
        return self._scratch / name if is_path else LocalFile.at(self._scratch / name)
