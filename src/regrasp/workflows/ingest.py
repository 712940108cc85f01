"""`regrasp ingest`: add a source's episodes to a store."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from regrasp.catalog.edited import succeed_earlier_selves
from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.catalog.lookup import FilePath, StorePath, workers_for
from regrasp.catalog.reviewing_stores import deciding_stores
from regrasp.catalog.sheet_edits import as_context
from regrasp.engine.pool import Pool
from regrasp.formats.sheets.sheet import typed_text
from regrasp.ingestion.incoming import accept_context, match_rows, open_sources
from regrasp.ingestion.inputs import cite_file, read_objects, read_schema_file
from regrasp.ingestion.items import IngestSettings
from regrasp.ingestion.passes import Intake
from regrasp.ingestion.rebuilding import read_again
from regrasp.ingestion.result import IngestResult
from regrasp.model.errors import SourceError
from regrasp.model.files import Folder
from regrasp.model.progress import Progress, no_progress
from regrasp.rigs.registry import register
from regrasp.sources.reading import Reading, Rigs
from regrasp.store.annotations import Provenance, default_author
from regrasp.store.context import key_name, likely_slips, read_schema, write_instances, write_schema
from regrasp.store.errors import OvertakenError, located
from regrasp.store.outcomes import with_outcome
from regrasp.store.pseudonyms import load_pseudonyms
from regrasp.store.store import MARKER, Change, Store, backend_at, explained
from regrasp.store.vocabulary import pin_vocabulary, read_vocabulary

__all__ = ["IngestResult", "ingest"]

_MOST_PASSES = 50


def ingest(
    *sources: FilePath | Folder,
    store: StorePath = None,
    context: Mapping[str, Any] | None = None,
    sheet: FilePath | None = None,
    objects: FilePath | None = None,
    schema: FilePath | None = None,
    license: str | None = None,
    rig: Rigs = None,
    cut: FilePath | None = None,
    source_fps: float | None = None,
    link: bool = False,
    pseudonymise: bool = False,
    rescan: bool = False,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> IngestResult:
    """Add the episodes that the store lacks, creating it if need be. The sources are only read.

    Args:
        sources: Datasets or folders of them: paths, `s3://` prefixes or `hf://datasets/OWNER/NAME`.
        context: Context, task, regime, embodiment or simulated, for every episode.
        sheet: A table with an `episode` column, and a column for each context key or label. It outranks `context`.
        objects: A table with an `object` column, and a column for each attribute.
        schema: A context schema, which becomes the store's.
        rig, cut, source_fps: How to read the sources, as for `check`. The rig is registered, and with the rate it
            is applied to those of their episodes that the store already has.
        link: Leave the episodes' files in place, and keep only their hashes, the signals and the metadata.
        pseudonymise: Turn operators' names into pseudonyms, now and in every later ingest.
        rescan: Read every episode and hash what the store has of it, even if its files look untouched.

    Raises:
        RegraspError: If a source or a sheet cannot be used; then nothing has changed. A bad episode is skipped.
    """
    if any(isinstance(source, list | tuple | set) for source in sources):
        raise SourceError("ingest takes each source as an argument of its own. Write ingest(*sources).")
    if not sources:
        raise SourceError("no source was given. Name a dataset's folder.")
    backend, reading = backend_at(store), Reading.parse(rig, cut, source_fps, store)
    before = (Store(backend) if backend.size(MARKER) is None else Store.open(backend)).snapshot()
    new_schema = read_schema_file(schema) if schema else None
    rules, vocabulary = new_schema or read_schema(before), read_vocabulary(before)
    given = {**(context or {}), **({"license": license} if license else {})}
    typed = {k: typed_text(v) if isinstance(v, str) and not rules.is_text(key_name(k)) else v for k, v in given.items()}
    accepted = accept_context(with_outcome({key_name(k): v for k, v in typed.items()}, vocabulary), rules, vocabulary)
    instances = read_objects(objects) if objects else {}
    table, rows = as_context(EpisodeSheet.read(sheet)) if sheet else None, []
    for row in table.rows(rules, vocabulary) if table else ():
        with located(row.where):
            rows.append(replace(row, values=accept_context(row.values, rules, vocabulary)))

    def also(change: Change) -> None:
        if new_schema:
            write_schema(change, new_schema)
        write_instances(change, instances)
        register(change, {one.name: one for one in reading.rigs.values()}.values())
        if any(change.rows.values()):
            pin_vocabulary(change)

    datasets = open_sources(sources, backend.location, reading)
    with Pool(workers_for(sum(len(one.dataset.episodes) for one in datasets), workers)) as pool:
        if table:
            match_rows(table, rows, datasets, pool)
        opened = Store.open(backend, create=True)
        with explained(opened.location), ExitStack() as afterwards:
            afterwards.callback(opened.note_links)  # An interrupted ingest has linked files too.
            pseudonyms = load_pseudonyms(backend, start=pseudonymise)
            provenance = Provenance(default_author(), "person", [cite_file(sheet)] if sheet else [], "given at ingest")
            settings = IngestSettings(link, rescan, accepted, rules, vocabulary, pseudonyms, provenance)
            result = IngestResult(opened.location, schema_owner=rules.owner if new_schema or rules.version else None)
            for passes_left in reversed(range(_MOST_PASSES)):
                try:
                    with (
                        backend.scratch() as scratch,
                        closing(Intake(opened, settings, pool, scratch, result, progress)) as intake,
                    ):
                        intake.run(datasets, also)
                    break
                except OvertakenError:
                    if not passes_left:
                        raise
                    result = replace(result, known=[], skipped=[], blocked=[], missing={}, differs={}, not_allowed={})
    for incoming in datasets if reading and result.known else ():
        result.read_again += read_again(opened, incoming, workers, progress)
    folders = list(dict.fromkeys(one.source for one in datasets))
    if link and not cut:  # The store can no longer read the files that those episodes had.
        fresh = {*result.added} - {*result.superseded}
        result.superseded |= succeed_earlier_selves(opened, folders, fresh, {*result.added, *result.known})
    result.hints = likely_slips([*accepted, *(table.cells if table else ())])
    result.hints += [
        f"What people decided about {folder} in the store {other} does not apply in this one."
        for folder in folders
        for other in deciding_stores(folder)
        if other != opened.location and result.added
    ]
    result.not_kept = [f"{one.title}/{path}" for one in datasets if one.dataset.episodes for path in one.other_files()]
    return result
