"""`regrasp demo`."""

from pathlib import Path
from typing import Annotated

import typer

from regrasp.cli.next_steps import say_next
from regrasp.cli.options import WorkersOption
from regrasp.cli.terminal import console, show_progress, text


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path("regrasp-demo"),
    workers: WorkersOption = None,
) -> None:
    """Try it: draw a small dataset with faults, check it and convert it."""
    from regrasp.cli.check_summary import print_verdicts
    from regrasp.cli.convert_summary import print_convert
    from regrasp.workflows.demo import EPISODES, PLANTED
    from regrasp.workflows.demo import demo as run_demo

    with show_progress() as progress:
        result = run_demo(folder, workers=workers, progress=progress)
    assert result.converted.check is not None
    output = console()
    planted = ", ".join(f"{fault.description} (episode {fault.episode})" for fault in PLANTED)
    output.print(text(f"Drew {EPISODES} episodes of a simulated arm, with {planted}."), end="\n\n")
    print_verdicts(result.converted.check)
    output.print()
    print_convert(result.converted, list_left_out=False)
    output.print(text(f"\nThe evidence for each fault is in {result.report}."))
    say_next("check a dataset of your own", "check", "YOUR_DATASET")
