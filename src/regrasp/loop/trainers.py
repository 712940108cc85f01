"""Calling a trainer that is not ours."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from regrasp.capture.plugs import user_code
from regrasp.model.errors import RegraspError
from regrasp.model.wording import shell_command, suggestion

Trainer = str | Callable[..., object]
"""A command with `{dataset}`, `{output}` and so on in it, or a function that takes `FIELDS` by name."""


@dataclass(frozen=True)
class TrainerCall:
    """What a trainer is given: as `{dataset}` and so on in a command, or by name if it is a Python function.

    Attributes:
        dataset: The export.
        output: Where it must leave its checkpoint, a file or a folder. What a failed try left stays there, and is not
            taken for a checkpoint.
        previous: The last round's checkpoint, or empty.
        release, store: For a trainer that uses the loader.
        round, seed: Numbers.
    """

    dataset: str
    output: str
    previous: str
    release: str
    store: str
    round: int
    seed: int


FIELDS = tuple(field.name for field in fields(TrainerCall))
_WITHOUT_LANGUAGE = re.compile(r"--policy\.type[= ](act|diffusion|vqbet|tdmpc)(?!\S)")
_FIELD = re.compile(r"\{(\w+)\}")


def refuse_unusable(trainer: Trainer | None) -> None:
    if not isinstance(trainer, str):
        return
    words = _words(trainer)
    for name in (name for name in _FIELD.findall(trainer) if name not in FIELDS):
        raise RegraspError(f"--train: {{{name}}} is not known. {suggestion(name, FIELDS)}")
    if "{output}" not in trainer:
        raise RegraspError("--train: has no {output}, the place where the command must leave its checkpoint. Add it.")
    if not shutil.which(words[0]):
        raise RegraspError(f"--train: there is no program {words[0]}. Give its full path, or activate its environment.")


def policy_without_language(trainer: Trainer | None) -> str | None:
    """The LeRobot policy that a command trains, if it is one that never reads its task."""
    match = _WITHOUT_LANGUAGE.search(" ".join(_words(trainer))) if isinstance(trainer, str) else None
    return match[1] if match else None


def call(trainer: Trainer, given: TrainerCall) -> None:
    """`output` is left as an earlier try left it, so that a trainer can resume."""
    output = Path(given.output)
    output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(trainer, str):
        # With no shell, and filled in word by word, no path can become a command.
        words = [_FIELD.sub(lambda name: str(getattr(given, name[1])), word) for word in _words(trainer)]
        if status := _run(words):
            raise RegraspError(
                f"`{shell_command(words)}` ended with status {status}. The round's data is kept: mend the trainer, "
                f"remove {output} if it cannot resume from that, and run the command again."
            )
    else:
        with user_code("the trainer"):
            trainer(**asdict(given))
    if not is_checkpoint(output):
        raise RegraspError(f"{output}: the trainer left nothing there. Have it write its checkpoint to {{output}}.")


def is_checkpoint(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(one.is_file() for one in path.rglob("*")))


def _words(command: str) -> list[str]:
    try:
        # A backslash is part of a path on Windows.
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise RegraspError(f"--train: {error}. Write the command as in a shell, but without pipes.") from error
    return words or [""]


def _run(words: list[str]) -> int:
    """Its output joins the progress, because standard output is for results."""
    with subprocess.Popen(words, stdout=sys.__stderr__) as process:
        try:
            return process.wait()
        finally:
            process.terminate()
