"""What benchmarks share: scratch space, peers' environments, and the results file."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import psutil

PROJECT = Path(__file__).parents[1]
DATA = Path(os.environ.get("REGRASP_TEST_DATA", PROJECT.parent / "shared" / "data"))
WORK = PROJECT / ".bench"
REGRASP = [sys.executable, "-m", "regrasp"]


def real_dataset(name):
    if not (DATA / "lerobot" / name).is_dir():
        sys.exit(f"{DATA / 'lerobot' / name}: not found. Set REGRASP_TEST_DATA to the folder of real recordings.")
    return DATA / "lerobot" / name


def peer(command, *requirements):
    """The path of a peer's command, installed in an environment of its own."""
    folder = PROJECT / ".venvs" / command
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    if not (folder / "installed").exists() or (folder / "installed").read_text() != str(requirements):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "installed").write_text(str(requirements))
    return scripts / command


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in cpuinfo.read_text().splitlines() if "model name" in line]
        if cpuinfo.exists()
        else []
    )
    return {
        "processor": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "python": platform.python_version(),
    }


def save(name, headline, seeds, **details):
    path = PROJECT / "benchmarks" / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        json.dumps({"headline": headline, **details, "seeds": seeds, "hardware": hardware()}, indent=1) + "\n"
    )


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n")
