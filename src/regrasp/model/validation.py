"""Checking JSON against a dataclass, and writing one as JSON. Pydantic is slow to import, so it loads on first use."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@cache
def adapter(kind: type) -> "TypeAdapter[Any]":
    """Its `validate_python` and `validate_json` raise a `ValueError`."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
