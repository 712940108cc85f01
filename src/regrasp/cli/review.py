"""`regrasp review`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regrasp.cli.next_steps import option_words, say_next, say_step
from regrasp.cli.options import FalseAlarmsOption, LimitsOption, StoreOption, WorkersOption, store_words
from regrasp.cli.output import say
from regrasp.cli.recipe_options import ReadingFlags
from regrasp.cli.terminal import show_progress
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.review.opening import ReviewedStore


def review(
    source: Annotated[str | None, typer.Argument(help="A dataset or a store. By default, the store.")] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="The port. By default, the first free one from 8765."),
    ] = None,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in your browser.")] = True,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Beyond this machine, tokens are needed.")
    ] = "127.0.0.1",
    reviewer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Give this person a link with a token. Repeatable.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also answer to this host name, as behind a proxy.")
    ] = None,
    sample: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of passed episodes to show as spot checks.")
    ] = 0.02,
    exports: Annotated[Path, typer.Option(metavar="DIR", help="Where the app exports to.")] = Path("regrasp-exports"),
    check: Annotated[bool, typer.Option(help="Check a dataset before opening it.")] = True,
    limits: LimitsOption = None,
    false_alarms: FalseAlarmsOption = None,
    *,
    reading: ReadingFlags,
    store: StoreOption = None,
    workers: WorkersOption = None,
) -> None:
    """Watch the doubtful episodes in your browser, and decide on each.

    What other commands save shows without a restart. Reports link to the address at which their store or dataset was
    last reviewed, and `/openapi.json` lists the app's routes.

    Your queue starts with the episodes whose `assigned_to` is your name, and those on which other reviewers disagree.
    Then come those that the gate or a model doubts, the worst first, and last those that are not checked. Every fifth
    is a spot check of an episode that passed.

    A filter names any column of the view `episodes`, as in `lighting=low` or `source!=day`, in any letter case.
    `task~cup` finds a part of a text, and a filter with no value finds where it is unknown. Numbers and versions can be
    compared, as in `duration_s>12` and `firmware>=1.10`, where 1.10 is above 1.9. `finding=spike` and
    `span.phase=grasp` find episodes with such a finding or span, `reviewed_by=Ada` those that one person judged, and
    `disputed!=` those on which reviewers differ. All filters must hold, but of several `=` on one key, any will do.

    Verdicts and trims are saved in the set `review`, instructions and context in `corrections`, and the rest in
    `labels`. There the newest value stands. Your own verdict, outcome and rankings also stay in `reviewer.NAME`, so
    that the audit can give each pair's agreement. A dispute is settled once more reviewers hold the value that stands
    than any other, and "Unsure" contradicts nobody.

    People who review at once are each dealt a share of the queue. Several apps can serve one store, as on S3, but they
    do not share out the queue. Use one browser profile for each person, because a tab saves nothing once another
    person's link is opened.

    Video that the browser cannot play is converted, to at most 1,280 pixels a side, and up to 2 GB of video is kept in
    a temporary folder. A page's SQL is one SELECT with no files, and is limited to 5 s, 1,000 rows and 1 GB of memory,
    or 4 GB on Windows. One decision covers up to 20,000 episodes. An episode's page shows up to 40 signals of 64
    channels, 1,000 spans and 200 entries of history.
    """
    import threading
    import webbrowser

    from regrasp.files.links import note_served
    from regrasp.review.opening import open_for_review
    from regrasp.review.session import ReviewSession, checked_share
    from regrasp.web.access import Access
    from regrasp.web.app import create_app
    from regrasp.web.server import address_of, listen, server_for

    access, sample = Access.plan(host, reviewer or (), allow_host or ()), checked_share(sample)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        # Closing the terminal must also remove the converted videos.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with listen(host, port) as listener:
        with show_progress() as progress:
            opened = open_for_review(
                source,
                store,
                check=check,
                limits=limits,
                false_alarms=false_alarms,
                workers=workers,
                progress=progress,
                **reading,
            )
        if opened.ingested and (skipped := len(opened.ingested.skipped)):
            say(f"Left out {count_of(skipped, 'episode')} that cannot be read; `regrasp check {source}` says why.")
        for lost in opened.lost:
            say(f"The earlier review was in {lost}, which is gone, so this one starts afresh.")
            say("If that store has moved, stop, and run this again with --store and its new place.")
        with ReviewSession(opened.location, sample, workers) as session:
            for location in filter(None, [opened.location, source]):
                note_served(location, address_of(listener).rstrip("/"))
            verdicts = opened.count_verdicts()
            doubtful = f"{verdicts['review']:,} doubtful" + ", and spot checks of the rest" * bool(sample)
            say(f"Review {count_of(verdicts.total(), 'episode')} ({doubtful}) at this address:")
            links = {name: address_of(listener, opened.filters, token) for name, token in access.tokens.items()}
            first = next(iter(links.values()), address_of(listener, opened.filters))
            say(*[f"  {name}: {link}" for name, link in links.items()] or [f"  {first}"])
            if access.is_open:
                say("Traffic is not encrypted. Outside a network that you trust, use an SSH tunnel or an HTTPS proxy.")
            say(f"Each decision is saved at once, in {opened.location}. Press Ctrl-C here when you are done.")
            sys.stdout.flush()
            if browser and len(links) <= 1:
                threading.Thread(target=webbrowser.open, args=[first], daemon=True).start()
            with suppress(KeyboardInterrupt):
                server_for(create_app(session, access, exports.expanduser().absolute())).run([listener])
    options = option_words({**reading, "limits": limits, "false_alarms": false_alarms})
    _say_what_is_left(opened, source, reading, options, store_words(store))


def _say_what_is_left(
    opened: "ReviewedStore", source: str | None, reading: ReadingFlags, options: list[str], store: list[str]
) -> None:
    from regrasp.reports.check_text import headline
    from regrasp.reports.next_step import convert_step, purpose_words, release_step
    from regrasp.sources.opening import open_source
    from regrasp.sources.reading import Reading

    verdicts = opened.count_verdicts()
    unfit = opened.passed("outcome IN ('failure', 'partial') OR regime = 'play'")
    say("", headline(verdicts, unfit))
    is_all_unfit = len(unfit) == verdicts["pass"]
    purpose = purpose_words(is_all_play=len(opened.passed("regime = 'play'")) == len(unfit)) * is_all_unfit
    if not verdicts["pass"]:
        say_next("see why no episode has passed", "check", source or opened.location, *options)
    elif opened.ingested and source:
        datasets = open_source([source], Reading.parse(**reading), recordings_only=True).datasets
        repairs = ["--repair", ",".join(useful)] if (useful := opened.useful_repairs()) else []
        say_step(convert_step(source, datasets, [*options, *store, *purpose, *repairs]))
    else:
        say_step(release_step(opened.location, [*(store or store_words(source)), *purpose]))
