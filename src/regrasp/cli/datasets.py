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

_READING = ("ls", "show", "sql", "interventions", "license report")
_REWARDS = ("reward train", "reward eval", "reward label")
_WRITING = ("annotate", "search", "infer", "split create", "release create", "advantage", "label add", *_REWARDS)
_HELP = "A dataset or a store. By default, the store."
_HELP_IF_WRITING = "A dataset, which is linked into the store, or a store. By default, the store."


def with_source(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """`command` has its groups of options expanded. It is then given a store, narrowed to the dataset's episodes."""
    if name not in (*_READING, *_WRITING):
        return command

    @wraps(command)
    def run(dataset: str | None = None, **given: Any) -> None:
        if name == "label add" and given["values"][1:]:  # Beside a list, the parser cannot tell it apart.
            if "=" not in given["values"][-1]:
                *given["values"], dataset = given["values"]
            elif "=" not in given["values"][0] and _is_place(given["values"][0]):
                dataset, *given["values"] = given["values"]
        if name == "search" and dataset is None and _is_place(given["sentence"]):
            given["sentence"], dataset = "", given["sentence"]
        with ExitStack() as stack:
            if dataset is not None:
                given = _on_dataset(name, dataset, given, stack)
                STORE_IN_USE.set(given["store"])
            command(**given)

    if name != "label add":
        argument = typer.Argument(metavar="SOURCE", help=_HELP if name in _READING else _HELP_IF_WRITING)
        hint = Annotated[str | None, argument]
        own = inspect.Parameter("dataset", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), own])  # type: ignore[attr-defined]
        run.__annotations__ = {**command.__annotations__, "dataset": hint}
    return run


def _is_place(text: str) -> bool:
    return "://" in text or os.path.exists(text)  # noqa: PTH110


def _on_dataset(name: str, source: str, given: dict[str, Any], stack: ExitStack) -> dict[str, Any]:
    from regrasp.catalog.lookup import is_store
    from regrasp.catalog.purposes import both
    from regrasp.workflows.linking import linked_to_read, linked_to_write

    if is_store(source):
        if given["store"] is not None:
            raise RegraspError(f"{source}: is a store already. Give either it or --store.")
        return given | {"store": source}
    if given.get("at") is not None:
        raise RegraspError(f"{source}: is no store, so it has no history. Leave out --at.")
    if name == "label add" and not given["episodes"] and given["where"] is None:
        raise RegraspError("no episode was named. Give -e EPISODE, or --where true for all.")
    with show_progress() as progress:
        place = source, given["store"], given.get("workers"), progress
        if name in _WRITING:
            linked = linked_to_write(*place)
        else:
            linked = stack.enter_context(linked_to_read(*place, can_narrow=name != "sql"))
    if linked.note:
        print(printable(linked.note), file=sys.stderr)
    if linked.where is not None:
        narrowing: dict[str, Callable[[Any], Any]] = {
            "where": lambda where: both(where, str(linked.where)),
            "episode": lambda one: f"{source}:{one}" if one.isdecimal() else one,
            "episodes": lambda names: [narrowing["episode"](one) for one in episode_names(names)],
        }
        given = given | {key: narrow(given[key]) for key, narrow in narrowing.items() if key in given}
    return given | {"store": linked.store}
