"""Lets the commands that work on a store take a dataset's path, as a last argument."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Annotated, Any

import typer

from regrasp.cli.episode_titles import STORE_IN_USE
from regrasp.cli.terminal import printable, show_progress
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError

_READING = ("ls", "show", "sql", "interventions", "license report", "label show")
_AMONG_A_LIST = ("label add", "label remove")
_OWN_ARGUMENT = ("label import", "split import")
_LEARNING = ("advantage", "reward train", "reward eval", "reward label")
_WRITING = ("annotate", "search", "infer", "split create", "release create", *_AMONG_A_LIST, *_OWN_ARGUMENT, *_LEARNING)
_HELP = "A dataset or a store. By default, the store."
_HELP_IF_WRITING = "A dataset, which is linked into the store, or a store. By default, the store."


def with_source(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """`command` has its groups of options expanded. It is then given a store, narrowed to the dataset's episodes."""
    if name not in (*_READING, *_WRITING):
        return command

    @wraps(command)
    def run(dataset: str | None = None, **given: Any) -> None:
        dataset = dataset or _take_dataset(name, given)
        with ExitStack() as stack:
            if dataset is not None:
                _narrow_to(dataset, name, given, stack)
                STORE_IN_USE.set(given["store"])
            command(**given)

    if name not in (*_AMONG_A_LIST, *_OWN_ARGUMENT):
        argument = typer.Argument(metavar="SOURCE", help=_HELP if name in _READING else _HELP_IF_WRITING)
        hint = Annotated[str | None, argument]
        own = inspect.Parameter("dataset", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), own])  # type: ignore[attr-defined]
        run.__annotations__ = {**command.__annotations__, "dataset": hint}
    return run


def _take_dataset(name: str, given: dict[str, Any]) -> str | None:
    """The parser cannot tell a dataset from a list's items, or from an optional argument that was left out."""
    dataset = None
    if name == "label add" and (values := given["values"])[1:]:
        if "=" not in values[-1]:
            *given["values"], dataset = values
        elif "=" not in values[0] and _is_place(values[0]):
            dataset, *given["values"] = values
    elif name == "label remove" and given["keys"] and _has_labels(given["keys"][-1], given["store"]):
        *given["keys"], dataset = given["keys"]
    elif name == "label show" and given["version"] != "labels" and _has_labels(given["version"], given["store"]):
        given["version"], dataset = "labels", given["version"]
    elif name == "search" and _is_place(given["sentence"]):
        given["sentence"], dataset = "", given["sentence"]
    return dataset


def _is_place(text: str) -> bool:
    return "://" in text or os.path.exists(text)  # noqa: PTH110


def _has_labels(text: str, store: str | None) -> bool:
    """A key or a set may be named like some folder that lies about, so a bare word must be one that a store knows."""
    from regrasp.catalog.lookup import is_store
    from regrasp.workflows.linking import stores_with

    return _is_place(text) and ("/" in text or is_store(text) or any(stores_with(text, store)))


def _narrow_to(source: str, name: str, given: dict[str, Any], stack: ExitStack) -> None:
    from regrasp.catalog.lookup import is_store
    from regrasp.catalog.purposes import both
    from regrasp.workflows.linking import linked_to_read, linked_to_write

    if is_store(source):
        if given["store"] is not None:
            raise RegraspError(f"{source}: is a store already. Give either it or --store.")
        given["store"] = source
        return
    if given.get("at") is not None:
        raise RegraspError(f"{source}: is no store, so it has no history. Leave out --at.")
    if name in _AMONG_A_LIST and not given["episodes"] and given["where"] is None:
        raise RegraspError("no episode was named. Give -e EPISODE, or --where true for all.")
    with show_progress() as progress:
        place = source, given["store"], given.get("workers"), progress
        if name in _WRITING:
            linked = linked_to_write(*place)
        else:
            linked = stack.enter_context(linked_to_read(*place, can_narrow=name != "sql"))
    if linked.note:
        print(printable(linked.note), file=sys.stderr)
    given["store"] = linked.store
    if linked.where is None:
        return

    def in_source(episode: str) -> str:
        return f"{source}:{episode}" if episode.isdecimal() else episode

    if name in _OWN_ARGUMENT:
        given["dataset"] = source
    if "where" in given:
        given["where"] = both(given["where"], linked.where)
    if "episode" in given:
        given["episode"] = in_source(given["episode"])
    if "episodes" in given:
        given["episodes"] = [*map(in_source, episode_names(given["episodes"]))]
