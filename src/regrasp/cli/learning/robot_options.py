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

EnvOption = Annotated[str, typer.Option("--env", metavar="ENV", help="A Gymnasium ID, or MODULE:NAME that makes one.")]
SupervisorOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes, from the environment, who takes over.")
]
LoadOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes a policy from an outside trainer's checkpoint.")
]
SettingsOption = Annotated[
    dict[str, str], typer.Option("--set", metavar="KEY=VALUE", help="Such as steps=10000 or chunk=16. Repeatable.")
]
InputsOption = Annotated[
    list[str], typer.Option("--input", metavar="STREAM", help="Repeatable. By default all state and cameras.")
]


class RobotFlags(TypedDict):
    env_args: Annotated[
        dict[str, str], typer.Option("--env-arg", metavar="KEY=VALUE", help="For making it; JSON or text. Repeatable.")
    ]
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The task. By default the environment's, else its name.")
    ]
    fps: Annotated[float | None, typer.Option(metavar="N", help="Steps a second, if the environment does not say.")]
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Cut an attempt off after so many steps.")]
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Record env.render() as this camera.")]
    camera_every: Annotated[int, typer.Option(metavar="STEPS", help="How often that camera is drawn."), Default(1)]
    success: Annotated[
        str, typer.Option(metavar="RULE", help="info, or terminated if ending is succeeding."), Default("info")
    ]
    real: Annotated[bool, typer.Option("--real", help="It is hardware: take times from the clock.")]


@contextmanager
def driving(env: str, flags: RobotFlags, *, as_lines: bool = False) -> Iterator[tuple["Robot", Progress]]:
    """What the user's code prints goes to standard error, because standard output is for results."""
    from regrasp.capture.robot import Robot

    keywords: dict[str, Any] = {**flags}
    arguments = {key: _typed(text) for key, text in keywords.pop("env_args").items()}
    with (
        redirect_stdout(sys.stderr),
        Robot(env, arguments, **keywords) as robot,
        show_progress(as_lines=as_lines) as progress,
    ):
        yield robot, progress


def _typed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text
