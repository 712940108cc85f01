"""Opening an HDF5 file, and reading the arrays of one group. Nothing outside the file is ever followed."""

import atexit
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import h5py
import numpy as np

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.formats.documents import as_text
from regrasp.formats.selections import Index
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import plain_json

MAX_ARRAYS, MAX_ARRAYS_IN_FILE = 2000, 1_000_000
_MAX_DEPTH = _MAX_SOFT_LINKS = 16
DOCUMENTS = ("env_args", "env_info", "ep_meta", "problem_info")
MOST_TEXT = 4096  # Longer attributes are whole scene descriptions.
_CHUNK_CACHE_BYTES = 32 << 20
_UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, IndexError, MemoryError)


@dataclass
class Tree:
    """`outside` names the links and arrays that point at other files. `attributes` are those of what is inside."""

    arrays: dict[str, h5py.Dataset] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class Hdf5Array:
    file: File
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Any:
        with explained(self.file):
            array = _open_array(self.file, self.path)
            outer, inner = index[: array.ndim], index[array.ndim :]  # HDF5 cannot select within an array type.
            kept = (slice(None) for place in outer if isinstance(place, slice))
            return array[outer][*kept, *inner] if inner else array[outer]


@contextmanager
def explained(file: File) -> Iterator[None]:
    try:
        yield
    except DamagedFileError as error:
        if str(error).startswith(file.location):
            raise
        raise DamagedFileError(f"{file.location}: {error}") from error
    except _UNREADABLE as error:
        text = str(error)
        if "plugin" in text or "required filter" in text:
            raise damaged(
                file, "it is compressed with a filter that h5py lacks", "Run: pip install hdf5plugin"
            ) from error
        if "already open" in text:
            raise damaged(file, "its recorder never closed it", "Run `h5clear -s` on a copy of it.") from error
        cause = "it is cut off, as when a recording dies" if "truncated" in text else f"it is damaged ({text[:200]})"
        raise damaged(file, cause) from error


@job_cache(4)
def open_file(file: File) -> h5py.File:
    with suppress(ImportError):
        import_module("hdf5plugin")
    return h5py.File(file.open(), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)


@atexit.register
def _close_files() -> None:
    """HDF5 closes what is still open after Python has ended, and crashes if that means calling a Python stream."""
    for held in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET):
        if held.valid and (file := h5py.File(h5py.h5i.get_file_id(held))).driver == "fileobj":
            file.close()


def members(group: h5py.Group) -> dict[str, h5py.HLObject]:
    """Only hard links: a soft one can lead through an external one."""
    names = (name for name in group if isinstance(name, str))
    return {name: group[name] for name in names if isinstance(group.get(name, getlink=True), h5py.HardLink)}


def _follow(group: h5py.Group, path: str) -> h5py.HLObject | h5py.ExternalLink | None:
    """Step by step, since HDF5 itself would open another file on the way. `None` if it leads nowhere."""
    item, steps, hops = group, path.split("/"), 0
    while steps:
        if (step := steps.pop(0)) in ("", "."):
            continue
        link = item.get(step, getlink=True) if isinstance(item, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            item = item[step]
        elif isinstance(link, h5py.SoftLink) and (hops := hops + 1) <= _MAX_SOFT_LINKS:
            item, steps = item.file if link.path.startswith("/") else item, [*link.path.split("/"), *steps]
        else:
            return link if isinstance(link, h5py.ExternalLink) else None
    return item


def list_arrays(group: h5py.Group, most: int = MAX_ARRAYS) -> Tree:
    tree, visited = Tree(), {group.id}

    def visit(inner: h5py.Group, prefix: str) -> None:
        own = members(inner)
        for name in [name for name in inner if isinstance(name, str) and name not in own]:
            if isinstance(item := _follow(inner, name), h5py.ExternalLink):
                tree.outside.append(prefix + name)
            elif item is not None and not inner.name.startswith(f"{item.name.rstrip('/')}/"):  # Not back up the tree.
                own[name] = item
        for name, item in own.items():
            tree.attributes |= {f"{prefix}{name}/{key}": value for key, value in attributes_of(item).items()}
            if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
                tree.outside.append(prefix + name)
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                tree.arrays[prefix + name] = item
            elif isinstance(item, h5py.Group) and item.id not in visited and prefix.count("/") < _MAX_DEPTH:
                visited.add(item.id)
                visit(item, f"{prefix}{name}/")
            if len(tree.arrays) > most:
                raise DamagedFileError(f"it has more than {most:,} arrays in one group. Store a row for each step.")

    visit(group, "")
    return tree


def stored_arrays(file: File, arrays: Mapping[str, h5py.Dataset]) -> dict[str, Hdf5Array]:
    """The axes of an array type count as the array's own, as they do once it is read."""
    return {name: Hdf5Array(file, a.name, (*a.shape, *a.dtype.shape), a.dtype.base) for name, a in arrays.items()}


def attributes_of(item: Any) -> dict[str, Any]:
    found = {}
    for name in item.attrs:
        with suppress(*_UNREADABLE):
            value = plain_json(_decoded(item.attrs[name]))
            if len(str(value)) <= MOST_TEXT or name in DOCUMENTS:
                found[as_text(name)] = value
    return found


def _decoded(value: Any) -> Any:
    if isinstance(value, h5py.Empty):
        return None
    if isinstance(value, np.ndarray) and value.shape == (1,) and value.dtype.kind in "biuf":
        return value.item()  # HDF5's C helpers write a lone number so.
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        value = value.tolist()
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if isinstance(value, str):  # h5py keeps bytes that are not UTF-8 as surrogates, which cannot be stored.
        return as_text(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@job_cache(8)
def _open_array(file: File, path: str) -> h5py.Dataset:
    return open_file(file)[path]  # Kept open, because its cache of chunks goes with it.
