"""Which CSV cells are missing, which are numbers, and what numbers they are."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .... import formats
from ....columns import buffers
from ....columns.build import strings
from ....columns.features import FLOAT64, INT64, NULL, STRING, Feature, value
from .cells import lengths

BOOL = value("bool")
# Only what is written as a program writes numbers: 007, +49 and 12E3 are text, and so is what a float would round.
_SHORT = r"-?(0|[1-9]\d{0,14})"
_REAL = _SHORT + r"|-?((0|[1-9]\d{0,15})?P\d{1,20}([eE][-+]?\d{1,2})?|\d(P\d{1,17})?[eE][-+]\d{1,3})"
_GROUPED = r"-?(0|[1-9]\d{{0,2}}({}\d{{3}})*)({}\d+)?"
_NOT_FINITE = "[-+]?(nan|NaN|NAN|inf|Inf|INF|infinity|Infinity)"
PATTERNS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d{0,17})|-?[1-8]\d{18}",
    "point": _REAL.replace("P", r"\."),
    "comma": _REAL.replace("P", ","),
    "grouped by ,": _GROUPED.format(",", r"\."),
    "grouped by .": _GROUPED.format(r"\.", ","),
    "grouped by space": _GROUPED.format(" ", "[.,]"),
    "not finite": _NOT_FINITE,  # numbers beside other numbers, and else words
    "gap": "[^\\x00-\\xff]",  # nothing but `Column.gaps`, which fit every pattern
}
PANDAS_NA = ("#N/A", "N/A", "n/a", "NA", "<NA>", "NULL", "null", "NaN", "nan", "-nan", "-NaN", "None")
_GAPS = ("", *(word for word in PANDAS_NA if "nan" not in word.lower()))  # the first stands for spaces alone
_BETWEEN = buffers.joined(pa.binary(), [1], b"\xff")[0]  # no part of any UTF-8


@dataclass(frozen=True)
class Column:
    """How the cells under one name of the header are read."""

    name: str
    missing: tuple[str, ...]
    thousands: str
    knows_nan: bool
    # Missing among numbers, and words among words. Not shown, since format 2 finds its surveys by a column's repr.
    gaps: tuple[str, ...] = field(default=(), repr=False)
    missing_numbers: tuple[float, ...] = field(default=(), repr=False)  # however they are spelled

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any]) -> Column:
        given = options.get("na_values", ())
        given = given.get(name, ()) if isinstance(given, dict) else given
        missing = {"", *map(str, [given] if isinstance(given, str | int | float) else given)}
        missing |= set(PANDAS_NA) if options.get("keep_default_na") else set()
        if options.get("na_filter") is False or (options.get("keep_default_na") is False and not given):
            missing = set()
        is_literal = (
            options.get("na_filter") is False or options.get("keep_default_na") is False or formats.follows_0_2()
        )
        gaps = () if is_literal else _GAPS
        numbers = tuple(
            float(word) for word in missing if re.fullmatch(r"-?\d+(\.\d+)?", word) and not formats.follows_0_2()
        )
        return cls(name, tuple(sorted(missing)), options.get("thousands", ""), not formats.follows_0_1(), gaps, numbers)

    def filled(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """The cells that hold a value, and which those are if not all."""
        import pyarrow.compute as pc

        valid = buffers.valid_mask(cells)
        if self.missing:
            if self.missing == ("",):
                present = lengths(cells) > 0
            else:
                present = ~buffers.unpack(pc.is_in(cells, strings(self.missing, self.name)), 1)
            valid = present if valid is None else valid & present
        return (cells, None) if valid is None or valid.all() else (cells.filter(buffers.numbers(valid)), valid)

    def ungrouped(self, cells: pa.Array) -> pa.Array:
        """The cells as they would be read as numbers."""
        import pyarrow.compute as pc

        for space in () if _bytes_of(cells).isascii() else "\xa0\u202f":
            cells = pc.replace_substring(cells, space, " ")
        return pc.replace_substring(cells, self.thousands, "") if self.thousands else cells

    def fits(self, cells: pa.Array, patterns: Collection[str]) -> set[str]:
        """Those of the `patterns` that all of these filled cells match."""
        import pyarrow.compute as pc

        numbers = self.ungrouped(cells).view(pa.binary())
        if plain := _plain_numbers(numbers):
            return plain & set(patterns)
        # One match over all cells is several times as fast as one for each.
        text = pc.binary_join(buffers.lists(pa.list_(pa.binary()), [len(cells)], numbers), _BETWEEN)

        def all_match(pattern: str) -> bool:
            return pc.match_substring_regex(text, rf"^ *({pattern}) *(\xff *({pattern}) *)*$")[0].as_py()

        data = _bytes_of(text)
        return {name for name in patterns if _may_match(name, data) and all_match(self._pattern(name))}

    def _pattern(self, name: str) -> str:
        not_finite = [_NOT_FINITE] if self.knows_nan and name in ("point", "comma") else []
        return "|".join([PATTERNS[name], *not_finite, *map(re.escape, self.gaps)])

    def without_gaps(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """As `filled`, for a column of numbers."""
        import pyarrow.compute as pc

        data = _bytes_of(cells)
        if not self.gaps or not any(mark in data for mark in b"Nn "):
            return self.filled(cells)
        return replace(self, missing=(*self.missing, *self.gaps)).filled(pc.ascii_trim(cells, " "))

    def strays(self, cells: pa.Array) -> np.ndarray:
        """The indices of those filled cells that are no numbers."""
        import pyarrow.compute as pc

        pattern = "|".join(map(self._pattern, ("int", "point", "comma")))
        return np.flatnonzero(~buffers.unpack(pc.match_substring_regex(self.ungrouped(cells), f"^ *({pattern}) *$"), 1))

    def values(self, cells: pa.Array, feature: Feature) -> pa.Array:
        import pyarrow.compute as pc

        if feature == NULL:
            return pa.nulls(len(cells))
        cells, valid = self.filled(cells) if feature == STRING else self.without_gaps(cells)
        if feature != STRING:
            cells = self.ungrouped(cells)
            data = _bytes_of(cells)
            cells = pc.ascii_trim(cells, " ") if b" " in data else cells
            cells = pc.replace_substring(cells, ",", ".") if b"," in data else cells
            cells = cells.cast(pa.int64() if feature == INT64 else pa.float64() if feature == FLOAT64 else pa.bool_())
        for number in self.missing_numbers if feature in (INT64, FLOAT64) else ():
            cells = pc.if_else(pc.equal(cells.cast(pa.float64(), safe=False), number), None, cells)
        return cells if valid is None else buffers.spread(cells, valid)


def _bytes_of(cells: pa.Array) -> bytes:
    offsets = buffers.offsets_of(cells)
    return cells.buffers()[2][offsets[0] : offsets[-1]].to_pybytes() if offsets[-1] else b""


def _may_match(name: str, data: bytes) -> bool:
    """Spares the match where the first cell speaks against it, or a mark does."""
    head = data[:64].lstrip(b" ")[:1]
    if name in ("bool", "not finite", "gap"):
        return not head.isdigit()
    return not (name in ("int", "comma") and b"." in data) and not (name in ("int", "point") and b"," in data)


def _plain_numbers(cells: pa.Array) -> set[str] | None:
    """The patterns for cells that are all short and like 12 or 0.5. None if any is not."""
    sizes = lengths(cells)
    if sizes.min() < 1 or sizes.max() > 15 or (data := _bytes_of(cells)).translate(None, b"0123456789."):
        return None
    codes, offsets = np.frombuffer(data, np.uint8), buffers.offsets_of(cells)
    starts, points = offsets[:-1] - offsets[0], np.flatnonzero(codes == ord("."))
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[points] if len(points) else points
    digits = sizes.copy()
    digits[owners] = points - starts[owners]  # before the point
    decimals = offsets[1:][owners] - offsets[0] - points - 1
    if not (digits.all() and decimals.all() and np.diff(owners).all()):
        return None
    if ((codes.take(starts) == ord("0")) & (digits > 1)).any():
        return None
    found = {"point"} if len(points) else {"int", "point", "comma"}
    if digits.max() <= 3:
        found |= {"grouped by ,", "grouped by space", *(["grouped by ."] if (decimals == 3).all() else [])}
    return found
