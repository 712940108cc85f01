"""The columns of a CSV file from `rostopic echo -p`, under the names that other tables have."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.files.damage import damaged
from regrasp.model.files import File

LOG_TIME = "%time"


def plain_heading(heading: str) -> str:
    """A joint state's lists, such as `field.position0`, are the only ones that do not say what they are of."""
    if heading == LOG_TIME:
        return "timestamp"
    return re.sub(r"^field\.", "", re.sub(r"^field\.(?=(name|position|velocity|effort)[0-9]+$)", "joint_", heading))


def with_joint_names(file: File, columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Each list of a joint state as one array, and the names that every row repeats as `joint_names`."""
    for field in ("name", "position", "velocity", "effort"):
        own = [heading for heading in columns if re.fullmatch(f"joint_{field}[0-9]+", heading)]
        if own:
            columns[f"joint_{field}"] = np.column_stack([columns.pop(heading) for heading in own])
    if (names := columns.pop("joint_name", None)) is not None:
        if (others := np.flatnonzero((names != names[0]).any(axis=1))).size:
            cause = f"row {others[0] + 1:,} names other joints than the first, or has them in another order"
            raise damaged(file, cause, "Give the bag itself, where joints are matched by name.")
        columns["joint_names"] = names[0].astype(str)
    return columns
