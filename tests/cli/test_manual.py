"""The store's pages run as written, one after the other, in one folder."""

import re
import shlex
from pathlib import Path

import pytest
from store.helpers import column

from regrasp.sim.arm_dataset import write_dataset

DOCS = Path(__file__).parents[2] / "docs"
_FILE = re.compile(r"cat > (\S+) <<'END'\n(.*?)^END\n", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("pages", "purged"),
    [
        (("store.md", "annotations.md", "store-format.md", "store-upkeep.md"), {2}),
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
