"""The usual names of the arrays that mark episodes and padding. Each pattern is for a `plain_name`."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.channels import words

EPISODE = "(?:episode|ep|demo|demonstration|traj|trajectory|rollout|trial|run)"
INDEX = re.compile(rf"{EPISODE}s?( (index|indices|idx|ids?|uu?id|num|number|no|name|key))?")
LENGTHS = re.compile(rf"({EPISODE} |seq )?(lens?|lengths?)")
DONE = re.compile(
    rf"(is |next )?({EPISODE} )?(dones?|terminals?|terminated|terminations?|truncated|truncations?|timeouts?|last)"
    rf"|(is )?(end of {EPISODE}|eoe|last step|{EPISODE} (over|ended))|is {EPISODE} end"
)
PADDED = re.compile("(action )?is pad(ded|ding)?|padded|padding")
VALID = re.compile("(is )?(valids?|filled)( mask| steps?)?|((attention|step|time|timestep|seq|sequence) )?masks?")
EITHER = re.compile("(timestep )?pad(ding)? mask")  # True for real steps in Octo, and for padding in PyTorch.


def plain_name(name: str) -> str:
    """The words of an array's own name, without its groups'."""
    return " ".join(words(name.rpartition("/")[2]))


def are_flags(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all())
