"""A prefix as a destination. Its marker is written last, so that no reader takes a part for the whole."""

import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import obstore

from regrasp.files.destination import staged_upload
from regrasp.files.originals import refuse_if_original
from regrasp.files.ownership import DATASET_MARKERS, HeldFile, refuse_to_replace
from regrasp.files.s3 import S3Address, S3Error, S3File
from regrasp.model.errors import DestinationError

_UPLOADING = ".regrasp-partial"  # Lists the files that an unfinished upload may have left, and starts its own prefix.
_INFO_DELAY_S = 5.0  # It is uploaded just after the copy's record.


@dataclass(frozen=True)
class S3Destination:
    address: S3Address
    overwrite: bool = False
    _known: dict[S3File, HeldFile] = field(default_factory=dict, compare=False)  # So that each is fetched once.

    @property
    def location(self) -> str:
        return self.address.url

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        refuse_if_original(self.location, sources, replaces=False)
        entries, held = dict(self.address.listing()), {}
        for name, entry in entries.items():
            file = S3File(self.address / name, entry["size"], entry["e_tag"])
            modified_s = entry["last_modified"].timestamp() - _INFO_DELAY_S * (name == DATASET_MARKERS[0])
            held[name] = self._known.setdefault(file, HeldFile.of(file, modified_s))
        folders = {name[:end] for name in held for end, char in enumerate(name) if char == "/"}
        unowned = {name for name in folders & held.keys() if not entries[name]["size"]}  # A console's marks for them.
        if _UPLOADING in held and not _marker(set(held)):
            with suppress(ValueError):
                unowned |= set(json.loads(held[_UPLOADING].read()))
        held = {name: file for name, file in held.items() if name not in unowned and not name.startswith(_UPLOADING)}
        refuse_to_replace(self.location, held, self.overwrite)

    def staged(self, version_tag: str) -> AbstractContextManager[Path]:
        def upload(folder: Path) -> None:
            try:
                self._publish(folder)
            except S3Error as error:
                raise DestinationError(f"{error} Nothing was published.") from error

        return staged_upload(self, upload)

    def _publish(self, folder: Path) -> None:
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        names.sort(key=lambda name: (name == DATASET_MARKERS[0], name in DATASET_MARKERS))
        replaces = _marker(old := self._names())
        # An old dataset stays whole until the new one has been uploaded in full beside it.
        upload = self.address / f"{_UPLOADING}-{uuid.uuid4().hex}" if replaces else self.address
        with self.address.request() as client:
            obstore.put(client, (self.address / _UPLOADING).path, json.dumps(sorted({*old, *names})).encode())
            try:
                if not replaces:
                    self._delete(old - {_UPLOADING})
                for name in names:
                    obstore.put(client, (upload / name).path, folder / name)
            except BaseException:
                with suppress(S3Error):
                    self._delete((name for name, _ in list(upload.listing()) if name in names), upload)
                    self._delete([_UPLOADING])
                raise
            if replaces:
                self._delete([replaces])
                self._delete(name for name in old - set(names) if not name.startswith(_UPLOADING))
                for name in names:
                    obstore.copy(client, (upload / name).path, (self.address / name).path)
        self._delete(name for name in self._names() if name.startswith(_UPLOADING))

    def _names(self) -> set[str]:
        return {name for name, _ in self.address.listing()}

    def _delete(self, names: Iterable[str], below: S3Address | None = None) -> None:
        for name in names:
            ((below or self.address) / name).delete()


def _marker(names: set[str]) -> str | None:
    """An upload that died just before its last file left the second marker, and is no dataset."""
    markers = DATASET_MARKERS[:1] if _UPLOADING in names else DATASET_MARKERS
    return next((marker for marker in markers if marker in names), None)
