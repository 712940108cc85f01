"""Options that do nothing without another, or beside another. Ignoring one would leave the user believing in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from typer.core import TyperCommand

from regrasp.model.errors import RegraspError


@dataclass(frozen=True)
class Combination:
    """In `commands`, each of `options` needs one of `needs`, and does nothing beside one of `idle_with`."""

    commands: tuple[str, ...]
    options: tuple[str, ...]
    needs: tuple[str, ...] = ()
    idle_with: tuple[str, ...] = ()


_DRIVING = ("policy record", "policy eval", "policy finetune", "loop run")
_LISTING = ("ls", "sql", "trace", "label show", "split show", "rig draft")
COMBINATIONS = (
    Combination(_LISTING, ("--overwrite",), needs=("--output",)),
    Combination(("audit",), ("--overwrite",), needs=("--output", "--report")),
    Combination(("release create",), ("--lead-up",), needs=("--clips recoveries", "--frame-weights")),
    Combination(("split create",), ("--missing",), idle_with=("--random",)),
    Combination(("archive",), ("--include-released",), idle_with=("--restore",)),
    Combination(("advantage",), ("--camera", "--frame-encoder", "--per-second"), idle_with=("--no-video",)),
    Combination(("reward train",), ("--wordings",), idle_with=("--no-reword",)),
    Combination(("reward eval",), ("--part",), needs=("--release",)),
    Combination(_DRIVING, ("--camera-every",), needs=("--camera",)),
    Combination(("policy record",), ("--load", "--name", "--device"), needs=("--policy",)),
    Combination(("policy eval",), ("--from",), needs=("--run",)),
    Combination(("loop run",), ("--to", "--export-preset"), needs=("--train",)),
    Combination(("loop run",), ("--demonstrations",), idle_with=("--demos",)),
    Combination(("loop run",), ("--preset", "--set", "--input"), idle_with=("--train",)),
)


class CheckedCommand(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        given = {}
        for parameter in self.params:
            if ctx.get_parameter_source(parameter.name).name == "COMMANDLINE":
                value = ctx.params[parameter.name]
                given[(parameter.secondary_opts if value is False else parameter.opts)[0]] = value
        refuse_idle_options(ctx.command_path.partition(" ")[2], given)
        return super().invoke(ctx)


def refuse_idle_options(command: str, given: Mapping[str, object]) -> None:
    typed = {*given, *(f"{option} {value}" for option, value in given.items())}
    for rule in (rule for rule in COMBINATIONS if command in rule.commands):
        for option in typed.intersection(rule.options):
            if rule.needs and typed.isdisjoint(rule.needs):
                raise RegraspError(
                    f"{option} does nothing without {' or '.join(rule.needs)}. Add that, or leave it out."
                )
            if others := typed.intersection(rule.idle_with):
                raise RegraspError(f"{option} does nothing with {min(others)}. Leave one of them out.")
