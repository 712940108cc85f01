"""Opening an HDF5 file, and reading the arrays of one group. Nothing outside the file is ever followed."""

import atexit
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import h5py
import numpy as np

from regrasp.engine.caches import on_job_end
from regrasp.files.damage import damaged
from regrasp.formats.arrays import MAX_EPISODE_BYTES, ArrayOrFrames, is_pictures, picture_file, refuse_oversized
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import plain_json
from regrasp.video.stills import LazyFrames, has_signed_colours, image_format

MAX_ARRAYS = 2000
_MAX_DEPTH = 16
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


@lru_cache(maxsize=4)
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


def _soft_linked(group: h5py.Group, own: Collection[str]) -> dict[str, h5py.Dataset]:
    """The arrays to which a soft link leads by hard links alone."""
    found: dict[str, h5py.Dataset] = {}
    for name in (name for name in group if isinstance(name, str) and name not in own):
        if isinstance(link := group.get(name, getlink=True), h5py.SoftLink):
            item = group.file if link.path.startswith("/") else group
            for step in (step for step in link.path.split("/") if step not in ("", ".")):
                is_hard = isinstance(item, h5py.Group) and isinstance(item.get(step, getlink=True), h5py.HardLink)
                item = item[step] if is_hard else None
            found |= {name: item} if isinstance(item, h5py.Dataset) else {}
    return found


def list_arrays(group: h5py.Group) -> Tree:
    tree, visited = Tree(), {group.id}

    def visit(inner: h5py.Group, prefix: str) -> None:
        own = members(inner)
        links = (name for name in inner if isinstance(name, str) and name not in own)
        tree.outside += [prefix + n for n in links if isinstance(inner.get(n, getlink=True), h5py.ExternalLink)]
        for name, item in (own | _soft_linked(inner, own)).items():
            tree.attributes |= {f"{prefix}{name}/{key}": value for key, value in attributes_of(item).items()}
            if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
                tree.outside.append(prefix + name)
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                tree.arrays[prefix + name] = item
            elif isinstance(item, h5py.Group) and item.id not in visited and prefix.count("/") < _MAX_DEPTH:
                visited.add(item.id)
                visit(item, f"{prefix}{name}/")
            if len(tree.arrays) > MAX_ARRAYS:
                raise DamagedFileError(f"one episode has more than {MAX_ARRAYS:,} arrays. Store a row for each step.")

    visit(group, "")
    return tree


def read_arrays(file: File, arrays: dict[str, h5py.Dataset]) -> dict[str, ArrayOrFrames]:
    """Pictures stay in the file until they are asked for."""
    sizes, cameras = 0, set()
    for name, array in arrays.items():
        refuse_oversized(name, array.shape, array.dtype.itemsize, is_camera=True)
        if is_pictures(name, array.shape, array.dtype) or _holds_image_files(array):
            cameras.add(name)
        sizes += refuse_oversized(name, array.shape, array.dtype.itemsize, is_camera=name in cameras)
    if sizes > MAX_EPISODE_BYTES:
        raise DamagedFileError(f"one episode's signals exceed {MAX_EPISODE_BYTES >> 30} GB. Record shorter episodes.")
    found: dict[str, ArrayOrFrames] = {}
    for name, array in arrays.items():
        if name in cameras:
            found[name] = LazyFrames(partial(_read_frame, file, array.name), range(len(array)))
        elif array.dtype.names:
            rows = array[()]
            found |= {f"{name}/{part}": rows[part] for part in array.dtype.names}
        else:
            found[name] = array[()]
    return found


def attributes_of(item: Any) -> dict[str, Any]:
    found = {}
    for name in item.attrs:
        with suppress(*_UNREADABLE):
            value = plain_json(_decoded(item.attrs[name]))
            if len(str(value)) <= MOST_TEXT or name in DOCUMENTS:
                found[str(name).encode(errors="replace").decode()] = value
    return found


def _decoded(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        value = value.tolist()
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _holds_image_files(array: h5py.Dataset) -> bool:
    is_padded = array.ndim == 2 and array.dtype == np.uint8 and array.shape[1] > 16
    if not (is_padded or (array.ndim == 1 and array.dtype.kind in "OSV" and not array.dtype.names)) or not len(array):
        return False
    rows = (array[row] for row in (0, len(array) // 2))
    return any(isinstance(row, bytes | np.ndarray | np.void) and image_format(_content(row)[:8]) for row in rows)


def _content(row: Any) -> bytes:
    return bytes(row) if isinstance(row, bytes) else bytes(row.tobytes())


@lru_cache(maxsize=8)
def _open_array(file: File, path: str) -> h5py.Dataset:
    return open_file(file)[path]  # Kept open, because its cache of chunks goes with it.


@lru_cache(maxsize=8)
def _is_signed(file: File, path: str) -> bool:
    return has_signed_colours(_open_array(file, path))


def _read_frame(file: File, path: str, number: int) -> bytes:
    with explained(file):
        row = _open_array(file, path)[number]
        row = row if np.ndim(row) else np.frombuffer(_content(row), np.uint8)
        return picture_file(row, is_signed=row.dtype.kind == "f" and _is_signed(file, path))


on_job_end(_open_array.cache_clear)
on_job_end(_is_signed.cache_clear)
on_job_end(open_file.cache_clear)
