"""`regrasp interventions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from regrasp.cli.options import HoldOption, JsonFlag, ReportOption, StoreOption, WhereOption, WorkersOption
from regrasp.cli.output import print_table, say, say_steps
from regrasp.cli.terminal import print_json, show_progress
from regrasp.model.wording import some_of

if TYPE_CHECKING:
    from regrasp.recovery.interventions import Interventions

_NEWEST_ROUNDS, _MOST_GROUPS, _LONGEST_HEADING = 3, 10, 13


def interventions(
    where: WhereOption = None,
    order: Annotated[str | None, typer.Option(metavar="OLD,NEW", help="The policies to compare, oldest first.")] = None,
    hold: HoldOption = 5.0,
    report: ReportOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how much help each policy needed, where, and whether this round is better than the last.

    It changes nothing. Ingest your demonstrations too, so that it can find the phase of a correction that was saved
    alone. Your own labels outrank the takeovers that `ingest` found. A span that you label with `takeover_reason`
    explains the takeovers that it touches, or else becomes one.
    """
    from regrasp.model.finding import plain_json
    from regrasp.workflows.interventions import find_interventions

    names = [name.strip() for name in (order or "").split(",") if name.strip()]
    with show_progress() as progress:
        found = find_interventions(where, names, hold, report, store, workers, progress)
    if as_json:
        print_json(plain_json(found))
        return
    if not found.policies:
        say(
            "No episode is a rollout or has a takeover. Record some with regrasp.Recorder, or say that they are: "
            "`regrasp label add regime=rollout policy=NAME --where SQL`."
        )
        return
    say_steps("What to do next", found.next_steps)
    for task in dict.fromkeys(row.task for row in found.policies):
        _print_task(task, found)
    order_note = f" Rounds are ordered by {found.ordered_by}; --order sets another order."
    say(f"Brackets hold 95% intervals over episodes.{order_note if found.comparisons and not names else ''}")
    say(*found.notes, f"The page is at {report}." if report else "--report FILE draws this, with example frames.")


def _print_task(task: str, found: "Interventions") -> None:
    from regrasp.reports.interventions_text import FIGURES, change_text, estimate_text, phase_text, rounds_text

    rounds, comparisons, groups, failures = found.of_task(task)
    shown = {row.policy: row for row in rounds[-_NEWEST_ROUNDS:]}
    say(task or "No task")
    if max(map(len, shown)) > _LONGEST_HEADING:  # A narrow terminal would cut them all to the same start.
        shown = dict(zip("ABC", shown.values(), strict=False))
        say(*(f"  {letter} is {row.policy}" for letter, row in shown.items()))
    rows = [{"": key, **{n: f"{getattr(row, key):,}" for n, row in shown.items()}} for key in ("episodes", "takeovers")]
    rows += [{"": title, **{n: estimate_text(key, row) for n, row in shown.items()}} for key, title in FIGURES.items()]
    print_table(["", *shown], rows, "  ")
    if earlier := len(rounds) - len(shown):
        say(f"  The page and --json also have the {earlier} before.")
    for row in comparisons[-1:]:
        say("", f"  Is {row.new} better than {row.old}?", f"  {row.message}")
        say(*(f"  Warning: {warning}" for warning in row.warnings))
    if failures:
        say("", "  Episodes that failed while nobody took over:")
        for policy in (summary.policy for summary in shown.values()):
            if names := [one.name for one in failures if one.policy == policy]:
                say(f"  {policy}: {some_of(names, _MOST_GROUPS)}")
    if groups:
        say("", "  Where it needs help:")
        cells = [
            {
                "phase": phase_text(g),
                "reason": (g.reason or "not given").replace("_", " "),
                "takeovers": rounds_text(g),
                "change": change_text(g),
            }
            for g in groups[:_MOST_GROUPS]
        ]
        print_table([*cells[0]][: 4 if comparisons else 3], cells, "  ")
        if smaller := groups[_MOST_GROUPS:]:
            say(f"  And {len(smaller):,} smaller groups.")
    say("")
