"""Choosing the backend for a location."""

from pathlib import Path
from typing import Literal

from regrasp.model.errors import RegraspError
from regrasp.store.backends.base import Backend
from regrasp.store.backends.local import LocalBackend


def open_backend(location: str, account: Literal["", "ARCHIVE"] = "") -> Backend:
    if location.startswith("s3://"):
        from regrasp.files.s3 import S3Address
        from regrasp.store.backends.s3 import S3Backend

        return S3Backend(S3Address.parse(location, account))
    if "://" in location or not location:
        raise RegraspError(f"{location!r}: a store cannot be kept here. Give a folder or s3://BUCKET/PREFIX.")
    return LocalBackend(Path(location).expanduser().resolve())
