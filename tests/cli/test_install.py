"""The core, installed outside the checkout, runs the demo with no PyTorch and no network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

PROJECT = Path(__file__).parents[2]
OFFLINE_DEMO = """
import importlib.util, sys
assert importlib.util.find_spec("torch") is None
def refuse(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), arguments
sys.addaudithook(refuse)
from regrasp.cli.app import main
sys.argv[1:] = ["demo", "offline", "--workers", "1"]
main()
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}  # It could name the checkout.
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=env, text=True)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if not path.name.startswith(".")}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_core_runs_the_demo(origin, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip = scripts / "python", "-m", "pip", "--quiet"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT, cwd=tmp_path)
        run(*pip, "install", "--no-compile", *tmp_path.glob("regrasp-*.whl"), cwd=tmp_path)
        output, folder = run(scripts / "regrasp", "demo", cwd=tmp_path), "regrasp-demo"
    else:
        run(*pip, "install", "--no-compile", f"git+{PROJECT.as_uri()}", cwd=tmp_path)
        output, folder = run(scripts / "python", "-c", OFFLINE_DEMO, cwd=tmp_path), "offline"

    assert "lerobot-train" in output
    assert "<svg" in (tmp_path / folder / "report.html").read_text(encoding="utf-8")
    [installed] = (tmp_path / "env").glob("[lL]ib/**/site-packages/regrasp/web/static")
    assert files_in(installed) == files_in(PROJECT / "src/regrasp/web/static")
