"""Columns as the Python values that a function gets, and its results as columns again."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .. import formats
from ..audio.value import AudioValue
from ..columns import buffers
from ..columns.build import Built, Media, build, from_numpy
from ..columns.cast import cast_exactly
from ..columns.features import LISTS, MEDIA, NULL, Feature, Features, arrow_type, feature_of, holds, kind, list_of
from ..columns.roles import USUAL_NAMES, path_of
from ..errors import BadValue
from .inputs import Asked, RoleNames, role_columns

_DECODED = (*MEDIA, "Json")


def to_python(column: pa.ChunkedArray, feature: Feature) -> list[Any]:
    values = column.to_pylist()
    return [_decoded(value, feature) for value in values] if holds(feature, _DECODED) else values


def _decoded(value: Any, feature: Feature) -> Any:
    name = kind(feature)
    if value is None:
        return None
    if name == "Audio":
        return AudioValue(value.get("bytes"), value.get("path"), feature)
    if name == "struct":
        return {key: _decoded(item, feature[key]) for key, item in value.items()}
    if name in LISTS:
        return [_decoded(item, feature["feature"]) for item in value]
    if name not in _DECODED or not feature.get("decode", True):
        return value
    if name == "Json":
        return json.loads(value)
    from ..hf.convert import decode_media

    return decode_media(value, feature)


def _encoded(value: Any, feature: Feature, declared: bool) -> Any:
    """Media in the form that `build` stores. Without a declaration, only what clearly is such media."""
    name = kind(feature)
    if name == "struct" and isinstance(value, Mapping):
        return {key: _encoded(item, feature.get(key, NULL), declared) for key, item in value.items()}
    if name in LISTS and isinstance(value, list | tuple):
        return [_encoded(item, feature["feature"], declared) for item in value]
    if name not in MEDIA or value is None or isinstance(value, Media):
        return value
    is_dict = isinstance(value, Mapping) and value and value.keys() <= {"bytes", "path", "array", "sampling_rate"}
    if name == "Audio":
        return AudioValue.of(value, feature) if declared or is_dict else value
    if is_dict or not declared or isinstance(value, str | bytes):
        return value
    from ..hf.convert import encode_media

    return encode_media(value, feature)


def from_python(values: Any, name: str, declared: Feature | None, before: Feature | None) -> Built:
    """:param before: the type that the column had, which it keeps where that loses nothing"""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        array = buffers.one_chunk(values)
        built = array, feature_of(array.type, before)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.ndim:
        built = from_numpy(values)
    else:
        values = values if isinstance(values, list) else list(values)
        if (guide := declared or before) and holds(guide, MEDIA):
            values = [_encoded(value, guide, declared is not None) for value in values]
        as_json = before if before and kind(before) == "Json" else None
        built = build(values, name, declared or as_json)
    if declared:
        return cast_exactly(built[0], declared, name, declared=True), declared
    return _narrowed(built, before, name) if before else built


def _narrowed(built: Built, before: Feature, name: str) -> Built:
    array, feature = built
    wanted = _like(feature, before)
    if wanted == feature:
        return built
    if kind(wanted) == "ClassLabel":
        return cast_exactly(array, wanted, name, declared=True), wanted
    try:
        narrow = cast_exactly(array, wanted, name)
    except BadValue:
        return built
    return (narrow, wanted) if _same_values(cast_exactly(narrow, feature, name), array) else built


def _same_values(first: pa.Array, second: pa.Array) -> bool:
    # By their bytes, since NaN equals nothing.
    first, second = (cast_exactly(array, feature_of(second.type), "") for array in (first, second))
    return first.equals(second) or first.buffers() == second.buffers()


def _like(feature: Feature, before: Feature) -> Feature:
    """`feature`, with each part as in `before` if that is the same kind of value."""
    now, then = kind(feature), kind(before)
    if now == then == "struct":
        return {key: _like(item, before.get(key, NULL)) for key, item in feature.items()}
    if now in LISTS and then in LISTS:
        return {**before, "feature": _like(feature["feature"], before["feature"])}
    if now in LISTS and then.startswith("Array"):
        inner = {"dtype": before["dtype"], "_type": "Value"}
        for _ in before["shape"]:
            inner = list_of(inner)
        return before if _like(feature, inner) == inner else feature
    if now == "struct" and then in MEDIA and feature and feature.keys() <= {"bytes", "path"}:
        return before
    if now == "Value" and then in ("Value", "ClassLabel") and feature != NULL:
        return before if _family(arrow_type(feature)) == _family(arrow_type(before)) else feature
    return feature


def _family(dtype: pa.DataType) -> str:
    text = str(dtype).removeprefix("large_").removeprefix("u").removeprefix("fixed_size_")
    return "float" if pa.types.is_floating(dtype) else text.partition("[")[0].partition("(")[0].rstrip("0123456789")


def unchanged(value: Any, fresh: Any) -> bool:
    """Whether a value that a function could have changed in place still equals a fresh copy."""
    if isinstance(fresh, AudioValue):
        return dict.__eq__(value, fresh) is True and value.feature == fresh.feature
    try:
        return type(value) is type(fresh) and (value == fresh) is True
    except ValueError:  # an array was put inside
        return False


class Lazy(MutableMapping[str, Any]):
    """A row or a batch. A column becomes Python values only when it is read."""

    __slots__ = ("_fetch", "asked", "assigned", "deleted", "features", "read", "stored_roles")

    def __init__(self, features: Features, fetch: Any, asked: Asked, stored_roles: RoleNames) -> None:
        """:param asked: is told what the function looks at"""
        self.features, self._fetch, self.asked, self.stored_roles = features, fetch, asked, stored_roles
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}
        self.deleted: set[str] | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Lazy:
        """For our steps, when they are called by hand with a dict."""
        if isinstance(values, Lazy):
            return values
        features = {name: value.feature if isinstance(value, Media) else NULL for name, value in values.items()}
        return cls(features, values.__getitem__, Asked(), {})

    # These five note nothing in `asked`, or only the role.

    def names(self) -> list[str]:
        return [name for name in {**self.features, **self.assigned} if self.has(name)]

    def has(self, name: object) -> bool:
        return name in self.assigned or (name in self.features and not (self.deleted and name in self.deleted))

    def role_columns(self, role: str) -> list[str]:
        """Also one of a usual name that an earlier function has added. The first that is not null counts."""
        self.asked.roles.add(role)
        added = [name for name in USUAL_NAMES[role] if name in self.assigned and name not in self.features]
        given = role_columns(role, self.features, self.stored_roles)
        return [*added, *(name for name in given if self.has(path_of(name, self.features)[0]))]

    def role_value(self, column: str) -> Any:
        """Of one of the `role_columns`. That is a field only in a row."""
        outer, *fields = path_of(column, self.features) or [column]
        if outer not in self.assigned and outer not in self.read:
            self.read[outer] = self._fetch(outer)
        value = self.assigned[outer] if outer in self.assigned else self.read[outer]
        for field in fields:
            value = value and value.get(field)
        return value

    def first_of(self, role: str) -> Any:
        """A row's value in a role."""
        values = map(self.role_value, self.role_columns(role))
        return next((value for value in values if value is not None), None)

    def __getitem__(self, name: str) -> Any:
        if name in self.assigned:
            return self.assigned[name]
        self.asked.columns.add(name)
        if name not in self.features or (self.deleted and name in self.deleted):
            raise KeyError(name)
        if name not in self.read:
            self.read[name] = self._fetch(name)
        return self.read[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.read and value is self.read[name]:
            self.assigned.pop(name, None)
        else:
            self.assigned[name] = value
        if self.deleted:
            self.deleted.discard(name)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self.assigned.pop(name, None)
        self.deleted = {*(self.deleted or ()), name}

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str):
            self.asked.columns.add(name)
        return self.has(name)

    def __iter__(self) -> Iterator[str]:
        self.asked.all_names = True
        return iter(self.names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __or__(self, other: Mapping[str, Any]) -> Lazy:
        merged = self.copy()
        merged.update(other)
        return merged

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __ior__(self, other: Mapping[str, Any]) -> Lazy:
        self.update(other)
        return self

    def copy(self) -> Lazy:
        copy = Lazy(self.features, self._fetch, self.asked, self.stored_roles)
        copy.read, copy.assigned, copy.deleted = self.read, dict(self.assigned), self.deleted and set(self.deleted)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def merged(self, result: Any, remove: Sequence[str]) -> Lazy:
        """This with a function's result, by the rules of `Dataset.map`."""
        if not isinstance(result, Mapping):
            raise BadValue(f"it returned a {type(result).__name__}, and not a dict")
        own = result if isinstance(result, Lazy) and result.read is self.read else self
        if AudioValue.any_decoded:
            for value in (*self.read.values(), *self.assigned.values()):
                if isinstance(value, AudioValue | list) and value:
                    _settle(value, None if own is result else result)
        if remove:
            own.deleted = {*(own.deleted or ()), *remove}
            for name in remove:
                own.assigned.pop(name, None)
        if own is not result:
            for name, value in result.items():
                own[name] = value
        return own


def _settle(value: AudioValue | list[Any], result: Mapping[str, Any] | None) -> None:
    """:param result: what the function has returned, or None for the row or batch itself"""
    first = next((item for item in value if item is not None), None) if isinstance(value, list) else value
    if not isinstance(first, AudioValue) or formats.follows_0_2():
        return
    columns = (each if isinstance(each, list) else [each] for each in (result or {}).values())
    returned = {id(item) for column in columns for item in column}
    for clip in value if isinstance(value, list) else [value]:
        if isinstance(clip, AudioValue):
            clip.settle(is_returned=result is None or id(clip) in returned)
