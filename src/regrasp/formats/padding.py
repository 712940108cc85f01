"""Steps that only fill an array up, which are left out and named in `unread_fields`.

`is_pad` or `padding_mask` marks them. So do zeros in `mask` or `valid`, and a done flag that stays on; but those have
other uses, so unless episodes are stacked, the state and the action must also stand still there.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.marks import DONE, EITHER, PADDED, VALID, are_flags, plain_name
from regrasp.formats.roles import guess_role, is_signal
from regrasp.formats.timeline import Column
from regrasp.model.stream import Role

_FEWEST_STILL = 2


def is_mark(name: str) -> bool:
    return any(pattern.fullmatch(plain_name(name)) for pattern in (PADDED, VALID, EITHER, DONE))


def real_steps(name: str, values: NDArray[Any]) -> NDArray[np.bool_]:
    """By a mark of shape (episodes, steps): the steps from each episode's first real one to its last."""
    is_on, plain = values.astype(bool), plain_name(name)
    if not are_flags(values):
        return np.ones_like(is_on)
    if DONE.fullmatch(plain):  # Its first step is real, and any other episode's before it.
        is_real = np.insert(~is_on[:, :-1], 0, True, axis=1) | ~is_on
    elif PADDED.fullmatch(plain) or (EITHER.fullmatch(plain) and not is_on[:, 0].any()):
        is_real = ~is_on
    elif "mask" in plain and (not is_on[:, 0].all() or (plain in ("mask", "masks") and is_on[:, -2:].any(1).all())):
        return np.ones_like(is_on)  # It picks some steps, or is `not_done`.
    else:
        is_real = is_on
    return np.asarray(np.maximum.accumulate(is_real, 1) & np.maximum.accumulate(is_real[:, ::-1], 1)[:, ::-1])


def left_out_by(name: str) -> dict[str, str]:
    return {"some rows": f"{name} marks them as padding"}


def without_padding(columns: Mapping[str, Column], rows: int) -> tuple[dict[str, Column], dict[str, str]]:
    """Of one episode: the columns that lose rows, and what to say of those."""
    arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
    marks = (name for name, array in arrays.items() if array.shape in ((rows,), (rows, 1)) and is_mark(name))
    for name in sorted(marks, key=lambda name: "pad" not in plain_name(name)) if rows > 1 else ():
        real = np.flatnonzero(real_steps(name, arrays[name].reshape(1, rows)))
        if 1 < len(real) < rows and ("pad" in plain_name(name) or _is_filler(arrays, real, rows)):
            # An array may also have the final observation.
            extras = {n: len(c) - rows for n, c in columns.items() if getattr(c, "ndim", 1) and len(c) - rows in (0, 1)}
            return {n: columns[n][real[0] : real[-1] + 1 + extra] for n, extra in extras.items()}, left_out_by(name)
    return {}, {}


def _is_filler(arrays: Mapping[str, NDArray[Any]], real: NDArray[np.intp], rows: int) -> bool:
    """Whether the other rows are all zeros, NaN or one value, in a state and an action."""
    signals = {name: array for name, array in arrays.items() if array.ndim > 1 and len(array) - rows in (0, 1)}
    signals = {name: array for name, array in signals.items() if is_signal(name) and array.dtype.kind == "f"}
    others = [np.nan_to_num(np.delete(a, slice(real[0], real[-1] + 1 + len(a) - rows), 0)) for a in signals.values()]
    is_blank = bool(others) and not any(values.any() for values in others)
    is_held = set(map(guess_role, signals)) == {Role.STATE, Role.ACTION} and rows - len(real) >= _FEWEST_STILL
    return is_blank or (is_held and all((values == values[0]).all() for values in others))
