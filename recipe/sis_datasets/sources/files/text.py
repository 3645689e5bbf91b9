"""Text files, and the line reading that JSON and CSV share."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import groupby
from typing import TextIO

import numpy as np
import pyarrow as pa

from ...columns.build import strings
from ...columns.features import STRING
from ...columns.rows import Rows
from ...columns.sift import grouped, sifted
from ...errors import BadValue, DataError
from ..base import Reading
from .base import MAX_JSON_VALUE, MAX_LINE
from .compression import open_plain

ENCODING_HINT = "the bytes are not valid in this encoding. Set encoding=, for example 'cp1252' or 'utf-16'"


def open_text(reading: Reading, newline: str | None = None) -> TextIO:
    """Bytes that do not decode become lone surrogates, so that only their row is bad."""
    encoding, errors = reading.options.get("encoding", "utf-8"), reading.options.get("encoding_errors", "strict")
    return io.TextIOWrapper(open_plain(reading.path), encoding, errors.replace("strict", "surrogateescape"), newline)


def lines(stream: TextIO) -> Iterator[str]:
    readline, number = stream.readline, 1
    line = readline(MAX_LINE + 1)
    if line[:2] in ("\udcff\udcfe", "\udcfe\udcff") or "\0" in line[:2]:
        raise DataError(f"line 1: {ENCODING_HINT}")
    while line:
        if len(line) > MAX_LINE:
            raise DataError(f"line {number} is longer than the limit of {MAX_LINE >> 20} MiB")
        # A byte order mark also turns up inside files that `cat` has joined.
        yield line[1:] if line[0] == "\ufeff" else line
        line, number = readline(MAX_LINE + 1), number + 1


def text_array(values: list[str], column: str) -> pa.Array:
    try:
        return strings(values, column)
    except BadValue as error:
        raise BadValue(f"{error}: {ENCODING_HINT}") from None


def read(reading: Reading) -> Iterator[Rows]:
    column = next(iter(reading.features)) if reading.features else "text"
    yield Rows.empty({column: STRING})
    with open_text(reading) as stream:
        for run in grouped(_samples(stream, reading), lambda sample: len(sample[1]) + 4):
            if run[-1][0] >= reading.start:
                yield _rows(run, column)


def _rows(run: list[tuple[int, str]], column: str) -> Rows:
    places, texts = [number for number, _ in run], [text for _, text in run]

    def make(start: int, stop: int) -> Rows:
        table = pa.Table.from_arrays([text_array(texts[start:stop], column)], names=[column])
        return Rows(table, {column: STRING}, np.array(places[start:stop]))

    return sifted(make, places, lambda index: None)


def _samples(stream: TextIO, reading: Reading) -> Iterator[tuple[int, str]]:
    numbered, by = enumerate(lines(stream), 1), reading.options.get("sample_by", "line")
    if by == "line" and reading.options.get("keep_linebreaks"):
        yield from numbered
    elif by == "line":
        yield from ((number, line.rstrip("\n")) for number, line in numbered)
    else:
        for filled, group in groupby(numbered, lambda pair: by == "document" or pair[1] != "\n"):
            if filled:
                number, text = _joined(group)
                yield number, text if by == "document" else text.rstrip("\n")


def _joined(group: Iterator[tuple[int, str]]) -> tuple[int, str]:
    first, line = next(group)
    parts, size = [line], len(line)
    for _, line in group:
        parts.append(line)
        if (size := size + len(line)) > MAX_JSON_VALUE:
            raise DataError(f"the text from line {first} on is longer than the limit of {MAX_JSON_VALUE >> 20} MiB")
    return first, "".join(parts)
