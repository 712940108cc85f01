"""Finding a pretrained model's files, on the Hugging Face Hub or in a folder."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download

from regrasp.files.cache import config_folder
from regrasp.files.hub import HubClientError
from regrasp.files.local import LocalFile
from regrasp.model.errors import RegraspError
from regrasp.store.objects import hash_file

WEIGHTS, CONFIG = "model.safetensors", "config.json"
_LOCAL = "local:"
_FILES = [WEIGHTS, CONFIG, "tokenizer*", "vocab.txt", "special_tokens_map.json", "sentencepiece.bpe.model"]


class UnreachableModelError(RegraspError):
    """The Hub cannot be reached, or does not give out the model."""


@dataclass(frozen=True)
class Pretrained:
    """`source` is what finds it again: its name on the Hub, or its folder's full path."""

    source: str
    folder: Path
    config: dict[str, Any]

    @cached_property
    def sha256(self) -> str:
        return hash_file(LocalFile.at(self.folder / WEIGHTS))


def find_pretrained(source: str, sha256: str | None = None) -> Pretrained:
    """Downloads it if need be. With `sha256`, other weights than those are refused."""
    if source.startswith(_LOCAL) and sha256:
        source = _folder_of(source.removeprefix(_LOCAL), sha256)
    path = Path(source).expanduser()
    is_local = path.is_dir()
    if not is_local and (path.is_absolute() or source.startswith(".") or source.count("/") > 1):
        raise RegraspError(f"{source}: no such folder. Name a folder with {WEIGHTS}, or a model on the Hub.")
    folder = path.resolve() if is_local else _download(source)
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
        (folder / WEIGHTS).stat()
    except (OSError, ValueError, TypeError) as error:
        raise RegraspError(f"{source}: lacks a readable {CONFIG} or {WEIGHTS}. Name a Transformers model.") from error
    found = Pretrained(str(folder) if is_local else source, folder, config)
    if sha256 is not None and sha256 != found.sha256:
        raise RegraspError(
            f"{source}: its weights are not those that the model was trained on (SHA-256 {sha256}). "
            "Name a folder that has those, or train again."
        )
    return found


def citation(source: str, sha256: str) -> str:
    """The source for a model's card, which names a folder without the path to it. This machine remembers the path."""
    if Path(source).is_absolute():
        with suppress(OSError):  # It is then looked for in the working folder.
            _note_of(sha256).parent.mkdir(parents=True, exist_ok=True)
            _note_of(sha256).write_bytes(os.fsencode(source))
        source = _LOCAL + Path(source).name
    return source


def _note_of(sha256: str) -> Path:
    return config_folder() / "encoders" / Path(sha256).name


def _folder_of(name: str, sha256: str) -> str:
    places = [name]
    with suppress(OSError):
        places.insert(0, os.fsdecode(_note_of(sha256).read_bytes()))
    if (found := next((place for place in places if Path(place, WEIGHTS).is_file()), None)) is None:
        raise RegraspError(
            f"the model was trained with an encoder from a folder named {name}, which is not found here. Put that "
            "folder in the working folder, or write its path as the encoder's source in the model's JSON card."
        )
    return found


def _download(name: str) -> Path:
    try:
        with suppress(errors.LocalEntryNotFoundError):
            folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
            if (folder / WEIGHTS).exists() and (folder / CONFIG).exists():
                return folder
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except (OSError, ValueError, HubClientError) as error:
        raise UnreachableModelError(
            f"{name}: is no folder, and could not be fetched from the Hugging Face Hub "
            f"({str(error).strip().splitlines()[0][:200]}). Check the name and the connection, or name a folder."
        ) from error
