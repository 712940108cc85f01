"""Why files that look like recordings were not read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from regrasp.formats.loose import csv_columns
from regrasp.formats.loose.tables import TABLE_FORMATS, read_table, suffix_of
from regrasp.formats.roles import is_signal
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.wording import some_of

_PACKED = re.compile(r"\.(gz|tgz|bz2|xz|zst|zip|tar|7z|rar)$", re.I)
_MOST_ASKED = 20


def causes_in(files: Mapping[str, File]) -> Iterator[tuple[str, str]]:
    """For the files of a folder that holds no recording: kinds of cause, each with a line about one file."""
    alike: dict[str, list[str]] = {}
    for name in files:
        alike.setdefault(re.sub("[0-9]+", "0", name), []).append(name)
    for names in sorted(alike.values(), key=len, reverse=True)[:_MOST_ASKED]:
        file, suffix = files[names[0]], suffix_of(names[0])
        with suppress(DamagedFileError):
            if TABLE_FORMATS.get(suffix) == "CSV":
                yield from _of_csv(file, suffix)
            elif suffix == ".json" and names[1:] and any(map(is_signal, read_table(file, suffix))):
                remedy = "Save an episode's steps in order in one file such as episode_0.jsonl, with a line for each."
                yield "steps", f"{file.location}: seems to hold a single step, as do the files beside it. {remedy}"
            elif _PACKED.search(suffix):
                yield "packed", f"{file.location}: is compressed or an archive. Unpack it first."


def _of_csv(file: File, suffix: str) -> Iterator[tuple[str, str]]:
    lines, example = csv_columns.first_lines(file, suffix), "timestamp,state_0,state_1,action_0,action_1"
    if lines and csv_columns.is_numbers(lines[0]):
        remedy = f"Add a first line such as {example}, or save states.csv and actions.csv in a folder for each episode."
        yield "header", f"{file.location}: has no header, so nothing says what its columns are. {remedy}"
    elif lines[1:] and csv_columns.is_numbers(lines[1]):
        cause = f"none of its headings ({some_of(csv_columns.cells_of(lines[0]))}) names a state or an action"
        yield "headings", f"{file.location}: {cause}. Rename them, as in {example}."
