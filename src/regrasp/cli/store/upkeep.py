"""`regrasp verify`, `gc`, `archive` and `rebuild`."""

from dataclasses import asdict
from typing import Annotated

import typer

from regrasp.cli.options import (
    DryRunFlag,
    EpisodesOption,
    JsonFlag,
    StoreOption,
    WhereOption,
    WorkersOption,
    duration,
)
from regrasp.cli.output import MOST_NAMED, say, say_skipped, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json, show_progress
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of
from regrasp.reports.figures import size_text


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
    end_if_unreachable(garbage.unreachable)


def archive(
    to: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where to move the files: a folder or s3:// prefix.")
    ] = None,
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


def end_if_unreachable(archives: list[str]) -> None:
    if archives:
        say(f"Purged files may remain in {some_of(archives)}, which cannot be reached. Run `regrasp gc` once it can.")
        raise typer.Exit(EXIT_FLAGGED)
