"""Typer builds every option of every command on each run. This spares it those of the commands that are not run."""

import os
import sys
from collections.abc import Container
from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand
from typer.main import get_command, get_command_name

from regrasp.cli.combinations import CheckedCommand
from regrasp.cli.datasets import with_source
from regrasp.cli.flags import expand_groups


def typed_words() -> list[str]:
    """A shell that asks for completions passes the line in the environment: bash in one variable, others in another."""
    if "_REGRASP_COMPLETE" in os.environ:
        return f"{os.environ.get('COMP_WORDS', '')} {os.environ.get('_TYPER_COMPLETE_ARGS', '')}".split()
    return sys.argv[1:]


def trimmed(app: typer.Typer, arguments: Container[str], *groups: str) -> typer.Typer:
    """A copy in which the commands that `arguments` do not name have only their name and their help.

    The others have their groups of options expanded, take a dataset if they can, and refuse idle options.
    """
    slim = copy(app)
    slim.registered_commands = [copy(command) for command in app.registered_commands]
    slim.registered_groups = [copy(group) for group in app.registered_groups]
    for command in slim.registered_commands:
        if command.callback is not None:
            command.name = command.name or get_command_name(command.callback.__name__)
            command.cls = CheckedCommand
            if command.name not in arguments:
                command.help, command.callback = command.help or command.callback.__doc__, lambda: None
            else:
                command.callback = with_source(" ".join([*groups, command.name]), expand_groups(command.callback))
    for group in slim.registered_groups:
        if group.typer_instance is not None:
            group.typer_instance = trimmed(
                group.typer_instance, arguments, *groups, str(group.typer_instance.info.name)
            )
    return slim


def every_command(app: typer.Typer) -> dict[str, TyperCommand]:
    """Each command with all its options, by the words that run it."""
    names = {word for name in _commands(get_command(trimmed(app, ()))) for word in name.split()}
    return _commands(get_command(trimmed(app, names)))


def _commands(command: Any, *words: str) -> dict[str, TyperCommand]:
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    return {path: one for name, own in command.commands.items() for path, one in _commands(own, *words, name).items()}
