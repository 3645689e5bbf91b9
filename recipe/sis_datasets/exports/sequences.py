"""A row's value as the array that RETURNN reads."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..audio.value import AudioValue
from ..columns import buffers, roles
from ..columns.features import LISTS, NULL, Feature, kind, show
from ..errors import DataError, SpecError

Form = list[Any]  # the dtype, a frame's shape and the sampling rate


def check_numbers(column: str, feature: Feature, folder: Path) -> None:
    item, axes = feature, 0
    while kind(item) in LISTS:
        item, axes = item["feature"], axes + 1
    numbers = roles.is_number(item) or kind(item) == "ClassLabel" or (axes and item == NULL)
    if not (numbers and axes <= 2) and kind(feature) not in ("Audio", "Array2D"):
        raise SpecError(
            f"{folder}: the column {column!r} must hold audio, or numbers with up to two axes, not {show(feature)}"
        )


def item_of(feature: Feature) -> Feature:
    """That of a list, or the feature itself."""
    return feature["feature"] if kind(feature) in LISTS else feature


def label_names(feature: Feature) -> list[str] | None:
    item = item_of(feature)
    return item["names"] if kind(item) == "ClassLabel" else None


def largest_label(arrays: Iterable[pa.Array]) -> int:
    """Of whole numbers, or lists of them. 0 if there are none."""
    import pyarrow.compute as pc

    flat = (array.flatten() if buffers.is_list(array.type) else array for array in arrays)
    return max((pc.max(array).as_py() or 0 for array in flat), default=0)


def sequence_of(array: pa.Array, row: int, feature: Feature, column: str) -> tuple[np.ndarray, Form]:
    """Floats as (time, dim), and a list of integers as sparse labels. One number is a sequence of one."""
    if not array[row].is_valid:
        raise DataError(f"its {column} is null")
    rate = None
    if kind(feature) == "Audio":
        audio = AudioValue.of(array[row].as_py(), feature)
        values, rate = np.atleast_2d(audio["array"]).T, audio["sampling_rate"]
    else:
        values = _numbers((array.storage if isinstance(array, pa.ExtensionArray) else array).slice(row, 1), column)
    return values, [values.dtype.str, list(values.shape[1:]), rate]


def _numbers(items: pa.Array, column: str) -> np.ndarray:
    shape = []
    while buffers.is_list(items.type) and not items.null_count:
        lengths = set(np.diff(buffers.offsets_of(items)).tolist())
        if len(lengths) > 1:
            raise DataError(f"the inner lists of its {column} differ in length")
        shape.append(lengths.pop() if lengths else 0)
        items = items.flatten()
    if items.null_count:
        raise DataError(f"its {column} holds nulls")
    dtype = np.int64 if pa.types.is_null(items.type) else items.type.to_pandas_dtype()
    values = buffers.values_of(items, dtype).reshape(shape or [1])
    return values[:, None] if values.ndim == 1 and values.dtype.kind == "f" else values
