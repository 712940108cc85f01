"""S3-compatible storage: addresses, credentials, and files that are read in ranges.

Environment:
    AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN: The credentials. `aws configure export-credentials
        --format env` prints a profile's.
    AWS_ENDPOINT_URL, AWS_REGION: The server.
    AWS_SKIP_SIGNATURE: With `true`, no credentials are sent, as for a public bucket.
    REGRASP_S3_INSTANCE_ROLE: With `1`, the machine's metadata service is asked for credentials. Web-identity and
        container roles are used when their variables are set.
    REGRASP_SOURCE_AWS_*, REGRASP_ARCHIVE_AWS_*: Other keys, another endpoint or another region for sources and links,
        or for the archive.
"""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, BinaryIO, Literal
from xml.etree.ElementTree import ParseError

import obstore
from obstore import exceptions
from obstore.store import S3Store

from regrasp.files.listed import ListedFolder
from regrasp.files.local import MAX_FILES
from regrasp.files.ranges import RangeReader
from regrasp.files.unforked import call_unforked, is_forked
from regrasp.model.errors import RegraspError, SourceError, StorageError
from regrasp.model.files import STORE_MARKER, File
from regrasp.model.wording import count_of, some_of

Account = Literal["", "SOURCE", "ARCHIVE"]
"""Whose credentials to use: `REGRASP_SOURCE_AWS_ACCESS_KEY_ID` and the like come before the plain variables."""

MAX_RETRIES = 5
_READ_AHEAD_BYTES = 1 << 20
_URL = re.compile(r"s3://(?P<bucket>[\w.-]+)(?:/(?P<prefix>.*))?")
_ODD_KEY = re.compile(r"(^|/)\.{0,2}/|(^|/)\.{1,2}$|[\x00-\x1f\x7f]")
_ODD_KEY_ERROR = re.compile(r'(?:Path|Error parsing Path) "(.*?)"')
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "REGRASP_S3_INSTANCE_ROLE",
)


class S3Error(StorageError):
    """A request failed."""


class OddKeyError(S3Error):
    """A listing met a key that is no path."""


@dataclass(frozen=True)
class S3Address:
    """Holds no secret, so it can be pickled and printed."""

    bucket: str
    path: str
    account: Account = ""

    @classmethod
    def parse(cls, url: str, account: Account = "") -> "S3Address":
        match = _URL.fullmatch(url)
        path = (match["prefix"] or "").strip("/") if match else ""
        if match is None or (path and {"", ".", ".."} & set(path.split("/"))):
            raise RegraspError(f"{url}: is not an S3 address. Write s3://BUCKET/PREFIX.")
        return cls(match["bucket"], path, account)

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.path}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Address":
        return S3Address(self.bucket, f"{self.path}/{name}".strip("/"), self.account)

    @contextmanager
    def request(self) -> Iterator[S3Store]:
        """Give the bucket's client. `FileNotFoundError` means no such key; other failures are explained."""
        try:
            yield _client(self.bucket, _settings(self))
        except (exceptions.BaseError, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError | exceptions.NotFoundError) and "NoSuchBucket" not in str(error):
                raise FileNotFoundError(2, "No such object", self.url) from error
            if key := _ODD_KEY_ERROR.search(str(error)):
                raise OddKeyError(
                    f"{self.url}: the key {key[1]!r} is no path: it has //, a part that is . or .., or a control "
                    "character. Rename or delete that object, or name a prefix without it."
                ) from error
            raise S3Error(f"{self.url}: {_explain(error)}") from error

    def put(self, content: bytes, *, overwrite: bool) -> None:
        with self.request() as client:
            try:
                obstore.put(client, self.path, content, mode="overwrite" if overwrite else "create")
            except exceptions.AlreadyExistsError as error:
                raise FileExistsError(17, "Object exists", self.url) from error

    def delete(self) -> None:
        with suppress(FileNotFoundError), self.request() as client:
            obstore.delete(client, self.path)

    def listing(self, after: str | None = None) -> Iterator[tuple[str, Any]]:
        """The objects below, by relative name, each with its size, time and tag."""
        start = len(self.path) + 1 if self.path else 0
        with self.request() as client:
            for page in obstore.list(client, self.path or None, offset=after and (self / after).path, chunk_size=1000):
                yield from ((entry["path"][start:], entry) for entry in page if entry["path"][start:])


@dataclass(frozen=True, slots=True)
class S3File:
    """With a `tag`, reading fails if the object is no longer the one that was listed."""

    address: S3Address
    size: int
    tag: str | None = None

    @classmethod
    def at(cls, address: S3Address) -> "S3File":
        if is_forked():
            return call_unforked(cls.at, address)
        with address.request() as client:
            found = obstore.head(client, address.path)
        return cls(address, found["size"], found["e_tag"])

    @property
    def location(self) -> str:
        return self.address.url

    def open(self) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.size, self._fetch), _READ_AHEAD_BYTES)

    def _fetch(self, start: int, end: int) -> bytes:
        if is_forked():
            return call_unforked(self._fetch, start, end)
        options: Any = {"range": (start, end)} | ({"if_match": self.tag} if self.tag else {})
        with self.address.request() as client:
            return bytes(obstore.get(client, self.address.path, options=options).bytes())


def open_prefix(url: str) -> ListedFolder:
    """List a source. Nothing is fetched until a reader asks for it, and nothing is ever written.

    A store shows only its marker: it may hold millions of objects, and is opened with credentials of its own.
    """
    address = S3Address.parse(url, "SOURCE")
    try:
        return _as_store(address) or _as_source(address)
    except S3Error:
        with suppress(S3Error):
            has_own_account = any(name.startswith("REGRASP_SOURCE_AWS_") for name in os.environ)
            if has_own_account and (store := _as_store(S3Address.parse(url))):
                return store
        raise


def _as_store(address: S3Address) -> ListedFolder | None:
    with suppress(FileNotFoundError):
        return ListedFolder(address.url, {STORE_MARKER: S3File.at(address / STORE_MARKER)})
    return None


def _as_source(address: S3Address) -> ListedFolder:
    url = address.url
    files: dict[str, File] = {}
    for name, file in _source_files(address):
        files[name] = file
        if len(files) > MAX_FILES:
            raise SourceError(f"{url}: holds more than {MAX_FILES:,} files. Name one part of it.")
    if not files and address.path:
        with suppress(FileNotFoundError):  # One recording.
            files[address.path.rpartition("/")[2]] = S3File.at(address)
    if not files:
        raise SourceError(f"{url}: no objects have this prefix. Check the address.")
    # Consoles and file gateways leave an empty object for each folder.
    folders = {name[: match.start()] for name in files for match in re.finditer("/", name)}
    return ListedFolder(address.url, {name: file for name, file in files.items() if name not in folders})


def _source_files(address: S3Address) -> Iterator[tuple[str, S3File]]:
    """A file may come twice. Objects whose keys are no paths cannot be fetched, so they are named and left."""
    try:
        yield from ((name, S3File(address / name, entry["size"], entry["e_tag"])) for name, entry in address.listing())
    except OddKeyError:
        settings, prefix, odd = dict(_settings(address)), f"{address.path}/".lstrip("/"), []
        if settings.keys().isdisjoint({"secret_access_key", "skip_signature"}):  # Only obstore can get a role's keys.
            raise
        from httpx import HTTPError

        from regrasp.files.s3_listing import list_keys

        try:
            for key, size, tag in list_keys(address.bucket, prefix, settings):
                if _ODD_KEY.search(name := key.removeprefix(prefix)):
                    odd.append(repr(name))
                elif name and not name.endswith("/"):
                    yield name, S3File(address / name, size, tag)
        except (HTTPError, ParseError) as error:
            raise S3Error(f"{address.url}: {_explain(error)}") from error
        message = "%s: passed over %s whose keys are no paths: %s. Rename them to have them read."
        logging.getLogger(__name__).warning(message, address.url, count_of(len(odd), "object"), some_of(odd))


def source_settings(url: str) -> dict[str, str]:
    """For a library that reads a source by itself, with the same client as obstore's."""
    settings = dict(_settings(S3Address.parse(url, "SOURCE")))
    return {**settings, "allow_http": str(settings.get("endpoint", "").startswith("http://")).lower()}


def _settings(address: S3Address) -> tuple[tuple[str, str], ...]:
    own = f"REGRASP_{address.account}_" if address.account else ""

    def first(*names: str) -> str | None:
        values = (os.environ.get(prefix + name) for prefix in (own, "") for name in names)
        return next(filter(None, values), None)

    # A key, its secret and its token belong together, so they come from one place.
    keys = own if os.environ.get(f"{own}AWS_ACCESS_KEY_ID") or os.environ.get(f"{own}AWS_SKIP_SIGNATURE") else ""
    settings = {
        "endpoint": first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        "region": first("AWS_REGION", "AWS_DEFAULT_REGION"),
        "access_key_id": os.environ.get(f"{keys}AWS_ACCESS_KEY_ID"),
        "secret_access_key": os.environ.get(f"{keys}AWS_SECRET_ACCESS_KEY"),
        "token": os.environ.get(f"{keys}AWS_SESSION_TOKEN"),
        "skip_signature": "true" if os.environ.get(f"{keys}AWS_SKIP_SIGNATURE", "").lower() in ("1", "true") else None,
    }
    has_keys = settings["access_key_id"] and settings["secret_access_key"]
    if not (has_keys or settings["skip_signature"] or any(map(os.environ.get, _ROLE_VARIABLES))):
        # Left alone, the client would wait on the cloud's metadata service, which a laptop does not have.
        raise S3Error(
            f"{address.url}: no credentials are set. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY "
            "(`aws configure export-credentials --format env` prints them), AWS_SKIP_SIGNATURE=true for a public "
            "bucket, or REGRASP_S3_INSTANCE_ROLE=1 to use this machine's role."
        )
    return tuple((name, value) for name, value in settings.items() if value)


@lru_cache(maxsize=16)
def _client(bucket: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    config: dict[str, Any] = dict(settings)
    keys: Any = {name: config.pop(name, None) for name in ("access_key_id", "secret_access_key", "token")}
    keys["expires_at"] = None
    endpoint = config.get("endpoint", "https://")
    if not endpoint.startswith(("http://", "https://")):
        raise S3Error(f"{endpoint}: is not a URL. Set AWS_ENDPOINT_URL to https://HOST[:PORT].")
    return S3Store(
        bucket,
        # Through a provider, so that another account's session token is not picked up from the environment.
        credential_provider=(lambda: keys) if keys["secret_access_key"] else None,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=5)},
        retry_config={"max_retries": MAX_RETRIES},
        **config,
    )


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, exceptions.PreconditionError):
        return "it changed while it was being read. Run the command again."
    if "NoSuchBucket" in text:
        return "no such bucket. Check the name, AWS_REGION and AWS_ENDPOINT_URL."
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError) or "403 Forb" in text:
        return "access was denied. Check the credentials, and that they may do this."
    cause = text.partition("\n")[0][:300].rstrip(". ")
    return f"the request failed ({cause}). Check the connection, AWS_REGION and AWS_ENDPOINT_URL, and run it again."
