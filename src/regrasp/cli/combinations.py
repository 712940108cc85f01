"""Idle combinations of the options that only the command line has. The verbs refuse those of their own."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from regrasp.cli.episode_titles import STORE_IN_USE
from regrasp.cli.help import CommandHelp, command_name
from regrasp.model.options import refuse_with, refuse_without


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
    Combination(("archive",), ("--include-released",), idle_with=("--restore",)),
    Combination(_DRIVING, ("--camera-every",), needs=("--camera",)),
    Combination(("loop run",), ("--demonstrations",), idle_with=("--demos",)),
)


class CheckedCommand(CommandHelp):
    def invoke(self, ctx: Any) -> Any:
        typed = [one for one in self.params if ctx.get_parameter_source(one.name).name == "COMMANDLINE"]
        _refuse_idle_options(command_name(ctx), {one.opts[0] for one in typed})
        STORE_IN_USE.set(ctx.params.get("store"))
        return super().invoke(ctx)


def _refuse_idle_options(command: str, typed: Set[str]) -> None:
    for rule in (rule for rule in COMBINATIONS if command in rule.commands):
        given = {option: option in typed for option in rule.options}
        if rule.needs and typed.isdisjoint(rule.needs):
            refuse_without(" or ".join(rule.needs), given)
        for other in typed & {*rule.idle_with}:
            refuse_with(other, given)
