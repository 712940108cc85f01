"""`regrasp audit` and `plan`."""

from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.options import (
    JsonFlag,
    OverwriteFlag,
    ReportOption,
    SheetFlags,
    StoreOption,
    WhereOption,
    WorkersOption,
)
from regrasp.cli.output import hand_over, print_table, say, say_steps, say_wrapped
from regrasp.cli.terminal import print_json, show_progress
from regrasp.model.errors import RegraspError

if TYPE_CHECKING:
    from regrasp.audits.audit import Audit

_MOST_ROWS = 12


class AuditFlags(TypedDict):
    where: WhereOption
    plan: Annotated[
        str | None, typer.Option(metavar="FILE", help="A plan or a preset, if not the store's. See `regrasp plan`.")
    ]
    next_episodes: Annotated[
        int | None,
        typer.Option("--next", metavar="EPISODES", help="How many episodes to plan; by default what is lacking."),
    ]
    next_usd: Annotated[
        float | None, typer.Option(metavar="USD", help="Plan as many episodes as this many dollars buy.")
    ]
    usd_per_hour: Annotated[
        float | None, typer.Option(metavar="USD", help="What an hour of a rig and its operator costs.")
    ]
    report: ReportOption
    sheet: Annotated[str | None, typer.Option(metavar="FILE", help="A table of facts about a dataset's episodes.")]
    workers: WorkersOption


def audit(
    source: Annotated[str | None, typer.Argument(help="A dataset or a store. By default, the store.")] = None,
    *,
    flags: AuditFlags,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write what to collect next as a sheet.")
    ] = None,
    overwrite: OverwriteFlag = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how diverse the data is, who and what recorded it, what it cost, and what to collect next.

    On a store it uses the last check, and a dataset that no store has is checked on the spot. It exits with 0 whatever
    it finds. Robots that share no task are never pooled. Missing scenes and sessions are inferred; for more than 2,000
    episodes, run `regrasp infer` first.

    Each of the 12 largest pairs of a robot and a task gets a picture of up to 120 attempts that did not fail. Its axes
    are the hand's x and y, or else two joints. Episodes that await review are left out, unless they are half or more. A
    gap is an empty circle between two grasps that is clearly wider than an even scatter would leave, and it takes 10
    attempts to find one.

    With no plan, the advice comes in this order: conditions in which the newest run failed, takeovers, gaps between
    grasps, common failures, a new scene, rare tasks, and pairs of conditions that no episode has. With a plan, the
    batch is shared among the parts of the budget that would be behind after it.

    With no plan, it does not judge the mix of episodes, the sessions' lengths or the calibrations, and it names no cost
    unless you give --usd-per-hour or --next-usd. In --json, `budget`, `cost` and `pilot` go by the default plan unless
    `has_plan` and `has_price` are true.
    """
    from regrasp.audits.audit import AuditOptions
    from regrasp.model.finding import plain_json
    from regrasp.reports.audit_sections import sheet_columns
    from regrasp.store.store import Store
    from regrasp.workflows.audit import run_audit

    if source is not None and store is not None:
        raise RegraspError("audit takes a SOURCE or --store, not both. Leave one out.")
    with show_progress() as progress:
        found = run_audit(Store.open(store).location if source is None else source, AuditOptions(**flags), progress)
    rows = found.collect_next.rows
    hand_over(sheet_columns(rows), rows, False, SheetFlags(output=output, overwrite=overwrite, store=store))
    if as_json:
        print_json(plain_json(found))
    else:
        _print_audit(found)
        report = flags["report"]
        say(f"The page is at {report}." if report else "--report FILE draws this; -o FILE writes the next sheet.")


def plan(
    file: Annotated[
        str | None, typer.Argument(help="A TOML file, or the preset default or cross-embodiment; else the store's.")
    ] = None,
    save: Annotated[bool, typer.Option("--save", help="Make it the store's plan.")] = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a collection plan to edit, or save one. It has the mix of episodes that you want, and the audit's limits.

    The budget counts each episode as one of four kinds. It is the kind that the episode's key `axis` names, or else the
    first that fits: `embodiment` if it is on another robot than the main one, `task_tail` if it is a recovery or of a
    rare task, `scene` if it is among the first 50 in a new setting, and `volume` if it repeats a setting. By default
    the plan asks for 5%, 20%, 35% and 40% of those.
    """
    from regrasp.audits.plan import CollectionPlan
    from regrasp.store.store import MARKER, backend_at
    from regrasp.workflows.audit import load_plan, save_plan, stored_plan

    if file is None and save:
        raise RegraspError("--save needs a file or a preset, as in `regrasp plan plan.toml --save`.")
    if file is None:
        chosen = stored_plan(store) if store or backend_at(None).size(MARKER) else CollectionPlan()
    else:
        chosen = load_plan(file)
    if save:
        save_plan(chosen, store=store)
    if as_json:
        print_json(vars(chosen))
    else:
        say(*(["Saved. Audits and releases now go by this plan."] if save else chosen.to_toml().splitlines()))


def _print_audit(found: "Audit") -> None:
    from regrasp.reports.audit_sections import advice, headline, sections

    say(f"{found.source}: {headline(found)}", "", "Diagnosis" if found.diagnoses else "No problem was found.")
    for one in found.diagnoses:
        say_wrapped(one.message, "  ! " if one.is_problem else "  - ")
    title, steps = advice(found)
    say("")
    say_steps(title, steps[:_MOST_ROWS])
    say(*[f"The page and the sheet have {len(steps) - _MOST_ROWS:,} more lines.", ""] * (len(steps) > _MOST_ROWS))
    for _, title, blocks in sections(found):
        say(title)
        for number, block in enumerate(block for block in blocks if isinstance(block, str) or not block.is_detail):
            if isinstance(block, str):
                say_wrapped(block, "  ")
                continue
            say(*[""] * (number > 0))
            print_table(
                block.columns, [dict(zip(block.columns, row, strict=True)) for row in block.rows[:_MOST_ROWS]], "  "
            )
            say(*([f"  and {len(block.rows) - _MOST_ROWS:,} more"] if len(block.rows) > _MOST_ROWS else []))
        say("")
