"""`regrasp purge`."""

import shlex
import sys
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import short
from regrasp.cli.options import (
    DryRunFlag,
    EpisodesOption,
    JsonFlag,
    StoreOption,
    store_words,
)
from regrasp.cli.output import MOST_NAMED, say, some_episodes
from regrasp.cli.store.upkeep import end_if_unreachable
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError
from regrasp.model.progress import no_progress
from regrasp.model.wording import count_of, some_of

if TYPE_CHECKING:
    from regrasp.ingestion.purge_scope import PurgeResult


class PurgeFlags(TypedDict):
    operator: Annotated[str | None, typer.Option(metavar="NAME", help="All of this operator's episodes.")]
    site: Annotated[str | None, typer.Option(metavar="NAME", help="All episodes of this site.")]
    source: Annotated[str | None, typer.Option(metavar="PATH", help="All episodes from this path or source.")]
    look_alikes: Annotated[
        bool, typer.Option("--look-alikes", help="Also copies that were trimmed, resampled or encoded again.")
    ]
    drop_shared: Annotated[
        bool, typer.Option("--drop-shared", help="Delete shared files that cannot be written without them.")
    ]
    dry_run: DryRunFlag
    store: StoreOption


def purge(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept in the history, so name no person.")],
    episodes: EpisodesOption = None,
    *,
    flags: PurgeFlags,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Needed without a terminal.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove every copy of some episodes, and block their return.

    A file that other episodes share is written again without the purged ones. If that cannot be done, as with a bag
    that was cut into episodes, the purge stops. --drop-shared deletes such a file, and its other episodes then stay but
    cannot be rebuilt.

    A copy that was trimmed or encoded again is another episode. Such copies are named, and --look-alikes removes them
    too. That is not the default, because one motion may have been replayed many times. A record of hashes remains,
    which blocks the episode from coming back, but cannot block a trimmed or resampled copy.

    A purge also deletes your interrupted copies and failed uploads on this machine that have the episode. It leaves a
    dataset's overall statistics, tasks and card, labels' authors and messages, --where conditions and runs' trials. If
    it is interrupted, `regrasp verify` says so, and `regrasp gc --grace 0` finishes it.
    """
    from regrasp.workflows.purge import purge_episodes

    def confirm(preview: "PurgeResult") -> bool:
        if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise RegraspError(
                f"this would purge {some_episodes(preview.episodes)} for good, and there is no terminal to ask in. "
                "Nothing was purged. Add --yes to go on, or --dry-run to see what would go."
            )
        _describe_purge(preview, [])
        return typer.confirm("This cannot be undone. Purge them?", abort=True)

    # A progress bar would draw over the question.
    with show_progress() if yes or flags["dry_run"] else nullcontext(no_progress) as progress:
        result = purge_episodes(
            reason, episodes=episode_names(episodes), confirm=None if yes else confirm, progress=progress, **flags
        )
    if as_json:
        print_json({**asdict(result), "dry_run": flags["dry_run"]})
    else:
        _describe_purge(result, ["--reason", reason, *store_words(flags["store"]), *["--yes"] * yes])
        end_if_unreachable(result.unreachable)
    if result.unreachable or result.not_removed:
        raise typer.Exit(EXIT_FLAGGED)


def _describe_purge(result: "PurgeResult", options: list[str]) -> None:
    verb = "Purged" if result.commit else "Would purge"
    say(f"{verb} {some_episodes(result.episodes)}, from {count_of(result.files, 'raw file')}.")
    if result.look_alikes:
        say(
            "NOT purged, though they look like copies that were trimmed, resampled or encoded again: "
            f"{some_episodes(result.look_alikes)}.",
            f"  regrasp purge -e {','.join(map(short, result.look_alikes))} {shlex.join(options)}"
            if result.commit
            else "  --look-alikes purges them too.",
        )
    if result.unread:
        say(
            f"NOT purged, as it is not known whether they describe these episodes: parts of {', '.join(result.unread)}."
        )
        if not result.commit:
            say("  --drop-shared deletes side files of that kind whole.")
    if result.dropped:
        say(f"Deleted whole, as they cannot be written without these episodes: {', '.join(result.dropped)}.")
    if result.without_raw:
        say(f"These stay, but lose their raw data and cannot be rebuilt: {some_episodes(result.without_raw)}.")
    if whole := sorted(set(result.neighbours) - set(result.without_raw)):
        say(f"These shared files with them, and stay whole: {some_episodes(whole)}.")
    if result.reencoded:
        say(f"The video of these was encoded again, to cut it out of a shared file: {some_episodes(result.reencoded)}.")
    for title, names in (("Splits", result.splits), ("Releases", result.releases), ("Runs", result.runs)):
        say(f"{title} affected: {', '.join(names) or 'none'}.")
    if result.outside:
        say(f"Linked sources are never changed, so these still hold the data: {some_of(result.outside, MOST_NAMED)}.")
    if result.leftovers:
        say(f"{verb} what Regrasp kept of them outside the store too: {', '.join(result.leftovers)}.")
    if result.not_removed:
        say(f"NOT purged, being in use or protected: {', '.join(result.not_removed)}. Stop that copy, and delete them.")
    if result.originals:
        say(f"They were ingested from these files, which stay: {some_of(result.originals, MOST_NAMED)}.")
    say("Sources, backups, and finished copies and exports are outside the store, and yours to remove.")
