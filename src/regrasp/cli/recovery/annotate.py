"""`regrasp annotate`."""

from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.flags import Default, pairs
from regrasp.cli.options import JsonFlag, LeadUpOption, StoreOption, WhereOption, WorkersOption
from regrasp.cli.output import print_table, say, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of

HoldOption = Annotated[
    float,
    typer.Option("--hold", metavar="SECONDS", help="How long the policy must go on alone for a recovery to have held."),
]
if TYPE_CHECKING:
    from regrasp.recovery.task_summary import TaskSummary

_MOST_TASKS = 20


class AnnotateFlags(TypedDict):
    refit: Annotated[bool, typer.Option("--refit", help="Learn named phases anew, and drop their names.")]
    lead_up_s: LeadUpOption
    hold_s: Annotated[HoldOption, Default(5.0)]
    report: Annotated[str | None, typer.Option(metavar="FILE", help="Write an HTML page of the phases' frames.")]
    store: StoreOption
    workers: WorkersOption


def annotate(
    where: WhereOption = None,
    name: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER=PHASE", help="Name a task's phases: 1=approach,2=grasp.")
    ] = None,
    *,
    flags: AnnotateFlags,
    as_json: JsonFlag = False,
) -> None:
    """Label each episode with its signals, phases and takeovers."""
    from regrasp.workflows.annotate import annotate as run

    typed = pairs(part for text in name or () for part in text.split(","))
    for number in (number for number in typed if not (number.isdecimal() and len(number) < 6)):
        raise RegraspError(f"--name {number}: write a phase's number and its name, as in 2=grasp.")
    with show_progress() as progress:
        result = run(
            where=where, phase_names={int(number): text for number, text in typed.items()}, progress=progress, **flags
        )
    if as_json:
        print_json(result.to_json())
    else:
        versions = " and ".join(f"{name}@{version}" for name, version in result.versions.items())
        size = f"{count_of(result.episodes, 'episode')} with {count_of(result.takeovers, 'takeover')}"
        say(f"Annotated {size}: {f'wrote {versions}' if versions else 'nothing has changed'}.")
        for task in result.tasks[:_MOST_TASKS]:
            _print_task(task)
        say(
            *[f"And {len(result.tasks) - _MOST_TASKS:,} more tasks; --json lists all."]
            * (len(result.tasks) > _MOST_TASKS),
            "",
        )
        for why in dict.fromkeys(result.skipped.values()):
            say(f"No signals for {some_episodes(one for one, own in result.skipped.items() if own == why)}: {why}")
        if any(not phase["name"] for task in result.tasks for phase in task["phases"]):
            choice = " --where \"task = '...'\"" if len(result.tasks) > 1 else ""
            say(f"Name a task's phases once: regrasp annotate{choice} --name 1=approach,2=grasp")
        report = flags["report"]
        say(f"The page is at {report}." if report else "--report FILE shows the frames of each phase.")
    raise typer.Exit(EXIT_FLAGGED if result.skipped else 0)


def _print_task(task: "TaskSummary") -> None:
    title = "Play" if task["play"] else task["task"] or "No task"
    agreement = "" if task["agreement"] is None else f"; {task['agreement']:.0%} of its examples go exactly like this"
    say("", f"{title}: {count_of(task['episodes'], 'episode')}{agreement}")
    if task["phases"]:
        print_table(("number", "name", "what", "episodes", "start_s", "duration_s"), task["phases"], "  ")
    say(*(f"  {one['name']} is taken for a gripper; a rig can name it." for one in task["grippers"] if one["inferred"]))
