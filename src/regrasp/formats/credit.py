"""The files in which a dataset states its licence and its credit, whatever its format."""

import re
from collections.abc import Mapping
from dataclasses import replace

from regrasp.formats.documents import read_license
from regrasp.formats.lerobot import layout
from regrasp.model.dataset import Dataset
from regrasp.model.files import File, Folder

LICENSES = "licenses"
_NAME = r"(readme|licen[cs]e|notice|copying|citation|credits|attribution)([-_][a-z0-9-]+(\.\d)?)?"
_CREDIT = re.compile(rf"(.+/)?{_NAME}(\.(md|txt|rst|cff|bib|pdf|lesser))?|{LICENSES}/.+\.(md|txt)", re.I)


def is_credit(path: str) -> bool:
    return bool(_CREDIT.fullmatch(path))


def credit_in(folder: Folder, loose: Mapping[str, File]) -> dict[str, File]:
    """`loose` are the files directly in `folder`."""
    found = dict(loose)
    for name in (name for name in (LICENSES, LICENSES.upper()) if folder.has(name)):
        inside = folder.children().get(name)
        found |= {f"{name}/{path}": file for path, file in (inside.files() if inside else {}).items()}
    return {path: file for path, file in found.items() if is_credit(path)}


def nearest_first(own: Mapping[str, File], outer: Mapping[str, File]) -> dict[str, File]:
    """A folder's credit, and that of the folders around it, which is renamed where the names clash."""
    files = dict(own)
    for path, file in outer.items():
        while path in files:
            path = f"{LICENSES}/parent/{path}"
        files[path] = file
    return files


def with_credit(dataset: Dataset, files: Mapping[str, File]) -> Dataset:
    """Among its metadata files, so that a store keeps them too."""
    stated = read_license(files[layout.CARD]) if not dataset.license and layout.CARD in files else None
    return replace(dataset, license=dataset.license or stated, metadata_files={**dataset.metadata_files, **files})
