"""`regrasp split`: named, versioned lists of episodes that do not leak into one another."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of, split_version, workers_for
from regrasp.catalog.parts import NO_SPLIT, holds_nothing_out
from regrasp.gate.gating import compare_pictures
from regrasp.gate.saved import update_verdicts
from regrasp.ingestion.inputs import cite_file
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_with
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of
from regrasp.splits.assignment import SplitRule
from regrasp.splits.imported import read_parts
from regrasp.splits.inferred import with_inferred
from regrasp.splits.leaks import leak_report
from regrasp.splits.versions import Split, by_value, next_version
from regrasp.store.annotations import default_author
from regrasp.store.details import Details, ListedSplit
from regrasp.store.errors import StoreError
from regrasp.store.parts import source_parts
from regrasp.store.records import read_left_out, read_record, read_summaries, write_record
from regrasp.store.store import Change, Store, refuse_bad_name
from regrasp.workflows.infer import infer_context

MOST_CHECKED_UNASKED = 2000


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
    if random:
        refuse_with("--random", {"--missing": missing})
    keys, opened = _listed(by), Store.open(store)
    old = read_summaries(opened.snapshot(), "split").get(name)
    if old and old.details.get("method") not in ("groups", "random"):
        raise StoreError(f"split {name} was imported, so new episodes cannot be added to it. Choose another name.")
    if random == bool(keys) and (random or not old):
        raise RegraspError("Give either the keys to hold out, as in --by session,scene, or --random.")
    rule = SplitRule.of(old.details) if old else SplitRule()
    rule = rule.changed(test=test, val=val, balance=balance, missing=missing, seed=seed)
    rule = rule.changed(ignore_source_parts=ignore_source_parts)
    where = old.details["where"] if old and where is None else where
    if any(key.lower().startswith("inferred_") for key in keys or rule.by):
        infer_context(store=opened.location, progress=progress)
    update_verdicts(store, progress=progress)
    compare_pictures(opened, progress)
    start = opened.snapshot()
    known = {start.commit: EpisodeTable.read(start)}
    if 0 < (unchecked := int((~known[start.commit].knows("gate_verdict")).sum())) <= MOST_CHECKED_UNASKED:
        # It finds videos that episodes share.
        update_verdicts(store, workers_for(unchecked, None), progress, when="needed")

    def prepare(change: Change) -> Split:
        everything = known.get(change.base.commit) or EpisodeTable.read(change.base)
        wanted = [everything.key(key) for key in keys]
        if old and (wanted or random) and set(wanted) != set(old.details["by"]):
            was = f"by {','.join(old.details['by'])}" if old.details["by"] else "random"
            raise StoreError(f"split {name} is {was}, and its versions keep their assignments. Choose another name.")
        spelled = replace(rule, by=rule.by if old else wanted, balance=rule.balance and everything.key(rule.balance))
        return next_version(change, name, everything, spelled, where, progress)

    return opened.apply("split", prepare)


def import_split(name: str, path: FilePath, *, dataset: str | None = None, store: StorePath = None) -> Split:
    """Save a split that was made elsewhere: a sheet with `episode` and `part`, or JSON with a list for each part.

    Args:
        dataset: The dataset whose episode numbers the file has, where the store holds several.
    """
    _refuse_reserved(name)
    opened = Store.open(store)

    def prepare(change: Change) -> None:
        if (old := read_summaries(change.base, "split").get(name)) and old.details.get("method") != "imported":
            raise StoreError(
                f"split {name} was made here, and its versions keep their assignments. Choose another name."
            )
        parts = read_parts(change.base, os.fspath(path), dataset)
        details: Details = {"method": "imported", "by": [], "input": cite_file(path), "author": default_author()}
        write_record(change, "split", name, parts, details=details)

    opened.commit("split", prepare)
    split = get_split(name, store=store)
    moved = len(source_parts(opened.snapshot()).keys() & split.parts[TRAIN])
    warning = f"As the file says, train has {count_of(moved, 'episode')} that their own source holds out."
    return replace(split, warnings=[warning] if moved else [])


def get_split(reference: str, *, store: StorePath = None) -> Split:
    """`NAME`, or `NAME@VERSION`."""
    snapshot = snapshot_of(store)
    record = read_record(snapshot, "split", *split_version(reference))
    return Split(record.name, record.version, record.parts, by_value(read_left_out(snapshot, record)), record.details)


def list_splits(*, store: StorePath = None) -> list[ListedSplit]:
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
    table, hint = with_inferred(snapshot, EpisodeTable.read(snapshot), None, progress)
    keys = [table.key(key) for key in _listed(by)]
    report = leak_report(record, table, keys, find_twins(snapshot, progress, workers=None))
    return asdict(replace(report, warnings=[*report.warnings, *filter(None, [hint])]))


def _refuse_reserved(name: str) -> None:
    refuse_bad_name(name)
    if holds_nothing_out(name):
        raise StoreError(
            f"--split {NO_SPLIT} means that nothing is held out, so no split has that name. Choose another."
        )


def _listed(keys: str | Iterable[str]) -> list[str]:
    listed = [keys] if isinstance(keys, str) else keys
    return list(dict.fromkeys(key.strip() for text in listed for key in text.split(",") if key.strip()))
