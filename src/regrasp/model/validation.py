"""Checking JSON against a dataclass, and writing one as JSON. Pydantic is slow to import, so it loads on first use."""

from dataclasses import fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_Record = TypeVar("_Record")


@cache
def adapter(kind: type) -> "TypeAdapter[Any]":
    """Its `validate_python` and `validate_json` raise a `ValueError`."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def from_known_keys(kind: type[_Record], document: object, **converted: object) -> _Record:
    """A dataclass from a JSON object whose other keys are ignored. Raises `TypeError` if a required one is missing.

    `converted` are the fields that JSON cannot hold as they are.
    """
    values = (document if isinstance(document, dict) else {}) | converted
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})  # type: ignore[arg-type]
