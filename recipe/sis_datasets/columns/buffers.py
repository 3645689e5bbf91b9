"""Arrow arrays to and from NumPy by their buffers. `pa.array` and `to_numpy` would import pandas, at 0.4 s."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import BadValue

MAX_OFFSET = 2**31 - 1
_WIDE = 1000  # columns


def numbers(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    data = bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bits(valid), data])


def bits(mask: np.ndarray | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def valid_mask(array: pa.Array) -> np.ndarray | None:
    """True for each value that is not null; None if all are."""
    return unpack(array, 0) if array.null_count else None


def unpack(array: pa.Array, buffer: int) -> np.ndarray:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, (skip + len(array) + 7) // 8, first)
    return np.unpackbits(packed, bitorder="little")[skip : skip + len(array)].view(bool)


def values_of(array: pa.Array, dtype: Any) -> np.ndarray:
    """A view of a numeric array. Slots under nulls hold anything."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def offsets_of(array: pa.Array) -> np.ndarray:
    """Where each string or list starts in the unsliced values, and where the last one ends."""
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
    if not len(array):
        return np.zeros(1, np.int64)
    dtype = offset_type(array.type)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def offset_type(dtype: pa.DataType) -> np.dtype:
    large = pa.types.is_large_list(dtype) or pa.types.is_large_string(dtype) or pa.types.is_large_binary(dtype)
    return np.dtype(np.int64 if large else np.int32)


def offsets_buffer(lengths: np.ndarray | Sequence[int], dtype: pa.DataType) -> pa.Buffer:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    if offsets[-1] > MAX_OFFSET and offset_type(dtype) == np.int32:
        raise BadValue("the values of one batch exceed 2 GB in a column. Use a smaller batch_size")
    return pa.py_buffer(offsets.astype(offset_type(dtype)))


def is_bytes(dtype: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_string(dtype) or types.is_binary(dtype) or types.is_large_string(dtype) or types.is_large_binary(dtype)
    )


def is_list(dtype: pa.DataType) -> bool:
    return pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype)


def joined(dtype: pa.DataType, lengths: Any, data: Any, valid: np.ndarray | None = None) -> pa.Array:
    """A string or binary array over `data`, which is not copied."""
    return pa.Array.from_buffers(dtype, len(lengths), [bits(valid), offsets_buffer(lengths, dtype), pa.py_buffer(data)])


def struct(length: int, children: dict[str, pa.Array], valid: np.ndarray | None = None) -> pa.Array:
    dtype = pa.struct({name: child.type for name, child in children.items()})
    return pa.Array.from_buffers(dtype, length, [bits(valid)], children=list(children.values()))


def lists(dtype: pa.DataType, lengths: Any, items: pa.Array, valid: np.ndarray | None = None) -> pa.Array:
    return pa.Array.from_buffers(dtype, len(lengths), [bits(valid), offsets_buffer(lengths, dtype)], children=[items])


def spread(array: pa.Array, valid: np.ndarray) -> pa.Array:
    """`array`'s values at the places where `valid` holds, and nulls between them."""
    return array.take(numbers(np.cumsum(valid) - 1, valid))


def in_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All numbers of these ranges."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def one_chunk(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks) if chunks else pa.nulls(0, column.type)


def taken(column: pa.ChunkedArray, indices: np.ndarray) -> pa.ChunkedArray:
    """As its `take`, which would first copy all chunks together."""
    if column.num_chunks < 2 or len(indices) >= len(column):
        return column.take(numbers(indices))
    firsts = np.cumsum([0, *map(len, column.chunks)])
    owners = np.searchsorted(firsts, indices, "right") - 1
    parts = [column.chunk(n).take(numbers(indices[owners == n] - firsts[n])) for n in np.unique(owners).tolist()]
    return pa.chunked_array(parts, column.type).take(numbers(np.argsort(np.argsort(owners, kind="stable"))))


def row_bytes(table: pa.Table) -> np.ndarray:
    """The size of each row, from its values alone and not from how the table happens to be chunked."""
    sizes = np.zeros(table.num_rows, np.int64)
    is_wide = table.num_columns > _WIDE
    for column in table.columns:
        if is_wide and 8 * column.null_count > 7 * len(column):
            continue  # a batch costs time for each column, so nulls must not make it short
        at = 0
        for chunk in column.chunks:
            sizes[at : at + len(chunk)] += _sizes(chunk)
            at += len(chunk)
    return sizes


def _sizes(array: pa.Array) -> np.ndarray | int:
    dtype = array.type
    if isinstance(dtype, pa.BaseExtensionType):
        return _sizes(array.storage)
    if pa.types.is_struct(dtype):
        return sum(_sizes(array.field(i)) for i in range(dtype.num_fields))
    if is_bytes(dtype):
        return np.diff(offsets_of(array)).astype(np.int64) + 4
    if is_list(dtype):
        offsets = offsets_of(array).astype(np.int64)
        items = _sizes(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
        if isinstance(items, int):
            return np.diff(offsets) * items + 4
        return np.diff(np.concatenate([[0], np.cumsum(items)])[offsets - offsets[0]]) + 4
    return 0 if pa.types.is_null(dtype) else max(dtype.bit_width // 8, 1)


def cuts(sizes: np.ndarray, limit: int) -> list[int]:
    """Row numbers that cut `sizes` into runs of at most `limit` bytes, or of one row. With 0 and the length."""
    ends, found = np.cumsum(sizes), [0]
    while found[-1] < len(sizes):
        before = ends[found[-1] - 1] if found[-1] else 0
        found.append(max(int(np.searchsorted(ends, before + limit, "right")), found[-1] + 1))
    return found
