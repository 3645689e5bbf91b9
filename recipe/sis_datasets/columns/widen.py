"""The narrowest type that holds the values of two types."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from ..errors import TypeConflict
from .features import FLOAT64, LISTS, MEDIA, NULL, Feature, Features, arrow_type, feature_of, kind, list_of, show, value

_TIME_UNITS = ("s", "ms", "us", "ns")
MAX_FIELDS = 10_000
MAX_CELLS = 8 << 20  # of one piece, with the nulls of the fields that its rows lack


class TooWide(TypeConflict):
    """Rows have more different fields among them than a table may have."""


def widen(first: Feature, second: Feature, place: str) -> Feature:
    if first == second or second == NULL:
        return first
    if first == NULL:
        return second
    kinds = kind(first), kind(second)
    if kinds == ("struct", "struct"):
        return widen_all(first, second, f"{place}.")
    if kinds[0] in LISTS and kinds[1] in LISTS:
        item = widen(first["feature"], second["feature"], place)
        if "LargeList" in kinds:
            return {"feature": item, "_type": "LargeList"}
        return {**first, "feature": item} if first.get("length") == second.get("length") else list_of(item)
    if kinds == ("Value", "Value") and (wider := _widen_values(arrow_type(first), arrow_type(second))):
        return wider
    if kinds[0] == kinds[1] and kinds[0] in MEDIA:
        return {key: item for key, item in first.items() if second.get(key) == item}
    for media, plain in ((first, second), (second, first)):
        if kind(media) in MEDIA and kind(plain) == "struct" and plain.keys() <= {"bytes", "path"}:
            return media
    raise TypeConflict(f"column {place!r} is {show(first)} and also {show(second)}", place)


def widen_all(first: Features, second: Features, prefix: str = "") -> Features:
    """Columns keep the order in which they were first seen."""
    wider = dict(first)
    for name, feature in second.items():
        wider[name] = widen(first[name], feature, prefix + name) if name in first else feature
    if len(wider) > max(MAX_FIELDS, len(first), len(second)):
        holder = f"column {prefix[:-1]!r} has" if prefix else "the rows have"
        raise TooWide(
            f"{holder} more different fields than the limit of {MAX_FIELDS:,}. Choose with columns=[...], or store such"
            " names as values"
        )
    return wider


class Origins:
    """Widens over many files, and remembers which file gave each column its type so that a conflict names both."""

    def __init__(
        self,
        features: Features | None = None,
        files: dict[str, str] | None = None,
        advice: str = "Declare `features`, or make them alike in map_func",
    ) -> None:
        self._advice = advice
        self.features = features or {}
        self.files = dict(files or {})

    def add(self, features: Features, file_of: Callable[[str], str]) -> None:
        """:param file_of: the file that holds the values of a column, or of a field such as ``meta.age``"""
        try:
            wider = widen_all(self.features, features)
        except TooWide as error:
            raise error.within(file_of("")) from None
        except TypeConflict as conflict:
            known = [place for place in self.files if f"{conflict.column}.".startswith(f"{place}.")]
            earlier = self.files[max(known, key=len)] if known else "earlier rows"
            raise TypeConflict(
                f"{conflict}: the first in {earlier}, the second in {file_of(conflict.column)}."
                f" No type holds both. {self._advice}"
            ) from None
        if wider != self.features:
            self._note(self.features, wider, "", file_of)
        self.features = wider

    def _note(self, before: Features, after: Features, prefix: str, file_of: Callable[[str], str]) -> None:
        for name, feature in after.items():
            old, new = _innermost(before.get(name, NULL)), _innermost(feature)
            if old == NULL != new:
                self.files[prefix + name] = file_of(prefix + name)
            if old != new and kind(new) == "struct":
                self._note(old if kind(old) == "struct" else {}, new, f"{prefix}{name}.", file_of)


def _innermost(feature: Feature) -> Feature:
    return _innermost(feature["feature"]) if kind(feature) in LISTS else feature


def _widen_values(a: pa.DataType, b: pa.DataType) -> Feature | None:
    types = pa.types
    if types.is_integer(a) and types.is_integer(b):
        if types.is_signed_integer(a) == types.is_signed_integer(b):
            return feature_of(max(a, b, key=lambda t: t.bit_width))
        signed, unsigned = (a, b) if types.is_signed_integer(a) else (b, a)
        # Nothing is wider than uint64; the cast refuses a negative number.
        return value("uint64" if unsigned.bit_width == 64 else f"int{max(signed.bit_width, 2 * unsigned.bit_width)}")
    if types.is_floating(a) and types.is_floating(b):
        return feature_of(max(a, b, key=lambda t: t.bit_width))
    if all(types.is_integer(t) or types.is_floating(t) for t in (a, b)):
        return FLOAT64
    if all(types.is_string(t) or types.is_large_string(t) for t in (a, b)):
        return value("large_string")
    if all(types.is_binary(t) or types.is_large_binary(t) or types.is_fixed_size_binary(t) for t in (a, b)):
        return value("large_binary" if pa.large_binary() in (a, b) else "binary")
    if types.is_decimal(a) and types.is_decimal(b):
        scale = max(a.scale, b.scale)
        digits = scale + max(a.precision - a.scale, b.precision - b.scale)
        return value(f"decimal{128 if digits <= 38 else 256}({digits}, {scale})") if digits <= 76 else None
    if types.is_date(a) and types.is_date(b):
        return value("date64")
    timed = any(test(a) and test(b) for test in (types.is_timestamp, types.is_duration, types.is_time))
    if timed and getattr(a, "tz", None) == getattr(b, "tz", None):
        return feature_of(max(a, b, key=lambda t: _TIME_UNITS.index(t.unit)))
    return None
