"""The manual is true of the code: its examples run, its reference is fresh, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from itertools import count
from pathlib import Path

import pytest
from manual import DOCS, ROOT, reference, tutorials
from manual.running import regrasp
from mkdocs.commands.build import build
from mkdocs.config import load_config
from store.helpers import column

from regrasp.sim.arm_dataset import write_dataset

_FILE = re.compile(r"cat > (\S+) <<'END'\n(.*?)^END\n", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("pages", "purged"),
    [
        (("store.md", "annotations.md", "store-format.md", "scripting.md", "store-upkeep.md"), {2}),
        (("store.md", "splits.md", "releases.md", "licenses.md", "audit.md"), set()),
    ],
)
def test_every_example_runs(healthy, tmp_path, monkeypatch, run, pages, purged):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REGRASP_STORE")
    write_dataset(tmp_path / "demo" / "recordings", healthy, version="v2.1")  # Quicker than `regrasp demo`.
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)

    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, {})
            continue
        for name, content in _FILE.findall(block):
            Path(name).write_text(content, "utf-8")
        for line in _FILE.sub("", block).splitlines():
            if line.startswith("regrasp ") and not line.startswith("regrasp demo"):
                outcome = run(*shlex.split(line)[1:])
                assert outcome.status == 0, f"{line}\n{outcome.out}{outcome.err}"

    assert column("source_index") == sorted(set(range(8)) - purged)


@pytest.fixture(scope="module")
def quickly(tmp_path_factory):
    """Runs a command with fewer attempts and training steps than are worth showing, and the demo only once."""
    drawn, seeds = tmp_path_factory.mktemp("demo") / "recordings", count()

    def run(arguments):
        if arguments == ["demo"]:
            if not drawn.exists():
                regrasp(["demo", str(drawn.parent)])
            shutil.copytree(drawn, "regrasp-demo/recordings")
            return ""
        # Policies with so little training may be alike, so each recording has other layouts.
        attempts = ["--episodes", "2", "--seed", str(next(seeds))]
        fewer = {("policy", "record"): attempts, ("policy", "train"): ["--set", "steps=20"]}
        return regrasp([*arguments, *fewer.get(tuple(arguments[:2]), [])])

    return run


@pytest.mark.parametrize("page", tutorials.PAGES, ids=lambda page: page.stem)
def test_every_command_of_a_tutorial_runs(page, quickly, monkeypatch):
    monkeypatch.setattr("regrasp.workflows.demo._SIZE", (64, 48))
    text, ran = page.read_text("utf-8"), []

    followed = tutorials.follow(text, lambda arguments: ran.append(arguments) or quickly(arguments))

    assert len(ran) >= text.count("\n$ regrasp ") >= 3
    assert ("\n  lerobot-train " in followed) == ("\n  lerobot-train " in text)


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_what_the_code_gives(name):
    is_fresh = (DOCS / "reference" / name).read_text("utf-8") == reference.generate(reference.PAGES[name])

    assert is_fresh, f"docs/reference/{name} is stale. Run `make docs`."


def test_the_site_builds_with_search_and_no_broken_link(tmp_path):
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path / "site"))

    build(config)  # It is strict, so a missing page or heading fails it.

    found = json.loads((tmp_path / "site/search/search_index.json").read_text("utf-8"))["docs"]
    assert {"", "glossary/", "reference/commands/#convert"} <= {entry["location"] for entry in found}
