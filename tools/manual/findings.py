"""The findings that the code can make, with their remedies."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from manual import DOCS
from manual.source import PACKAGE, module

_MAKERS = re.compile(r"(\w+\.)?(Guess|\w*[Ff]inding)")


def findings_by_module() -> dict[str, dict[str, list[str]]]:
    """By module and by the finding's name: its remedies."""
    found: dict[str, dict[str, list[str]]] = defaultdict(dict)
    texts = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        if re.search(r"Finding|Guess", text := path.read_text("utf-8")):
            home = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
            texts[home] = text
            for name, remedy in _findings(module(home)):
                remedies = found[home].setdefault(name, [])
                remedies += [remedy] * (bool(remedy) and remedy not in remedies)
    # Some checks choose a finding's name before they make it. The guide says which names to look for.
    makers = sorted(texts, key=lambda home: (not home.startswith("gate.checks"), not home.startswith("gate")))
    rows = re.findall(r"^\| (`.*?`) \|", (DOCS / "checks.md").read_text("utf-8"), re.MULTILINE)
    for name in sorted({*re.findall(r"`(\w+)`", " ".join(rows))} - {name for own in found.values() for name in own}):
        for home in [home for home in makers if f'"{name}"' in texts[home]][:1]:
            found[home][name] = []
    return dict(sorted(found.items(), key=lambda item: (not item[0].startswith("gate"), item[0])))


def _findings(tree: ast.Module) -> Iterator[tuple[str, str]]:
    constants = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and call.args and _MAKERS.fullmatch(ast.unparse(call.func)):
            remedy = next((one.value for one in call.keywords if one.arg == "remedy"), None)
            remedy = constants.get(ast.unparse(remedy), remedy) if remedy else None
            for node in ast.walk(constants.get(ast.unparse(call.args[0]), call.args[0])):
                if isinstance(node, ast.Constant) and re.fullmatch(r"[a-z]+(_[a-z]+)*", str(node.value)):
                    yield node.value, remedy.value if isinstance(remedy, ast.Constant) else ""
