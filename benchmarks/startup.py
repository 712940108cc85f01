"""Processor time of `regrasp --help`, against that of importing Typer."""

import os
import statistics
import subprocess
import sys

from common import REGRASP, WORK, print_table, save

REPEATS = 60
COMMANDS = {"import typer": [sys.executable, "-c", "import typer"], "regrasp --help": [*REGRASP, "--help"]}


def processor_ms(command):
    """With compiled modules cached, as pip leaves them."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(WORK / "startup")}
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env).pid, 0)
    assert status == 0
    return 1000 * (usage.ru_utime + usage.ru_stime)


def main():
    rounds = [{name: processor_ms(command) for name, command in COMMANDS.items()} for _ in range(REPEATS + 1)][1:]
    medians = {name: round(statistics.median(times[name] for times in rounds)) for name in COMMANDS}
    print_table(["Command", "Processor time, ms"], medians.items())
    headline = {"help_vs_import_typer": round(medians["regrasp --help"] / medians["import typer"], 2)}
    print(headline)
    save("startup", headline, [], processor_ms=medians, repeats=REPEATS)


if __name__ == "__main__":
    main()
