"""Datasets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]`."""

import glob
import hashlib
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import httpx
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.hf_api import RepoFile

from regrasp.files.destination import staged_upload
from regrasp.files.local import LocalFolder
from regrasp.files.originals import refuse_if_original
from regrasp.files.ownership import DATASET_MARKERS, INVENTORY, HeldFile, refuse_to_replace
from regrasp.model.errors import DestinationError, RegraspError, SourceError

_URL = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<folder>.*))?")
_LOGIN = "run `hf auth login`"
_COMMIT_TITLE = "Upload with Regrasp"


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
    address = HubAddress.parse(url)
    with _explained(url, SourceError):
        snapshot = Path(
            HfApi().snapshot_download(
                address.repo_id,
                repo_type="dataset",
                revision=address.revision,
                allow_patterns=f"{glob.escape(address.folder)}/*" if address.folder else None,
            )
        )
    if not (snapshot / address.folder).is_dir():
        raise SourceError(f"{url}: the repository has no such folder, or is empty. Check the address.")
    return LocalFolder(snapshot / address.folder, origin=url.rstrip("/"), revision=snapshot.name)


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
                refuse_to_replace(self.location, _held(api, repo_id, existing.sha, scratch), self.overwrite)
        if not existing.private and not self.public:
            raise DestinationError(
                f"{self.location}: is a public repository, and uploads are private by default. "
                "Pass --public, or choose another name."
            )

    def staged(self, version_tag: str) -> AbstractContextManager[Path]:
        def upload(folder: Path) -> None:
            with _explained(self.location, DestinationError):
                self._upload(folder, version_tag)

        return staged_upload(self, upload)

    def _upload(self, folder: Path, version_tag: str) -> None:
        api = HfApi()
        is_new = not api.repo_exists(self.repo_id, repo_type="dataset")
        if is_new:
            api.create_repo(self.repo_id, repo_type="dataset", private=not self.public)
        try:
            # Not upload_folder, which splits a large folder over several commits.
            files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
            stale = set(api.list_repo_files(self.repo_id, repo_type="dataset")) - files.keys() - {".gitattributes"}
            changes: list[CommitOperation] = [
                *map(CommitOperationDelete, sorted(stale)),
                *(CommitOperationAdd(*f) for f in files.items()),
            ]
            commit = api.create_commit(self.repo_id, changes, commit_message=_COMMIT_TITLE, repo_type="dataset")
            # LeRobot loads the tag, not the branch: an old tag would serve the old data.
            with suppress(errors.RevisionNotFoundError):
                api.delete_tag(self.repo_id, tag=version_tag, repo_type="dataset")
            api.create_tag(self.repo_id, tag=version_tag, revision=commit.oid, repo_type="dataset")
        except BaseException:
            if is_new:
                with suppress(OSError, httpx.HTTPError):
                    api.delete_repo(self.repo_id, repo_type="dataset")
            raise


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
    except errors.RepositoryNotFoundError as error:
        raise kind(f"{url}: no such dataset, or it is private. Check the name, or {_LOGIN}.") from error
    except errors.RevisionNotFoundError as error:
        raise kind(f"{url}: no such revision. Check the part after @.") from error
    except errors.HFValidationError as error:
        raise kind(f"{url}: {error}") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = f"Check that your token may do this, or {_LOGIN}." if status in (401, 403) else "Try again later."
        raise kind(f"{url}: the Hub answered {status} {error.response.reason_phrase}. {remedy}") from error
    except (OSError, httpx.HTTPError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise kind(f"{url}: the transfer failed: {cause}. Check your connection and free space, and retry.") from error
