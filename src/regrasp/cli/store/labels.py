"""`regrasp label`."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import titles
from regrasp.cli.flags import CommandGroup, Default, pairs
from regrasp.cli.options import (
    AuthorOption,
    EpisodesOption,
    JsonFlag,
    MessageOption,
    NumberedDataset,
    SheetFlags,
    StoreOption,
    WhereOption,
)
from regrasp.cli.output import hand_over, place_text, print_table, say
from regrasp.cli.terminal import EXIT_FLAGGED, print_json
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError

if TYPE_CHECKING:
    from regrasp.store.annotations import LabelChange, Provenance

app = CommandGroup("Label episodes, spans and frames, with every version kept.", name="label")

_KINDS = {"labels": "the labels", "review": "the verdicts", "corrections": "the corrections"}


class AuthorChoice(StrEnum):
    PERSON = "person"
    RULE = "rule"
    MODEL = "model"


SetArgument = Annotated[str, typer.Argument(metavar="SET", help="A set of labels, as `label list` names them.")]
IntoOption = Annotated[
    str | None,
    typer.Option("--in", metavar="SET", help="The set to save in, if not the usual one for each key."),
]
SpanOption = Annotated[
    str | None, typer.Option(metavar="START:END", help="Only this part, in seconds from the episode's start.")
]
FrameOption = Annotated[int | None, typer.Option(metavar="N", help="Only this frame, counted from 0.")]


class AuthorFlags(TypedDict):
    author: AuthorOption
    kind: Annotated[
        AuthorChoice,
        typer.Option(help="Whether the author is a person, a rule or a model."),
        Default(AuthorChoice.PERSON),
    ]
    inputs: Annotated[
        list[str], typer.Option("--input", metavar="TEXT", help="What the labels were made from. Repeatable.")
    ]
    message: MessageOption


@app.command()
def add(
    values: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY=VALUE...", help="An empty value removes its key. A dataset may come first or last."
        ),
    ],
    episodes: EpisodesOption = None,
    where: WhereOption = None,
    span: SpanOption = None,
    frame: FrameOption = None,
    into: IntoOption = None,
    *,
    by: AuthorFlags,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Label some episodes, give a verdict, or correct what was recorded about them.

    Where sets disagree, a person counts first, then the recording's own context, then a rule or a model, and among
    equals the newest. Unless you give --in, verdicts go to the set `review`, context to `corrections`, and the rest to
    `labels`.

    A success has no failure mode, so giving either changes the other. For a mistake that was made good, write
    `recovered_from=MODE`. A stream's unit is corrected with `unit:STREAM=UNIT`, which only names the unit and converts
    nothing.

    Your own words for a phase, a failure mode or a takeover's reason join the vocabulary, unless they nearly spell a
    term. An outcome or a mode for episodes that --where chose by their proposals is marked as adopted, and skips those
    that already have one.
    """
    from regrasp.store.context import key_name, likely_slips
    from regrasp.workflows.label import label_selection

    provenance, place = _provenance(by), _place(span, frame)
    versions = label_selection(pairs(values), episode_names(episodes), where, place, provenance, store=store, into=into)
    _report(versions, as_json, hints=likely_slips(key_name(key) for key, value in pairs(values).items() if value))


@app.command("import")
def import_sheet(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="Columns: episode, start_s and end_s or frame if any, and the keys."),
    ],
    dataset: NumberedDataset = None,
    into: IntoOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop these episodes' other labels in the set.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also apply cells that undo a newer change.")] = False,
    *,
    by: AuthorFlags,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add the labels in a sheet. If one row is wrong, none is added."""
    from regrasp.workflows.label import import_labels

    imported = import_labels(
        file, _provenance(by), store=store, into=into, replace_all=replace, overwrite=overwrite, dataset=dataset
    )
    _report(imported.versions, as_json, imported.skipped, imported.hints)
    raise typer.Exit(EXIT_FLAGGED if imported.skipped else 0)


@app.command()
def remove(
    name: SetArgument,
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY]...", help="By default every key. A dataset may come last.")
    ] = None,
    episodes: EpisodesOption = None,
    where: WhereOption = None,
    span: SpanOption = None,
    frame: FrameOption = None,
    author: AuthorOption = None,
    message: MessageOption = "",
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove some labels. Earlier versions keep them."""
    from regrasp.workflows.label import provenance_of, remove_labels

    place = None if span is None and frame is None else _place(span, frame)
    provenance = provenance_of(author, "person", (), message)
    _report(remove_labels(name, keys or (), episode_names(episodes), where, place, provenance, store=store), as_json)


@app.command()
def restore(
    version: Annotated[str, typer.Argument(metavar="SET@VERSION", help="Such as labels@2.")],
    author: AuthorOption = None,
    message: MessageOption = "",
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Bring back an old version of a set, as its newest."""
    from regrasp.workflows.label import provenance_of, restore_labels

    _report(restore_labels(version, provenance_of(author, "person", (), message), store=store), as_json)


@app.command()
def show(
    version: Annotated[str, typer.Argument(metavar="SET", help="A set, or a version such as labels@2.")] = "labels",
    episodes: EpisodesOption = None,
    where: WhereOption = None,
    *,
    sheet: SheetFlags,
    as_json: JsonFlag = False,
) -> None:
    """Print a set's labels, or write them as a sheet to edit."""
    from regrasp.catalog.lookup import select, snapshot_of, split_version
    from regrasp.store.annotations import find_version
    from regrasp.store.listings import Listing
    from regrasp.workflows.label import read_labels

    (name, number), snapshot = split_version(version), snapshot_of(sheet["store"])
    listing = Listing(snapshot.commit, name, find_version(snapshot, name, number)["version"])
    labels = read_labels(name, listing.version, store=sheet["store"], episodes=episode_names(episodes))
    if where is not None:
        chosen = {*select(snapshot, where=where)}
        labels = [label for label in labels if label.episode in chosen]
    rows = [
        {"episode": x.episode, "start_s": x.start_s, "end_s": x.end_s, "frame": x.frame, **x.values} for x in labels
    ]
    used = {key for row in rows for key, value in row.items() if value is not None}
    columns = [
        "episode",
        *(key for key in dict.fromkeys(key for row in rows for key in row) if key in used - {"episode"}),
    ]
    if not hand_over(columns, rows, as_json, sheet, listing):
        named = titles({label.episode for label in labels})
        print_table(columns, [{**row, "episode": named[str(row["episode"])]} for row in rows])


@app.command("list")
def list_sets(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the sets, each with its newest version."""
    _print_versions(None, store, as_json)


@app.command()
def history(name: SetArgument = "labels", store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List a set's versions, with who made each and from what."""
    _print_versions(name, store, as_json)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="SET@VERSION", help="Such as labels@2.")],
    new: Annotated[str | None, typer.Argument(metavar="[SET@VERSION]", help="By default the newest.")] = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two versions, or two sets."""
    from regrasp.workflows.label import compare_labels

    changes = compare_labels(old, new, store=store)
    if as_json:
        print_json([asdict(change) for change in changes])
    elif changes:
        print_changes(changes)
    else:
        say("No label differs.")


def print_changes(changes: "list[LabelChange]", indent: str = "") -> None:
    named = titles({change.episode for change in changes})
    rows = [{**asdict(c), "episode": named[c.episode], "at": place_text(c.start_s, c.end_s, c.frame)} for c in changes]
    print_table(["episode", *["at"] * any(row["at"] for row in rows), "key", "before", "after"], rows, indent)


def _print_versions(name: str | None, store: str | None, as_json: bool) -> None:
    from regrasp.workflows.label import label_history

    rows = label_history(name, store=store)
    if as_json:
        print_json(rows)
        return
    rows = [{**row, "kind": row["author_kind"], "vocabulary": row["vocabulary_version"]} for row in rows]
    print_table(("set", "version", "commit", "episodes", "author", "kind", "vocabulary", "message", "inputs"), rows)


def _provenance(by: AuthorFlags) -> "Provenance":
    from regrasp.workflows.label import provenance_of

    return provenance_of(by["author"], by["kind"].value, by["inputs"], by["message"])


def _place(span: str | None, frame: int | None) -> tuple[float | None, float | None, int | None]:
    if span is None:
        return None, None, frame
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*[:-]\s*(\d*\.?\d+)\s*", span)
    if match is None:
        raise RegraspError(f"--span is {span!r}. Give the start and the end in seconds, as in 1.5:3.")
    return float(match[1]), float(match[2]), frame


def _report(versions: dict[str, int], as_json: bool, skipped: Sequence[str] = (), hints: Sequence[str] = ()) -> None:
    if as_json:
        print_json({"versions": versions} | ({"skipped": list(skipped)} if skipped else {}))
        return
    say(*skipped, *hints)
    if versions:
        kinds = (f"{_KINDS.get(name, f'the labels in the set {name}')} (version {n})" for name, n in versions.items())
        say(f"Saved {' and '.join(kinds)}. Earlier versions are kept.")
    elif not skipped:
        say("Nothing changed: the episodes already had those labels.")
