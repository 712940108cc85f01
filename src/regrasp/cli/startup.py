"""Typer builds every option of every command on each run. This spares it those of the commands that are not run."""

from collections.abc import Container
from copy import copy

import typer
from typer.main import get_command_name

from regrasp.cli.combinations import CheckedCommand
from regrasp.cli.flags import expand_groups


def trimmed(app: typer.Typer, arguments: Container[str]) -> typer.Typer:
    """A copy in which the commands that `arguments` do not name have only their name and their help.

    The others have their groups of options expanded, and refuse options that would do nothing.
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
                command.callback = expand_groups(command.callback)
    for group in slim.registered_groups:
        if group.typer_instance is not None:
            group.typer_instance = trimmed(group.typer_instance, arguments)
    return slim
