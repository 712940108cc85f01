"""Episodes whose rows hold the action that led to the observation, as Dreamer and DrQ save them.

Their first action is zeros, and their last is real. A person who starts at rest gives the same, so only a file's name,
such as `20240101T101010-3fa2-501.npz`, settles it: each action then moves to the row before. Under another name, a file
that has `is_last` and just one action of zeros, the first, gets `unclear_action_row`.
"""

import re

import numpy as np

from regrasp.formats.loose.sides import EpisodeDraft
from regrasp.model.finding import Finding, Severity

_FILE = re.compile(r"[0-9]{8}T[0-9]{6}[-_][0-9a-f]+[-_][0-9]+\.npz$")
_OF_A_STEP = ("action", "reward", "discount", "is_terminal")


def pair_actions(draft: EpisodeDraft, name: str) -> None:
    arrays, action = draft.arrays, draft.arrays.get("action")
    if not isinstance(action, np.ndarray) or action.ndim != 2 or action.dtype.kind != "f" or len(action) < 3:
        return
    is_zero = np.count_nonzero(action, axis=1) == 0
    if is_zero[0] and not is_zero[-1] and _FILE.search(name):
        for key in _OF_A_STEP:
            if isinstance(values := arrays.get(key), np.ndarray) and values.shape[:1] == action.shape[:1]:
                arrays[key] = values[1:]
    elif is_zero[0] and not is_zero[1:].any() and "is_last" in arrays:
        message = "only its first action is zeros, so each may be the one that led to its row's observation"
        remedy = "If so, as in Dreamer, save the actions without their first row. If not, set the last one to zeros."
        draft.findings.append(Finding("unclear_action_row", Severity.WARNING, message, "action", remedy=remedy))
