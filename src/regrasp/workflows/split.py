"""`regrasp split`: named, versioned lists of episodes that do not leak into one another."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of, split_version, workers_for
from regrasp.catalog.parts import NO_SPLIT, holds_nothing_out
from regrasp.files.single import read_file
from regrasp.formats.sheets.reader import MAX_BYTES, decode_text
from regrasp.gate.gating import compare_pictures
from regrasp.gate.saved import update_verdicts
from regrasp.ingestion.inputs import cite_file
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of
from regrasp.splits.assignment import (
    TEST,
    TRAIN,
    VAL,
    Rule,
    find_leaks,
    leak_keys,
    leak_messages,
    make_split,
    simulated_warnings,
)
from regrasp.store.annotations import default_author
from regrasp.store.context import as_text, read_schema
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, resolve_names, source_numbers
from regrasp.store.parts import source_parts
from regrasp.store.records import Record, read_left_out, read_record, read_summaries, write_record
from regrasp.store.store import Change, Snapshot, Store, refuse_bad_name
from regrasp.store.views import find_ids
from regrasp.store.vocabulary import read_vocabulary, spelling
from regrasp.workflows.infer import infer_context, with_inferred

MOST_CHECKED_UNASKED = 2000
RANDOM_WARNING = (
    "A random split puts the same sessions and scenes on both sides, so its test score says little about a new place. "
    "Hold out whole groups with --by."
)
_PART_NAMES = {"training": TRAIN, "validation": VAL, "valid": VAL, "dev": VAL, "testing": TEST}


@dataclass(frozen=True)
class Split:
    """Attributes:
    parts: Episode IDs by part.
    left_out: Episode IDs by the reason why they are in no part.
    details: How it was made: its `method`, and for our own the keys it is `by`, its fractions and its seed.
    """

    name: str
    version: int
    parts: Mapping[str, list[str]]
    left_out: Mapping[str, list[str]]
    details: Mapping[str, Any]
    warnings: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {**self.details, **{key: value for key, value in vars(self).items() if key != "details"}}


def create_split(
    name: str,
    by: str | Iterable[str] = (),
    *,
    test: float | None = None,
    val: float | None = None,
    balance: str | None = None,
    random: bool = False,
    missing: str | None = None,
    where: str | None = None,
    seed: int | None = None,
    ignore_source_parts: bool | None = None,
    store: StorePath = None,
    progress: Progress = no_progress,
) -> Split:
    """Hold out whole groups. Called again it makes the next version, in which no episode changes sides.

    What is not given is as in the last version.

    Args:
        by: Context keys. `inferred_scene` and `inferred_session` are inferred first if need be.
        test, val: Fractions of the episodes that are kept.
        balance: A key, such as `task`, each of whose values should be split in those fractions.
        random: Split by no key. Near duplicates still stay together.
        missing: Whether episodes that lack a key are left `out` or go into `train`.
        ignore_source_parts: Let episodes that their own source holds out go into `train`.
    """
    _refuse_reserved(name)
    keys, opened = _listed(by), Store.open(store)
    old = read_summaries(opened.snapshot(), "split").get(name)
    if old and old.details.get("method") not in ("groups", "random"):
        raise StoreError(f"split {name} was imported, so it has no rule to grow by. Choose another name.")
    if random == bool(keys) and (random or not old):
        raise RegraspError("Give either the keys to hold out, as in --by session,scene, or --random.")
    settings = {key.name: old.details[key.name] for key in fields(Rule) if key.name in old.details} if old else {}
    given = {"test": test, "val": val, "balance": balance, "missing": missing, "seed": seed}
    given["ignore_source_parts"] = ignore_source_parts
    settings |= {key: value for key, value in given.items() if value is not None}
    Rule(**settings)
    where = old.details["where"] if old and where is None else where
    if any(key.lower().startswith("inferred_") for key in keys or settings.get("by", ())):
        infer_context(store=opened.location, progress=progress)
    update_verdicts(store, progress=progress)
    compare_pictures(opened, progress)
    start = opened.snapshot()
    known = {start.commit: EpisodeTable.read(start)}
    if 0 < (unchecked := int((~known[start.commit].knows("gate_verdict")).sum())) <= MOST_CHECKED_UNASKED:
        # It finds videos that episodes share.
        update_verdicts(store, workers_for(unchecked, None), progress, when="needed")
    made: list[Split] = []

    def prepare(change: Change) -> None:
        everything = known.get(change.base.commit) or EpisodeTable.read(change.base)
        wanted = [everything.key(key) for key in keys]
        if old and (wanted or random) and set(wanted) != set(old.details["by"]):
            was = f"by {','.join(old.details['by'])}" if old.details["by"] else "random"
            raise StoreError(f"split {name} is {was}, and its versions keep their assignments. Choose another name.")
        balanced = settings.get("balance") and everything.key(settings["balance"])
        rule = Rule(**{"by": wanted, **settings, "balance": balanced})
        made.append(_next_version(change, name, everything, rule, where, progress))

    opened.commit("split", prepare)
    return made[-1]


def import_split(name: str, path: FilePath, *, store: StorePath = None) -> Split:
    """Save a split that was made elsewhere: a sheet with `episode` and `part`, or JSON with a list for each part."""
    _refuse_reserved(name)
    opened = Store.open(store)

    def prepare(change: Change) -> None:
        if (old := read_summaries(change.base, "split").get(name)) and old.details.get("method") != "imported":
            raise StoreError(
                f"split {name} was made here, and its versions keep their assignments. Choose another name."
            )
        named, lineage = _read_parts(change.base, os.fspath(path)), Lineage(change.base)
        ids, part_of = resolve_names(change.base, (episode for episode, _ in named)), dict[str, str]()
        for episode, part in named:
            if (other := part_of.setdefault(lineage.current(ids[episode]), part)) != part:
                raise RegraspError(f"{path}: episode {episode} is in both {other} and {part}. Keep it in one.")
        parts = _by_value(part_of)
        if TRAIN not in parts or len(parts) < 2:
            raise RegraspError(f"{path}: its parts are {some_of(parts) or 'none'}. It needs train and another part.")
        for part in parts:
            refuse_bad_name(part)
        details = {"method": "imported", "by": [], "input": cite_file(path), "author": default_author()}
        write_record(change, "split", name, {TRAIN: parts[TRAIN], **parts}, details=details)

    opened.commit("split", prepare)
    split = get_split(name, store=store)
    moved = len(source_parts(opened.snapshot()).keys() & split.parts[TRAIN])
    warning = f"As the file says, train has {count_of(moved, 'episode')} that their own source holds out."
    return replace(split, warnings=[warning] if moved else [])


def get_split(reference: str, *, store: StorePath = None) -> Split:
    """`NAME`, or `NAME@VERSION`."""
    snapshot = snapshot_of(store)
    record = read_record(snapshot, "split", *split_version(reference))
    return Split(record.name, record.version, record.parts, _by_value(read_left_out(snapshot, record)), record.details)


def list_splits(*, store: StorePath = None) -> list[dict[str, Any]]:
    records = read_summaries(snapshot_of(store), "split").values()
    return [{"name": record.name, "version": record.version, **record.details} for record in records]


def audit_split(
    reference: str, by: str | Iterable[str] = (), *, store: StorePath = None, progress: Progress = no_progress
) -> dict[str, Any]:
    """Every usual key is reported. Those that must not leak are `by`, else the split's own, else session and scene."""
    opened = Store.open(store)
    record = read_record(opened.snapshot(), "split", *split_version(reference))
    compare_pictures(opened, progress)
    snapshot = opened.snapshot()
    facts, hint = with_inferred(snapshot, EpisodeTable.read(snapshot), None, progress)
    report = leak_report(record, facts, [facts.key(key) for key in _listed(by)], find_twins(snapshot, progress))
    return {**report, "warnings": [*report["warnings"], *filter(None, [hint])]}


def leak_report(record: Record, facts: EpisodeTable, keys: Sequence[str], twins: list[list[str]]) -> dict[str, Any]:
    keys = keys or record.details.get("by") or [facts.best_key(key) for key in ("session", "scene")]
    parts = {TRAIN: np.zeros(len(facts), bool)} | {part: facts.mask_of(ids) for part, ids in record.parts.items()}
    leaks = find_leaks(facts, parts, leak_keys(facts, keys), twins)
    members = np.any(list(parts.values()), axis=0)
    doubts = [
        f"{count_of(lacking, 'episode')} have no {key}, so whether they leak by it is not known."
        for key in keys
        if (lacking := int((members & ~facts.knows(key)).sum()))
    ]
    return {
        "name": record.name,
        "version": record.version,
        "by": list(keys),
        "not_known": [key for key in keys if not (members & facts.knows(key)).any()],
        "parts": leaks,
        "leaks": list(leak_messages(leaks, keys)),
        "warnings": [*_warnings(facts, parts, record.details.get("method") == "random"), *doubts],
    }


def _next_version(
    change: Change, name: str, everything: EpisodeTable, rule: Rule, where: str | None, progress: Progress
) -> Split:
    base = change.base
    history = [read_record(base, "split", name, row["version"]) for row in base.versions("split", name)]
    sides = {episode: part for record in history for part, ids in record.parts.items() for episode in ids}
    if where is not None and not where.strip():
        raise StoreError("--where is empty. Give a condition, or `true` for every episode.")
    facts = everything.take(everything.mask_of([*find_ids(base, where), *sides])) if where else everything
    if not len(facts):
        raise StoreError(f"{base.location}: no episode matches. See `regrasp ls`.")
    if history and history[-1].details["val"] and not rule.val:
        raise StoreError(f"split {name} has a part {VAL}, which its versions keep. Leave out --val 0.")
    own = {} if rule.ignore_source_parts else source_parts(base)
    own = {one: VAL if own[one].startswith(("val", "dev")) else TEST for one in facts.ids if one in own}
    sides |= {episode: part for episode, part in own.items() if sides.get(episode, TRAIN) == TRAIN}
    earlier = {part: facts.mask_of(ids) for part, ids in _by_value(sides).items()}
    kept = f"Kept out of train, as their own source holds them out: {count_of(len(own), 'episode')}."
    kept += " --ignore-source-parts splits them like any others."
    try:
        masks, out = make_split(facts, rule, find_twins(base, progress), earlier)
    except RegraspError as error:
        raise RegraspError(f"{error} {kept}" if own else str(error)) from error
    parts, left_out = ({key: facts.ids_at(mask) for key, mask in found.items()} for found in (masks, out))
    details = {"method": "groups" if rule.by else "random", **asdict(rule), "by": list(rule.by), "where": where}
    details |= {"episodes": {part: len(ids) for part, ids in parts.items()}}
    warnings = [*_warnings(facts, masks, not rule.by), *_misses(facts, masks, rule), *[kept] * bool(own)]
    if last := history[-1] if history else None:
        is_same = all(set(ids) == set(last.parts.get(part, ())) for part, ids in parts.items())
        if is_same and details.items() <= {**asdict(Rule()), **last.details}.items():
            return Split(name, last.version, parts, left_out, last.details, warnings)
    details["author"] = default_author()
    version = write_record(change, "split", name, parts, details=details, left_out=left_out)
    return Split(name, version, parts, left_out, details, warnings)


def _refuse_reserved(name: str) -> None:
    refuse_bad_name(name)
    if holds_nothing_out(name):
        raise StoreError(
            f"--split {NO_SPLIT} means that nothing is held out, so no split has that name. Choose another."
        )


def _warnings(facts: EpisodeTable, parts: Mapping[str, Mask], is_random: bool) -> Iterator[str]:
    if is_random:
        yield RANDOM_WARNING
    if unchecked := int((np.any(list(parts.values()), axis=0) & ~facts.knows("gate_verdict")).sum()):
        yield (
            f"{count_of(unchecked, 'episode')} have not been checked, so it is not known whether one has the video "
            "of another. `regrasp check` finds those, and a release leaves out any that straddle the split."
        )
    yield from simulated_warnings(facts, parts)


def _misses(facts: EpisodeTable, parts: Mapping[str, Mask], rule: Rule) -> Iterator[str]:
    kept = sum(int(members.sum()) for members in parts.values())
    for part, wanted in ((TEST, rule.test), (VAL, rule.val)):
        if wanted and abs((share := parts[part].sum() / kept) - wanted) > wanted / 4:
            yield f"{part} has {share:.0%} of the episodes kept, not {wanted:.0%}, because groups stay whole."
    for key in rule.by:
        if key.startswith("inferred_"):
            yield f"{key} is inferred, not recorded. `regrasp audit --report FILE` shows the scenes."
        if np.count_nonzero(facts.groups(key).counts(parts[TEST])) == 1:
            yield f"test holds a single {key}, so its score is one sample of how the policy does with a new one."
        if rule.missing == "train" and (lacking := int((parts[TRAIN] & ~facts.knows(key)).sum())):
            yield f"{count_of(lacking, 'episode')} of train have no {key}, and could share theirs with test."
    if rule.balance:
        values = facts.groups(rule.balance)
        for part in (TRAIN, TEST):
            if absent := np.flatnonzero((values.counts(parts[part]) == 0) & (values.counts() > 0)).tolist():
                yield f"{part} has no episode whose {rule.balance} is {some_of(values.names[code] for code in absent)}."


def _listed(keys: str | Iterable[str]) -> list[str]:
    listed = [keys] if isinstance(keys, str) else keys
    return list(dict.fromkeys(key.strip() for text in listed for key in text.split(",") if key.strip()))


def _by_value(values: Mapping[str, str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for episode, value in values.items():
        grouped[value].append(episode)
    return dict(grouped)


def _read_parts(snapshot: Snapshot, path: str) -> list[tuple[str, str]]:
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
    else:
        named = []
        (sheet := EpisodeSheet.read(path)).refuse_if_one_off(lambda dataset: source_numbers(snapshot, dataset))
        for row in sheet.rows(read_schema(snapshot), read_vocabulary(snapshot)):
            if (part := row.values.get("part", row.values.get("split"))) is None:
                raise RegraspError(f"{row.where}: has no part. The sheet needs the columns episode and part.")
            named.append((row.episode, as_text(part)))
    return [(episode, _PART_NAMES.get(spelling(part), spelling(part))) for episode, part in named]
