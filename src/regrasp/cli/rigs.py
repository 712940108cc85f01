"""`regrasp rig`."""

from typing import Annotated

import typer

from regrasp.cli.flags import CommandGroup
from regrasp.cli.options import JsonFlag, OverwriteFlag, StoreOption
from regrasp.cli.output import say
from regrasp.cli.terminal import print_json, printable

app = CommandGroup("Describe a robot once: its joints, limits, streams, cameras and calibrations.", name="rig")


@app.command()
def draft(
    source: Annotated[str, typer.Argument(help="A recording, a dataset or a URDF.")],
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here.")] = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Draft a rig file, to be checked and filled in."""
    from regrasp.files.single import refuse_if_original_file, write_file
    from regrasp.workflows.rigs import draft_rig

    text = draft_rig(source)
    if output is None:
        _print_text(text)
        return
    refuse_if_original_file(output, [source])
    write_file(output, text.encode(errors="replace"), overwrite=overwrite)
    say(f"Wrote {output}. Fill it in, then pass it to check, convert or ingest with --rig.")


@app.command()
def add(
    file: Annotated[str, typer.Argument(help="A rig file, or a starter's name.")],
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Register a rig in the store, or a new version of it."""
    from regrasp.workflows.rigs import add_rig

    added = add_rig(file, store=store)
    if as_json:
        print_json(added)
    elif not added["is_new"]:
        say(f"The store already has this as version {added['version']} of the rig {added['name']}.")
    else:
        later = (
            "`regrasp rebuild` applies it to its episodes."
            if added["version"] > 1
            else f"Use it with --rig {added['name']}."
        )
        say(f"Registered version {added['version']} of the rig {added['name']}. {later}")


@app.command()
def ls(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the store's rigs, and the starter rigs that come with Regrasp."""
    from regrasp.workflows.rigs import list_rigs

    rigs = list_rigs(store=store)
    if as_json:
        print_json(rigs)
        return
    for rig in rigs:
        kind = f"version {rig['version']}" if rig["version"] else "starter"
        calibration = f", calibration {rig['calibration']}" if rig["calibration"] else ""
        say(f"{rig['name']:<20} {kind:<11} {rig['embodiment'] or '':<11} {rig['joints']} joints{calibration}")


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="A rig's name, or a file to check.")],
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a rig. Save a starter's text to make your own."""
    from regrasp.rigs.registry import load_rig

    rig, text = load_rig(name, store)
    print_json(rig.to_json()) if as_json else _print_text(text)


def _print_text(text: str) -> None:
    print("\n".join(map(printable, text.replace("\t", " ").replace("\r", "").rstrip().split("\n"))))
