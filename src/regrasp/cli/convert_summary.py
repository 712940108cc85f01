"""What `convert` prints."""

from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from regrasp.cli.terminal import COLOURS, console, printable, text
from regrasp.formats.lerobot.releases import release_title
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.exports.result import ConvertResult

_MOST_LEFT_OUT = 20

Line = tuple[str, str, str]


def _table(rows: list[Line]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(max_width=40, overflow="fold")
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for subject, grade, message in rows:
        table.add_row(
            text(subject),
            text(grade, COLOURS.get(grade, "")),
            text(message if len(message) < 500 else f"{message[:500]}..."),
        )
    return table


def print_convert(result: "ConvertResult", *, list_left_out: bool = True) -> None:
    output, written = console(), result.written
    frames = count_of(sum(episode.frames for episode in written), "frame")
    output.print(
        text(
            f"Wrote {count_of(len(written), 'episode')} ({frames}) to {result.destination} as {result.format}.",
            "bold green",
        )
    )
    copied, reencoded = sum(len(e.copied) for e in written), sum(len(e.reencoded) for e in written)
    videos = f" Videos: {copied:,} copied as they are, {reencoded:,} encoded again." if copied + reencoded else ""
    outcome = "every sample was counted" if result.format == "Rerun" else "its rows and pictures match the source"
    output.print(text(f"The copy was read back, and {outcome}.{videos}"))
    for note in result.notes:
        output.print(text(note), soft_wrap="--repair" in note)
    if result.left_out and list_left_out:
        output.print(text(f"Left out {count_of(len(result.left_out), 'episode')}:", "bold"))
        worst_first = sorted(result.left_out, key=lambda left: left.cause not in ("unwritable", "reject"))
        rows = [(f"episode {left.label}", left.cause, left.reason) for left in worst_first]
        if (dropped := sum(left.cause == "dropped" for left in result.left_out)) > 3:
            rows = [row for row in rows if row[1] != "dropped"]
            rows.append((count_of(dropped, "episode"), "dropped", "--drop names them"))
        output.print(_table(rows[:_MOST_LEFT_OUT]))
        if len(rows) > _MOST_LEFT_OUT:
            output.print(text(f"  ... and {len(rows) - _MOST_LEFT_OUT:,} more, in meta/provenance.json", "dim"))
    if result.train_command is None and result.format.startswith("LeRobot"):
        return
    if result.train_command is None:
        suffix, viewer = ("rrd", "rerun") if result.format == "Rerun" else ("mcap", "Foxglove")
        output.print(
            text(f"Each episode is a file. Open the .{suffix} files in {result.destination} with {viewer}.", "bold")
        )
        return
    output.print(text(f"Next, train on it with {release_title(is_v3=not result.format.endswith('2.1'))}:", "bold"))
    output.print(Text(f"  {printable(result.train_command)}", "cyan"), soft_wrap=True)
