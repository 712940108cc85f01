"""What benchmarks share: scratch space, timers, peers' environments, and the results file."""

import json
import os
import platform
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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


def lerobot_python():
    """That of `make test-interop`, with lerobot 0.7.1."""
    return runpy.run_path(str(PROJECT / "tests/interop/conftest.py"))["environment"]("0.7.1")


def released():
    """The command of the first release, installed beside. `REGRASP_RELEASED` names one that is already there."""
    return os.environ.get("REGRASP_RELEASED") or peer("regrasp", f"git+{PROJECT.as_uri()}@e49bb26")


@dataclass
class Timing:
    """Seconds on the clock, and processor seconds of this process and of the child processes that ended."""

    seconds: float = 0.0
    processor_s: float = 0.0
    children_s: float = 0.0


@contextmanager
def timer():
    """Time a block. The figures are filled in when it ends."""

    def now():
        return time.perf_counter(), time.process_time(), sum(os.times()[2:4])

    timing, before = Timing(), now()
    yield timing
    timing.seconds, timing.processor_s, timing.children_s = (
        end - start for start, end in zip(before, now(), strict=True)
    )


def measured(command, **options):
    """A whole command's clock and processor time, and the largest sum of its and its workers' resident memory.

    `driver_s` is the processor time of the command's own process.
    """
    peak, family, listed, driver_s = 0, [], -1.0, 0.0
    with tempfile.TemporaryFile() as output, timer() as timing:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                if time.monotonic() - listed > 0.25:  # Listing them costs far more than asking them.
                    family, listed = [process, *process.children(recursive=True)], time.monotonic()
                driver_s = sum(process.cpu_times()[:2])
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        if process.returncode not in (0, 1):
            output.seek(0)
            sys.exit(f"{command} ended with status {process.returncode}: {output.read()[-1000:].decode()}")
    return {
        "seconds": round(timing.seconds, 2),
        "processor_s": round(timing.children_s, 2),
        "driver_s": round(driver_s, 2),
        "peak_mb": round(peak / 2**20),
    }


def in_turns(measures, runs):
    """Medians. Taking turns lets a drift in the machine's speed fall on all alike."""
    found = [{name: measure() for name, measure in measures.items()} for _ in range(runs)]
    return {
        name: {key: statistics.median(run[name][key] for run in found) for key in figures}
        for name, figures in found[0].items()
    }


def afresh(folder, *command):
    shutil.rmtree(folder, ignore_errors=True)
    return measured(command)


def kept_in(home, name, measure):
    """Measured once, so that an interrupted benchmark resumes."""
    path = home / "results" / f"{name}.json"
    if not path.exists():
        found = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_text(json.dumps(found))
        path.with_suffix(".partial").replace(path)
        print(f"{name}: done", file=sys.stderr, flush=True)
    return json.loads(path.read_text())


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


def earlier_results(name):
    path = PROJECT / "benchmarks" / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(name, headline, seeds, **details):
    path = PROJECT / "benchmarks" / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        json.dumps({"headline": headline, **details, "seeds": seeds, "hardware": hardware()}, indent=1) + "\n"
    )


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n")
