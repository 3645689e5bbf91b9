"""When a value meets a condition of `Filter`. `Test.holds` is the rule, and `Test.on_column` is it for many values."""

from __future__ import annotations

import datetime
import decimal
import numbers
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.build import strings

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_IN_ARROW = dict(zip(OPERATORS, ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")))
_NARROW = ("float16", "float32")
_NAN = object()  # stands for any NaN in a set, since no NaN equals another
_EXACT = 2**53  # a float holds every integer up to here


class Test:
    """One condition's comparison. Raises `TypeError` for values that could never be equal, such as 1 and "1"."""

    def __init__(self, test: str, value: Any) -> None:
        self.test, self.is_listed = test, test.endswith("in")
        self._takes_null = self.is_listed and None in value
        self._values = [_plain(each) for each in (value if self.is_listed else [value]) if each is not None]
        self._kinds = set(map(_kind, self._values))
        self._narrowed: dict[str, Test] = {}

    @cached_property
    def _set(self) -> frozenset[Any]:
        return frozenset(_NAN if value != value else value for value in self._values)

    def holds(self, found: Any, dtype: str | None = None) -> bool:
        """:param dtype: of the column that the value may come from"""
        if found is None:
            return self.is_listed and self._takes_null == (self.test == "in")
        dtype = found.dtype.name if isinstance(found, np.floating) else dtype
        found = _plain(found)
        if self._kinds and _kind(found) not in self._kinds:
            raise TypeError(f"it compares {found!r:.60} with {self._values[0]!r:.60}")
        is_narrow = dtype in _NARROW and isinstance(found, float) and _rounded(found, dtype) == found
        test = self._in_precision(dtype) if dtype and is_narrow else self
        if self.is_listed:
            return (bool(self._values) and (_NAN if found != found else found) in test._set) == (self.test == "in")
        return bool(OPERATORS[self.test](found, test._values[0]))

    def _in_precision(self, dtype: str) -> Test:
        """The 0.1 of a float32 column is 0.100000001, and must still equal 0.1."""
        if dtype not in self._narrowed:
            values = [_rounded(value, dtype) if _kind(value) == "number" else value for value in self._values]
            self._narrowed[dtype] = Test(self.test, values if self.is_listed else values[0])
        return self._narrowed[dtype]

    def on_column(self, column: pa.Array) -> np.ndarray:
        dtype = {pa.float16(): "float16", pa.float32(): "float32"}.get(column.type)
        met = self._on_numbers(column, dtype) if self._kinds == {"number"} else self._on_texts(column)
        if met is None:
            return np.fromiter((self.holds(value, dtype) for value in column.to_pylist()), bool, len(column))
        valid = buffers.valid_mask(column)
        return met if valid is None else np.where(valid, met, self.holds(None))

    def _on_numbers(self, column: pa.Array, dtype: str | None) -> np.ndarray | None:
        is_whole = pa.types.is_integer(column.type)
        if not (is_whole or pa.types.is_floating(column.type)):
            return None
        values = buffers.values_of(column, dtype or str(column.type)).astype(np.float64)
        wanted = (self._in_precision(dtype) if dtype else self)._values
        if (is_whole and (np.abs(values) >= _EXACT).any()) or any(type(v) is int and abs(v) >= _EXACT for v in wanted):
            return None
        if not self.is_listed:
            return OPERATORS[self.test](values, wanted[0])
        return (np.isin(values, wanted) | (np.isnan(values) & (_NAN in self._set))) == (self.test == "in")

    def _on_texts(self, column: pa.Array) -> np.ndarray | None:
        import pyarrow.compute as pc

        if self._kinds - {"text"} or not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            return None
        if self.is_listed:
            return buffers.unpack(pc.is_in(column, self._texts.cast(column.type)), 1) == (self.test == "in")
        return buffers.unpack(pc.call_function(_IN_ARROW[self.test], [column, self._texts[0]]), 1)

    @cached_property
    def _texts(self) -> pa.Array:
        return strings(self._values, "Filter")


def _plain(value: Any) -> Any:
    if type(value) in (str, int, float):
        return value
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return float(value) if isinstance(value, decimal.Decimal) else value


def _kind(value: Any) -> object:
    if isinstance(value, str):
        return "text"
    if isinstance(value, int | float | numbers.Real):
        return "number"
    return next((kind for kind in (datetime.datetime, datetime.timedelta) if isinstance(value, kind)), type(value))


def _rounded(number: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        rounded = float(np.dtype(dtype).type(number))
    return rounded if np.isfinite(rounded) else number
