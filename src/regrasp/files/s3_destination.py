"""A prefix as a destination. Its marker is written last, so that no reader takes a part for the whole."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import obstore

from regrasp.files.destination import DATASET_MARKERS
from regrasp.files.s3 import S3Address, S3Error
from regrasp.model.errors import DestinationError

_UPLOADING = ".regrasp-partial"  # Marks a prefix whose content an unfinished upload left.


@dataclass(frozen=True)
class S3Destination:
    address: S3Address
    overwrite: bool = False

    @property
    def location(self) -> str:
        return self.address.url

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        mine = f"{self.location}/"
        for theirs in (f"{source.rstrip('/')}/" for source in sources):
            if mine.startswith(theirs) or theirs.startswith(mine):
                raise DestinationError(
                    f"{self.location}: is the source, lies inside it or contains it, and sources are never changed. "
                    "Choose another destination."
                )
        names = self._names()
        if _marker(names) and not self.overwrite:
            raise DestinationError(f"{self.location}: already exists. Choose another destination, or pass --overwrite.")
        if names and not names & {*DATASET_MARKERS, _UPLOADING}:
            raise DestinationError(
                f"{self.location}: already exists and is not a dataset, so even --overwrite leaves it alone. "
                "Choose another destination."
            )

    @contextmanager
    def staged(self, version_tag: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="regrasp-upload-", ignore_cleanup_errors=True) as work:
            staging = Path(work, "new")
            staging.mkdir()
            yield staging
            self.refuse_if_unsafe(())
            try:
                self._publish(staging)
            except S3Error as error:
                raise DestinationError(f"{error} Nothing was published.") from error

    def _publish(self, folder: Path) -> None:
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        names.sort(key=lambda name: (name == DATASET_MARKERS[0], name in DATASET_MARKERS))
        replaces = _marker(self._names())
        # An old dataset stays whole until the new one has been uploaded in full beside it.
        upload = self.address / f"{_UPLOADING}-{uuid.uuid4().hex}" if replaces else self.address
        with self.address.request() as client:
            obstore.put(client, (self.address / _UPLOADING).path, b"")
            try:
                if not replaces:
                    self._delete(self._names() - {_UPLOADING})
                for name in names:
                    obstore.put(client, (upload / name).path, folder / name)
            except BaseException:
                with suppress(S3Error):
                    uploaded = [name for name, _ in upload.listing() if name != _UPLOADING]
                    self._delete(uploaded, upload)
                    self._delete([_UPLOADING])
                raise
            if replaces:
                self._delete([replaces])
                self._delete(name for name in self._names() - set(names) if not name.startswith(_UPLOADING))
                for name in names:
                    obstore.copy(client, (upload / name).path, (self.address / name).path)
        self._delete(name for name in self._names() if name.startswith(_UPLOADING))

    def _names(self) -> set[str]:
        return {name for name, _ in self.address.listing()}

    def _delete(self, names: Iterable[str], below: S3Address | None = None) -> None:
        for name in names:
            address = (below or self.address) / name
            with suppress(FileNotFoundError), address.request() as client:
                obstore.delete(client, address.path)


def _marker(names: set[str]) -> str | None:
    """An upload that died just before its last file left the second marker, and is no dataset."""
    markers = DATASET_MARKERS[:1] if _UPLOADING in names else DATASET_MARKERS
    return next((marker for marker in markers if marker in names), None)
