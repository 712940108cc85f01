"""An S3 prefix as a backend. The server must honour `If-None-Match: *` on a put."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import obstore

from regrasp.files.s3 import S3Address, S3File
from regrasp.files.scratch import ScratchFolder
from regrasp.model.files import File
from regrasp.store.backends.base import Listed


@dataclass(frozen=True)
class S3Backend:
    address: S3Address

    @property
    def location(self) -> str:
        return self.address.url

    def get(self, key: str) -> bytes | None:
        address = self.address / key
        try:
            with address.request() as client:
                return bytes(obstore.get(client, address.path).bytes())
        except FileNotFoundError:
            return None

    def size(self, key: str) -> int | None:
        try:
            return S3File.at(self.address / key).size
        except FileNotFoundError:
            return None

    def file(self, key: str, size: int) -> File:
        return S3File(self.address / key, size)

    def list(self, folder: str, after: str | None = None) -> Iterator[Listed]:
        prefix = f"{folder}/" if folder else ""
        for name, entry in (self.address / folder).listing(after and after.removeprefix(prefix)):
            yield Listed(prefix + name, entry["size"], entry["last_modified"].timestamp())

    def create(self, key: str, content: bytes) -> bool:
        try:
            (self.address / key).put(content, overwrite=False)
        except FileExistsError:
            return False
        return True

    def put(self, key: str, content: bytes | Path) -> None:
        address = self.address / key
        with address.request() as client:
            obstore.put(client, address.path, content, chunk_size=16 << 20, max_concurrency=4)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with closing(ScratchFolder("object")) as folder:  # A killed worker's is swept by the next job, or by a purge.
            yield folder.path / "object"

    def delete(self, key: str) -> None:
        (self.address / key).delete()
