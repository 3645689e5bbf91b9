"""JSON lines, JSON arrays and indented JSON. Arrow's own reader would turn date-like text into timestamps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TextIO

from ...columns.rows import BadRow, Rows
from ...columns.sift import grouped
from ...errors import DataError
from ..base import Reading
from .base import MAX_JSON_VALUE, from_records
from .text import ENCODING_HINT, lines, open_text

_SPACE = re.compile(r"[\s\ufeff]*")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in found if keys.count(key) > 1)!r} occurs twice in one object")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read(reading: Reading) -> Iterator[Rows]:
    with open_text(reading) as stream:
        by_line = "field" not in reading.options and _is_lines(stream)
    with open_text(reading) as stream:
        yield from _read_lines(stream, reading) if by_line else _read_values(stream, reading)


def _is_lines(stream: TextIO) -> bool:
    first, second, *_ = [line for line in stream.read(1 << 16).lstrip("\ufeff").split("\n") if line.strip()] + ["", ""]
    if first.lstrip().startswith("["):
        return False
    if not second:
        return True
    # An indented object opens without closing, and its next line does not open another.
    return not first.lstrip().startswith("{") or first.rstrip()[-1] not in "{[,:" or second.startswith('{"')


def _read_lines(stream: TextIO, reading: Reading) -> Iterator[Rows]:
    filled = (pair for pair in enumerate(lines(stream), 1) if pair[1].strip())
    for run in grouped(filled, lambda pair: len(pair[1])):
        if run[-1][0] < reading.start:
            continue
        records, places, bad = [], [], []
        for number, line in run:
            try:
                if not isinstance(record := parse(line), dict):
                    raise ValueError(f"a line must hold an object, not {line.strip()[:40]}")
            except ValueError as error:
                cause = f"{error.msg} at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
                bad.append(BadRow(number, f"not valid JSON: {cause}"))
            else:
                records.append(record)
                places.append(number)
        yield _hinted(from_records(reading, records, places, bad))


def _hinted(rows: Rows) -> Rows:
    bad = [replace(b, error=f"{b.error}: {ENCODING_HINT}") if "not valid Unicode" in b.error else b for b in rows.bad]
    return replace(rows, bad=tuple(bad))


def _read_values(stream: TextIO, reading: Reading) -> Iterator[Rows]:
    for run in grouped(enumerate(_items(_Values(stream), reading.options.get("field")), 1), lambda pair: pair[1][1]):
        if run[-1][0] >= reading.start:
            records = [item if isinstance(item, dict) else {"text": item} for _, (item, _) in run]
            yield _hinted(from_records(reading, records, [number for number, _ in run]))


def _items(values: _Values, field: str | None) -> Iterator[tuple[Any, int]]:
    """Each row's value and rough size."""
    while head := values.peek():
        if field is not None:
            document, size = values.take()
            if not isinstance(document, dict) or field not in document:
                has = list(document)[:10] if isinstance(document, dict) else "no keys"
                raise DataError(f"field={field!r} is not a key of the document, which has {has}")
            items = _listed(document[field], field)
            yield from ((item, size // len(items)) for item in items)
        elif head != "[":
            yield values.take()
        else:
            values.expect("[")
            while values.peek() != "]":
                yield values.take()
                if values.peek() != "]":
                    values.expect(",")
            values.expect("]")


def _listed(value: Any, field: str) -> list[Any]:
    if isinstance(value, list):
        return value
    columns = list(value.values()) if isinstance(value, dict) else []
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(value, row)) for row in zip(*columns)]
    raise DataError(f"field={field!r} holds neither a list of rows nor columns of equal length")


class _Values:
    """One JSON value after another, so that a large array never is in memory whole."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._text, self._at, self._lines_before = stream, "", 0, 0

    def _more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) > MAX_JSON_VALUE:
            raise self._error(f"one value is longer than the limit of {MAX_JSON_VALUE >> 20} MiB", self._at)
        if more := self._stream.read(max(min(3 * len(rest), MAX_JSON_VALUE + 1 - len(rest)), 1 << 20)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = rest + more, 0
        return bool(more)

    def _error(self, cause: str, at: int) -> DataError:
        hint = f"; {ENCODING_HINT}" if re.search("[\0\udc80-\udcff]", self._text[at : at + 4]) else ""
        return DataError(
            f"line {self._lines_before + self._text.count(chr(10), 0, at) + 1}: not valid JSON: {cause}{hint}"
        )

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def expect(self, char: str) -> None:
        if (found := self.peek()) != char:
            raise self._error(f"expected {char!r}" if found else "the file is cut off inside its array", self._at)
        self._at += 1

    def take(self) -> tuple[Any, int]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not (near_end and self._more()):
                    raise self._error(error.msg, error.pos) from None
            except (ValueError, RecursionError) as error:
                raise self._error(str(error), self._at) from None
            else:
                # A number at the buffer's end may go on.
                if end < len(self._text) - 32 or not self._more():
                    size, self._at = end - self._at, end
                    return value, size
