"""What the commands that drive a robot share."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from regrasp.cli.store.options import pairs
from regrasp.cli.terminal import show_progress
from regrasp.model.progress import Progress

if TYPE_CHECKING:
    from regrasp.capture.robot import Robot

EnvOption = Annotated[str, typer.Option("--env", metavar="ENV", help="A Gymnasium ID, or MODULE:NAME that makes one.")]
EnvArgsOption = Annotated[
    list[str] | None, typer.Option("--env-arg", metavar="KEY=VALUE", help="For making it; JSON or text. Repeatable.")
]
InstructionOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="The task. By default the environment's, else its name.")
]
FpsOption = Annotated[float | None, typer.Option(metavar="N", help="Steps a second, if the environment does not say.")]
MaxStepsOption = Annotated[int | None, typer.Option(metavar="N", help="Cut an attempt off after so many steps.")]
CameraOption = Annotated[str | None, typer.Option(metavar="NAME", help="Record env.render() as this camera.")]
CameraEveryOption = Annotated[int, typer.Option(metavar="STEPS", help="How often that camera is drawn.")]
SuccessOption = Annotated[str, typer.Option(metavar="RULE", help="info, or terminated if ending is succeeding.")]
RealFlag = Annotated[bool, typer.Option("--real", help="It is hardware: take times from the clock.")]
SupervisorOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes, from the environment, who takes over.")
]
LoadOption = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="Makes a policy from an outside trainer's checkpoint.")
]
PresetOption = Annotated[str, typer.Option(metavar="NAME", help="cpu, or paper for the published sizes.")]
SettingsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as steps=10000 or chunk=16. Repeatable.")
]
InputsOption = Annotated[
    list[str] | None, typer.Option("--input", metavar="STREAM", help="Repeatable. By default all state and cameras.")
]


@contextmanager
def driving(
    env: str,
    arguments: Iterable[str] | None,
    instruction: str | None,
    fps: float | None,
    max_steps: int | None,
    camera: str | None,
    camera_every: int,
    success: str,
    real: bool,
    *,
    as_lines: bool = False,
) -> Iterator[tuple["Robot", Progress]]:
    """What the user's code prints goes to standard error, because standard output is for results."""
    from regrasp.capture.robot import Robot

    typed = {key: _typed(text) for key, text in pairs(arguments).items()}
    timing: dict[str, Any] = {"fps": fps, "max_steps": max_steps, "camera_every": camera_every, "real": real}
    with (
        redirect_stdout(sys.stderr),
        Robot(env, typed, instruction=instruction, camera=camera, success=success, **timing) as robot,
        show_progress(as_lines=as_lines) as progress,
    ):
        yield robot, progress


def _typed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text
