"""`regrasp annotate`."""

from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import titles
from regrasp.cli.flags import pairs
from regrasp.cli.options import (
    AuthorOption,
    HoldOption,
    JsonFlag,
    LeadUpOption,
    ReportOption,
    StoreOption,
    WorkersOption,
    store_words,
)
from regrasp.cli.output import print_table, say, say_by_reason, say_wrapped, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.episode_names import episode_names
from regrasp.model.wording import count_of, shell_command, some_of

if TYPE_CHECKING:
    from regrasp.proposals.proposing import TaskProposals
    from regrasp.recovery.task_summary import TaskSummary

_MOST_TASKS, _MOST_ASKED, _MOST_GROUPS = 20, 5, 12


class AnnotateFlags(TypedDict):
    examples: Annotated[
        str | None, typer.Option(metavar="FILE", help="A sheet of marked phases: episode, start_s, end_s and phase.")
    ]
    pictures: Annotated[
        bool | None,
        typer.Option("--pictures/--no-pictures", help="Use the pictures too. This is remembered for the task."),
    ]
    outcomes: Annotated[
        bool | None,
        typer.Option("--outcomes/--no-outcomes", help="Propose outcomes and causes too. It is remembered."),
    ]
    author: AuthorOption
    refit: Annotated[bool, typer.Option("--refit", help="Learn named phases anew, and drop their names.")]
    lead_up_s: LeadUpOption
    hold_s: HoldOption
    report: ReportOption
    store: StoreOption
    workers: WorkersOption


def annotate(
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only the tasks in which an episode meets this SQL condition.")
    ] = None,
    mark: Annotated[
        list[str] | None,
        typer.Option(metavar="EPISODE=PHASES", help='When each phase of an example starts: "3=0 reach, 2.1 grasp".'),
    ] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="EPISODES", help="Say that the phases proposed for these are right.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="NUMBER=NAME", help="Name a task's recurring phases (1=approach,2=grasp), or a group."),
    ] = None,
    *,
    flags: AnnotateFlags,
    as_json: JsonFlag = False,
) -> None:
    """Label each episode with its signals, phases and takeovers, or as a few examples show.

    The names of phases join the vocabulary. An episode's signals become columns of `regrasp ls`, and its spans are in
    the SQL view `annotations`.

    A mark replaces the proposed span of its name, and the episode's other spans count as accepted. Marks that reach
    from end to end replace the episode's earlier ones in the set `labels`, and others correct them. A name that
    nearly spells an existing term is refused as a slip. A task may have up to 40 phases, and its newest 60 examples are
    used. Play, lone corrections and episodes with recorded phases get no proposed phases.
    """
    from regrasp.proposals.marks import parse_marks
    from regrasp.workflows.annotate import annotate as run

    typed = pairs(part for text in name or () for part in text.split(","))
    numbers = {key for key in typed if key.isdecimal() and len(key) < 6}
    with show_progress() as progress:
        result = run(
            where=where,
            marks=[label for text in mark or () for label in parse_marks(text)],
            accept=episode_names(accept),
            phase_names={int(key): typed[key] for key in numbers},
            group_names={key: text for key, text in typed.items() if key not in numbers},
            progress=progress,
            **flags,
        )
    if as_json:
        print_json(result.to_json())
    else:
        saved = f"The labels are saved in {count_of(len(result.versions), 'set')}: {some_of(result.versions)}."
        size = f"{count_of(result.episodes, 'episode')} with {count_of(result.takeovers, 'takeover')}"
        say(f"Annotated {size}. {saved if result.versions else 'Nothing has changed.'}")
        carried = {task.example: task for task in result.proposals}
        recurring = {task["example"] for task in result.tasks} - {x.example for x in result.proposals if x.names}
        for task in sorted(result.tasks, key=lambda task: task["example"] not in carried)[:_MOST_TASKS]:
            if task["example"] in recurring:
                _print_task(task)
            if task["example"] in carried:
                _print_proposals(carried[task["example"]], flags["store"])
        if more := result.tasks[_MOST_TASKS:]:
            say(f"And {len(more):,} more tasks; --json lists all.")
        say("")
        say_by_reason("No signals for", result.skipped)
        if any(not phase["name"] for task in result.tasks if task["example"] in recurring for phase in task["phases"]):
            choice = " --where \"task = 'TASK'\"" if len(result.tasks) > 1 else ""
            again = shell_command(["regrasp", "annotate", *store_words(flags["store"])])
            example = shell_command([f"{result.tasks[0]['example'][:13]}=0 reach, 2.5 pour"])
            say(f"Name a task's phases once, by their numbers: {again}{choice} --name 1=NAME,2=NAME")
            say(f"Or mark your own in one episode, and the rest follow: {again} --mark {example}")
        report = flags["report"]
        say(f"The page is at {report}." if report else "--report FILE shows the frames of each phase.")
    raise typer.Exit(EXIT_FLAGGED if result.skipped else 0)


def _print_task(task: "TaskSummary") -> None:
    title = "Play" if task["play"] else task["task"] or "No task"
    agreement = (
        "" if task["agreement"] is None else f"; {task['agreement']:.0%} of those sampled have exactly these phases"
    )
    say("", f"{title}: {count_of(task['episodes'], 'episode')}{agreement}")
    if task["phases"]:
        print_table(("number", "name", "what", "episodes", "start_s", "duration_s"), task["phases"], "  ")
    say(*(f"  {one['name']} is taken for a gripper; a rig can name it." for one in task["grippers"] if one["inferred"]))


def _print_proposals(task: "TaskProposals", store: str | None) -> None:
    def command(*words: str) -> str:
        return f"`{shell_command(['regrasp', *words, *store_words(store)])}`"

    lines = []
    if task.names:
        say("", f"{(task.task or 'No task').removesuffix('.')}: {count_of(task.episodes, 'episode')}")
        lines.append(f"Its phases are {', '.join(task.names)}.")
    for subject, found in (("phases", task.phases), ("outcomes", task.outcomes)):
        if found is None:
            continue
        sizes = count_of(found.proposed, "episode"), count_of(found.labelled, "example")
        lines.append(f"Proposed the {subject} of {sizes[0]} from {sizes[1]}. {found.advice}")
        if asked := [*titles((found.doubtful or found.sample)[:_MOST_ASKED]).values()]:
            why = f"Doubtful: {len(found.doubtful):,}" if found.doubtful else f"To check at random: {len(found.sample)}"
            answer = f"Correct it with --mark, or if it is right, run {command('annotate', '--accept', asked[0])}"
            if subject == "outcomes":
                answer = (
                    f"Answer as in {command('label', 'add', 'outcome=success', '-e', asked[0])}, and annotate again"
                )
            lines.append(f"{why}. Look at episode {some_of(asked, _MOST_ASKED)}. {answer}.")
    for group in task.groups[:_MOST_GROUPS]:
        (episode, time_s), size = group.members[0], count_of(len(group.members), group.key.removesuffix("_group"))
        lines.append(f"Group {group.name}: {size} like that of {some_episodes([episode])} at {time_s:.1f} s.")
    lines += [f"Name a group once: {command('annotate', '--name', f'{x.name}=its cause')}." for x in task.groups[:1]]
    for line in (*lines, *task.notes):
        say_wrapped(line, "  ")
