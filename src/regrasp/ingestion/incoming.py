"""The datasets of one ingest, and what the user says about each of their episodes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from regrasp.catalog.episode_sheet import EpisodeSheet, SheetRow
from regrasp.catalog.lerobot_scores import DatasetScores
from regrasp.catalog.lookup import FilePath
from regrasp.engine.pool import Failure, Pool
from regrasp.files.local import LocalFolder
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_with_folders
from regrasp.ingestion.inputs import add_once
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.errors import SourceError
from regrasp.model.files import File, Folder
from regrasp.model.wording import episodes_named, some_of
from regrasp.sources.reading import Reading, span_of
from regrasp.store.blobs import signature_of
from regrasp.store.context import ContextSchema, key_name
from regrasp.store.errors import LabelError, located
from regrasp.store.labelling import PLACE_KEYS, accept_value
from regrasp.store.lineage import is_called, parse_number, short_name
from regrasp.store.objects import sha256_of
from regrasp.store.store import MARKER
from regrasp.store.vocabulary import Vocabulary
from regrasp.video.identity import episode_id


@dataclass(frozen=True, eq=False)
class Incoming:
    """Attributes:
    paths: Each file's path inside the dataset, by its location.
    context: What the sheet says, by episode number.
    """

    source: str
    dataset: Dataset
    paths: Mapping[str, str]
    context: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return short_name(self.source, self.dataset.name)

    @cached_property
    def scores(self) -> DatasetScores:
        return DatasetScores(self.dataset)

    def signature(self, ref: EpisodeRef) -> str:
        """The same for as long as nobody touches the episode's files."""
        return sha256_of("".join([*map(signature_of, ref.files()), str(span_of(ref) or "")]).encode())[:32]

    def other_files(self) -> list[str]:
        """The paths that belong to no episode and are no metadata. A store does not keep them."""
        used = {*self.dataset.metadata_files.values(), *(f for ref in self.dataset.episodes for f in ref.files())}
        locations = {file.location for file in used}
        return [path for location, path in self.paths.items() if location not in locations]

    def path_of(self, file: File) -> str | None:
        return self.paths.get(file.location)


def open_sources(sources: Iterable[FilePath | Folder], store: str, reading: Reading) -> list[Incoming]:
    found: dict[tuple[str, str], Incoming] = {}
    for given in sources:
        top = open_folder(os.fspath(given)) if isinstance(given, str | os.PathLike) else given
        if isinstance(top, LocalFolder) and top.origin is None:
            top = LocalFolder(top.path.resolve())
        if top.has(MARKER):
            raise SourceError(f"{top.location}: is a store. Give the recordings as SOURCE, and the store as --store.")
        for dataset, folder in open_with_folders(top, reading.layout_at):
            if isinstance(folder, LocalFolder) and Path(store).is_relative_to(folder.location):
                raise SourceError(
                    f"{store}: lies inside the dataset {folder.location}, and sources are never changed. "
                    "Name another place with --store."
                )
            paths = {file.location: path for path, file in folder.files().items()}
            if odd := next((name for name in (folder.location, *paths) if re.search("[\ud800-\udfff]", name)), None):
                raise SourceError(f"{odd}: this name is not valid UTF-8, so a store cannot record it. Rename it.")
            found[top.location, dataset.name] = Incoming(top.location, dataset, paths)
    datasets = reading.apply([incoming.dataset for incoming in found.values()])
    return [replace(incoming, dataset=dataset) for incoming, dataset in zip(found.values(), datasets, strict=True)]


def accept_context(values: Mapping[str, Any], schema: ContextSchema, vocabulary: Vocabulary) -> dict[str, Any]:
    context = {}
    for key, value in ((key_name(key), value) for key, value in values.items()):
        if key in ("episode", *PLACE_KEYS):
            raise LabelError(f"{key} cannot be given at ingest. Label spans and frames with `regrasp label import`.")
        context[key] = accept_value(key, value, vocabulary) if is_label(key, vocabulary) else schema.accept(key, value)
    return {key: value for key, value in context.items() if value is not None}


def is_label(key: str, vocabulary: Vocabulary) -> bool:
    return key == "verdict" or key in vocabulary.terms


def match_rows(
    sheet: EpisodeSheet,
    rows: Sequence[SheetRow],
    datasets: Sequence[Incoming],
    pool: Pool,
) -> None:
    """Fill in each dataset's `context`. Episodes are read only if a row gives an ID."""
    numbers = {incoming: {ref.source_index for ref in incoming.dataset.episodes} for incoming in datasets}
    by_id: dict[str, list[tuple[Incoming, int]]] = defaultdict(list)
    if any(row.episode.startswith("e1-") for row in rows):
        for incoming in datasets:
            for number, episode in _ids_in(incoming, pool).items():
                by_id[episode].append((incoming, number))

    @cache
    def called(name: str | None) -> list[Incoming]:
        return [one for one in datasets if name is None or is_called(one.source, one.dataset.name, name)]

    sheet.refuse_if_one_off(lambda name: {number for one in called(name) for number in numbers[one]})
    for row in rows:
        with located(row.where):
            if parsed := parse_number(row.episode):
                places = [(incoming, parsed[1]) for incoming in called(parsed[0]) if parsed[1] in numbers[incoming]]
                choices = [f"{incoming.title}:{number}" for incoming, number in places]
            else:
                is_start = row.episode not in by_id and len(row.episode) > len("e1-000")
                choices = [key for key in by_id if key.startswith(row.episode)] if is_start else [row.episode]
                places = [place for key in choices for place in by_id.get(key, ())]
            if len(choices) > 1:
                raise LabelError(f"episode {row.episode} could be {some_of(choices)}. Write it in one of those ways.")
            if not places:
                held = some_of((f"{one.title} has {episodes_named(numbers[one])}" for one in datasets), 3)
                raise LabelError(f"{row.episode!r} matches no episode; {held}. Nothing was ingested.")
            for incoming, number in places:
                add_once(incoming.context.setdefault(number, {}), row.values, f"episode {row.episode}")


def _ids_in(incoming: Incoming, pool: Pool) -> dict[int, str]:
    refs = incoming.dataset.episodes
    found = zip(refs, pool.spread(_id_of, refs), strict=True)
    return {ref.source_index: outcome for ref, outcome in found if not isinstance(outcome, Failure)}


def _id_of(ref: EpisodeRef) -> str:
    return episode_id(ref.load())
