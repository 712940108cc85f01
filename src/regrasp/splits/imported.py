"""Reading a split that was made elsewhere."""

import json

from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.files.single import read_file
from regrasp.files.text import decode_text
from regrasp.formats.sheets.reader import MAX_BYTES
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TEST, TRAIN, VAL
from regrasp.model.wording import some_of
from regrasp.splits.versions import by_value
from regrasp.store.context import as_text, read_schema
from regrasp.store.lineage import Lineage, resolve_names, source_numbers
from regrasp.store.store import Snapshot, refuse_bad_name
from regrasp.store.vocabulary import read_vocabulary, spelling

_PART_NAMES = {"training": TRAIN, "validation": VAL, "valid": VAL, "dev": VAL, "testing": TEST}


def read_parts(snapshot: Snapshot, path: str, dataset: str | None = None) -> dict[str, list[str]]:
    """Episode IDs by part, from a sheet or JSON. Its numbers are those of `dataset`, if one is given."""
    named, lineage = _read_names(snapshot, path, dataset), Lineage(snapshot)
    ids, part_of = resolve_names(snapshot, (episode for episode, _ in named)), dict[str, str]()
    for episode, part in named:
        if (other := part_of.setdefault(lineage.current(ids[episode]), part)) != part:
            raise RegraspError(f"{path}: episode {episode} is in both {other} and {part}. Keep it in one.")
    parts = by_value(part_of)
    if TRAIN not in parts or len(parts) < 2:
        raise RegraspError(f"{path}: its parts are {some_of(parts) or 'none'}. It needs train and another part.")
    for part in parts:
        refuse_bad_name(part)
    return {TRAIN: parts[TRAIN], **parts}


def _read_names(snapshot: Snapshot, path: str, dataset: str | None) -> list[tuple[str, str]]:
    """Each episode's name, with its part."""
    if path.lower().endswith(".json"):
        try:
            document = json.loads(decode_text(path, read_file(path, MAX_BYTES)))
            parts = document.get("parts", document)
            if not all(isinstance(names, list) for names in parts.values()):
                raise ValueError
        except (ValueError, AttributeError, RecursionError) as error:
            raise RegraspError(f'{path}: is no JSON such as {{"train": [0, 1], "test": [2]}}. Check it.') from error
        named = [(as_text(episode), part) for part, names in parts.items() for episode in names]
        named = [(f"{dataset}:{one}" if dataset and one.isdecimal() else one, part) for one, part in named]
    else:
        named = []
        (sheet := EpisodeSheet.read(path, dataset)).refuse_if_one_off(lambda own: source_numbers(snapshot, own))
        for row in sheet.rows(read_schema(snapshot), read_vocabulary(snapshot)):
            if (part := row.values.get("part", row.values.get("split"))) is None:
                raise RegraspError(f"{row.where}: has no part. The sheet needs the columns episode and part.")
            named.append((row.episode, as_text(part)))
    return [(episode, _PART_NAMES.get(spelling(part), spelling(part))) for episode, part in named]
