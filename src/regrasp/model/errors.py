"""Problems that the user can fix. Each message names the file, the cause and the remedy."""


class RegraspError(Exception):
    """A problem the user can fix. The command line prints it without a traceback."""


class SourceError(RegraspError):
    """A source cannot be read at all."""


class DamagedFileError(RegraspError):
    """One file cannot be read. The episodes that do not need it are unaffected."""


class DestinationError(RegraspError):
    """A destination cannot be written, or must not be."""


class UnwritableEpisodeError(RegraspError):
    """One episode cannot be expressed in the output. The others still can."""


class VerificationError(RegraspError):
    """What was written differs from the source, so it was not published."""
