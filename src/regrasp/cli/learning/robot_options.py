"""What the commands that drive a robot share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from regrasp.cli.flags import Default
from regrasp.cli.terminal import show_progress
from regrasp.model.progress import Progress

if TYPE_CHECKING:
    from regrasp.capture.robot import Robot

SupervisorOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes the supervisor, who takes over, from the environment.")
]
LoadOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes a policy from an outside trainer's checkpoint.")
]
SettingsOption = Annotated[
    dict[str, str], typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as steps=10000. Repeatable.")
]
InputsOption = Annotated[
    list[str],
    typer.Option("--input", metavar="STREAM", help="What the policy sees. Repeatable. By default everything."),
]


class EnvFlags(TypedDict):
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="A Gymnasium ID, or MODULE:NAME that makes one.")]
    env_args: Annotated[
        dict[str, str],
        typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument for making it, as JSON or text. Repeatable."),
    ]


class RobotFlags(TypedDict):
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The task. By default the environment's, else its name.")
    ]
    fps: Annotated[float | None, typer.Option(metavar="N", help="Steps a second, if the environment does not say.")]
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Cut an attempt off after so many steps.")]
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Record env.render() as this camera.")]
    camera_every: Annotated[int, typer.Option(metavar="STEPS", help="How often that camera is drawn."), Default(1)]
    success: Annotated[
        str,
        typer.Option(metavar="RULE", help="Where success is read: info, or terminated if to end is to succeed."),
        Default("info"),
    ]
    real: Annotated[bool, typer.Option("--real", help="It is hardware: take times from the clock.")]


@contextmanager
def driving(made: EnvFlags, flags: RobotFlags, *, as_lines: bool = False) -> Iterator[tuple["Robot", Progress]]:
    """What the user's code prints goes to standard error, because standard output is for results."""
    from regrasp.capture.robot import Robot

    arguments = {key: _typed(text) for key, text in made["env_args"].items()}
    with (
        redirect_stdout(sys.stderr),
        Robot(made["env"], arguments, **flags) as robot,
        show_progress(as_lines=as_lines) as progress,
    ):
        yield robot, progress


def _typed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text
