"""Running the `console` blocks of the README and the tutorials, and filling in their output.

A command that is shown with no output keeps none. If its output has a line `...`, it keeps as many lines before and
after that as it has now; otherwise it shows all. A comment `<!-- In the app: pass 7; reject 12 -->` says what a person
decides during `regrasp review`.
"""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from string import Template
from types import SimpleNamespace
from unittest.mock import patch

from fastapi import FastAPI
from fastapi.testclient import TestClient

from manual import DOCS, ROOT
from manual.running import new_user, regrasp

PAGES = [ROOT / "README.md", *sorted((DOCS / "tutorials").glob("*.md"))]
_BLOCK = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
_STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_GAP = "..."


def follow(page: str, run: Callable[[list[str]], str] = regrasp) -> str:
    """The page with today's output. One that does not draw the demo's dataset itself starts from it."""
    variables: dict[str, str] = {}

    def step(match: re.Match[str]) -> str:
        line, shown = match.groups()
        if file := re.fullmatch(r"cat > (\S+) <<'END'", line):
            Path(file[1]).write_text(shown.removesuffix("END\n"), "utf-8")
        elif variable := re.fullmatch(r"(\w+)=(\S+)", line):
            variables[variable[1]] = variable[2]
        else:
            program, *arguments = shlex.split(Template(line).substitute(variables))
            assert program == "regrasp", line
            shown = _excerpt(run(arguments).replace(f"{Path.cwd()}/", "").splitlines(), shown.splitlines())
        return f"$ {line}\n{shown}"

    with new_user(), patch("regrasp.web.server.server_for", _reviewer(page)), patch("webbrowser.open"):
        if "regrasp-demo/" in page and "$ regrasp demo" not in page:
            run(["demo"])
        return _BLOCK.sub(lambda block: f"```console\n{_STEP.sub(step, block[1])}```", page)


def _excerpt(lines: list[str], shown: list[str]) -> str:
    if _GAP in shown:
        before, after = shown.index(_GAP), shown[::-1].index(_GAP)
        while lines[before:] and lines[before].startswith("  "):  # The rest of a wrapped sentence.
            before += 1
        lines = [*lines[:before], _GAP, *lines[max(len(lines) - after, before) :]]
    return "".join(f"{line.rstrip()}\n" for line in lines) if shown else ""


def _reviewer(page: str) -> Callable[[FastAPI], SimpleNamespace]:
    """Stands in for the server: it makes the page's decisions through the app, and presses Ctrl-C."""
    decisions = [one.split() for found in re.findall(r"<!-- In the app: (.*) -->", page) for one in found.split(";")]

    def serve(app: FastAPI) -> None:
        client = TestClient(app, base_url="http://127.0.0.1:8765")
        for verdict, *episodes in decisions:
            client.post(
                "/api/decisions", json={"episodes": episodes, "values": {"verdict": verdict}}
            ).raise_for_status()
        raise KeyboardInterrupt

    return lambda app: SimpleNamespace(run=lambda _: serve(app))
