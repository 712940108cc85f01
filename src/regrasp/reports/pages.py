"""What every HTML page shares. All values are escaped."""

import html
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from regrasp._version import __version__
from regrasp.files.single import refuse_unless_own, write_file

_OWN_START = re.compile(rb"\s*<!doctype html>.*?<title>[^<]*: Regrasp [^<]*</title>", re.DOTALL)


def render_page(
    template: str, source: str, filters: Mapping[str, Callable[..., object]] | None = None, **values: Any
) -> str:
    """The template also gets Regrasp's `version`, and a short `name` for the source."""
    environment = Environment(
        loader=PackageLoader("regrasp.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"link": episode_link, **(filters or {})}
    environment.globals["review"] = values.get("review")  # Macros see only what is global.
    name = source.rstrip("/") if "://" in source else Path(source).resolve().name
    return environment.get_template(template).render(name=name, version=__version__, **values)


def write_page(
    location: str, template: str, source: str, filters: Mapping[str, Callable[..., object]] | None = None, **values: Any
) -> None:
    page = _without_home(render_page(template, source, filters, **values))
    refuse_unless_report(location)
    write_file(location, page.encode(errors="replace"), overwrite=True)


def _without_home(page: str) -> str:
    """A file gets passed around, and a home folder has its owner's name. The page's commands still work."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  It raises nothing if there is none.
    if not home.is_absolute() or not home.name:
        return page
    start = rf"(?<![\w/+.~-])(&#39;)?{re.escape(html.escape(str(home), quote=False))}([/\\])"
    if Path.cwd().is_relative_to(home):
        return re.sub(start, lambda found: f"{found[1] or ''}{os.path.relpath(home)}{found[2]}", page)
    return re.sub(start, r"~\2\1", page)  # A shell expands it only outside the quotes.


def episode_link(episode: str, time_s: float | None = None) -> str:
    """Its address within the review app."""
    return f"/episodes/{episode}" + (f"?t={time_s:.2f}" if time_s else "")


def refuse_unless_report(location: str) -> None:
    refuse_unless_own(location, _OWN_START, "report")
