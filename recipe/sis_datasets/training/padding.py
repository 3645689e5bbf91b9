"""Rows to a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, SpecError
from ..spec import check_choice

_WORTH_SHARING = 1 << 16  # numbers


class EmptyList(list):
    """Tells `pad` that its column holds no whole numbers, for a batch in which all are empty."""

    def __init__(self, *, of_floats: bool) -> None:
        super().__init__()
        self.of_floats = of_floats


def pad(rows: Sequence[Mapping[str, Any]], *, format: str = "numpy") -> dict[str, Any]:
    """
    Audio and lists of numbers become arrays that are padded with zeros, each with ``NAME_lengths``. The rest become
    lists. Whole numbers of lists are int64, and others float32.

        >>> pad([{"labels": [4, 2], "text": "a"}, {"labels": [7], "text": "b"}])
        {'labels': array([[4, 2], [7, 0]]), 'labels_lengths': array([2, 1]), 'text': ['a', 'b']}

    :param format: ``"numpy"`` or ``"torch"``
    """
    check_choice("format", format, "numpy", "torch")
    if len(rates := {row.get("sampling_rate") for row in rows}) > 1:
        raise DataError(f"a batch has mixed sampling rates: {sorted(rates, key=str)}. Give its datasets sampling_rate=")
    batch: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        if (arrays := _sequences(key, rows, values)) is None:
            batch[key] = values
            continue
        if any(f"{key}_lengths" in row for row in rows):
            raise SpecError(f"the rows have {key}_lengths, where the lengths of {key} belong. Leave it out of columns")
        batch[key] = _padded(arrays, format)
        batch[f"{key}_lengths"] = _padded([np.array([len(array) for array in arrays], np.int64)], format)[0]
    return batch


def _sequences(key: str, rows: Sequence[Mapping[str, Any]], values: list[Any]) -> list[np.ndarray] | None:
    """None unless the values are sequences of numbers."""
    arrays = [_numbers(value) for value in values]
    present = [array for array in arrays if array is not None]
    filled = [array for array in present if len(array)]
    for at, (value, array) in enumerate(zip(values, arrays)):
        has_null = value is None or (isinstance(value, list) and array is None and None in value)
        if has_null and filled:
            problem = "is or holds a null, which no array can. Filter such rows out, or leave it out of columns"
        elif array is not None and len(array) and array.shape[1:] != filled[0].shape[1:]:
            problem = f"has the shape {array.shape}, and another row's has {filled[0].shape}"
        else:
            continue
        raise DataError(f"the {key} of the row {rows[at].get('name', at)!r} {problem}")
    return present if len(present) == len(values) else None


def _numbers(value: Any) -> np.ndarray | None:
    """Lists of lists count only if they hold floats, as features do. Others are ragged in all but some batches."""
    if isinstance(value, EmptyList) and not value:
        return np.empty(0, np.float32) if value.of_floats else None
    if isinstance(value, list | tuple):
        if not value:
            return np.empty(0, np.int64)
        is_nested = isinstance(value[0], list | tuple)
        if is_nested and any(not isinstance(inner, list | tuple) or len(inner) != len(value[0]) for inner in value):
            return None
        array = np.array(value, object if isinstance(value[0], str | bytes | dict) else None)
        if array.dtype.kind == "f":
            return array.astype(np.float32)
        return array if array.dtype.kind in "iu" and not is_nested else None
    array = np.asarray(value if hasattr(value, "__array__") else None)
    return array if array.ndim and array.dtype.kind in "iuf" else None


def _padded(arrays: list[np.ndarray], format: str) -> Any:
    filled = [array for array in arrays if len(array)] or arrays
    dtypes = {array.dtype for array in filled}
    dtype = np.result_type(*([each for each in dtypes if each.kind == "f"] or dtypes))
    shape = len(arrays), max(map(len, arrays)), *filled[0].shape[1:]
    if format == "numpy":
        return _filled(np.zeros(shape, dtype), arrays)
    import torch

    is_handed_on = torch.utils.data.get_worker_info() and math.prod(shape) >= _WORTH_SHARING
    if not is_handed_on or torch.multiprocessing.get_sharing_strategy() != "file_descriptor":
        return torch.from_numpy(_filled(np.zeros(shape, dtype), arrays))
    # A loader's worker would copy the tensor into shared memory. So it begins there, as in torch's own collate
    # function, and is written through its file, which spares a page fault for each 4 kB.
    line_bytes = math.prod(shape[1:]) * dtype.itemsize
    storage = torch.UntypedStorage._new_shared(len(arrays) * line_bytes)
    with open(storage._get_shared_fd(), "wb", closefd=False) as file:
        for number, array in enumerate(arrays):
            file.seek(number * line_bytes)
            file.write(np.ascontiguousarray(array, dtype).data)
    return torch.from_numpy(np.empty(0, dtype)).set_(storage, 0, shape)


def _filled(zeros: np.ndarray, arrays: list[np.ndarray]) -> np.ndarray:
    for line, array in zip(zeros, arrays):
        if len(array):
            line[: len(array)] = array
    return zeros
