"""`regrasp review`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from regrasp.cli.options import StoreOption, WorkersOption
from regrasp.cli.output import say
from regrasp.cli.terminal import show_progress


def review(
    source: Annotated[
        str | None, typer.Argument(help="A store, or a dataset to link into the store. By default, the store.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default the first free one from 8765.")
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
    sample: Annotated[float, typer.Option(metavar="SHARE", help="Of passed episodes, to spot-check.")] = 0.02,
    exports: Annotated[Path, typer.Option(metavar="DIR", help="Where the app exports to.")] = Path("regrasp-exports"),
    check: Annotated[bool, typer.Option(help="Run the gate on a dataset before opening it.")] = True,
    store: StoreOption = None,
    workers: WorkersOption = None,
) -> None:
    """Open the review app: browse, watch and decide on episodes."""
    import threading
    import webbrowser

    from regrasp.model.wording import count_of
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
            opened = open_for_review(source, store, check=check, workers=workers, progress=progress)
        if opened.ingested and opened.ingested.added:
            say(f"Linked {count_of(len(opened.ingested.added), 'episode')} into {opened.location}, without copying.")
        if opened.ingested and opened.ingested.skipped:
            say(f"Left out {count_of(len(opened.ingested.skipped), 'episode')}; `regrasp check {source}` says why.")
        with ReviewSession(opened.location, sample, workers) as session:
            say(f"Reviewing {count_of(session.count_episodes(), 'episode')} in {opened.location}")
            links = {name: address_of(listener, opened.filters, token) for name, token in access.tokens.items()}
            first = next(iter(links.values()), address_of(listener, opened.filters))
            say(*[f"  {name}: {link}" for name, link in links.items()] or [f"  {first}"])
            if access.is_open:
                say("Traffic is not encrypted. Outside a network that you trust, use an SSH tunnel or an HTTPS proxy.")
            say("Ctrl-C stops it. Whatever a page shows as saved is in the store.")
            sys.stdout.flush()
            if browser and len(links) <= 1:
                threading.Thread(target=webbrowser.open, args=[first], daemon=True).start()
            with suppress(KeyboardInterrupt):
                server_for(create_app(session, access, exports.expanduser().absolute())).run([listener])
