"""`regrasp vocab`: the terms that labels may use, the context schema, and the objects' attributes."""

from collections.abc import Callable

from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.ingestion.inputs import read_objects, read_schema_file
from regrasp.store import context
from regrasp.store.context import ContextSchema
from regrasp.store.errors import LabelError
from regrasp.store.store import Change, Store
from regrasp.store.vocabulary import Vocabulary, pin_vocabulary, read_vocabulary, write_vocabulary


def get_vocabulary(version: int | None = None, *, store: StorePath = None) -> Vocabulary:
    return read_vocabulary(snapshot_of(store), version)


def add_term(key: str, term: str, meaning: str, *, new_key: bool = False, store: StorePath = None) -> int:
    """Returns the vocabulary's version. With `new_key`, labels with `key` may use only its terms from now on."""
    key = context.key_name(key)
    if key in (*context.STANDARD_KEYS, *context.FIELDS, "verdict"):
        raise LabelError(f"{key} is no label, so it has no terms. A context schema can limit its values.")
    meaning = context.plain_value("the meaning", meaning) or ""
    return _edit(store, lambda old: old.added(key, term, meaning, new_key=new_key), f"add {key} {term}")


def retire_term(key: str, term: str, maps_to: str | None = None, *, store: StorePath = None) -> int:
    """New labels can no longer use the term. With `maps_to`, queries read old labels as that term."""
    message = f"map {key} {term} to {maps_to}" if maps_to else f"retire {key} {term}"
    return _edit(store, lambda old: old.retired(context.key_name(key), term, maps_to), message)


def get_schema(version: int | None = None, *, store: StorePath = None) -> ContextSchema:
    return context.read_schema(snapshot_of(store), version)


def set_schema(path: FilePath, *, store: StorePath = None) -> ContextSchema:
    schema = read_schema_file(path)
    opened = Store.open(store, create=True)
    opened.commit("vocab", lambda change: context.write_schema(change, schema))
    return context.read_schema(opened.snapshot())


def describe_objects(path: FilePath, *, store: StorePath = None) -> int:
    """Returns the number of objects that are new or changed."""
    instances = read_objects(path)
    entry = Store.open(store, create=True).commit("vocab", lambda change: context.write_instances(change, instances))
    return entry.counts["objects"] if entry else 0


def _edit(store: StorePath, edit: Callable[[Vocabulary], Vocabulary], message: str) -> int:
    def prepare(change: Change) -> None:
        old = pin_vocabulary(change)
        if (new := edit(old)) != old:
            write_vocabulary(change, new, message)

    opened = Store.open(store)
    opened.commit("vocab", prepare)
    return read_vocabulary(opened.snapshot()).version
