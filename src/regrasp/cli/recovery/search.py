"""`regrasp search`."""

from typing import Annotated

import typer

from regrasp.cli.options import JsonFlag, ReportOption, StoreOption, WhereOption, WorkersOption
from regrasp.cli.output import print_table, say, say_by_reason, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.options import refuse_with
from regrasp.model.wording import count_of

MomentsOption = list[str] | None


def search(
    sentence: Annotated[str, typer.Argument(metavar="SENTENCE", help='What to find, as in "a hand in view".')] = "",
    yes: Annotated[MomentsOption, typer.Option(metavar="EPISODE@SECONDS", help="A frame that shows it.")] = None,
    no: Annotated[MomentsOption, typer.Option(metavar="EPISODE@SECONDS", help="A frame that does not.")] = None,
    save: Annotated[str | None, typer.Option(metavar="KEY", help="Save the result as a label.")] = None,
    top: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many moments to show.")] = 10,
    report: ReportOption = None,
    tasks: Annotated[bool, typer.Option("--tasks", help="Flag episodes whose pictures do not fit their task.")] = False,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A SigLIP model on the Hub, or a folder.")] = None,
    where: WhereOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find moments by a sentence or by a frame.

    A sentence that begins with "starts" or "ends" looks only at first or last frames. The first search embeds 3 to 12
    frames of each episode, from one camera. They are kept in this machine's cache until a rig changes the pictures.

    `--save KEY` needs a yes and a no. It writes KEY and its moment KEY_s to the set `searches`, as a model's labels,
    and each yes to `labels` as your own.

    `--tasks` writes `task_misfit`, which is true where another task's sentence fits the pictures better, or their own
    fits much worse than it does its other episodes. It checks up to 200 tasks at once. It sees a wrong scene or object,
    and not a wrong verb, nor a sentence that is wrong for all of a task's episodes.
    """
    from regrasp.learn.siglip import DEFAULT_MODEL
    from regrasp.model.finding import plain_json
    from regrasp.workflows import search as verbs

    model = model or DEFAULT_MODEL
    with show_progress() as progress:
        if tasks:
            given = {"a sentence": sentence, "--yes": yes, "--no": no, "--save": save, "--report": report}
            refuse_with("--tasks", {name: bool(value) for name, value in given.items()})
            found = verbs.check_tasks(where=where, model=model, store=store, workers=workers, progress=progress)
        else:
            found = verbs.search(
                sentence,
                yes=yes or (),
                no=no or (),
                where=where,
                top=top,
                save=save,
                report=report,
                model=model,
                store=store,
                workers=workers,
                progress=progress,
            )
    if as_json:
        print_json(plain_json(found))
        raise typer.Exit(EXIT_FLAGGED if found.misfits else 0)
    searched = count_of(found.episodes, "episode")
    if tasks:
        say(f"The pictures of {len(found.misfits):,} of {searched} do not fit their task. The label is task_misfit.")
        for one in found.misfits[:top]:
            cause = f"looks more like {one.better!r}" if one.better else "fits it less than the others do"
            say(f"  {some_episodes([one.episode])} is called {one.task!r}, and {cause}")
    else:
        print_table(
            ("moment", "score"), [{"moment": f"{x.name}@{x.time_s:g}", "score": x.score} for x in found.moments]
        )
        say("", f"Searched {searched}{'' if found.matches is None else f', of which {found.matches:,} match'}.")
        say(
            f"Saved as {save}."
            if save
            else "Sharpen it with --yes MOMENT and --no MOMENT, and keep it with --save KEY."
        )
        say(f"The frames are at {report}." if report else "--report FILE shows the frames.")
    say_by_reason("Left out", found.skipped)
    raise typer.Exit(EXIT_FLAGGED if found.misfits else 0)
