"""The pass that types a CSV file's columns by all their cells. It notes how far it is, so a kill loses little."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .... import formats
from ....columns import buffers
from ....columns.features import FLOAT64, INT64, NULL, STRING, Feature, arrow_type, kind
from ....errors import Ambiguous, DataError
from ...base import Reading
from ...items import as_damage
from ..blocks import Mark
from ..notes import ScanNotes
from .cells import Cells, each_block
from .layout import QUOTING_HINT, Layout, QuoteError
from .numbers import BOOL, PANDAS_NA, PATTERNS, Column

log = logging.getLogger("sis_datasets")
_NOTE_SECONDS = 0.25
_GLIMPSE = 8  # cells, which spare a long column of text the tests for numbers
_GLANCE = 2000  # cells, by which a column of text is told from one of numbers with a stray word
# What people and spreadsheets write where a number is missing.
_MAY_BE_GAP = re.compile(r"(?i)\W{0,3}(n\W?a|null|none|nil|nan|missing|unknown)?\W{0,3}|#[a-z/0]+[!?]")
_NEEDLESS = rb'[^"EDGES]+'  # a cell that no writer had to quote
_DOUBLED = rb'[^"EDGES]*(?:""[^"EDGES]*)+'  # one that a writer has quoted
_COMMON_VOICE = {"client_id", "path", "sentence"}


class Seen(NamedTuple):
    """What a column's cells have been so far."""

    fits: list[str] | None = None  # the patterns that all match; None before the first
    numbers: int = 0  # these two are counted until the column is plainly text
    words: int = 0
    stray: list[Any] | None = None  # the first that is no number: its line and its text
    is_text: bool = False

    def then(self, later: Seen) -> Seen:
        if self.is_text or later.fits is None:
            return self
        fits = later.fits if self.fits is None else [name for name in self.fits if name in later.fits]
        counts = self.numbers + later.numbers, self.words + later.words
        return Seen(fits, *counts, self.stray or later.stray, later.is_text)


@dataclass
class Survey:
    columns: list[Seen]
    literal: bool = False  # quotes are ordinary characters, though no option says so
    regular: bool = True
    wrapped_line: int | None = None
    at: list[int] = field(default_factory=list)  # the mark up to which the file is surveyed
    done: bool = False
    smooth: bool = True  # Arrow has parsed every block
    quoted_line: int | None = None  # the first whose quotes speak against this way of reading them

    def to_json(self) -> list[Any]:
        return list(vars(self).values())

    @classmethod
    def from_json(cls, values: list[Any]) -> Survey:
        return cls([Seen(*seen) for seen in values[0]], *values[1:])


def survey(reading: Reading, layout: Layout, columns: list[Column]) -> Survey:
    def is_regular_without_quotes() -> bool:
        return _scan(reading, layout.literal(), columns, while_regular=True).regular

    def without_quotes() -> Survey:
        literal = replace(_scan(reading, layout.literal(), columns), literal=True)
        if layout.quotes_freely and not formats.follows_0_2():
            raise Ambiguous(
                "the header is in quotes, but a quote further down is not closed where it should be. Set"
                " escapechar='\\\\' if a backslash stands before such quotes, as R writes them, or else quoting=3"
            )
        if literal.quoted_line:
            raise Ambiguous(
                f"line {literal.quoted_line} doubles its quotes as a writer of CSV does, and other lines do not."
                f" {QUOTING_HINT}, or mend those lines and set quoting=0"
            )
        return literal

    guessing = "quoting" not in reading.options
    try:
        found = _scan(reading, layout, columns)
    except QuoteError:
        # Tab-separated corpora seldom quote. Elsewhere an open quote more likely means a cut.
        if not (guessing and layout.delimiter == "\t" and is_regular_without_quotes()):
            raise
        return without_quotes()
    if guessing and found.quoted_line and not layout.quotes_freely and is_regular_without_quotes():
        if layout.delimiter == "\t" and set(layout.names) >= _COMMON_VOICE:
            return without_quotes()
        raise Ambiguous(
            f"line {found.quoted_line}: a cell is wholly in quotes, which may be a part of its text. {QUOTING_HINT},"
            " or quoting=0 if they do quote"
        )
    may_be_plain = guessing and (len(layout.names) > 1 or layout.delimiter == "\t")
    if may_be_plain and found.wrapped_line and is_regular_without_quotes():
        raise Ambiguous(
            f"line {found.wrapped_line}: a quote joins several lines into one row, though each is a whole row by"
            f" itself. {QUOTING_HINT}, or quoting=0 if they do quote"
        )
    return found


def _scan(reading: Reading, layout: Layout, columns: list[Column], *, while_regular: bool = False) -> Survey:
    notes = ScanNotes(reading, "survey", layout, columns)
    found = next(map(Survey.from_json, notes.read()), None) or Survey([Seen()] * len(columns))
    if found.done or (while_regular and not found.regular):
        return found

    def undecided() -> list[int]:
        return [index for index, seen in enumerate(found.columns) if not seen.is_text]

    def look(cells: Cells) -> tuple[Cells, dict[int, Seen]]:
        return cells, {index: _seen(cells, index, columns[index], found.columns[index]) for index in undecided()}

    def looks() -> Iterator[tuple[Cells, dict[int, Seen]]]:
        with as_damage(reading.file.url):
            yield from each_block(reading, layout, Mark(*found.at) if found.at else None, look, needed=undecided)

    noted = time.monotonic()
    try:
        for cells, news in looks():
            if cells.failure:
                raise cells.failure
            for index, seen in news.items():
                found.columns[index] = found.columns[index].then(seen)
            found.regular &= cells.regular
            found.smooth &= not cells.by_python
            found.wrapped_line = found.wrapped_line or cells.wrapped_line
            if "quoting" not in reading.options and not found.quoted_line:
                found.quoted_line = _quoted_cell(_NEEDLESS if layout.quote else _DOUBLED, cells, layout)
            settled = while_regular and not found.regular
            if layout.suits_arrow and (settled or time.monotonic() - noted > _NOTE_SECONDS):
                found.at, noted = list(cells.block.end), time.monotonic()
                notes.replace(found.to_json())
            if settled:
                return found
    except QuoteError:
        raise
    except DataError:
        pass  # reading gives the rows before the damage, and then reports it
    found.at, found.done = [], True
    notes.replace(found.to_json())
    return found


def _quoted_cell(inside: bytes, cells: Cells, layout: Layout) -> int | None:
    """
    The first line with a cell in quotes that is like `inside`. Only where tabs or bars separate, since such tables are
    often written with no quoting at all.
    """
    is_stated = not layout.suits_arrow or "quotechar" in layout.dialect
    if layout.delimiter not in "\t|" or is_stated or formats.follows_0_2():
        return None
    data, edges = cells.block.data(), re.escape(layout.delimiter).encode() + rb"\r\n"
    found = re.search((rb'"(?<![^EDGES]")%b"(?![^EDGES])' % inside).replace(b"EDGES", edges), data)
    return cells.block.start.line + len(data[: found.end()].splitlines()) - 1 if found else None


def _seen(cells: Cells, index: int, column: Column, before: Seen) -> Seen:
    filled, valid = column.filled(cells.columns[index])
    if not len(filled):
        return Seen()
    # Patterns that earlier cells have ruled out need no test. Which those are depends on timing, but no result does.
    fits = set(PATTERNS if before.fits is None else before.fits)
    if before.fits is None and len(filled) > _GLANCE:
        fits = column.fits(filled.slice(0, _GLIMPSE), fits)
    if fits:
        fits = column.fits(filled, fits)
    if fits - {"not finite"}:
        return Seen(sorted(fits), numbers=0 if "bool" in fits else len(filled))
    glance = filled.slice(0, _GLANCE)
    strays = column.strays(glance)
    if 2 * len(strays) <= len(glance) or not _has_words(glance, strays):
        glance, strays = filled, column.strays(filled)
    if not len(strays):
        return Seen(sorted(fits), numbers=len(glance))
    line = int((cells.places if valid is None else cells.places[valid])[strays[0]])
    numbers = len(column.without_gaps(glance)[0]) - len(strays)
    return Seen([], numbers, len(strays), [line, glance[int(strays[0])].as_py()[:40]], _has_words(glance, strays))


def _has_words(cells: pa.Array, strays: np.ndarray) -> bool:
    return not all(_MAY_BE_GAP.fullmatch(cell.as_py()) for cell in cells.take(buffers.numbers(strays)).unique())


def feature_of(seen: Seen, name: str, layout: Layout, reading: Reading) -> Feature:
    decimal, declared = reading.options.get("decimal"), (reading.features or {}).get(name)
    if seen.fits is None:
        return NULL
    fits = set(seen.fits)
    if name.lower() in reading.options.get("text_columns", ()):
        return STRING
    if declared and (kind(declared) not in ("Value", "ClassLabel") or buffers.is_bytes(arrow_type(declared))):
        return STRING
    if declared and kind(declared) == "ClassLabel" and any(n.isdigit() or n in PANDAS_NA for n in declared["names"]):
        return STRING
    if "not finite" in fits and not declared and name.lower() not in reading.options.get("number_columns", ()):
        return STRING
    if "gap" in fits:
        return NULL
    if "bool" in fits or "int" in fits:
        return BOOL if "bool" in fits else INT64
    # A semicolon suggests a spreadsheet from where the comma marks decimals.
    marks = [decimal] if decimal else [".", ","] if layout.delimiter == ";" else ["."]
    decimals = [mark for mark in marks if {".": "point", ",": "comma"}[mark] in fits]
    grouped = [fit for fit in fits if fit.startswith("grouped")] if "thousands" not in reading.options else []
    unsure = len(marks) > 1 and any(f"grouped by {mark}" in grouped for mark in decimals)
    no_number = not decimals and (not fits & {"comma", "point"} or "grouped by ," in grouped)
    if unsure or (grouped and no_number):
        raise Ambiguous(
            f"column {name!r} holds numbers like 1,234 or 1.234, whose marks may group thousands."
            " Set thousands= and decimal=, or thousands='' if nothing groups them"
        )
    return FLOAT64 if decimals else STRING


def judge_strays(seen: Seen, column: Column, url: str) -> None:
    """For a column that a few words have made text. One such as 007 is plainly meant as text."""
    if not seen.stray or seen.stray[1].isdigit() or seen.numbers < (seen.words if seen.is_text else 1):
        return
    line, word = seen.stray
    found = f"{url}, line {line}: column {column.name!r} holds {word!r} among numbers"
    advice = f"Set na_values=[{word!r}] if that marks a missing value"
    if column.gaps and not seen.is_text:
        raise Ambiguous(f"{found}. {advice}, or keep_default_na=False if the column is text")
    log.warning("%s, so all of it is text. %s, or declare `features`", found, advice)
