"""The interface between a store and its storage."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from regrasp.model.files import File


@dataclass(frozen=True, slots=True)
class Listed:
    key: str
    size: int
    modified_s: float


class Backend(Protocol):
    """Keys are relative paths with forward slashes. Picklable.

    A write is atomic and, once it returns, durable. One that raises may still have happened.
    """

    @property
    def location(self) -> str:
        """An absolute path or a URL."""

    def __hash__(self) -> int: ...

    def get(self, key: str) -> bytes | None:
        """The content, or `None` if there is no such key."""

    def size(self, key: str) -> int | None: ...

    def file(self, key: str, size: int) -> File:
        """For reading parts. Opening or reading it raises `FileNotFoundError` if there is no such key."""

    def list(self, folder: str, after: str | None = None) -> Iterator[Listed]:
        """The keys at any depth below `folder`, in no set order; with `after`, only those that sort later."""

    def create(self, key: str, content: bytes) -> bool:
        """Write only if the key is free, and say whether it was. Of several racing calls, one wins."""

    def put(self, key: str, content: bytes | Path) -> None:
        """Write or replace. A path must come from `scratch`, and is used up."""

    def scratch(self) -> AbstractContextManager[Path]:
        """A local path that is free, and is removed afterwards."""

    def delete(self, key: str) -> None:
        """Remove the key if it exists."""
