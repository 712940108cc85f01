"""The user's own code: finding it by import path, and saying where it failed."""

import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

from regrasp.model.errors import RegraspError


def find(option: str, path: str) -> Any:
    """`MODULE:NAME`, also from the working folder, as `python -m` would find it."""
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise RegraspError(f"{option} {path}: is no import path. Write MODULE:NAME, as in my_lab.robots:make_arm.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    with user_code(f"{option} {path}"):
        found = import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
    return found


class user_code:
    """Turns what that code raises into one line with the place. A class, because it runs at every step."""

    def __init__(self, who: str) -> None:
        self._who = who

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, RegraspError):
            last = traceback.extract_tb(error.__traceback__)[-1]
            is_ours = last.filename.startswith(("<", str(Path(__file__).parent)))
            place = "" if is_ours else f", at {last.filename}:{last.lineno}"
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise RegraspError(
                f"{self._who}: raised {type(error).__name__}: {cause}{place}. Mend that, and run the command again."
            ) from error
