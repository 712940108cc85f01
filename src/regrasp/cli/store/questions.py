"""`regrasp ls`, `show` and `sql`."""

from typing import Annotated, Any

import typer

from regrasp.cli.episode_titles import short
from regrasp.cli.options import AtOption, JsonFlag, SheetFlags, StoreOption, WhereOption
from regrasp.cli.output import cell, hand_over, place_text, print_table, say
from regrasp.cli.terminal import print_json
from regrasp.engine.imports import lasting_imports
from regrasp.model.wording import count_of
from regrasp.reports.figures import size_text

_LISTED = ("id", "episode", "seconds", "verdict", "outcome", "regime", "source_part", "storage", "task")
_MOST_SHOWN = 40


def ls(where: WhereOption = None, at: AtOption = None, *, sheet: SheetFlags, as_json: JsonFlag = False) -> None:
    """List the episodes of a store or a dataset.

    For a spreadsheet, prefer --output to an xlsx file, because a spreadsheet may read 007 in a CSV as 7. In a CSV, text
    that would run as a formula gets a leading apostrophe.
    """
    with lasting_imports():
        from regrasp.catalog.lookup import snapshot_of
        from regrasp.store.lineage import short_name
        from regrasp.store.listings import Listing
        from regrasp.workflows.ask import list_episodes

    listing = None if sheet["output"] is None else Listing(snapshot_of(sheet["store"], at).commit)
    rows = list_episodes(where, store=sheet["store"], at=listing.commit if listing else at)
    if hand_over(list(rows[0]) if rows else ["id"], rows, as_json, sheet, listing):
        return
    for row in rows:
        row["episode"] = f"{short_name(row['source_path'], row['dataset'])}:{row['source_index']}"
        row |= {"id": short(row["id"]), "seconds": f"{row['duration_s']:.1f}"}
    if rows:
        print_table([key for key in _LISTED if any(row[key] not in (None, "unknown", "stored") for row in rows)], rows)
    say(f"{count_of(len(rows), 'episode')}, {sum(row['duration_s'] for row in rows) / 60:,.1f} min")


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. `SHOW TABLES` lists the views.")],
    at: AtOption = None,
    *,
    sheet: SheetFlags,
    as_json: JsonFlag = False,
) -> None:
    """Ask about episodes, streams, objects, findings and labels in SQL."""
    with lasting_imports():
        from regrasp.workflows.ask import query as run
        from regrasp.workflows.ask import rows_of

    columns, rows = rows_of(run(query, store=sheet["store"], at=at))
    if not hand_over(columns, rows, as_json, sheet):
        print_table(columns, rows)


def show(
    episode: Annotated[str, typer.Argument(metavar="EPISODE", help="A number, dataset:number, or an ID.")],
    at: AtOption = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show all that is known about one episode."""
    from regrasp.workflows.ask import show_episode

    shown = show_episode(episode, store=store, at=at)
    if as_json:
        print_json(shown)
        return
    say(shown["id"])
    if shown["superseded_by"]:
        say(f"Its newer form is {shown['superseded_by']}. Only the streams and files below are this form's.")
    fields = {**shown["episode"], "supersedes": shown["supersedes"]} | {
        f"in {k}s": v for k, v in shown["cited_by"].items()
    }
    fields["source"] = None if fields["source"] == fields["source_path"] else fields["source"]
    fields = {key: value for key, value in fields.items() if value not in (None, "", [])}
    say(*(f"  {key:<{max(map(len, fields))}}  {cell(value)}" for key, value in fields.items()))
    for row in (*shown["findings"], *shown["annotations"]):
        row["at"] = place_text(row["start_s"], row["end_s"], row.get("frame"))
    files = [{**file, "size": size_text(file["size"]), "sha256": file["sha256"][:12]} for file in shown["files"]]
    labels = [row for row in shown["annotations"] if row["set_name"] != "gate"]
    _section("Streams", ("name", "role", "dtype", "shape", "samples", "clock", "unit"), shown["manifest"]["streams"])
    _section("Objects", tuple(shown["objects"][0]) if shown["objects"] else (), shown["objects"])
    _section("Findings", ("severity", "check_name", "at", "message"), shown["findings"])
    _section("Labels", ("set_name", "version", "at", "key", "value", "author"), labels)
    origin = ("ingested_in", "source_path", "dataset", "source_index", "revision", "license")
    _section("Where it came from", origin, shown["arrivals"])
    _section("Raw files", ("state", "size", "sha256", "path"), files)


def _section(title: str, columns: tuple[str, ...], rows: list[dict[str, Any]]) -> None:
    if rows:
        say("", title)
        print_table([key for key in columns if any(cell(row[key]) for row in rows)], rows[:_MOST_SHOWN], "  ")
    if len(rows) > _MOST_SHOWN:
        say(f"  and {len(rows) - _MOST_SHOWN:,} more; --json has them all")
