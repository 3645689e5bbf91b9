"""Exact casts into one canonical layout.

Equal arrays can serialise differently: a slice drags in its neighbours' bytes as padding, and a null may hide
any value. `cast_exactly` rebuilds both, without copying where it can, so that equal rows give equal bytes.
"""

from __future__ import annotations

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ..errors import BadValue
from . import buffers
from .features import MEDIA, MEDIA_STORAGE, Feature, Features, arrow_type, feature_of, kind, show

_NULL = pa.null()


def cast_table(table: pa.Table, features: Features, *, declared: bool = False) -> pa.Table:
    """The table with exactly these columns and types. An absent column is all nulls."""
    present = dict(zip(table.column_names, table.columns))
    columns = []
    for name, feature in features.items():
        chunks = present[name].chunks if name in present else [pa.nulls(table.num_rows)]
        columns.append(
            pa.chunked_array([cast_exactly(c, feature, name, declared) for c in chunks], arrow_type(feature))
        )
    return pa.Table.from_arrays(columns, names=list(features))


def to_batch(table: pa.Table, features: Features, schema: pa.Schema) -> pa.RecordBatch:
    present = {name: buffers.one_chunk(column) for name, column in zip(table.column_names, table.columns)}
    absent = pa.nulls(table.num_rows)
    arrays = [cast_exactly(present.get(name, absent), feature, name) for name, feature in features.items()]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def cast_exactly(array: pa.Array, feature: Feature, place: str, declared: bool = False) -> pa.Array:
    """Cast without loss. A `declared` type may also round floats, parse text and turn labels into numbers."""
    try:
        return _cast(_interpret(array, feature, place) if declared else array, arrow_type(feature), place)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise BadValue(f"column {place!r} cannot be stored as {show(feature)} without loss: {error}") from error


def _interpret(array: pa.Array, feature: Feature, place: str) -> pa.Array:
    """Give the values the meaning that only the feature knows of."""
    array, name = _plain(array), kind(feature)
    text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    valid = None if pa.types.is_null(array.type) else buffers.valid_mask(array)
    if name in MEDIA and buffers.is_bytes(array.type):
        return _cast(buffers.struct(len(array), {"path" if text else "bytes": array}, valid), MEDIA_STORAGE, place)
    if name == "ClassLabel":
        return _label_numbers(array, feature["names"], place)
    if name == "Json" and not text:
        return pa.array([None if item is None else json.dumps(item) for item in array.to_pylist()], pa.string())
    if name == "struct" and pa.types.is_struct(array.type):
        children = {
            f.name: _interpret(child, feature[f.name], f"{place}.{f.name}") if f.name in feature else child
            for f, child in zip(array.type, _fields(array))
        }
        return buffers.struct(len(array), children, valid)
    if name in ("List", "LargeList") and buffers.is_list(array.type):
        lengths, items = _items(array, valid)
        items = _interpret(items, feature["feature"], place)
        return buffers.lists(pa.large_list(items.type), lengths, items, valid)
    return array


def _label_numbers(array: pa.Array, names: list[str], place: str) -> pa.Array:
    numbers = {name: number for number, name in enumerate(names)}
    labels = [numbers.get(label, label) for label in array.to_pylist()]
    for label in labels:
        if label is not None and (isinstance(label, str) or not -1 <= label < len(names)):
            raise BadValue(f"column {place!r} holds {label!r}, which is none of its {len(names)} class labels")
    return pa.array(labels)


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.BaseExtensionType):
        return array.storage
    if pa.types.is_map(array.type):
        entries = buffers.struct(len(array.values), dict(zip(("key", "value"), array.values.flatten())))
        own = array.buffers()[:2]
        return pa.Array.from_buffers(pa.list_(entries.type), len(array), own, offset=array.offset, children=[entries])
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _cast(array: pa.Array, dtype: pa.DataType, place: str) -> pa.Array:
    array = _plain(array)
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(dtype, _cast(array, dtype.storage_type, place))
    if pa.types.is_null(dtype) and array.null_count == len(array):
        return pa.nulls(len(array))
    if array.null_count == len(array) and array.type in (dtype, _NULL) and not pa.types.is_nested(dtype):
        return _nulls(len(array), dtype)
    if pa.types.is_null(array.type):
        array = pa.nulls(len(array), dtype)
    if pa.types.is_struct(dtype) and pa.types.is_struct(array.type):
        return _cast_struct(array, dtype, place)
    if buffers.is_list(dtype) and buffers.is_list(array.type):
        return _cast_list(array, dtype, place)
    if pa.types.is_nested(dtype) or pa.types.is_nested(array.type):
        raise pa.ArrowInvalid(f"it holds {show(feature_of(array.type))}")
    return _tidy(array if array.type == dtype else _cast_leaf(array, dtype))


@lru_cache(maxsize=16)
def _nulls(count: int, dtype: pa.DataType) -> pa.Array:
    """All absent columns of one type share their buffers, however many they are."""
    return _tidy(pa.nulls(count, dtype))


def _cast_leaf(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    if pa.types.is_integer(array.type) and pa.types.is_floating(dtype):
        # Arrow refuses every integer past the mantissa; only those that change matter.
        result = array.cast(dtype, safe=False)
        if not result.cast(array.type).equals(array):
            raise pa.ArrowInvalid("an integer is too large for a float to hold exactly")
        return result
    result = array.cast(dtype)
    if pa.types.is_boolean(dtype) and not buffers.is_bytes(array.type) and not result.cast(array.type).equals(array):
        raise pa.ArrowInvalid("it holds numbers other than 0 and 1")
    return result


def _fields(array: pa.Array) -> list[pa.Array]:
    # flatten() carries the parent's nulls into the children.
    return array.flatten() if array.null_count else [array.field(i) for i in range(array.type.num_fields)]


def _cast_struct(array: pa.Array, dtype: pa.DataType, place: str) -> pa.Array:
    present = {f.name: child for f, child in zip(array.type, _fields(array))}
    absent = pa.nulls(len(array))
    children = {f.name: _cast(present.pop(f.name, absent), f.type, f"{place}.{f.name}") for f in dtype}
    if lost := [name for name, child in present.items() if child.null_count < len(child)]:
        raise pa.ArrowInvalid(f"its field {lost[0]!r} is not declared")
    return buffers.struct(len(array), children, buffers.valid_mask(array))


def _items(array: pa.Array, valid: np.ndarray | None) -> tuple[np.ndarray, pa.Array]:
    """The length of each list and all their items, with nothing under a null."""
    offsets = buffers.offsets_of(array)
    lengths, items = np.diff(offsets), array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if valid is not None and lengths[~valid].any():
        return lengths * valid, items.filter(buffers.numbers(np.repeat(valid, lengths)))
    return lengths, items


def _cast_list(array: pa.Array, dtype: pa.DataType, place: str) -> pa.Array:
    valid = buffers.valid_mask(array)
    lengths, items = _items(array, valid)
    if not pa.types.is_fixed_size_list(dtype):
        return buffers.lists(dtype, lengths, _cast(items, dtype.value_type, place), valid)
    if ((lengths if valid is None else lengths[valid]) != dtype.list_size).any():
        raise pa.ArrowInvalid(f"a list does not have {dtype.list_size} items")
    if valid is not None:
        items = buffers.spread(items, np.repeat(valid, dtype.list_size))
    return pa.Array.from_buffers(
        dtype, len(array), [buffers.bits(valid)], children=[_cast(items, dtype.value_type, place)]
    )


def _tidy(array: pa.Array) -> pa.Array:
    dtype, count, valid = array.type, len(array), buffers.valid_mask(array)
    if not count:
        return pa.nulls(0, dtype)
    if buffers.is_bytes(dtype):
        offsets = buffers.offsets_of(array)
        if valid is not None and np.diff(offsets)[~valid].any():
            return _tidy(array.take(buffers.numbers(np.arange(count), valid)))
        data = array.buffers()[2].slice(offsets[0], offsets[-1] - offsets[0]) if offsets[-1] else b""
        return buffers.joined(dtype, np.diff(offsets), data, valid)
    if pa.types.is_boolean(dtype):
        flags = buffers.unpack(array, 1)
        return buffers.numbers(flags if valid is None else flags & valid, valid)
    width = dtype.bit_width // 8
    data = array.buffers()[1].slice(array.offset * width, count * width)
    if valid is not None:
        data = pa.py_buffer(np.frombuffer(data, np.uint8).reshape(count, width) * valid[:, None])
    return pa.Array.from_buffers(dtype, count, [buffers.bits(valid), data])
