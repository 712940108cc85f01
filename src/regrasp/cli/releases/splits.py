"""`regrasp split` and `infer`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from regrasp.cli.flags import CommandGroup
from regrasp.cli.next_steps import say_next
from regrasp.cli.options import (
    JsonFlag,
    NumberedDataset,
    SheetFlags,
    StoreOption,
    WhereOption,
    WorkersOption,
    store_words,
)
from regrasp.cli.output import hand_over, print_listing, print_table, say, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.splits.versions import Split

app = CommandGroup("Divide episodes into training and test parts that do not leak into one another.", name="split")

ByOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEYS", help="What no two parts may share, such as session,operator or inferred_scene."),
]
NameArgument = Annotated[str, typer.Argument(help="What to call the split.")]
SplitArgument = Annotated[str, typer.Argument(metavar="NAME", help="A split, or NAME@VERSION.")]


class SplitFlags(TypedDict):
    test: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="The share of episodes to test on; 0.2 by default.")
    ]
    val: Annotated[float | None, typer.Option(metavar="FRACTION", help="Hold out a validation part too.")]
    balance: Annotated[str | None, typer.Option(metavar="KEY", help="Split each task, say, in those fractions.")]
    random: Annotated[bool, typer.Option("--random", help="Split at random, which makes test scores too good.")]
    missing: Annotated[
        str | None, typer.Option(metavar="out|train", help="Where episodes that lack a key go; out by default.")
    ]
    where: WhereOption
    seed: Annotated[int | None, typer.Option(help="Chooses among equally good splits.")]


@app.command()
def create(
    name: NameArgument,
    by: ByOption = None,
    *,
    flags: SplitFlags,
    ignore_source_parts: Annotated[
        bool, typer.Option("--ignore-source-parts", help="Let what a source itself holds out go into train.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Hold out whole groups. Run again, it adds the new episodes and keeps the old assignments.

    No value of any key in --by is in two parts, whatever its letter case. Episodes that lack a key, or have `unknown`
    for it, are left out unless you pass --missing train. --balance shares out each of its key's 31 commonest values.
    There is a warning if a part lacks a robot. `NAME@1` names a split's first version.

    Copies of held-out episodes are held out too, and so are later episodes of a held-out group. Other later episodes
    are for training. If the split is by an inferred key, a later episode waits until its group has been inferred. If an
    imported split puts copies on both sides, a release leaves out the training copy.

    Two runs of one fixed program that agree within their noise count as copies. About one clip of 2 s in twenty is
    missed, and so is a resampled copy whose state is a simulator's whole scene.
    """
    from regrasp.workflows.split import create_split

    with show_progress() as progress:
        split = create_split(
            name, by or (), ignore_source_parts=ignore_source_parts or None, store=store, progress=progress, **flags
        )
    _print_split(split, as_json)


@app.command("import")
def import_file(
    name: NameArgument,
    file: Annotated[str, typer.Argument(help="A sheet with episode and part, or JSON with a list for each part.")],
    dataset: NumberedDataset = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Save a split that was made elsewhere."""
    from regrasp.workflows.split import import_split

    _print_split(import_split(name, file, dataset=dataset, store=store), as_json)
    if not as_json:
        say_next("look for leaks", "split", "audit", name, *store_words(store))


@app.command()
def show(name: SplitArgument, sheet: SheetFlags, as_json: JsonFlag = False) -> None:
    """Show a split, or write it as a sheet."""
    from regrasp.workflows.split import get_split

    split = get_split(name, store=sheet["store"])
    rows = [{"episode": episode, "part": part} for part, ids in split.parts.items() for episode in ids]
    hand_over(("episode", "part"), rows, False, sheet)
    _print_split(split, as_json)


@app.command("list")
def list_all(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the splits."""
    from regrasp.workflows.split import list_splits

    rows = list_splits(store=store)
    columns = ("name", "version", "method", "by", "test", "where", "author")
    print_listing(
        columns, rows, as_json, "There is no split yet. Make one with `regrasp split create NAME --by session`."
    )


@app.command()
def audit(name: SplitArgument, by: ByOption = None, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Look for groups and copies that are in two parts. The exit status is 1 if it leaks."""
    from regrasp.workflows.split import audit_split

    with show_progress() as progress:
        found = audit_split(name, by or (), store=store, progress=progress)
    (print_json if as_json else _print_leaks)(found)
    raise typer.Exit(EXIT_FLAGGED if found["leaks"] else 0)


def infer(store: StoreOption = None, workers: WorkersOption = None, as_json: JsonFlag = False) -> None:
    """Work out scenes and sessions from pictures and times, as inferred_scene and inferred_session.

    It never touches `scene` or `session`. Scenes are told apart by colour. Two that are coloured alike are joined, as
    are many that only a wrist camera sees, and a very different view of one table counts as another scene. Without
    start times, two sessions that look alike become one.
    """
    from regrasp.workflows.infer import infer_context

    with show_progress() as progress:
        found = infer_context(store=store, workers=workers, progress=progress)
    if as_json:
        print_json(found)
        return
    for key, counts in found["episodes"].items():
        known = {name: count for name, count in counts.items() if name != "unknown"}
        unknown = f"; it cannot be told for {count_of(counts['unknown'], 'episode')}" if "unknown" in counts else ""
        say(f"{key}: {count_of(len(known), 'value')} over {count_of(sum(known.values()), 'episode')}{unknown}")
    say("`regrasp audit --report audit.html` shows each scene.")


def _print_split(split: "Split", as_json: bool) -> None:
    from regrasp.splits.assignment import LEFT_OUT

    if as_json:
        print_json(split.to_json())
        return
    how = f"by {', '.join(split.details['by'])}" if split.details.get("by") else split.details.get("method", "")
    say(f"Split {split.name}, version {split.version}, {how}")
    kept = max(sum(map(len, split.parts.values())), 1)
    say(*(f"  {len(ids):>7,}  {part} ({len(ids) / kept:.0%})" for part, ids in split.parts.items()))
    say(*(f"Left out {some_episodes(ids)}, as {LEFT_OUT[why]}." for why, ids in split.left_out.items()))
    say(*(f"Warning: {warning}" for warning in split.warnings))


def _print_leaks(found: Mapping[str, Any]) -> None:
    say(f"Split {found['name']}, version {found['version']}")
    for part, leaks in found["parts"].items():
        rows = [
            {
                "key": key,
                f"groups in {part}": overlap["groups"],
                "also in another part": overlap["shared"],
                "episodes": f"{overlap['leaking']:,} of {leaks['episodes']:,}",
                "not recorded for": overlap["unknown"] or None,
                "such as": overlap["examples"][:3],
            }
            for key, overlap in leaks["keys"].items()
        ]
        print_table(list(rows[0]), rows, "  ")
    say(*(f"Leak: {leak}" for leak in found["leaks"]))
    if not found["leaks"]:
        known = ", ".join(key for key in found["by"] if key not in found["not_known"])
        say(f"No leak was found, by {known} or by copies." if known else "Whether it leaks is not known.")
    say(*(f"Warning: {warning}" for warning in found["warnings"]))
