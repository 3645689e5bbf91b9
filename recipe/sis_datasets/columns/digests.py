"""128 bits for each value of a column, by which rows are recognised without keeping them."""

from __future__ import annotations

import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from . import buffers
from .features import Feature

DIGEST_BYTES = 16


def digests_of(name: str, column: pa.ChunkedArray, feature: Feature) -> np.ndarray:
    """
    Two uint64 for each row, and zeros for a null. They also depend on the column's name and type, so the sum over
    several columns stands for a row.
    """
    seed = xxhash.xxh3_64_intdigest(json.dumps([name, feature], sort_keys=True).encode())
    return np.concatenate([no_digests(0), *(_of_array(chunk, seed) for chunk in column.chunks)])


def no_digests(rows: int) -> np.ndarray:
    return np.zeros((rows, 2), np.uint64)


def from_bytes(data: bytes) -> np.ndarray:
    return np.frombuffer(data, "<u8").reshape(-1, 2)


def as_keys(digests: np.ndarray) -> list[bytes]:
    data = digests.tobytes()
    return [data[at : at + DIGEST_BYTES] for at in range(0, len(data), DIGEST_BYTES)]


def _of_array(array: pa.Array, seed: int) -> np.ndarray:
    if isinstance(array.type, pa.BaseExtensionType):
        return _of_array(array.storage, seed)
    if array.null_count == len(array):
        return no_digests(len(array))
    data, offsets = _laid_out(array, seed)
    edges = offsets.tolist()
    found = from_bytes(b"".join([xxhash.xxh3_128_digest(data[a:b], seed) for a, b in zip(edges, edges[1:])]))
    valid = buffers.valid_mask(array)
    return found if valid is None else found * valid[:, None]


def _laid_out(array: pa.Array, seed: int) -> tuple[memoryview, np.ndarray]:
    """Bytes that stand for the values, and where those of each begin."""
    dtype, steps = array.type, np.arange(len(array) + 1)
    if buffers.is_bytes(dtype):
        return memoryview(array.buffers()[2] or b""), buffers.offsets_of(array)
    if pa.types.is_struct(dtype):
        fields = [_of_array(field, seed) for field in array.flatten()]
        return _side_by_side(fields, len(array)), steps * DIGEST_BYTES * len(fields)
    if buffers.is_list(dtype):
        offsets = buffers.offsets_of(array).astype(np.int64)
        items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        if (
            (pa.types.is_integer(items.type) or pa.types.is_floating(items.type))
            and len(items)
            and not items.null_count
        ):
            data, starts = _laid_out(items, seed)  # far quicker than a digest of each number
            return data, starts[offsets - offsets[0]]
        return _side_by_side([_of_array(items, seed)], len(items)), (offsets - offsets[0]) * DIGEST_BYTES
    if pa.types.is_boolean(dtype):
        return memoryview(buffers.unpack(array, 1).tobytes()), steps
    return memoryview(array.buffers()[1]), (steps + array.offset) * (dtype.bit_width // 8)


def _side_by_side(digests: Iterable[np.ndarray], rows: int) -> memoryview:
    return memoryview(np.hstack([np.empty((rows, 0), np.uint64), *digests]).tobytes())
