"""This machine's folder for what is slow to derive and safe to delete."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache", "regrasp")
    return Path(os.environ.get("REGRASP_CACHE") or usual).expanduser()


def config_folder() -> Path:
    """For what this user's machine must remember, and no copy may hold."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config", "regrasp").expanduser()


def state_folder() -> Path:
    """For this user's records of where data lies. They are not in the cache, which is safe to delete."""
    home = os.environ.get("XDG_STATE_HOME") or os.environ.get("APPDATA") or "~/.local/state"
    return Path(os.path.expanduser(home), "regrasp")  # noqa: PTH111 (a user may have no home)


def episode_cache(episode: str) -> Path:
    return cache_folder() / "episodes" / episode


def forget_episodes(episodes: Iterable[str]) -> None:
    for episode in episodes:
        shutil.rmtree(episode_cache(episode), ignore_errors=True)


def keep(path: Path, content: bytes) -> None:
    """Whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with os.fdopen(handle, "wb") as stream:
                stream.write(content)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
