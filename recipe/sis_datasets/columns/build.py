"""Python values to Arrow arrays.

Unlike `pa.array`, this never retypes a value to suit its neighbours (True beside 1.5, text beside bytes), and
building two halves and widening them gives the same as building the whole.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import BadValue
from . import buffers
from .cast import cast_exactly
from .features import BINARY, LISTS, NULL, STRING, Feature, Features, feature_of, kind, list_of
from .widen import MAX_FIELDS, widen

MAX_DEPTH = 60  # Arrow's own files end at 64 levels

Built = tuple[pa.Array, Feature]


class Media(dict):
    """A `{"bytes", "path"}` value that knows its feature."""

    feature: Feature

    def stored(self) -> dict[str, Any]:
        return {"bytes": self["bytes"], "path": self["path"]}


def build_table(records: Sequence[Mapping[str, Any]], wanted: Features | None = None) -> tuple[pa.Table, Features]:
    built = _fields(records, "", wanted or {}, 0)
    table = pa.Table.from_arrays([array for array, _ in built.values()], names=list(built))
    return table, {name: feature for name, (_, feature) in built.items()}


def build(values: Sequence[Any], place: str, wanted: Feature | None = None, depth: int = 0) -> Built:
    """The array and its feature, which is `wanted` if that is given."""
    if depth > MAX_DEPTH:
        raise BadValue(f"column {place[:60]!r} is nested more than {MAX_DEPTH} levels deep")
    if wanted and kind(wanted) == "Json":
        values = [item if item is None else _json_text(item) for item in values]
    types = set(map(type, values))
    if len(types) > 1:
        return _mixed(values, place, wanted, depth)
    array, feature = _uniform(values, types.pop() if types else type(None), place, wanted, depth)
    return (cast_exactly(array, wanted, place, declared=True), wanted) if wanted else (array, feature)


def _json_text(item: Any) -> str:
    if isinstance(item, str):
        try:
            json.loads(item)
            return item
        except ValueError:
            pass
    return json.dumps(item)


def _mixed(values: Sequence[Any], place: str, wanted: Feature | None, depth: int) -> Built:
    groups: dict[type, list[int]] = {}
    for index, item in enumerate(values):
        if item is not None:
            groups.setdefault(type(item), []).append(index)
    parts = [build([values[i] for i in indices], place, wanted, depth) for indices in groups.values()]
    return interleave(parts, list(groups.values()), len(values), place)


def interleave(parts: list[Built], places: list[list[int]], count: int, place: str) -> Built:
    feature = NULL
    for _, other in parts:
        feature = widen(feature, other, place)
    order = np.full(count, -1)
    order[np.concatenate(places)] = np.arange(sum(map(len, places)))
    whole = pa.concat_arrays([cast_exactly(array, feature, place) for array, _ in parts])
    return whole.take(buffers.numbers(order, order >= 0)), feature


def _uniform(values: Sequence[Any], of: type, place: str, wanted: Feature | None, depth: int) -> Built:
    count = len(values)
    if of is type(None):
        return pa.nulls(count), NULL
    if issubclass(of, str):
        return strings(values, place), STRING
    if issubclass(of, bytes | bytearray | memoryview):
        return buffers.joined(pa.binary(), _lengths(values), b"".join(values)), BINARY
    if issubclass(of, Media):
        feature = values[0].feature
        for item in values:
            feature = widen(feature, item.feature, place)
        array, _ = build([item.stored() for item in values], place, None, depth)
        return cast_exactly(array, feature, place), feature
    if issubclass(of, Mapping):
        inner = wanted if wanted and kind(wanted) == "struct" else {}
        built = _fields(values, f"{place}.", inner, depth + 1)
        return buffers.struct(count, {k: v[0] for k, v in built.items()}), {k: v[1] for k, v in built.items()}
    if issubclass(of, np.ndarray):
        return _arrays(values, place, depth)
    if issubclass(of, list | tuple):
        item = wanted["feature"] if wanted and kind(wanted) in LISTS else None
        items, feature = build(list(chain.from_iterable(values)), place, item, depth + 1)
        return buffers.lists(pa.list_(items.type), _lengths(values), items), list_of(feature)
    if of.__module__.startswith("torch"):
        return _arrays([item.detach().cpu().numpy() for item in values], place, depth)
    if of.__module__.startswith("PIL."):
        import datasets

        array, _ = build([datasets.Image().encode_example(item) for item in values], place, None, depth)
        return cast_exactly(array, {"_type": "Image"}, place), {"_type": "Image"}
    array = _scalars(values, of, place)
    return array, feature_of(array.type)


def strings(values: Sequence[str], place: str) -> pa.Array:
    try:
        if all(map(str.isascii, values)):
            return buffers.joined(pa.string(), _lengths(values), "".join(values).encode())
        encoded = list(map(str.encode, values))
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise BadValue(f"column {place!r} holds text that is not valid Unicode, near {near!a}") from None
    return buffers.joined(pa.string(), _lengths(encoded), b"".join(encoded))


def _lengths(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, values), np.int64, len(values))


def _fields(records: Sequence[Mapping[str, Any]], prefix: str, wanted: Features, depth: int) -> dict[str, Built]:
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) > MAX_FIELDS:
        raise BadValue(f"{prefix or 'the row'} has more than {MAX_FIELDS:,} different fields")
    if odd := [name for name in names if not isinstance(name, str) or not _encodable(name)]:
        raise BadValue(f"{prefix or 'the row'} has the key {odd[0]!a}; keys must be text")
    return {name: build([r.get(name) for r in records], prefix + name, wanted.get(name), depth) for name in names}


def _encodable(name: str) -> bool:
    return name.isascii() or not any("\ud800" <= char <= "\udfff" for char in name)


def _arrays(values: Sequence[np.ndarray], place: str, depth: int) -> Built:
    if len({(item.dtype, item.shape[1:], item.ndim) for item in values}) > 1 or values[0].dtype.kind not in "biuf":
        plain = [item[()] if not item.ndim else list(item) for item in values]
        return build(plain, place, None, depth)
    if not values[0].ndim:
        return build([item[()] for item in values], place, None, depth)
    array, feature = from_numpy(np.concatenate(values))
    return buffers.lists(pa.list_(array.type), _lengths(values), array), list_of(feature)


def from_numpy(values: np.ndarray) -> Built:
    """A numeric array with a row per index of its first axis."""
    array = buffers.numbers(values.astype(values.dtype.newbyteorder("="), copy=False).reshape(-1))
    feature = feature_of(array.type)
    for axis in range(values.ndim - 1, 0, -1):
        lengths = np.full(int(np.prod(values.shape[:axis])), values.shape[axis])
        array, feature = buffers.lists(pa.list_(array.type), lengths, array), list_of(feature)
    return array, feature


def _scalars(values: Sequence[Any], of: type, place: str) -> pa.Array:
    if of is int:
        low, high = min(values), max(values)
        if low >= -(2**63) and high < 2**63:
            return buffers.numbers(np.array(values, np.int64))
        if low >= 0 and high < 2**64:
            return buffers.numbers(np.array(values, np.uint64))
        raise BadValue(f"column {place!r} holds an integer that does not fit 64 bits")
    if of in (float, bool) or issubclass(of, np.integer | np.floating | np.bool_):
        return buffers.numbers(np.array(values, of))
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise BadValue(f"column {place!r} holds a {of.__name__}, which cannot be stored: {error}") from None


def detached(value: Any) -> Any:
    """A copy of the containers in a value, since a generator may fill them anew before their row is stored."""
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    if type(value) is list:
        return list(value) if value and type(value[0]) in (str, int, float) else list(map(detached, value))
    return value.copy() if type(value) in (np.ndarray, bytearray) else value
