"""JSON lines by Arrow's parser, where it gives just what Python's would. Each function returns None elsewhere."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ....columns import buffers
from ....columns.build import MAX_DEPTH
from ....columns.cast import cast_exactly
from ....columns.features import FLOAT64, Features, feature_of, holds, leaves
from ....columns.rows import Rows
from ....columns.widen import MAX_CELLS, MAX_FIELDS
from ....errors import BadValue
from ...base import Reading
from ..blocks import is_utf8
from ..lines import Lines

# Arrow recurses for each level, and gives every object in a list a cell for the fields of all.
_MAX_BRACKETS = 1000
_ODD_WORDS = re.compile(rb"-NaN|Inf(?!inity)|-0[^.\deE]")


def inferred(reading: Reading, lines: Lines) -> Rows | None:
    table = _inferred(lines) if _is_safe(lines) else None
    return None if table is None else _rows(reading, lines, table)


def like_first(reading: Reading, lines: Lines, first: int) -> Rows | None:
    """All lines, if they have no field or type that the `first` of them lack."""
    sample = _inferred(lines.slice(0, first)) if _is_safe(lines) else None
    if sample is None or len(lines) * leaves(feature_of(pa.struct(sample.schema))) > MAX_CELLS:
        return None
    table = _parsed(lines, sample.schema)
    return None if table is None else _rows(reading, lines, table)


def _is_safe(lines: Lines) -> bool:
    """Whether the lines are UTF-8, are not too deep, and hold whole objects if they parse at all."""
    data, starts, codes = lines.data, lines.starts, np.frombuffer(lines.data, np.uint8)
    if b"\0" in data or not is_utf8(data):
        return False
    lasts = lines.ends - 1 - (codes[lines.ends - 1] == ord("\n"))
    for index in np.flatnonzero((codes[starts] != ord("{")) | (codes[lasts] != ord("}"))).tolist():
        line = data[lines.span(index, index + 1)].strip()
        if not (line.startswith(b"{") and line.endswith(b"}")):
            return False
    if (lasts - starts).max() <= _MAX_BRACKETS:
        return True
    opening = np.flatnonzero((codes | 0x20) == ord("{"))  # and "["
    return bool(np.diff(opening.searchsorted(lines.ends), prepend=0).max() <= _MAX_BRACKETS)


def _parsed(lines: Lines, schema: pa.Schema | None) -> pa.Table | None:
    import pyarrow.json

    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines.data) + 1)
    types = pyarrow.json.ParseOptions(
        explicit_schema=schema, unexpected_field_behavior="infer" if schema is None else "error"
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(lines.data), whole, types)
        # The bytes are UTF-8, so only an escape can spoil a text.
        table.validate(full=b"\\" in lines.data or any(pa.types.is_nested(column.type) for column in table.schema))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError):
        return None
    return table if table.num_rows == len(lines) else None


def _inferred(lines: Lines) -> pa.Table | None:
    table = _parsed(lines, None)
    try:
        schema = None if table is None else pa.schema(_as_text(pa.struct(table.schema), 0))
    except ValueError:
        return None
    return table if table is None or schema == table.schema else _parsed(lines, schema)


def _as_text(dtype: pa.DataType, depth: int) -> pa.DataType:
    """The type with text where Arrow has seen dates. A `ValueError` past our limits, or for a key that is no text."""
    if depth > MAX_DEPTH or dtype.num_fields > MAX_FIELDS:
        raise ValueError
    if pa.types.is_struct(dtype):
        return pa.struct([(field.name, _as_text(field.type, depth + 1)) for field in dtype])
    if pa.types.is_list(dtype):
        return pa.list_(_as_text(dtype.value_type, depth + 1))
    return pa.string() if pa.types.is_timestamp(dtype) else dtype


def _floats(array: pa.Array) -> Iterator[np.ndarray]:
    if pa.types.is_struct(array.type):
        for index in range(array.type.num_fields):
            yield from _floats(array.field(index))
    elif pa.types.is_list(array.type):
        yield from _floats(array.values)
    elif pa.types.is_floating(array.type):
        values, valid = buffers.values_of(array, np.float64), buffers.valid_mask(array)
        yield values if valid is None else values[valid]


def _is_exact(values: np.ndarray, data: bytes) -> bool:
    """Arrow rounds large integers to floats, keeps the sign of -0, and knows more words than Python."""
    finite = np.isfinite(values)
    if (np.abs(values) >= 2**53).any(where=finite):
        return False
    odd = not finite.all() or np.signbit(values).any(where=values == 0)
    return not (odd and _ODD_WORDS.search(data)) and not (np.isinf(values).any() and re.search(rb"\d{300}", data))


def _rows(reading: Reading, lines: Lines, table: pa.Table) -> Rows | None:
    arrays: list[pa.Array] = []
    features: Features = {}
    for name, column in zip(table.column_names, table.columns):
        array, wanted = buffers.one_chunk(column), (reading.features or {}).get(name)
        floats = list(_floats(array))
        if not all(_is_exact(values, lines.data) for values in floats):
            return None
        if not reading.wants(name):
            continue
        # Both need the value as it was written.
        if wanted and (holds(wanted, ["Json"]) or (feature_of(array.type) == FLOAT64 and "float" not in str(wanted))):
            return None
        features[name] = wanted or feature_of(array.type)
        try:
            arrays.append(cast_exactly(array, features[name], name, declared=bool(wanted)))
        except BadValue:
            return None
    return Rows(pa.Table.from_arrays(arrays, names=list(features)), features, lines.places)
