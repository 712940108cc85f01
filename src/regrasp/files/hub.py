"""Datasets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]`."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import httpx
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

from regrasp.files.local import LocalFolder
from regrasp.model.errors import DestinationError, RegraspError, SourceError

_URL = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<folder>.*))?")
_LOGIN = "run `hf auth login`"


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
        if any(s.startswith("hf://") and HubAddress.parse(s).repo_id.lower() == repo_id.lower() for s in sources):
            raise DestinationError(f"{self.location}: is the source, which is never changed. Choose another name.")
        if get_token() is None:
            raise DestinationError(f"{self.location}: uploading needs your login: {_LOGIN}, or set HF_TOKEN.")
        with _explained(self.location, DestinationError):
            api = HfApi()
            api.whoami()
            try:
                existing = api.dataset_info(repo_id)
            except errors.RepositoryNotFoundError:
                return
        if not self.overwrite and any(file.rfilename != ".gitattributes" for file in existing.siblings or ()):
            raise DestinationError(f"{self.location}: already exists. Choose another name, or pass --overwrite.")
        if not existing.private and not self.public:
            raise DestinationError(
                f"{self.location}: is a public repository, and uploads are private by default. "
                "Pass --public, or choose another name."
            )

    @contextmanager
    def staged(self, version_tag: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="regrasp-upload-", ignore_cleanup_errors=True) as work:
            staging = Path(work, "new")
            staging.mkdir()
            yield staging
            self.refuse_if_unsafe(())
            with _explained(self.location, DestinationError):
                self._upload(staging, version_tag)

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
            commit = api.create_commit(self.repo_id, changes, commit_message="Upload with Regrasp", repo_type="dataset")
            # LeRobot loads the tag, not the branch: an old tag would serve the old data.
            with suppress(errors.RevisionNotFoundError):
                api.delete_tag(self.repo_id, tag=version_tag, repo_type="dataset")
            api.create_tag(self.repo_id, tag=version_tag, revision=commit.oid, repo_type="dataset")
        except BaseException:
            if is_new:
                with suppress(OSError, httpx.HTTPError):
                    api.delete_repo(self.repo_id, repo_type="dataset")
            raise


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
