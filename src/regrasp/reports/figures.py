"""Figures and names as people read them."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regrasp.catalog.trials import Success


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def figure(value: float | None, digits: int = 0, unit: str = "") -> str:
    return "" if value is None else f"{value:,.{digits}f}{unit}"


def duration(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 2 else f"{hours * 60:.1f} min" if hours >= 1 / 30 else f"{hours * 3600:.1f} s"


def success_text(found: "Success") -> str:
    """A rate, its trials and its 95% interval."""
    if found["interval"] is None:
        return "no trials" if found["rate"] is None else percent(found["rate"])
    low, high = found["interval"]
    return f"{found['rate']:.0%} of {found['trials']:,} ({low:.0%} to {high:.0%})"


def stream_title(name: str) -> str:
    """For a caption: `wrist` for `observation.images.wrist`. The review app's `streamName` is the same."""
    return re.sub(r"^observations?[./](images?[./])?(?=.)", "", name)


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
