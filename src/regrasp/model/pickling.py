"""Sending the small records of which each episode has dozens."""

from typing import Any, ClassVar


class QuicklyPickled:
    """For a frozen dataclass with slots and only positional fields, whose own way takes five times as long."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__match_args__])
