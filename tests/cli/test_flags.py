from typing import Annotated, TypedDict

import typer
from typer.testing import CliRunner

from regrasp.cli.flags import Default, expand_groups


class Flags(TypedDict):
    to: Annotated[str, typer.Option()]
    where: Annotated[str | None, typer.Option()]
    trim: Annotated[bool, typer.Option("--trim")]
    hold_s: Annotated[float, typer.Option("--hold"), Default(5.0)]
    cameras: Annotated[list[str], typer.Option("--camera")]
    keep: Annotated[list[str] | None, typer.Option()]
    context: Annotated[dict[str, str], typer.Option("--set")]


def received(line):
    app, calls = typer.Typer(), []

    @app.command()
    @expand_groups
    def command(name: str, flags: Flags, seed: int = 0):
        calls.append({"name": name, "seed": seed, **flags})

    CliRunner().invoke(app, line.split())
    return calls


def test_options_that_are_left_out_get_their_types_empty_value_or_their_default():
    empty = {"where": None, "trim": False, "cameras": [], "keep": None, "context": {}}

    assert received("a --to mcap") == [{"name": "a", "seed": 0, "to": "mcap", "hold_s": 5.0, **empty}]
    assert received("a") == []


def test_options_arrive_under_the_verbs_keywords():
    [given] = received("a --to mcap --hold 2 --camera top --camera wrist --set site=lab --trim --seed 3")

    assert (given["hold_s"], given["trim"], given["seed"]) == (2.0, True, 3)
    assert (given["cameras"], given["context"]) == (["top", "wrist"], {"site": "lab"})
