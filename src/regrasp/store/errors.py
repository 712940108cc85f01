"""What can go wrong with a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from regrasp.model.errors import DamagedFileError, RegraspError


class StoreError(RegraspError):
    """A store cannot be opened, read or written. A write that raises this has changed nothing."""


class NewerStoreError(StoreError):
    """A newer release wrote something that this one would misread."""


class DamagedStoreError(StoreError):
    """The log or a table is missing or corrupt."""


class OutcomeUnknownError(RegraspError):
    """A commit got no reply and could not be read back, so it may or may not have happened."""


class OvertakenError(StoreError):
    """A gc or a purge removed something that this writer relied on. Starting again succeeds."""


class ArchivedError(RegraspError):
    """An episode's raw data is in a cold location."""


class BrokenLinkError(DamagedFileError):
    """A file that was left in place with `--link` has changed or vanished."""


class LabelError(RegraspError):
    """A label, a term or a context value is not acceptable."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put a file and line before the message of an error."""
    try:
        yield
    except LabelError as error:
        raise LabelError(f"{where}: {error}") from error
