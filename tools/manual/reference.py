"""The pages of docs/reference. Each is a function that yields its paragraphs."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import fields as dataclass_fields

import regrasp
from manual import ROOT
from manual.findings import findings_by_module
from manual.samples import samples
from manual.source import PACKAGE, definition, docstring, field_list, fields, find, module, signature, table
from regrasp.cli.app import app
from regrasp.cli.examples import examples_of
from regrasp.cli.help import JOBS, parameter_sections, summary_and_details, usage_words
from regrasp.cli.startup import every_command
from regrasp.gate.limits import Limits

Page = Callable[[], Iterator[str]]

_RULES = {
    "Sheets": ["formats.sheets.reader"],
    "Edited listings": ["catalog.sheet_edits"],
    "S3": ["files.s3"],
    "Purging shared files": ["ingestion.purging"],
    "Crossing keys": ["splits.partition"],
    "A source's own parts": ["store.parts"],
    "Copies": ["catalog.copies"],
    "Scenes and sessions": ["splits.scenes"],
    "Licence flags": ["catalog.origins"],
    "Credit": ["exports.credit"],
    "Pooling": ["align.pooling"],
    "Conventions": ["align.conventions"],
    "Resampling": ["align.resample", "align.grid", "align.rules"],
    "Reading LeRobot": ["formats.lerobot.reader", "formats.lerobot.features"],
    "The state and the action": ["align.choosing"],
    "Joints in bags": ["formats.bags.joint_sets", "formats.bags.trajectories"],
    "Padded steps": ["formats.padding"],
    "Colour levels": ["video.levels"],
    "LeRobot copies": ["formats.lerobot.target"],
    "MCAP copies": ["exports.writers.mcap"],
    "The training command": ["exports.training"],
    "Training with no copy": ["exports.in_place"],
    "Language columns": ["exports.language"],
    "LeRobot's scores": ["catalog.lerobot_scores"],
    "Tracing a checkpoint": ["exports.trained"],
    "The loader": ["loader.dataset", "loader.sampler", "loader.pictures"],
    "Transitions": ["loader.transitions"],
    "Privacy": ["exports.privacy"],
    "Crashes and hangs": ["engine.pool"],
    "The audit's figures": ["audits.__init__"],
    "Repairs": ["gate.mending"],
    "Reading takeovers": ["formats.control"],
    "Comparing policies": ["recovery.rounds", "recovery.estimates", "recovery.interventions"],
    "Signals and events": ["recovery.signals", "recovery.events"],
    "Finding phases": ["recovery.phases"],
    "Reward recipes": ["recovery.rewards", "recovery.rewards:RewardRecipe"],
    "What a trainer gets": ["exports.training_form"],
    "A round of the loop": ["loop.steps", "loop.trainers:TrainerCall", "loop.automatic"],
    "Training a policy": ["learn.policies.data", "learn.policies.training", "learn.policies.learner:Learner"],
    "The learners' methods": [f"learn.policies.{name}" for name in ("cloning", "iql", "sac", "hindsight", "executor")],
    "A policy's settings": ["learn.policies.settings:PolicySettings"],
    "Attempts and practice": ["learn.policies.rollouts", "learn.policies.practice"],
    "MetaWorld": ["sim.metaworld_robot", "sim.metaworld_robot:MetaWorldRobot"],
    "Training a reward model": ["learn.reward_fitting", "learn.settings", "learn.reward_model", "learn.embedding"],
    "Progress and success": ["learn.ensemble", "learn.detector", "learn.calibration"],
    "Judging a reward model": ["learn.reward_evaluation", "learn.rules"],
    "A reward model's labels": ["learn.score_labels"],
    "Advantages": ["learn.advantages", "learn.advantage_model"],
}
_PLUG_IN = ROOT / "plugins/lerobot_strategy_regrasp/src/lerobot_strategy_regrasp/config.py"
_ELSEWHERE = ("store", "audits")
"""Packages whose docstrings are for users, and so are on other pages."""
_RIG_TABLES = {
    "The rig": "Rig",
    "A joint": "ChannelEntry",
    "A stream": "StreamEntry",
    "A camera": "CameraEntry",
    "A frame": "FrameEntry",
    "A calibration": "CalibrationEntry",
}


def generate(page: Page) -> str:
    notice = "<!-- Generated from the code by `make docs`. Change the code, and not this page. -->"
    return "\n\n".join(filter(None, [notice, *page()])) + "\n"


def commands() -> Iterator[str]:
    yield "# Commands"
    known = every_command(app)
    for job, names in JOBS.items():
        yield f"## {job}"
        for name in (name for first in names.split() for name in known if name.split()[0] == first):
            summary, details = summary_and_details(known[name])
            yield from (f"### {name}", summary)
            yield "\n".join(["```sh", *examples_of(name), "```"])
            yield f"Usage: `regrasp {name} {' '.join(usage_words(known[name]))}`"
            for title, rows in parameter_sections(known[name], name).items():
                yield table((title, "Meaning"), ((f"`{typed}`", about.replace("*", r"\*")) for typed, about in rows))
            yield details


def python() -> Iterator[str]:
    yield from ("# Python", "These names of `regrasp` are its public API. Everything else may change.")
    for name, home in regrasp._HOMES.items():
        node = definition(home, name)
        yield f"## {name}"
        if isinstance(node, ast.FunctionDef):
            yield from (signature(node, name), docstring(node))
            continue
        members = [ast.unparse(one.targets[0]) for one in node.body if isinstance(one, ast.Assign)]
        members = [f"`{member}`" for member in members if member.isupper() and not member.startswith("_")]
        yield from (docstring(node), field_list(node), ", ".join(members))
        for method in (one for one in node.body if isinstance(one, ast.FunctionDef)):
            if "property" in map(ast.unparse, method.decorator_list) and not method.name.startswith("_"):
                yield f"`{name}.{method.name}` is a `{ast.unparse(method.returns)}`. {docstring(method)}".strip()
            elif method.name == "__init__" or not method.name.startswith("_"):
                yield from (signature(method, f"{name}.{method.name}".removesuffix(".__init__")), docstring(method))


def checks() -> Iterator[str]:
    yield from ("# Findings and limits", "[The guide to the checks](../checks.md) explains how they work.")
    yield from ("## Limits", "`regrasp limits` prints these as a file, which you can edit and pass with `--limits`.")
    limits = [one for one in dataclass_fields(Limits) if one.metadata]
    yield table(
        ("Section", "Limit", "Default", "Meaning"),
        ((one.metadata["section"], f"`{one.name}`", str(one.default), one.metadata["meaning"]) for one in limits),
    )
    yield from ("## Findings", "A finding's name is its `check` in JSON, and its `check_name` in SQL.")
    yield "They are grouped by what is checked. A remedy is shown where it is always the same."
    for home, own in findings_by_module().items():
        yield docstring(module(home)).partition("\n")[0]
        yield "\n".join(f"- `{name}`{': ' * bool(own[name])}{' '.join(own[name])}" for name in sorted(own))


def sql() -> Iterator[str]:
    yield from ("# SQL views", "`--where` is a DuckDB condition on `episodes`, and `regrasp sql` reads any view.")
    yield "What is unknown is `NULL`. A query can neither change the store nor touch files."
    for view, columns in samples().columns.items():
        yield from (f"## {view}", docstring(definition("store.views", f"_{view}")))
        yield table(("Column", "Type"), ((f"`{name}`", kind) for name, kind in columns.items()))


def json_keys() -> Iterator[str]:
    yield from ("# JSON", "[The guide to scripting](../scripting.md) has the exit statuses. Keys may be added.")
    yield "These are the keys that `--json` gives for a small sample. Where no type is shown, the sample had `null`."
    known = every_command(app)
    for line, keys in samples().keys.items():
        yield f"## {next(name for name in known if f'{line} '.startswith(f'{name} '))}"
        yield table(("Key", "Type"), ((f"`{key}`", kind) for key, kind in keys.items()))
    yield "## The commands that learn"
    yield "Each prints what [its Python function](python.md) returns, which is one of these records."
    seen: set[str] = set()
    for name, home in regrasp._HOMES.items():
        home, node = find(home, name)
        if isinstance(node, ast.FunctionDef) and re.search("reward|policy|advantage|loop", home):
            yield from _records(home, node.returns, seen)


def _records(home: str, annotation: ast.expr, seen: set[str]) -> Iterator[str]:
    """Those that an annotation names, and those that they name in turn."""
    for name in re.findall(r"\b[A-Z]\w+", ast.unparse(annotation)):
        own, record = find(home, name) or (home, None)
        if name not in seen and isinstance(record, ast.ClassDef) and [*fields(record)]:
            seen.add(name)
            bases = [f"`{base}`" for base in map(ast.unparse, record.bases) if find(own, base)]
            yield from (f"### {name}", docstring(record), field_list(record))
            yield f"It also has the fields of {' and '.join(bases)}." * bool(bases)
            for inner in (*record.bases, *(kind for _, kind in fields(record))):
                yield from _records(own, inner, seen)


def rig() -> Iterator[str]:
    yield from ("# The rig file", "[The guide to rigs](../rigs.md) has an example.")
    for title, name in _RIG_TABLES.items():
        record = definition("rigs.schema", name)
        yield from (f"## {title}", docstring(record), field_list(record))


def store() -> Iterator[str]:
    yield from ("# The store's format", "[The guide](../store-format.md) shows how to read a store without Regrasp.")
    yield from ("## Layout", docstring(module("store.__init__")), "## The log", docstring(module("store.log")))
    yield from ("## Tables", docstring(module("store.tables")))
    yield from ("## Splits, releases and runs", docstring(module("store.records")))
    yield from ("## Packs", docstring(module("store.packs")))
    manifest = definition("store.manifests", "StoredManifest")
    yield from ("## Manifests", docstring(manifest), field_list(manifest))


def rules() -> Iterator[str]:
    yield from ("# Rules in detail", "The guides say what to do. This page has the exact rules that they leave out.")
    for title, homes in _RULES.items():
        yield from (f"## {title}", *map(_described, homes))
    yield from ("## Recording with lerobot-rollout", docstring(ast.parse(_PLUG_IN.read_text("utf-8"))))


def _described(home: str) -> str:
    """A module's docstring; or for `module:Class`, that class's, with the defaults of its fields."""
    path, _, name = home.partition(":")
    node = definition(path, name) if name else module(path)
    given = [one for one in node.body if name and isinstance(one, ast.AnnAssign) and one.value]
    defaults = ", ".join(f"`{ast.unparse(one.target)}={ast.unparse(one.value)}`" for one in given)
    return docstring(node) + f"\n\nThe defaults are {defaults}." * bool(defaults)


def packages() -> Iterator[str]:
    yield from ("# Inside the packages", "[The architecture](../architecture.md) shows how they fit together.")
    for path in sorted(PACKAGE.glob("*/__init__.py")):
        if "\n" in (text := docstring(module(f"{path.parent.name}.__init__"))) and path.parent.name not in _ELSEWHERE:
            yield from (f"## {path.parent.name}", text)


PAGES: dict[str, Page] = {
    "commands.md": commands,
    "python.md": python,
    "checks.md": checks,
    "sql.md": sql,
    "json.md": json_keys,
    "rig.md": rig,
    "store.md": store,
    "rules.md": rules,
    "packages.md": packages,
}
