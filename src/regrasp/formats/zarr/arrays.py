"""One Zarr array, read through the files that the source lists and no others."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import product
from math import prod
from typing import Any, BinaryIO, cast

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged, read_whole
from regrasp.formats.documents import as_object, parse_json
from regrasp.formats.selections import Index
from regrasp.model.channels import vocabulary
from regrasp.model.errors import DamagedFileError, MissingExtraError
from regrasp.model.files import File

MAX_CHUNK_BYTES = 1 << 30
MAX_DOCUMENT_BYTES = 16 << 20
_MOST_CHUNKS = 2_000_000
# Anything else is refused, because numcodecs also has a codec that unpickles.
_CODECS = vocabulary(
    "blosc zstd zlib gzip bz2 lzma lz4 delta shuffle fixedscaleoffset quantize bitround packbits astype crc32 "
    "crc32c adler32 fletcher32 vlen-utf8 vlen-bytes bytes transpose sharding_indexed"
)
_IMAGE_CODECS = frozenset(
    f"imagecodecs_{name}" for name in ("jpegxl", "jpeg2k", "jpeg", "png", "webp", "avif", "blosc")
)


@dataclass(frozen=True, slots=True)
class ZipMember:
    """Its name is only a key: nothing is ever extracted."""

    archive: File
    name: str
    size: int

    @property
    def location(self) -> str:
        return f"{self.archive.location}/{self.name}"

    def open(self) -> BinaryIO:
        return cast(BinaryIO, open_archive(self.archive).open(self.name))


@job_cache(4)
def open_archive(file: File) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file.open())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise damaged(file, "not a zip file, or cut off before its index") from error


@dataclass(frozen=True)
class ZarrArray:
    """`chunks` has the chunk files that it may read, by key. `attributes` are its own."""

    name: str
    document: File
    is_v3: bool
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    chunks: Mapping[str, File] = field(hash=False)  # In a store, arrays of one shape share their document.
    key_form: tuple[str, str]
    rows: tuple[int, int] = (0, 0)
    attributes: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def keys_of(self, start: int, stop: int) -> list[str]:
        prefix, separator = self.key_form
        spans = [range(-(-size // chunk)) for size, chunk in zip(self.shape, self.chunk_shape, strict=True)]
        spans[0] = range(start // self.chunk_shape[0], -(-stop // self.chunk_shape[0]))
        return [prefix + separator.join(map(str, place)) for place in product(*spans)]

    def part(self, start: int, stop: int) -> "ZarrArray":
        """With the chunks of these rows alone, so that it is small enough to send to a worker."""
        chunks = {key: self.chunks[key] for key in self.keys_of(start, stop) if key in self.chunks}
        return replace(self, chunks=chunks, rows=(start, stop))

    @property
    def dtype(self) -> np.dtype[Any]:
        with _explained(self):
            dtype: np.dtype[Any] = _open(self).dtype
        return dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        with _explained(self):
            return np.asarray(_open(self)[start:stop])

    def __getitem__(self, index: Index) -> Any:
        if len(index) == 1 and isinstance(number := index[0], int):  # Pictures are asked for one after another.
            rows = _rows_per_read(self)
            return _block(self, number - number % rows, rows)[number % rows]
        with _explained(self):
            return np.asarray(_open(self)[index])


def read_document(file: File) -> dict[str, Any]:
    try:
        document = parse_json(read_whole(file, MAX_DOCUMENT_BYTES))
    except (ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(
            file.archive if isinstance(file, ZipMember) else file, "it holds JSON that is not valid"
        ) from error
    return as_object(document)


def describe_array(name: str, file: File, chunks: Mapping[str, File]) -> ZarrArray:
    document = read_document(file)
    is_v3 = document.get("zarr_format") == 3
    try:
        if is_v3:
            grid, encoding = document["chunk_grid"]["configuration"]["chunk_shape"], document["chunk_key_encoding"]
            is_default = encoding["name"] == "default"
            separator = encoding.get("configuration", encoding).get("separator", "/" if is_default else ".")
            form = f"c{separator}" if is_default else "", separator
        else:
            grid, form = document["chunks"], ("", document.get("dimension_separator") or ".")
        shape, chunk_shape = tuple(map(int, document["shape"])), tuple(map(int, grid))
        count = prod(-(-size // chunk) for size, chunk in zip(shape, chunk_shape, strict=True))
        if min((*shape, *chunk_shape), default=0) < 0 or form[1] not in ("/", "."):
            raise ValueError
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError, OverflowError) as error:
        raise damaged(file, "it does not describe a Zarr array") from error
    if count > _MOST_CHUNKS or prod(chunk_shape) > MAX_CHUNK_BYTES:
        limit = f"{_MOST_CHUNKS:,} chunks, or of 2^30 values in a chunk"
        raise damaged(file, f"{name} is past the limit of {limit}", "Save it with other chunks.")
    return ZarrArray(name, file, is_v3, shape, chunk_shape, chunks, form)


def blanked_chunk(array: ZarrArray, key: str, rows: Sequence[range]) -> bytes | None:
    """A chunk with the fill value in those rows of the array. `None` if a lossy codec would change the other rows."""
    prefix, separator = array.key_form
    place = zip(map(int, key.removeprefix(prefix).split(separator)), array.chunk_shape, strict=True)
    content = read_whole(array.chunks[key], MAX_CHUNK_BYTES)
    with _explained(array):
        region = tuple(slice(number * size, (number + 1) * size) for number, size in place)
        first, stop = region[0].start, region[0].stop
        if not (rows := [own for own in rows if own.start < stop and own.stop > first]):
            return content
        source = _open(array)
        values = np.array(source[region])
        for own in rows:
            values[max(own.start - first, 0) : own.stop - first] = source.fill_value or np.zeros((), values.dtype)
        name = "zarr.json" if array.is_v3 else ".zarray"
        held = {name: default_buffer_prototype().buffer.from_bytes(read_whole(array.document, MAX_DOCUMENT_BYTES))}
        with zarr.config.set({"array.write_empty_chunks": True}):
            copy = zarr.open_array(MemoryStore(held), mode="r+", zarr_format=3 if array.is_v3 else 2)
            copy[region] = values
        is_same = np.array_equal(copy[region], values, equal_nan=values.dtype.kind == "f")
        return held[key].to_bytes() if is_same else None


class _Files(MemoryStore):
    def __init__(self, files: Mapping[str, File]) -> None:
        super().__init__(read_only=True)
        self._files = files

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        if (file := self._files.get(key)) is None:
            return None
        start, stop = 0, file.size
        if isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, min(byte_range.end, stop)
        elif isinstance(byte_range, OffsetByteRequest):
            start = byte_range.offset
        elif isinstance(byte_range, SuffixByteRequest):
            start = max(stop - byte_range.suffix, 0)
        if stop - start > MAX_CHUNK_BYTES:
            raise damaged(file, "this chunk is past the limit of 1 GB", "Save the array with smaller chunks.")
        with file.open() as stream:
            stream.seek(start)
            return prototype.buffer.from_bytes(stream.read(max(stop - start, 0)))


@job_cache(16)
def _open(array: ZarrArray) -> Any:
    document = read_document(array.document)
    for codec in _codecs([document.get(key) for key in ("compressor", "filters", "codecs")]):
        if codec in _IMAGE_CODECS:
            try:
                _register(codec)
            except ModuleNotFoundError as error:
                raise MissingExtraError(
                    f"{array.document.location}: its codec {codec} (package imagecodecs)", "umi"
                ) from error
        elif codec not in _CODECS:
            cause = "which could run code and is never opened" if codec == "pickle" else "which is not known"
            raise damaged(array.document, f"it uses the codec {codec}, {cause}", "Save the array with blosc or zstd.")
    files = {**array.chunks, "zarr.json" if array.is_v3 else ".zarray": array.document}
    return zarr.open_array(_Files(files), mode="r", zarr_format=3 if array.is_v3 else 2)


def _register(codec: str) -> None:
    """Not by `register_codecs`, which fails if a warning happens to be issued while it runs."""
    for kind in vars(import_module("imagecodecs.numcodecs")).copy().values():
        if isinstance(kind, type) and getattr(kind, "codec_id", None) == codec:
            import_module("numcodecs").register_codec(kind)


def _codecs(declared: object) -> Iterator[str]:
    if isinstance(declared, str):
        yield declared.removeprefix("numcodecs.")
    elif isinstance(declared, Sequence):
        for item in declared:
            yield from _codecs(item)
    elif isinstance(declared, dict):
        yield from (str(declared[key]).removeprefix("numcodecs.") for key in ("id", "name") if key in declared)
        if isinstance(inner := declared.get("configuration"), dict):
            yield from _codecs(
                [inner.get("codecs"), inner.get("index_codecs"), *([{"id": inner["id"]}] if "id" in inner else [])]
            )


def _rows_per_read(array: ZarrArray) -> int:
    with _explained(array):
        return int(_open(array).chunks[0])  # In a sharded array, those inside a shard.


@job_cache(2)
def _block(array: ZarrArray, start: int, rows: int) -> NDArray[Any]:
    return array.read(start, start + rows)


@contextmanager
def _explained(array: ZarrArray) -> Iterator[None]:
    try:
        yield
    except (DamagedFileError, MissingExtraError):
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise damaged(array.document, f"{array.name} cannot be decoded ({str(error)[:200]})") from error
