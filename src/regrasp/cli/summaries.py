"""Results in the terminal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from regrasp.align.pooling import plan_pooling
from regrasp.align.recipe import Recipe
from regrasp.catalog.repairs import REPAIRS
from regrasp.cli.terminal import console, printable, text
from regrasp.formats.lerobot.releases import release_title
from regrasp.gate.limits import Limits
from regrasp.gate.repair_plans import confirmation_notes, useful_repairs
from regrasp.gate.result import CheckResult
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity, Verdict
from regrasp.model.wording import count_of, episodes_named, shell_command

if TYPE_CHECKING:
    from regrasp.exports.result import ConvertResult

_COLOURS = {"pass": "green", "review": "yellow", "reject": "red", "unwritable": "red"}
_COLOURS |= {"info": "dim", "warning": "yellow", "error": "red"}
_SCREEN_LINES = 24
_MOST_LEFT_OUT = 20

Line = tuple[str, str, str]


def print_command(*arguments: str) -> None:
    """On one line however long, so that it can be copied."""
    console().print(text(f"  {shell_command(arguments)}", "cyan"), soft_wrap=True)


def print_check(result: CheckResult, report: str | None, options: Sequence[str] = ()) -> None:
    """`options` are repeated in the commands that it suggests."""
    output = console()
    counts = Counter(check for episode in result.episodes for check in episode.not_checked)
    skipped = [check if count == len(result.episodes) else f"{check} (in {count:,})" for check, count in counts.items()]
    closing = [text(f"Not checked: {', '.join(skipped)}.", "dim")] if skipped else []
    closing[:0] = [text(lags, "dim") for part in result.datasets[:1] if (lags := part.describe_rig())]
    closing.append(text(_limits_line(result.limits), "dim"))
    if result.is_store and result.flagged():
        closing.append(text("The verdicts are saved. Overrule one with: regrasp label add verdict=pass -e EPISODE"))
    if not result.flagged() and result.against is None:
        closing.append(text("If a policy still fails, compare: regrasp check ROLLOUTS --against THIS_DATASET"))
    closing += [text(note) for note in confirmation_notes(result, REPAIRS)]
    if report is not None:
        closing.append(text(f"The evidence is in {report}.", "bold"))
    closing_lines = sum(len(line.wrap(output, output.width)) for line in closing) + (3 if report else 6)
    print_verdicts(result, max(output.height, _SCREEN_LINES) - closing_lines - 2)
    output.print()
    for line in closing:
        output.print(line, soft_wrap="--repair" in line.plain)  # So that the option can be copied.
    against = ("--against", result.against) if result.against else ()
    if report is None and (result.flagged() or result.findings):
        output.print(text("See the evidence:", "bold"))
        print_command("regrasp", "check", result.source, *against, "--report", "report.html", *options)
    datasets = [part.dataset for part in result.datasets if part.episodes]
    if result.counts[Verdict.PASS] + result.counts[Verdict.REVIEW] and _can_be_one(datasets):
        if any(dataset.rate_is_assumed for dataset in datasets):
            options = [*options, "--source-fps", "RATE"]
        useful = useful_repairs(result)
        repairs = ("--repair", ",".join(useful)) if useful else ()
        keep = "pass" if result.counts[Verdict.PASS] else "pass,review"  # A repair may make one pass.
        output.print(
            text(
                "Write a clean copy:" if result.flagged() or result.findings else "Ready to train on. To convert it:",
                "bold",
            )
        )
        print_command(
            "regrasp", "convert", result.source, "clean", "--to", "lerobot-v3", "--keep", keep, *repairs, *options
        )


def _can_be_one(datasets: Sequence[Dataset]) -> bool:
    try:
        plan_pooling([replace(dataset, rate_is_assumed=False) for dataset in datasets], Recipe())
    except RegraspError:
        return False
    return True


def _limits_line(limits: Limits) -> str:
    defaults = Limits().numbers()
    changed = {name: value for name, value in limits.numbers().items() if value != defaults[name]}
    main = {name: defaults[name] for name in ("pause_s", "idle_s", "spike_share", "outlier_z", "gap_periods")}
    shown = [
        f"{name} {value:g}" for name, value in (changed | {k: v for k, v in main.items() if k not in changed}).items()
    ]
    if ranges := sum(map(len, limits.ranges.values())):
        shown.insert(0, count_of(ranges, "range"))
    return f"Limits: {', '.join(shown)}; the rest are the defaults of `regrasp limits`."


def print_verdicts(result: CheckResult, most_lines: int = 2 * _SCREEN_LINES) -> None:
    """The counts, then as many findings as fit: those about the dataset, and the worst episodes."""
    output = console()
    heading = text(f"{result.source}: {result.describe()}", "bold")
    output.print(heading)
    counts = (
        text(f"{count:,} {verdict}", f"bold {_COLOURS[verdict]}" if count else "dim")
        for verdict, count in result.counts.items()
    )
    output.print(Text("   ").join(counts))
    general: list[Line] = [
        (
            part.dataset.name or "dataset",
            finding.severity,
            f"{finding.summary}. {finding.remedy}"
            if finding.severity is Severity.ERROR and finding.remedy
            else finding.summary,
        )
        for part in result.datasets
        for finding in part.findings
    ]
    general.sort(key=lambda row: -Severity(row[1]).rank)
    groups = result.widespread()
    grouped = {episode for group in groups for episode in group}
    general[:0] = [
        (
            f"{group[0].dataset} {episodes_named(e.source_index for e in group)}".strip(),
            group[0].verdict,
            f"as in episode {group[0].label}: {group[0].findings[0].summary}",
        )
        for group in groups
    ]
    episodes: list[Line] = [
        (
            f"episode {e.label}",
            e.verdict,
            e.findings[0].summary + (f" (+{len(e.findings) - 1} more)" if e.findings[1:] else ""),
        )
        for e in result.flagged()
        if e not in grouped
    ]
    shown_general, shown_episodes = general[:most_lines], episodes[:most_lines]
    room = most_lines - len(heading.wrap(output, output.width)) - 3
    while (
        len(shown_general) + len(shown_episodes) > 2
        and len(output.render_lines(_table(shown_general + shown_episodes))) > room
    ):
        (shown_general if len(shown_general) > len(shown_episodes) else shown_episodes).pop()
    if shown_general or shown_episodes:
        output.print()
        output.print(_table(shown_general + shown_episodes))
    hidden = [
        count_of(count, noun)
        for count, noun in (
            (len(general) - len(shown_general), "more finding"),
            (len(episodes) - len(shown_episodes), "more episode"),
        )
        if count
    ]
    if hidden:
        output.print(text(f"  ... and {' and '.join(hidden)}, in --report and --json", "dim"))


def _table(rows: list[Line]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(max_width=40, overflow="fold")
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for subject, grade, message in rows:
        table.add_row(
            text(subject),
            text(grade, _COLOURS.get(grade, "")),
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
    outcome = "every sample was counted" if result.format == "Rerun" else "the rows and pictures in it match the source"
    output.print(text(f"Read back, {outcome}.{videos}"))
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
    output.print(text(f"Train on it with {release_title(is_v3=not result.format.endswith('2.1'))}:", "bold"))
    output.print(Text(f"  {printable(result.train_command)}", "cyan"), soft_wrap=True)
