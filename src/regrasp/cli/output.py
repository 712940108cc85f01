"""Printing the store's tables and summaries. All text goes through `printable`."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from regrasp.cli.episode_titles import by_number, titles
from regrasp.cli.options import SheetFlags
from regrasp.cli.terminal import print_json, printable
from regrasp.model.wording import count_of, some_of

if TYPE_CHECKING:
    from regrasp.store.listings import Listing

Rows = Sequence[Mapping[str, Any]]

MOST_NAMED = 20
_MOST_LISTED = 6
_NARROWEST = 13


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_wrapped(text: str, first: str = "") -> None:
    """`first` begins the first line, and the others are indented as far. A command stays on one line."""
    pieces, width = printable(text).split("`"), min(shutil.get_terminal_size().columns, 120)
    joined = "`".join(piece.replace(" ", "\0") if number % 2 else piece for number, piece in enumerate(pieces))
    wrapper = textwrap.TextWrapper(width, first, " " * len(first), break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(joined).replace("\0", " "))


def say_steps(title: str, steps: Sequence[str]) -> None:
    say(title)
    for number, step in enumerate(steps, 1):
        say_wrapped(step, f"{number:3}. ")
    say("")


def say_skipped(lines: Sequence[str]) -> None:
    say(*(f"Skipped {by_number(line)}" for line in lines[:MOST_NAMED]))
    if len(lines) > MOST_NAMED:
        say(f"Skipped {len(lines) - MOST_NAMED:,} more; --json lists them all.")


def say_by_reason(opening: str, reasons: Mapping[str, str]) -> None:
    """`reasons` is by episode. Those with the same one share a line."""
    for why in list(dict.fromkeys(reasons.values()))[:MOST_NAMED]:
        say(f"{opening} {some_episodes(one for one, own in reasons.items() if own == why)}: {why}")


def some_episodes(ids: Iterable[str]) -> str:
    """`episode 3`, or `8 episodes (3, 5, ...)`."""
    ids = list(ids)
    named = [*titles(ids[:_MOST_LISTED]).values(), *ids[_MOST_LISTED:]]
    return (
        f"episode {named[0]}" if len(ids) == 1 else f"{count_of(len(ids), 'episode')} ({some_of(named, _MOST_LISTED)})"
    )


def cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else printable(f"{value:.10g}" if isinstance(value, float) else value)


def print_table(columns: Sequence[str], rows: Rows, indent: str = "") -> None:
    """In a terminal the widest columns are cut to fit; in a pipe nothing is."""
    lines = [[printable(name) for name in columns], *([cell(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(indent) - 2 * len(widths)
        while sum(widths) > room and max(widths) > _NARROWEST:
            widths[widths.index(max(widths))] -= 1
    for line in lines:
        cells = (
            text if len(text) <= width else text[: width - 3] + "..." for text, width in zip(line, widths, strict=True)
        )
        print(indent + "  ".join(text.ljust(width) for text, width in zip(cells, widths, strict=True)).rstrip())


def hand_over(
    columns: Sequence[str], rows: Rows, as_json: bool, sheet: SheetFlags, listing: "Listing | None" = None
) -> bool:
    """Give the rows as JSON or as a sheet, if that was asked for, and say whether it was."""
    from regrasp.model.finding import plain_json

    if (output := sheet["output"]) is not None:
        from regrasp.ingestion.sheets import save_sheet

        save_sheet(
            output, columns, plain_json(rows), overwrite=sheet["overwrite"], store=sheet["store"], listing=listing
        )
        print(printable(f"Wrote {count_of(len(rows), 'row')} to {output}."), file=sys.stderr)
    if as_json:
        print_json(plain_json(rows))
    return as_json or output is not None


def print_listing(columns: Sequence[str], rows: Rows, as_json: bool, when_empty: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        print_table(columns, rows)
    else:
        say(when_empty)


def place_text(start_s: float | None, end_s: float | None, frame: int | None) -> str:
    if frame is not None:
        return f"frame {frame}"
    return "" if start_s is None else f"{start_s:.2f}-{start_s if end_s is None else end_s:.2f} s"
