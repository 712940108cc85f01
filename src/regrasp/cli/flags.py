"""Groups of options, which a command takes as one parameter and hands to its verb as `**keywords`.

A group is a `TypedDict` whose keys are the verb's keywords, so mypy checks each against the verb.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any, NamedTuple, get_args, get_origin, is_typeddict

import typer

from regrasp.cli.help import GroupHelp
from regrasp.model.errors import RegraspError


class Default(NamedTuple):
    """A grouped option's default. Without one it is `None`, `False` or empty if its type allows, else required."""

    value: object


class CommandGroup(typer.Typer):
    """Its help is plain, since Rich would double the time. `startup.trimmed` expands the command that is run."""

    def __init__(self, summary: str, cls: type[GroupHelp] = GroupHelp, **settings: Any) -> None:
        super().__init__(help=summary, cls=cls, no_args_is_help=True, rich_markup_mode=None, **settings)


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of each group in place of the group, and gather their values again for `command`."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for parameter in inspect.signature(command).parameters.values():
        if is_typeddict(parameter.annotation):
            hints = groups[parameter.name] = parameter.annotation.__annotations__
            parameters += [_parameter(name, hint) for name, hint in hints.items()]
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def expanded(**given: Any) -> None:
        gathered = {
            group: {name: _value(given.pop(name), hint) for name, hint in hints.items()}
            for group, hints in groups.items()
        }
        command(**given, **gathered)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _parameter(name: str, hint: Any) -> inspect.Parameter:
    kind, option, *defaults = get_args(hint)
    if get_origin(kind) in (list, dict):  # A dict is a repeated KEY=VALUE.
        kind = list[str] | None
    implied = False if kind is bool else None if type(None) in get_args(kind) else inspect.Parameter.empty
    default = defaults[0].value if defaults else implied
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _value(given: Any, hint: Any) -> Any:
    container = get_origin(get_args(hint)[0])
    if container is dict:
        return pairs(given)
    return list(given or ()) if container is list else given


def pairs(assignments: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for assignment in assignments or ():
        key, marked, value = assignment.partition("=")
        if not marked or not key.strip():
            raise RegraspError(
                f"{assignment!r} is not KEY=VALUE. Write it as in site=lab-2, in quotes if it has spaces."
            )
        if found.setdefault(key.strip(), value) != value:
            raise RegraspError(f"{key} is given twice. Give it once; a list of objects is objects=mug_014,plate_002.")
    return found


def numbers(option: str, assignments: Iterable[str] | None) -> dict[str, float]:
    found = {}
    for key, text in pairs(assignments).items():
        try:
            found[key] = float(text)
        except ValueError as error:
            raise RegraspError(f"{option} {key}={text}: write a number, as in {key}=0.5.") from error
    return found
