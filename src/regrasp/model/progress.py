"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the items done, and the items in all."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The default: report nothing."""
