"""Text and TOML files as people save them."""

import codecs
import os
import re
import tomllib
import unicodedata
from typing import Any

from regrasp.files.single import read_file
from regrasp.model.errors import RegraspError, SourceError

_MAX_SETTINGS_BYTES = 1 << 20


def read_text(location: str | os.PathLike[str], most_bytes: int) -> str:
    return decode_text(os.fspath(location), read_file(location, most_bytes))


def decode_text(location: str, content: bytes) -> str:
    """UTF-8, UTF-16 as Excel's "Unicode text" is, or else the Western code page of Windows."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif content[:64].count(0) > min(len(content), 64) // 4:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        # Other scripts' code pages show as runs of accented letters, and mixed encodings as a stray Ã.
        is_misread = encoding == "cp1252" and re.search(r"[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]", text)
        if "\0" not in text and not is_misread:
            return unicodedata.normalize("NFC", text.replace("\ufeff", "").rstrip("\x1a"))
    raise SourceError(f"{location}: is not text in an encoding that can be told. Save it in UTF-8.")


def read_settings(location: str | os.PathLike[str], command: str) -> dict[str, Any]:
    """A TOML file like the one that `command`, such as `regrasp plan`, prints."""
    try:
        return parse_toml(read_text(location, _MAX_SETTINGS_BYTES))
    except SourceError as error:
        raise RegraspError(f"{error} `{command} > {command.split()[-1]}.toml` writes one to edit.") from error
    except ValueError as error:
        raise RegraspError(f"{location}: {error}. `{command}` prints a valid file.") from error


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`, whose message begins "not valid TOML" and names the line."""
    text = re.sub(r"\r\n?", "\n", text)
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # Text pasted from a web page has spaces that only look like spaces.
            return tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid TOML: {error}") from error
