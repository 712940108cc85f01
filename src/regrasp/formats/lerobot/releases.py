"""Which release of lerobot a printed command is for."""

import re
from importlib import metadata

_NEWEST = (0, 7)
_FIRST_FOR_V3 = (0, 4)


def installed_version() -> str | None:
    try:
        return metadata.version("lerobot")
    except metadata.PackageNotFoundError:
        return None


def release_for(*, is_v3: bool) -> tuple[int, ...]:
    """The installed release if it reads that format, and else the newest that does."""
    installed = tuple(map(int, re.findall(r"\d+", installed_version() or "")[:2]))
    if installed and (installed >= _FIRST_FOR_V3) == is_v3:
        return installed
    return _NEWEST if is_v3 else (0, 3, 3)


def release_title(*, is_v3: bool) -> str:
    """Such as `lerobot 0.6.1, which is installed`."""
    installed, release = installed_version(), ".".join(map(str, release_for(is_v3=is_v3)))
    if installed is None:
        return f"lerobot {release} (none is installed beside Regrasp)"
    if installed.startswith(release):
        return f"lerobot {installed}, which is installed"
    return f"lerobot {release} (the installed {installed} cannot read this format)"
