"""A folder that is only a listing, as object stores give."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from regrasp.model.files import File, Folder, is_hidden


@dataclass(frozen=True)
class ListedFolder:
    location: str
    listing: Mapping[str, File]
    revision: str | None = None

    def has(self, path: str) -> bool:
        return path in self.listing or any(name.startswith(f"{path}/") for name in self.listing)

    def children(self) -> Mapping[str, Folder]:
        inside: dict[str, dict[str, File]] = defaultdict(dict)
        for path, file in self.files().items():
            name, _, rest = path.partition("/")
            if rest:
                inside[name][rest] = file
        return {name: ListedFolder(f"{self.location}/{name}", files, self.revision) for name, files in inside.items()}

    def loose_files(self) -> Mapping[str, File]:
        return {path: file for path, file in self.files().items() if "/" not in path}

    def files(self) -> Mapping[str, File]:
        return {path: self.listing[path] for path in sorted(self.listing) if not any(map(is_hidden, path.split("/")))}
