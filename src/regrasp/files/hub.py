"""Datasets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]` or in `hf://buckets/`."""

import glob
import hashlib
import logging
import math
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    errors,
    get_token,
    try_to_load_from_cache,
)
from huggingface_hub.hf_api import RepoFile

from regrasp.files.cache import cache_folder
from regrasp.files.destination import staged_upload
from regrasp.files.local import LocalFolder
from regrasp.files.originals import refuse_if_original
from regrasp.files.ownership import DATASET_MARKERS, INVENTORY, HeldFile, refuse_to_replace
from regrasp.files.unfinished import note_unfinished
from regrasp.model.errors import DestinationError, RegraspError, SourceError

_URL = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<folder>.*))?")
# That of httpx in version 1 of huggingface_hub, and of httpx2 in version 2.
HubClientError = errors.HTTPError  # type: ignore[attr-defined]
_LOGIN = "run `hf auth login`"
_COMMIT_TITLE = "Upload with Regrasp"
_VERSION_TAGS = ("v3.0", "v2.1", "v2.0")
MAX_COMMIT_FILES, MAX_FOLDER_FILES = 25_000, 10_000


@dataclass(frozen=True)
class HubAddress:
    repo_id: str
    revision: str | None
    folder: str

    @classmethod
    def parse(cls, url: str) -> "HubAddress":
        match = _URL.fullmatch(url.rstrip("/"))
        if match is None or ".." in re.split(r"[/\\]", match["folder"] or ""):
            raise RegraspError(f"{url}: is not a Hub address. Write hf://datasets/OWNER/NAME.")
        return cls(match["repo"], match["revision"] and unquote(match["revision"]), (match["folder"] or "").strip("/"))


def download(url: str) -> LocalFolder:
    """Fetch into the Hub's own cache, which resumes and which LeRobot's downloads share."""
    if url.startswith("hf://buckets"):
        return _download_bucket(url.rstrip("/"))
    address = HubAddress.parse(url)
    with _explained(url, SourceError):
        revision = address.revision or _version_tag(address.repo_id)
        snapshot = Path(
            HfApi().snapshot_download(
                address.repo_id,
                repo_type="dataset",
                revision=revision,
                allow_patterns=f"{glob.escape(address.folder)}/*" if address.folder else None,
            )
        )
    if not address.revision:
        which = f"{revision}, which LeRobot loads; write OWNER/NAME@main for the latest" if revision else "main"
        logging.getLogger(__name__).warning("%s: reading commit %.7s of %s.", url, snapshot.name, which)
    if not (snapshot / address.folder).is_dir():
        raise SourceError(f"{url}: the repository has no such folder, or is empty. Check the address.")
    return LocalFolder(snapshot / address.folder, origin=url.rstrip("/"), revision=snapshot.name)


def _download_bucket(url: str) -> LocalFolder:
    """A bucket has no revisions, so our copy of it is brought up to date each time."""
    parts = re.split(r"[/\\]", url)[3:]
    if len(parts) < 2 or {"", ".", ".."} & {*parts}:
        raise SourceError(f"{url}: is not a bucket's address. Write hf://buckets/OWNER/NAME[/FOLDER].")
    mirror = cache_folder().joinpath("buckets", *parts)
    with _explained(url, SourceError):
        HfApi().sync_bucket(url, str(mirror), delete=True, quiet=True)
    if not any(path.is_file() for path in mirror.rglob("*")):
        raise SourceError(f"{url}: the bucket has no such folder, or is empty. Check the address.")
    return LocalFolder(mirror, origin=url)


def _version_tag(repo_id: str) -> str | None:
    """LeRobot loads the tag or branch that is named after its format, not `main`."""
    try:
        refs = HfApi().list_repo_refs(repo_id, repo_type="dataset")
        names = {ref.name for ref in (*refs.tags, *refs.branches)}
    except errors.HfHubHTTPError:
        raise
    except (errors.OfflineModeIsEnabled, HubClientError):
        cached = partial(try_to_load_from_cache, repo_id, DATASET_MARKERS[0], repo_type="dataset")
        names = {tag for tag in _VERSION_TAGS if isinstance(cached(revision=tag), str)}
    return next((tag for tag in _VERSION_TAGS if tag in names), None)


@dataclass(frozen=True)
class HubDestination:
    """Published as one commit, so that nobody sees a part of it."""

    location: str
    overwrite: bool = False
    public: bool = False

    @property
    def repo_id(self) -> str:
        address = HubAddress.parse(self.location)
        if address.revision or address.folder:
            raise DestinationError(f"{self.location}: a destination is a whole repository, hf://datasets/OWNER/NAME.")
        return address.repo_id

    @property
    def _unfinished(self) -> Path:
        """Where the copy is kept if its upload fails."""
        return cache_folder() / "uploads" / self.repo_id.lower().replace("/", "--")

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        repo_id = self.repo_id
        refuse_if_original(self.location, sources, replaces=False)
        if get_token() is None:
            raise DestinationError(f"{self.location}: uploading needs your login: {_LOGIN}, or set HF_TOKEN.")
        with _explained(self.location, DestinationError):
            api = HfApi()
            api.whoami()
            try:
                existing = api.dataset_info(repo_id)
            except errors.RepositoryNotFoundError:
                return
            with tempfile.TemporaryDirectory(prefix="regrasp-download-") as scratch:
                held, kept = _held(api, repo_id, existing.sha, scratch), self._unfinished / INVENTORY
                is_resumed = INVENTORY in held and kept.exists() and kept.read_bytes() == held[INVENTORY].read()
                refuse_to_replace(self.location, held, self.overwrite or is_resumed)
        if not existing.private and not self.public:
            raise DestinationError(
                f"{self.location}: is a public repository, and uploads are private by default. "
                "Pass --public, or choose another name."
            )

    def staged(self, version_tag: str) -> AbstractContextManager[Path]:
        def upload(folder: Path) -> None:
            files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
            fullest = max(Counter(path.parent for path in files.values()).values(), default=0)
            refuse_many_files(self.location, len(files), fullest)
            try:
                with _explained(self.location, DestinationError):
                    self._upload(files, version_tag)
            except DestinationError as error:
                kept = f" The copy is kept in {self._unfinished} until then." if self._keep(folder) else ""
                resume = "Run the same command to resume: large files that have arrived are not sent again."
                raise DestinationError(f"{error} {resume}{kept}") from error
            except KeyboardInterrupt:
                self._keep(folder)
                raise
            shutil.rmtree(self._unfinished, ignore_errors=True)

        return staged_upload(self, upload)

    def _keep(self, folder: Path) -> bool:
        shutil.rmtree(self._unfinished, ignore_errors=True)
        note_unfinished(self.location, folder=self._unfinished)
        try:
            self._unfinished.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, self._unfinished)
        except OSError:
            shutil.rmtree(self._unfinished, ignore_errors=True)
        return self._unfinished.exists()

    def _upload(self, files: Mapping[str, Path], version_tag: str) -> None:
        """The repository stays if this fails, because it holds the large files that have arrived."""
        api = HfApi()
        if not api.repo_exists(self.repo_id, repo_type="dataset"):
            api.create_repo(self.repo_id, repo_type="dataset", private=not self.public)
        # Not upload_folder, which splits a large folder over several commits.
        stale = set(api.list_repo_files(self.repo_id, repo_type="dataset")) - files.keys() - {".gitattributes"}
        changes: list[CommitOperation] = [
            *map(CommitOperationDelete, sorted(stale)),
            *(CommitOperationAdd(*file) for file in files.items()),
        ]
        commit = api.create_commit(self.repo_id, changes, commit_message=_COMMIT_TITLE, repo_type="dataset")
        # LeRobot loads the tag, not the branch: an old tag of any version would serve the old data.
        for tag in dict.fromkeys([*_VERSION_TAGS, version_tag]):
            with suppress(errors.RevisionNotFoundError):
                api.delete_tag(self.repo_id, tag=tag, repo_type="dataset")
        api.create_tag(self.repo_id, tag=version_tag, revision=commit.oid, repo_type="dataset")


def refuse_many_files(location: str, count: int, in_one_folder: int) -> None:
    if count > MAX_COMMIT_FILES or in_one_folder > MAX_FOLDER_FILES:
        raise DestinationError(
            f"{location}: the copy has {count:,} files or more, and the Hub takes {MAX_COMMIT_FILES:,} in a commit and "
            f"{MAX_FOLDER_FILES:,} in a folder. Nothing was uploaded. Write lerobot-v3 without --file-per-episode and "
            "with a larger --max-file-mb, or fewer episodes."
        )


def _held(api: HfApi, repo_id: str, revision: str | None, scratch: str) -> dict[str, HeldFile]:
    """The Hub knows the hashes of large files. It has no times, but its last commit shows if anyone came after us."""
    tree = api.list_repo_tree(repo_id, recursive=True, revision=revision, repo_type="dataset")
    files = {file.path: file for file in tree if isinstance(file, RepoFile) and file.path != ".gitattributes"}
    records = files.keys() & set(DATASET_MARKERS[1:])
    is_untouched = False
    if records and INVENTORY not in files:
        is_untouched = api.list_repo_commits(repo_id, repo_type="dataset", revision=revision)[0].title == _COMMIT_TITLE

    def read(name: str) -> bytes:
        path = api.hf_hub_download(repo_id, name, repo_type="dataset", revision=revision, cache_dir=scratch)
        return Path(path).read_bytes()

    def sha256(file: RepoFile) -> str:
        return file.lfs.sha256 if file.lfs else hashlib.sha256(read(file.path)).hexdigest()

    return {
        name: HeldFile(0 if is_untouched or name in records else math.inf, partial(sha256, file), partial(read, name))
        for name, file in files.items()
    }


@contextmanager
def _explained(url: str, kind: type[RegraspError]) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise kind(f"{url}: is gated. Accept its terms on the Hub, and {_LOGIN}.") from error
    except (errors.RepositoryNotFoundError, errors.BucketNotFoundError) as error:
        raise kind(f"{url}: no such dataset, or it is private. Check the name, or {_LOGIN}.") from error
    except errors.RevisionNotFoundError as error:
        raise kind(f"{url}: no such revision. Check the part after @.") from error
    except errors.HFValidationError as error:
        raise kind(f"{url}: {error}") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = f"Check that your token may do this, or {_LOGIN}." if status in (401, 403) else "Try again later."
        raise kind(f"{url}: the Hub answered {status} {error.response.reason_phrase}. {remedy}") from error
    except (OSError, HubClientError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise kind(f"{url}: the transfer failed: {cause}. Check your connection and free space, and retry.") from error
