"""Problems that the user can fix. Each message names the file, the cause and the remedy."""


class RegraspError(Exception):
    """A problem the user can fix. The command line prints it without a traceback.

    Each argument is a line there. A line break inside one is a dataset's own text, and is escaped.
    """

    @property
    def lines(self) -> list[str]:
        return [str(line) for line in self.args]

    def __str__(self) -> str:
        return " ".join(self.lines)


class SourceError(RegraspError):
    """A source cannot be read at all."""


class UnclearLayoutError(SourceError):
    """A file does not say where its steps or episodes lie. Files of one kind leave the same `question` open."""

    question = ""


class DamagedFileError(RegraspError):
    """One file cannot be read. The episodes that do not need it are unaffected."""


class StorageError(RegraspError):
    """A request to a server failed. That says nothing about the data, so it is never reported as damage."""


class MissingExtraError(RegraspError):
    """A library that only some formats need is not installed."""

    def __init__(self, needed_for: str, extra: str) -> None:
        super().__init__(f'{needed_for} needs more libraries. Install them with: pip install "regrasp[{extra}]"')
        self._arguments = needed_for, extra

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), self._arguments


class DestinationError(RegraspError):
    """A destination cannot be written, or must not be."""


class UnwritableEpisodeError(RegraspError):
    """One episode cannot be expressed in the output. The others still can."""


class ConventionError(UnwritableEpisodeError):
    """A conversion is not well defined without something that nobody has declared."""


class RigError(RegraspError):
    """A rig file is wrong, or does not fit a recording."""


class VerificationError(RegraspError):
    """What was written differs from the source, so it was not published."""
