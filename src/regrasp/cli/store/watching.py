"""`regrasp ingest --watch`."""

import json
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from regrasp.cli.episode_titles import short
from regrasp.cli.output import say
from regrasp.cli.terminal import EXIT_FLAGGED, printable
from regrasp.model.wording import count_of, some_of

if TYPE_CHECKING:
    from regrasp.workflows.watch import WatchUpdate

_MOST_FINDINGS = 4


def watch_folders(sources: Sequence[str], as_json: bool, **options: Any) -> None:
    """Until Ctrl-C. With `as_json`, each arrival is one line."""
    from regrasp.workflows.watch import watch

    print(printable(f"Watching {some_of(sources)}. Ctrl-C stops."), file=sys.stderr, flush=True)
    count, is_flagged = 0, False
    try:
        for arrival in watch(sources, **options):
            count += len(arrival.episodes)
            is_flagged |= bool(arrival.problems) or any(episode.verdict == "reject" for episode in arrival.episodes)
            if as_json:
                print(json.dumps(arrival.to_json(), allow_nan=False), flush=True)
            else:
                print_update(arrival)
    except KeyboardInterrupt:
        print(f"Stopped after {count_of(count, 'episode')}.", file=sys.stderr)
    raise typer.Exit(EXIT_FLAGGED if is_flagged else 0)


def print_update(arrival: "WatchUpdate") -> None:
    for episode in arrival.episodes:
        name = f"episode {episode.label} ({short(episode.id or '')}), {episode.duration_s:.1f} s"
        say(f"{time.strftime('%H:%M:%S')}  {episode.verdict.value:<6}  {name}")
        for finding in [f for f in episode.findings if f.severity != "info"][:_MOST_FINDINGS]:
            say(
                f"          {finding.check}: {finding.summary}",
                *[f"            {finding.remedy}"] * bool(finding.remedy),
            )
    say(*(f"          {f.check}: {f.summary}. {f.remedy or ''}".rstrip() for f in arrival.findings))
    say(*(f"Skipped {problem}" for problem in arrival.problems))
    if sys.stdout.isatty() and any(episode.verdict != "pass" for episode in arrival.episodes):
        print("\a", end="")  # The operator is looking at the robot.
    sys.stdout.flush()
