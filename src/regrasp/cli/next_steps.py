"""Printing the one command that comes next."""

from collections.abc import Mapping

from regrasp.cli.output import say
from regrasp.reports.next_step import NextStep


def say_step(step: NextStep) -> None:
    """The command is on one line however long, so that it can be copied."""
    say(*step.notes, f"Next, {step.purpose}:", f"  {step.command}")


def say_next(purpose: str, *arguments: str) -> None:
    say_step(NextStep(purpose, arguments))


def option_words(options: Mapping[str, object]) -> list[str]:
    """The options that were given, for a suggested command to repeat."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    given = ((name, one) for name, values in listed.items() for one in values if one is not None)
    return [word for name, value in given for word in (f"--{name.replace('_', '-')}", str(value))]
