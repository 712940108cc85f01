"""Loading what other packages add to Regrasp through entry points."""

from functools import cache
from typing import Any

from regrasp.model.errors import RegraspError


@cache
def load_plugins(group: str) -> dict[str, Any]:
    """The objects that installed packages name under the entry point `group`, such as `regrasp.readers`, by name.

    They are in order of name. The result is cached and shared, so copy it before changing it.
    """
    from importlib.metadata import entry_points  # Slow to import, and most commands need no plug-in.

    plugins = {}
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        try:
            plugins[entry.name] = entry.load()
        except Exception as error:
            raise RegraspError(
                f"The plug-in {entry.name} ({entry.value}) of {group} cannot be loaded: {error!r}. "
                "Mend or uninstall it."
            ) from error
    return plugins
