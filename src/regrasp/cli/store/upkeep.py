"""`regrasp verify`, `gc`, `archive`, `rebuild` and `purge`."""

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
    WhereOption,
    WorkersOption,
    duration,
    store_words,
)
from regrasp.cli.output import MOST_NAMED, say, say_skipped, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError
from regrasp.model.progress import no_progress
from regrasp.model.wording import count_of, some_of
from regrasp.reports.figures import size_text

if TYPE_CHECKING:
    from regrasp.ingestion.purge_scope import PurgeResult


def verify(
    full: Annotated[bool, typer.Option("--full", help="Also hash every file.")] = False,
    archive: Annotated[bool, typer.Option("--archive", help="Also check the files that are archived.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Restore damaged tables from their spare copies.")] = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a store for damage, and name the episodes affected.

    Ingesting the source again restores raw files and signals, and --repair restores labels from their spare copy. Only
    a backup restores the log.
    """
    from regrasp.workflows.verify import verify_store

    with show_progress() as progress:
        result = verify_store(store, full=full, archive=archive, repair=repair, progress=progress)
    if as_json:
        print_json(result.to_json())
    else:
        counts = {"commit": result.commits, "episode": result.episodes, "raw file": result.raw_files}
        places = {"linked": result.linked_files, "archived": result.archived_files}
        held = [count_of(n, noun) for noun, n in counts.items()] + [
            f"{n:,} of them {at}" for at, n in places.items() if n
        ]
        say(f"{result.store}: {', '.join(held)}.", *(f"Repaired {key}." for key in result.repaired))
        if result.without_raw:
            say(f"Without raw data since `purge --drop-shared`: {some_episodes(result.without_raw)}.")
        for damage in result.damage[:MOST_NAMED]:
            say(f"{damage.place}: {damage.problem}. {damage.remedy}")
            if damage.episodes:
                say(f"  It affects {some_episodes(damage.episodes)}.")
        if result.damage:
            affected = count_of(len(result.affected), "episode")
            say(f"Damaged: {count_of(len(result.damage), 'file')} and {affected}. --json lists them all.")
        else:
            say(
                "No damage was found: every file has the right hash."
                if full
                else "No damage was found. --full also reads every file, and checks its hash."
            )
    raise typer.Exit(EXIT_FLAGGED if result.damage else 0)


def gc(
    grace: Annotated[str, typer.Option(metavar="AGE", help="Keep what is younger than this, such as 2h or 7d.")] = "1d",
    dry_run: DryRunFlag = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove what interrupted commands left behind. Episodes, labels and history always stay."""
    from regrasp.workflows.gc import collect_garbage

    garbage = collect_garbage(store, grace=duration("--grace", grace), dry_run=dry_run)
    keys = {"objects": [item.key for item in garbage.objects], "leftovers": [item.key for item in garbage.leftovers]}
    if as_json:
        counts = {"bytes": garbage.size, "too_young": garbage.too_young}
        print_json({**keys, **counts, "unreachable": garbage.unreachable, "dry_run": dry_run})
        raise typer.Exit(EXIT_FLAGGED if garbage.unreachable else 0)
    what = f"{count_of(len(garbage.objects), 'object')} and {count_of(len(garbage.leftovers), 'leftover file')}"
    say(f"{'Would remove' if dry_run else 'Removed'} {what}, {size_text(garbage.size)}.")
    if garbage.too_young:
        say(f"Kept {count_of(garbage.too_young, 'unused file')} younger than {grace}, which a command may yet need.")
    _end_if_unreachable(garbage.unreachable)


def archive(
    to: Annotated[str | None, typer.Option(metavar="PATH", help="The cold location: a folder or s3:// prefix.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Episodes ingested longer ago than this, such as 90d.")
    ] = None,
    where: WhereOption = None,
    episodes: EpisodesOption = None,
    include_released: Annotated[
        bool, typer.Option("--include-released", help="Also move the episodes of releases.")
    ] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Bring raw data back; by default all of it.")] = False,
    dry_run: DryRunFlag = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Move raw data to cold storage by a rule, or bring it back.

    Each copy is read back before the store's own is deleted. Thaw files in a storage class such as Glacier before you
    restore them. Copies of a store share its archive, so a purge in one deletes the archived files for all.
    """
    from regrasp.workflows.archive import archive_episodes, restore_episodes

    names = episode_names(episodes)
    if restore == (to is not None) or (restore and older_than):
        raise RegraspError("give --to PATH and a rule such as --older-than 90d, or else --restore with -e or --where.")
    with show_progress() as progress:
        if to is None:
            result = restore_episodes(store=store, where=where, episodes=names, dry_run=dry_run, progress=progress)
        else:
            result = archive_episodes(
                to,
                store=store,
                older_than=None if older_than is None else duration("--older-than", older_than),
                where=where,
                episodes=names,
                include_released=include_released,
                dry_run=dry_run,
                progress=progress,
            )
    if as_json:
        print_json({**asdict(result), "dry_run": dry_run})
        return
    verb, moved = "restore" if restore else "archive", len(result.episodes)
    what = f"{count_of(result.files, 'raw file')} ({size_text(result.bytes)}) of {count_of(moved, 'episode')}"
    say(f"{f'Would {verb}' if dry_run else f'{verb.capitalize()}d'} {what}.")
    if result.released:
        say(f"Kept, because they are in a release: {some_episodes(result.released)}. --include-released moves them.")
    if result.shared:
        say(f"Kept, because they share files with episodes that stay: {some_episodes(result.shared)}.")


def rebuild(
    where: WhereOption = None,
    episodes: EpisodesOption = None,
    dry_run: DryRunFlag = False,
    workers: WorkersOption = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Read episodes again from their raw files, as after a reader or a rig was corrected."""
    from regrasp.workflows.rebuild import rebuild_episodes

    with show_progress() as progress:
        result = rebuild_episodes(
            store=store,
            where=where,
            episodes=episode_names(episodes),
            dry_run=dry_run,
            workers=workers,
            progress=progress,
        )
    if as_json:
        print_json({**asdict(result), "dry_run": dry_run})
    else:
        say(f"{count_of(result.unchanged, 'episode')} came out the same.")
        if result.superseded:
            verb = "Would replace" if dry_run else "Replaced"
            say(f"{verb} {some_episodes(result.superseded)}, which came out differently. The labels are kept.")
        if result.updated:
            say(f"{'Would update' if dry_run else 'Updated'} {some_episodes(result.updated)} under the same ID.")
        say_skipped([f"{one.episode}: {one.reason}" for one in result.skipped])
    raise typer.Exit(EXIT_FLAGGED if result.skipped else 0)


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
        _end_if_unreachable(result.unreachable)
    if result.unreachable or result.not_removed:
        raise typer.Exit(EXIT_FLAGGED)


def _end_if_unreachable(archives: list[str]) -> None:
    if archives:
        say(f"Purged files may remain in {some_of(archives)}, which cannot be reached. Run `regrasp gc` once it can.")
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
