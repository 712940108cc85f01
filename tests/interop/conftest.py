"""Environments with the real lerobot releases, built on first use under .venvs/ (about 6 GB each)."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GIVEN = dict(os.environ)  # Each test runs without the variables that start with REGRASP_.
ENVIRONMENTS = ROOT / ".venvs"
WITH_PLUGIN = ["-e", f"{ROOT}[record]", "-e", str(ROOT / "plugins/lerobot_strategy_regrasp")]
RELEASES = {
    "0.7.1": ["lerobot[training,smolvla,multi-task-dit,lancedb-convert]==0.7.1", *WITH_PLUGIN],
    "0.6.1": ["lerobot[training,smolvla,multi-task-dit]==0.6.1"],
    "0.3.3": ["lerobot==0.3.3", "numpy<2.3"],
    # TensorFlow 2.22 fails to import beside NumPy 2.6.
    "others": ["tensorflow-cpu", "tensorflow-datasets", "importlib_resources", "openarm-dataset", "numpy<2.5"],
}


def python_312():
    """From 0.5 on, lerobot needs Python 3.12 or newer."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    named = [GIVEN.get("REGRASP_INTEROP_PYTHON"), sys.executable, *map(shutil.which, ("python3.12", "python3.13"))]
    for python in filter(None, [*named, *sorted(pyenv.glob("versions/3.1[23]*/bin/python"))]):
        if not subprocess.run(
            [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"], capture_output=True
        ).returncode:
            return python
    pytest.fail("lerobot needs Python 3.12: install it, or set REGRASP_INTEROP_PYTHON")


def environment(release):
    """`REGRASP_LEROBOT_0_7_1` and the like name the Python of an environment that is already there."""
    if given := GIVEN.get(f"REGRASP_LEROBOT_{release.replace('.', '_').upper()}"):
        return given
    folder, wanted = ENVIRONMENTS / f"lerobot-{release}", RELEASES[release]
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "installed").exists() or (folder / "installed").read_text() != str(wanted):
        subprocess.run([sys.executable if release == "0.3.3" else python_312(), "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        (folder / "installed").write_text(str(wanted))
    return python


@pytest.fixture(params=["15.0.0", "16.*", "17.*", "18.*"])
def pyav(request):
    """A release of PyAV alone in a folder, to go first on PYTHONPATH: the oldest allowed, then each major version."""
    folder = ENVIRONMENTS / f"av-{request.param.removesuffix('.*')}"
    if not (folder / "av").exists():
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, f"av=={request.param}"], check=True)
    return folder


@pytest.fixture(scope="session")
def lerobot(tmp_path_factory):
    """Run Python with a lerobot release, offline and with caches of its own."""
    home = str(tmp_path_factory.mktemp("hub"))
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": home, "WANDB_MODE": "disabled"}
    env.pop("PYTHONPATH", None)

    def run(release, *arguments, cwd=None):
        done = subprocess.run(
            [environment(release), *map(str, arguments)], env=env, cwd=cwd, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout + done.stderr

    return run
