"""Between Arrow columns and NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def plain_array(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """One array, without dictionary or extension wrapping."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def to_numbers(column: pa.ChunkedArray | pa.Array) -> NDArray[Any] | None:
    """Shape `(rows, ...)`, with nulls as NaN; `None` if the column is ragged or holds no numbers."""
    array = plain_array(column)
    present = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else np.ones(len(array), bool)
    shape: list[int] = []
    if is_list(array.type) and array.null_count:
        array = array.drop_null()
    while is_list(array.type):
        is_fixed = pa.types.is_fixed_size_list(array.type) and len(array) and not array.null_count
        lengths = [array.type.list_size] if is_fixed else pc.list_value_length(array).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        shape.append(lengths[0])
        array = plain_array(array.flatten())
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)):
        return None
    if array.null_count and not pa.types.is_floating(array.type):
        array = array.cast(pa.float64(), safe=False)
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False).reshape(-1, *(shape or [1]))
    if len(values) == len(present):
        return values
    filled = np.full((len(present), *shape), np.nan, dtype=np.result_type(values.dtype, np.float32))
    filled[present] = values
    return filled


def to_array(column: pa.ChunkedArray | pa.Array) -> NDArray[Any]:
    """Numbers with an axis for each level of lists, dates as nanoseconds, and anything else as Python's objects."""
    if pa.types.is_timestamp(column.type) and not column.null_count:
        return np.asarray(column.cast(pa.timestamp("ns", column.type.tz), safe=False).cast(pa.int64()))
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan)
    if len(column) and (numbers := to_numbers(column)) is not None:
        return numbers if is_list(column.type) else numbers[:, 0]
    return np.fromiter(column.to_pylist(), object, len(column))


def from_numbers(values: NDArray[Any]) -> pa.Array:
    """As LeRobot stores them: a scalar for one value, a fixed list for a vector, plain lists when nested."""
    array = pa.array(np.ascontiguousarray(values).reshape(-1))
    if values.ndim == 2:
        return array if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(array, values.shape[1])
    for size in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array
