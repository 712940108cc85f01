"""`regrasp ingest`."""

from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.next_steps import say_next
from regrasp.cli.options import JsonFlag, RayOption, StoreOption, WorkersOption, store_words
from regrasp.cli.output import MOST_NAMED, say, say_skipped, some_episodes
from regrasp.cli.recipe_options import ReadingFlags
from regrasp.cli.store.watching import watch_folders
from regrasp.cli.terminal import EXIT_FLAGGED, cluster_at, print_json, show_progress
from regrasp.engine.imports import lasting_imports
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of
from regrasp.reports.figures import size_text

if TYPE_CHECKING:
    from regrasp.workflows.ingest import IngestResult


class IngestFlags(TypedDict):
    store: StoreOption
    context: Annotated[
        dict[str, str],
        typer.Option("--set", metavar="KEY=VALUE", help="A fact about every episode, such as its site. Repeatable."),
    ]
    sheet: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of facts and labels, with an episode column.")
    ]
    objects: Annotated[str | None, typer.Option(metavar="FILE", help="A table of attributes, with an object column.")]
    schema: Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of required keys and their values.")]
    license: Annotated[str | None, typer.Option("--license", metavar="SPDX", help="The episodes' licence.")]
    link: Annotated[bool, typer.Option("--link", help="Leave the episodes' files where they are.")]
    pseudonymise: Annotated[
        bool, typer.Option("--pseudonymise", "--pseudonymize", help="Turn operators' names into pseudonyms, for good.")
    ]
    rescan: Annotated[bool, typer.Option("--rescan", help="Read even the files that look untouched.")]
    workers: WorkersOption


def ingest(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Datasets or folders of them: paths, s3:// or hf://.")
    ],
    flags: IngestFlags,
    reading: ReadingFlags,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep adding recordings as they finish, and check each.")
    ] = False,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add episodes to a store. Repeating it adds nothing.

    Each episode is kept once, under whatever name it comes, and any episode or file that is not kept is named. An
    episode whose video was encoded again counts as a new one. One that lacks a video is replaced when the video
    arrives, and keeps its labels.

    With --link, `regrasp verify` notices if a file changes. If the source moves, ingest it again from there. Ingesting
    it without --link turns the links into copies. Linked folders are noted in `~/.local/state/regrasp`, so that no
    command writes over them.

    A sheet outranks --set, which outranks the source. A column such as `success` also sets the outcome. If a sheet
    looks counted from 1, or a row is ambiguous, nothing is ingested. A value that the store's schema forbids is an
    error, and episodes that lack a required key are counted.

    --pseudonymise turns people's names into keyed hashes from then on. Names that are already stored stay, as do those
    inside raw files. Whoever can read the store can test a guess at a name, unless you keep the key elsewhere by always
    setting REGRASP_PSEUDONYM_KEY.
    """
    from regrasp.engine.processes import start_workers_early

    start_workers_early(1 if ray else flags["workers"], ["regrasp.store.deriving", "regrasp.formats.lerobot.reader"])
    with lasting_imports():
        from regrasp.workflows.ingest import ingest as run

    if watch and ray:
        raise RegraspError("--watch takes one recording at a time, which needs no cluster. Leave out --ray.")
    if watch:
        watch_folders(sources, as_json, **flags, **reading)
    with cluster_at(ray), show_progress() as progress:
        result = run(*sources, progress=progress, **flags, **reading)
    if as_json:
        print_json(result.to_json())
    else:
        _summarise(result, flags["store"])
    raise typer.Exit(0 if result.is_clean else EXIT_FLAGGED)


def _summarise(result: "IngestResult", store: str | None) -> None:
    stored = f", {size_text(result.bytes_stored)} of raw files" if result.bytes_stored else ""
    known = f"; it already had {len(result.known):,}" if result.known else ""
    commit = f"It is now at commit {result.commits[-1]}." if result.commits else "Nothing changed."
    say(f"Added {count_of(len(result.added), 'episode')}{stored} to {result.store}{known}. {commit}")
    if result.filled:
        filled = count_of(len(set().union(*result.filled.values())), "episode")
        say(f"Filled in {some_of(result.filled, 8)} for {filled}.")
    if result.read_again:
        say(f"Applied the rig or the rate to {count_of(len(result.read_again), 'episode')} that it already had.")
    if result.duplicates:
        say(f"Stored once, because they repeat another episode exactly: {some_of(result.duplicates)}.")
    if result.look_alikes:
        say(
            "Added, though other episodes have the same signals; the video was encoded again, or is damaged: "
            f"{some_of(result.look_alikes)}."
        )
    if result.superseded:
        say(f"{len(result.superseded):,} of them replace an earlier form of the same episode, and keep its labels.")
    if result.healed_files or result.healed_episodes:
        packed = count_of(len(result.healed_episodes), "episode")
        say(f"Restored {count_of(result.healed_files, 'damaged file')}, and the signals of {packed}.")
    say_skipped([f"{one.episode}: {one.reason}" for one in result.skipped])
    if result.blocked:
        say(f"Left out, because they were purged: {some_of(result.blocked, MOST_NAMED)}.")
    if result.not_kept:
        files = count_of(len(result.not_kept), "file")
        say(f"Not kept, because no episode that could be read uses them: {files} ({some_of(result.not_kept, 3)}).")
    if result.incomplete:
        label, problem = next(iter(result.incomplete.items()))
        say(f"Added with a fault: {some_of(result.incomplete)}. In {label}, {problem.rstrip('.')}.")
    for dataset, faults in list(result.damaged.items())[:MOST_NAMED]:
        say(f"Added what there is of {dataset}: {'; '.join(fault.rstrip('.') for fault in faults)}.")
    owner = f" ({result.schema_owner} owns the context schema)" if result.schema_owner else ""
    for key, ids in sorted(result.missing.items(), key=lambda item: item[0] != "calibration"):
        if key == "calibration":
            say(f"No calibration is logged for {count_of(len(ids), 'episode')}. Note now which one the robot had.")
        else:
            say(f"{key} is required{owner}, and missing from {count_of(len(ids), 'episode')}.")
    if result.missing:
        say(f"  Fill it in by running this again with --set {next(iter(result.missing))}=VALUE, or with --sheet FILE.")
    for key, ids in result.not_allowed.items():
        say(f"{key} has a value that is not allowed{owner} in {some_episodes(ids)}.")
    for key, ids in result.differs.items():
        say(f"The store has another {key} for {some_episodes(ids)}, and keeps it.")
    if result.differs or result.not_allowed:
        say("  Correct it with `regrasp label add KEY=VALUE --where SQL`, or `regrasp label import FILE`.")
    say(*result.hints)
    if result.added:
        say_next("check them", "check", *store_words(store))
