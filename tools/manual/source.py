"""Reading definitions and docstrings as Markdown. Nothing is imported, so no extra has to be installed."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from manual import ROOT

PACKAGE = ROOT / "src" / "regrasp"
Definition = ast.ClassDef | ast.FunctionDef
_SECTION = re.compile(r"^(\S.*):\n((?: {4}.*\n?)+)", re.MULTILINE)


@cache
def module(name: str) -> ast.Module:
    """`name` is within the package, such as `store.tables`."""
    return ast.parse((PACKAGE / f"{name.replace('.', '/')}.py").read_text("utf-8"))


def find(home: str, name: str) -> tuple[str, Definition] | None:
    """The definition that `name` means in the module `home`, with the module that has it."""
    for node in ast.walk(module(home)):
        if isinstance(node, Definition) and node.name == name:
            return home, node
        is_ours = isinstance(node, ast.ImportFrom) and (node.module or "").startswith("regrasp.")
        if is_ours and any(alias.name == name for alias in node.names):
            path = node.module.removeprefix("regrasp.")
            return find(path, name) if (PACKAGE / f"{path.replace('.', '/')}.py").exists() else None
    return None


def definition(home: str, name: str) -> Definition:
    found = find(home, name)
    assert found, f"regrasp.{home} no longer has {name}."
    return found[1]


def docstring(node: ast.Module | Definition) -> str:
    """A section such as `Args:` becomes a list."""

    def listed(section: re.Match[str]) -> str:
        entries = re.sub(r"\n +", " ", textwrap.dedent(section[2])).splitlines()
        return f"**{section[1]}**\n\n" + "".join(f"- {_entry(entry)}\n" for entry in entries)

    return _SECTION.sub(listed, ast.get_docstring(node) or "").strip()


def _entry(entry: str) -> str:
    key, marked, text = entry.partition(": ")
    if not marked:
        return entry
    is_name = re.fullmatch(r"(?:(?:[a-z_*-][\w*-]*|[A-Z]\w*_[\w*]+|\w+Error)(?:, |$))+", key)
    return f"{', '.join(f'`{name}`' for name in key.split(', ')) if is_name else f'*{key}*'}: {text}"


def signature(function: ast.FunctionDef, name: str) -> str:
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    returns = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    lines = textwrap.wrap(f"{name}({arguments}){returns}", 100, subsequent_indent="    ", break_long_words=False)
    return "\n".join(["```python", *lines, "```"])


def fields(record: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for node in record.body:
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            yield name, node.annotation


def field_list(record: ast.ClassDef) -> str:
    return table(("Field", "Type"), ((f"`{name}`", f"`{ast.unparse(kind)}`") for name, kind in fields(record)))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there is no row. A bar would end its cell, even inside code."""
    lines = ["| " + " | ".join(re.sub(r" ?\| ?", " or ", cell) for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines]) if lines else ""
