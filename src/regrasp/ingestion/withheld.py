"""Keeping purged episodes out of the files that new episodes share with them."""

from collections import defaultdict
from collections.abc import Set
from pathlib import Path

from regrasp.formats.redaction import Redaction
from regrasp.model.dataset import Dataset
from regrasp.model.files import File
from regrasp.sources.reading import span_of


class Withheld:
    """The files that must stay out of the store, and the copies that lack the purged episodes, made in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._redactions: dict[File, Redaction] = {}
        self._staying: dict[File, set[int]] = defaultdict(set)
        self._copies: dict[File, File | None] = {}

    def __contains__(self, file: File) -> bool:
        return file in self._redactions

    def add(self, dataset: Dataset, purged: Set[int]) -> None:
        going: dict[File, set[int]] = defaultdict(set)
        for ref in dataset.episodes if purged else ():
            for file in ref.files():
                if ref.source_index not in purged:
                    self._staying[file].add(ref.source_index)
                    continue
                going[file].add(ref.source_index)
                if span_of(ref):  # Files know only whole recordings.
                    self._copies[file] = None
        if going and not any(map(span_of, dataset.episodes)):
            going |= {file: set(purged) for file in dataset.metadata_files.values()}
        self._redactions |= {file: Redaction(own, dataset.metadata_files, self.folder) for file, own in going.items()}

    def recordings(self, file: File, path: str | None) -> File | None:
        """`None` if it cannot be written without them."""
        if file not in self._copies:
            self._copies[file] = self._redactions[file].of_recordings(file, path or "", self._staying[file])
        return self._copies[file]

    def metadata(self, file: File, path: str) -> File | None:
        """`None` if nothing is left of it."""
        if file in self and file not in self._copies:
            self._copies[file] = self._redactions[file].of_metadata(file, path)[0]
        return self._copies.get(file, file)
