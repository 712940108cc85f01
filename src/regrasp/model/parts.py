"""Telling from a source's own names which of its episodes it holds out."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping

TRAIN, VAL, TEST = "train", "val", "test"
RELEASE_FILE = "meta/release.json"
"""Where an export says which part of which release it is."""
PART_FILE = "meta/part.json"
"""Where a held-out folder of episode files says which part it is."""

_HELD_OUT = r"test(?:ing)?|val(?:id(?:ation)?)?|eval(?:uation)?|dev|h[eo]ld[_ -]?out"
_WORD = re.compile(rf"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<held>{_HELD_OUT}))(?=(?:set|data)?(?![a-z]))")
_BOUND = r"-?\d{1,15}(?:\.\d+)?%?"
_RANGE = re.compile(
    rf"(?P<start>{_BOUND})?:(?P<stop>{_BOUND})?|(?P<first>\d{{1,15}})(?:(?:-|\.\.)(?P<last>\d{{1,15}}))?"
)


def held_out_word(name: str) -> str | None:
    """`valid` for `20_percent_valid`. A name such as `train_val` is trained on."""
    words = list(_WORD.finditer(name.lower()))
    return part_name(words[0]["held"]) if words and not _is_for_training(name) else None


def part_name(text: str) -> str:
    """As a folder or a release's part can be called."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:100] or "held_out"


def parts_of_splits(splits: Mapping[str, Collection[int]]) -> dict[int, str]:
    """Beside a training split, one of any other name holds out what training lacks. `test` outranks the others."""
    training = [numbers for name, numbers in splits.items() if _is_for_training(name)]
    trained, parts = set[int]().union(*training), dict[int, str]()
    for name in sorted(splits, key=lambda name: (bool(held_out_word(name)), part_name(name) == TEST)):
        if held_out_word(name):
            parts |= dict.fromkeys(splits[name], part_name(name))
        elif training and part_name(name) not in ("all", "full"):
            parts |= dict.fromkeys(set(splits[name]) - trained, part_name(name))
    return parts


def parts_of_ranges(declared: object, numbers: Collection[int]) -> tuple[dict[int, str], list[str]]:
    """From LeRobot's `splits`; also the names of the splits whose episodes cannot be told."""
    if not isinstance(declared, dict) or all(map(_is_for_training, declared)):
        return {}, []
    present = sorted(numbers)
    listed = {name: _listed(text, present) for name, text in declared.items()}
    unclear = [name for name, found in listed.items() if found is None and not _is_for_training(name)]
    splits = {name: found for name, found in listed.items() if found is not None}
    if unclear and any(map(_is_for_training, splits)):  # It can only mean some of those that no other split has.
        splits[unclear[0]] = set(present).difference(*splits.values())
    return parts_of_splits(splits), unclear


def part_of_masks(masks: Collection[str]) -> str | None:
    """From robomimic's filter keys that list an episode. `better_valid` counts unless `train` itself has it."""
    words = {mask: word for mask in masks if (word := held_out_word(mask))}
    whole = [word for mask, word in words.items() if part_name(mask) == word]
    found = whole or ([] if TRAIN in masks else list(words.values()))
    return min(found, key=lambda word: (word != TEST, word), default=None)


def parts_of_folders(paths: Iterable[str]) -> dict[str, str]:
    """`test/` or `pick_val.hdf5` is held out beside `train/` or `pick_train.hdf5`. Alone it is somebody's first try."""
    words = [(path, word) for path in paths for word in _WORD.finditer(path.lower().replace("\\", "/"))]
    trained = {_around(word) for _, word in words if word["train"]}
    return {path: part_name(word["held"]) for path, word in words if word["held"] and _around(word) in trained}


def _around(word: re.Match[str]) -> tuple[str, str]:
    return word.string[: word.start()], word.string[word.end() :].partition("/")[0]


def _is_for_training(name: str) -> bool:
    return any(word["train"] for word in _WORD.finditer(name.lower()))


def _listed(declared: object, present: list[int]) -> set[int] | None:
    """`6:9`, `[6:]`, `80%:`, `0:3,7:9`, `6-8`, or a list of numbers or ranges."""
    found, count = set[int](), present[-1] + 1 if present else 0

    def bound(text: str | None, default: int) -> float:
        if text is None:
            return default
        value = round(float(text[:-1]) * count / 100) if text.endswith("%") else float(text)
        return value + count if value < 0 else value

    text = re.sub(r"^\w+\[|[\[\]()'\"]", "", str("" if declared is None else declared))
    for item in filter(None, re.split(r"[,;+\s]+", re.sub(r"\s*:\s*", ":", text))):
        if (match := _RANGE.fullmatch(item)) is None:
            return None
        if match["first"] and not match["last"]:
            found.add(int(match["first"]))
            continue
        start = bound(match["first"] or match["start"], 0)
        stop = int(match["last"]) + 1 if match["last"] else bound(match["stop"], count)
        found.update(present[bisect_left(present, start) : bisect_left(present, stop)])
    return found.intersection(present)
