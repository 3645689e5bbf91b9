"""JSON by Python's parser: one text, or the values of an array or an indented file one after another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from ....errors import CutOff, DataError
from ..base import ENCODING_HINT, MAX_JSON_VALUE

_STEP = 1 << 20
_TRIED_BLINDLY = 4 << 20  # parsed text takes ten times its size, so the end of a longer value is looked for first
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


def is_lines(head: str) -> bool:
    """Whether a text that begins like this has one value on each line."""
    first, second, *_ = [line for line in head.lstrip("\ufeff").split("\n") if line.strip()] + ["", ""]
    if first.lstrip().startswith("["):
        return False
    if not second:
        return True
    # An indented object opens without closing, and its next line does not open another.
    return not first.lstrip().startswith("{") or first.rstrip()[-1] not in "{[,:" or second.startswith('{"')


def rows_in(stream: TextIO, field: str | None) -> Iterator[tuple[Any, int]]:
    """Each row's value and rough size."""
    return _rows(_Values(stream), field)


def rows_by_line(stream: TextIO) -> Iterator[tuple[int, Any]]:
    """Each row's value, after the line that it begins in."""
    values = _Values(stream)
    return ((values.line_before(size), value) for value, size in _rows(values, None))


def _rows(values: _Values, field: str | None) -> Iterator[tuple[Any, int]]:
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
        self._counted = 0  # the characters of `_text` whose lines are in `_lines_before`

    def line_before(self, size: int) -> int:
        """The line that was reached so many characters ago. The places asked for must not go back."""
        return self._line_at(self._at - size)

    def _line_at(self, at: int) -> int:
        self._lines_before += self._text.count("\n", self._counted, at)
        self._counted = at
        return self._lines_before + 1

    def _more(self) -> bool:
        rest = self._text[self._at :]
        more = self._stream.read(max(3 * len(rest), _STEP)) if len(rest) < _TRIED_BLINDLY else self._to_its_end(rest)
        if more:
            self._line_at(self._at)
            self._text, self._at, self._counted = rest + more, 0, 0
        return bool(more)

    def _to_its_end(self, begun: str) -> str:
        nesting, parts = _Nesting(), []
        size = len(part := begun.encode(errors="surrogatepass"))
        while part and not nesting.closes_in(part):
            part = self._stream.read(_STEP).encode(errors="surrogatepass")
            parts.append(part)
            size += len(part)
            if size > MAX_JSON_VALUE:
                raise self._error(f"one value is longer than the limit of {MAX_JSON_VALUE >> 20} MiB", self._at)
        return b"".join(parts).decode(errors="surrogatepass") or self._stream.read(_STEP)

    def _error(self, cause: str, at: int, kind: type[DataError] = DataError) -> DataError:
        hint = f"; {ENCODING_HINT}" if re.search("[\0\udc80-\udcff]", self._text[at : at + 4]) else ""
        return kind(f"line {self._line_at(at)}: not valid JSON: {cause}{hint}")

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def expect(self, char: str) -> None:
        if not (found := self.peek()):
            raise self._error("the file is cut off inside its array", self._at, CutOff)
        if found != char:
            raise self._error(f"expected {char!r}", self._at)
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


class _Nesting:
    """Follows brackets and strings through a text that comes in parts, and builds nothing."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._escape = 0, False, b""

    def closes_in(self, part: bytes) -> bool:
        part = (self._escape + part).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if part.endswith(b"\\") else b""
        marks = np.frombuffer(part.translate(None, _NO_MARKS), np.uint8)
        if not len(marks):
            return False
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        depths = self._depth + np.cumsum(_STEPS[marks] * ~in_string)
        self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        return bool(((depths <= 0) & ~in_string).any())


_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
