"""One small file that the user names, such as a sheet or a report: a path, or an object in S3."""

import os
from pathlib import Path

from regrasp.model.errors import DestinationError, SourceError

_KINDS = "Give a file on this machine, or s3://BUCKET/KEY."


def read_file(location: str | os.PathLike[str], most_bytes: int) -> bytes:
    location = os.fspath(location)
    if "://" in location and not location.startswith("s3://"):
        raise SourceError(f"{location}: this kind of address cannot be read. {_KINDS}")
    try:
        if location.startswith("s3://"):
            from regrasp.files.s3 import S3Address, S3File

            stream = S3File.at(S3Address.parse(location, "SOURCE")).open()
        else:
            stream = Path(location).expanduser().open("rb")
        with stream:
            content = stream.read(most_bytes + 1)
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
