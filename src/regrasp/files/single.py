"""One small file that the user names, such as a sheet or a report: a path, or an object in S3."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from regrasp.files.originals import refuse_if_original
from regrasp.files.ownership import DATASET_MARKERS
from regrasp.files.places import has_file, with_parents
from regrasp.model.errors import DestinationError, SourceError

_KINDS = "Give a file on this machine, or s3://BUCKET/KEY."
_START_BYTES = 8192


def read_file(location: str | os.PathLike[str], most_bytes: int) -> bytes:
    try:
        content = _read_start(os.fspath(location), most_bytes + 1, "SOURCE")
    except OSError as error:
        raise SourceError(f"{location}: {error.strerror}. Check the path.") from error
    if len(content) > most_bytes:
        raise SourceError(f"{location}: is larger than the limit of {most_bytes >> 20} MB. Split it.")
    return content


def write_file(location: str | os.PathLike[str], content: bytes, *, overwrite: bool = False) -> None:
    location = os.fspath(location)
    if "://" in location and not location.startswith("s3://"):
        raise DestinationError(f"{location}: this kind of address cannot be written. {_KINDS}")
    try:
        if location.startswith("s3://"):
            from regrasp.files.s3 import S3Address

            S3Address.parse(location).put(content, overwrite=overwrite)
        else:
            _write_whole(Path(location).expanduser(), content, overwrite)
    except FileExistsError as error:
        raise DestinationError(f"{location}: already exists. Choose another name, or pass --overwrite.") from error


def refuse_unless_own(location: str, own_start: re.Pattern[bytes], kind: str) -> None:
    """Before replacing a file unasked: it must be empty, or an earlier one of its kind, whose start is `own_start`."""
    if _exists(location) and (start := _read_start(location, _START_BYTES, "")) and not own_start.match(start):
        raise DestinationError(
            f"{location}: already exists and is no {kind} of Regrasp's, so it is left alone. Choose another name."
        )


def refuse_if_original_file(location: str, sources: Iterable[str]) -> None:
    """Before replacing a file: it may be no part of `sources`, a store, a linked original or any LeRobot dataset."""
    if _exists(location):
        datasets = [place for place in with_parents(location) if has_file(place, DATASET_MARKERS[0])]
        refuse_if_original(location, [*sources, *datasets], replaces=True)


def _exists(location: str) -> bool:
    if "://" in location:
        return location.startswith("s3://") and bool(has_file(*location.rsplit("/", 1)))
    return Path(location).expanduser().is_file()


def _read_start(location: str, count: int, account: Literal["", "SOURCE"]) -> bytes:
    if location.startswith("s3://"):
        from regrasp.files.s3 import S3Address, S3File

        stream = S3File.at(S3Address.parse(location, account)).open()
    elif "://" in location:
        raise SourceError(f"{location}: this kind of address cannot be read. {_KINDS}")
    else:
        stream = Path(location).expanduser().open("rb")
    with stream:
        return stream.read(count)


def _write_whole(path: Path, content: bytes, overwrite: bool) -> None:
    """Written aside, so that a full disk leaves the old file or none."""
    if path.exists() and not overwrite:
        raise FileExistsError
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
