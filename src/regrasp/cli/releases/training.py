"""`regrasp train-command`."""

from dataclasses import asdict
from typing import Annotated

import typer

from regrasp.cli.options import JsonFlag
from regrasp.cli.output import say
from regrasp.cli.releases.export import TrainerFlags
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress


def train_command(
    source: Annotated[
        str | None, typer.Argument(help="A LeRobot dataset: a folder or hf://datasets/OWNER/NAME.")
    ] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="VERDICTS", help="Train on a dataset's episodes with these; by default pass.")
    ] = None,
    release: Annotated[str | None, typer.Option(metavar="NAME", help="Train on this release, from the store.")] = None,
    *,
    flags: TrainerFlags,
    as_json: JsonFlag = False,
) -> None:
    """Print a lerobot-train command that needs no copy.

    For a release, the command has an address such as `regrasp://v1?store=PATH&advantages=tags`, which gives the items
    of the training part's export, with its trims, repairs, clips and tags. A release is refused if one of its episodes
    has since been rejected, or its licence has changed. To reproduce such a release, export it with a waiver. If a
    dataset needs a copy, this prints the reason and a `convert` command, and exits with 1.
    """
    from regrasp.formats.lerobot.releases import release_title
    from regrasp.workflows.training import train_command as find_command

    with show_progress() as progress:
        found = find_command(source, keep=keep, release=release, progress=progress, **flags)
    if as_json:
        print_json(asdict(found))
    else:
        say(*found.notes)
        if found.command:
            say(f"Train on it with {release_title(is_v3=True)}:", f"  {found.command}")
    raise typer.Exit(0 if found.command else EXIT_FLAGGED)
