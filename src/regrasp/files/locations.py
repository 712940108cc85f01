"""From what the user typed to a folder or a destination."""

from pathlib import Path

from regrasp.files.destination import Destination, LocalDestination
from regrasp.files.listed import ListedFolder
from regrasp.files.local import LocalFile, LocalFolder
from regrasp.model.errors import DestinationError, SourceError
from regrasp.model.files import Folder

_KINDS = "Give a folder, s3://BUCKET/PREFIX or hf://datasets/OWNER/NAME."


def open_folder(location: str) -> Folder:
    if location.startswith("hf://"):
        from regrasp.files.hub import download

        return download(location)
    if location.startswith("s3://"):
        from regrasp.files.s3 import open_prefix

        return open_prefix(location)
    if "://" in location:
        raise SourceError(f"{location}: this kind of address cannot be read. {_KINDS}")
    path = Path(location).expanduser()
    if path.is_file():
        return ListedFolder(str(path.absolute()), {path.name: LocalFile.at(path.absolute())})
    if not path.is_dir():
        on_hub = f" If it is on the Hub, write hf://datasets/{location}." if location.count("/") == 1 else ""
        raise SourceError(f"{location}: no such folder. Check the path.{on_hub}")
    return LocalFolder(path)


def open_destination(location: str, *, overwrite: bool = False, public: bool = False) -> Destination:
    if location.startswith("hf://"):
        from regrasp.files.hub import HubDestination

        return HubDestination(location, overwrite, public)
    if public:
        raise DestinationError(f"{location}: --public is only for hf://datasets/OWNER/NAME. Leave it out.")
    if location.startswith("s3://"):
        from regrasp.files.s3 import S3Address
        from regrasp.files.s3_destination import S3Destination

        return S3Destination(S3Address.parse(location), overwrite)
    if "://" in location:
        raise DestinationError(f"{location}: this kind of address cannot be written. {_KINDS}")
    return LocalDestination(Path(location).expanduser(), overwrite)
