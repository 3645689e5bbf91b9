"""Finds how a CSV file is laid out: its separator, where its header is, and whether quotes quote."""

from __future__ import annotations

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ....columns.widen import MAX_FIELDS
from ....errors import Ambiguous, DataError
from ...base import Reading
from ..base import MAX_LINE
from ..text import lines, open_text

log = logging.getLogger("sis_datasets")
Record = tuple[int, list[str]]  # the line on which it starts, and its cells

_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 2 << 20
_MAX_LEADING_LINES = 2_000_000  # more than a spreadsheet has
_ENDLESS = 100 * MAX_FIELDS
_MAX_TITLE_ROWS = 10
_DIALECT_OPTIONS = ("quotechar", "escapechar", "doublequote", "skipinitialspace", "quoting")
QUOTING_HINT = "Set quoting=3 if quotes are ordinary characters, as in Common Voice"


class QuoteError(DataError):
    pass


@dataclass(frozen=True)
class Layout:
    dialect: dict[str, Any]
    names: list[str]
    body_line: int  # the first line after the header
    # Whether its writer also quotes what needs no quotes. Not shown, since format 2 finds its surveys by the repr.
    quotes_freely: bool = field(default=False, repr=False)

    @property
    def delimiter(self) -> str:
        return self.dialect["delimiter"]

    @property
    def quote(self) -> str | None:
        return None if self.dialect.get("quoting") == csv.QUOTE_NONE else self.dialect.get("quotechar", '"')

    @property
    def suits_arrow(self) -> bool:
        """Whether Arrow reads this dialect as Python does, and its quotes alone tell where a row ends."""
        dialect, marks = self.dialect, self.delimiter + (self.quote or "")
        unusual = dialect.get("escapechar") or dialect.get("skipinitialspace") or not dialect.get("doublequote", True)
        return not unusual and marks.isascii() and len({*marks, "\0", "\r", "\n"}) == len(marks) + 3

    def literal(self) -> Layout:
        return replace(self, dialect={**self.dialect, "quoting": csv.QUOTE_NONE})


def records(
    text: Iterable[str], dialect: dict[str, Any], first_line: int = 1, *, strict: bool = True, numbered_from: int = 1
) -> Iterator[Record]:
    """The rows that are not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    line = first = first_line + numbered_from - 1
    reader = csv.reader(_not_endless(islice(text, first_line - 1, None), dialect, first), strict=strict, **dialect)
    try:
        for cells in reader:
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise QuoteError(f"line {line}: a quote is not closed where it should be ({error}). {QUOTING_HINT}") from None


def _not_endless(text: Iterable[str], dialect: dict[str, Any], first: int) -> Iterator[str]:
    """Refuses a line whose cells would fill the memory, before they do."""
    separator, quote = dialect["delimiter"], re.escape(dialect.get("quotechar", '"'))
    for number, line in enumerate(text, first):
        bare = re.sub(f"{quote}[^{quote}]*{quote}", "", line, count=MAX_FIELDS) if len(line) > _ENDLESS else ""
        if bare.count(separator) > _ENDLESS:
            raise DataError(f"line {number} has more cells than the limit of {MAX_FIELDS:,} columns")
        yield line


def _sample(reading: Reading, count: int) -> list[str]:
    """The first lines. Empty rows do not count where the header may still come."""
    blank = ' \t\r\n,;|"' + (reading.options.get("delimiter") or reading.options.get("sep") or "")
    sample, size, leading = [], 0, 0
    with open_text(reading, newline="") as (stream, _):
        for line in lines(stream):
            sample.append(line)
            is_empty = len(line) < _ENDLESS and not line.strip(blank)
            if is_empty and len(sample) - 1 - leading <= count - _SAMPLE_LINES + _MAX_TITLE_ROWS:
                leading += 1
                if leading > _MAX_LEADING_LINES:
                    raise DataError(f"its first lines have more than the limit of {_MAX_LEADING_LINES:,} empty rows")
                continue
            size, taken = size + len(line), len(sample) - leading
            if taken >= count or (size > _SAMPLE_BYTES and taken > count - _SAMPLE_LINES + _MAX_TITLE_ROWS):
                break
    return sample


def find_layout(reading: Reading) -> Layout | None:
    """None for a file without rows."""
    options = reading.options
    first_line = options.get("skiprows", 0) + 1
    sample = _sample(reading, first_line + _SAMPLE_LINES)
    dialect = {key: options[key] for key in _DIALECT_OPTIONS if key in options}
    separator = options.get("delimiter") or options.get("sep")
    if sample and first_line == 1 and (stated := re.fullmatch(r'"?sep=(.)"?\s*', sample[0])):  # Excel's convention
        separator, first_line = separator or stated[1], 2
    dialect["delimiter"] = separator or _separator(sample, dialect, first_line, reading.file.name)
    rows = list(records(sample, dialect, first_line, strict=False))
    if not rows:
        return None
    if len(rows[0][1]) > MAX_FIELDS:
        raise DataError(f"line {rows[0][0]} has more cells than the limit of {MAX_FIELDS:,} columns")
    names = options.get("column_names") or options.get("names")
    header = options.get("header", "infer")
    if header is None or (names and header == "infer"):
        line, cells = rows[0]
        all_quoted = sample[line - 1].count('"') >= 2 * len(cells) > 2
        return Layout(dialect, list(names or map(str, range(len(cells)))), line, all_quoted)
    at = header if header != "infer" else 0 if "skiprows" in options else _header_index(rows, reading.file.url)
    if at >= len(rows):
        raise DataError(f"header={at}, but the file has only {len(rows)} rows")
    line, cells = rows[at]
    if len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:]):  # typed as "a, b, c"
        dialect.setdefault("skipinitialspace", True)
    if separator and len(cells) == 1 and (other := _separator(sample, dialect, first_line, "", None)):
        raise Ambiguous(
            f"line {line}: no {separator!r} separates the header, but {other!r} does. Set delimiter={other!r}"
        )
    body_line = line + 1 + sum(cell.count("\n") for cell in cells)
    return Layout(dialect, list(names or _named(cells)), body_line, '"' in sample[line - 1])


def _separator(sample: list[str], dialect: dict[str, Any], first_line: int, name: str, default: Any = ",") -> Any:
    """The candidate that cuts most rows, and a header, into the same number of cells."""
    scores = {}
    for candidate in _SEPARATORS:
        if not any(candidate in line for line in sample):
            continue
        tried = {**dialect, "delimiter": candidate, **({"quoting": csv.QUOTE_NONE} if candidate == "\t" else {})}
        widths = [len(cells) for _, cells in records(sample, tried, first_line, strict=False)]
        usual = max(sorted(set(widths), reverse=True), key=widths.count, default=1)
        if usual > 1 and widths.index(usual) <= _MAX_TITLE_ROWS:
            scores[candidate] = widths.count(usual)
        elif widths and widths[0] > 1:  # a ragged body, which the reader will name
            scores[candidate] = 0
    best = [candidate for candidate, score in scores.items() if score == max(scores.values())]
    tabbed = ".tsv" in name.lower()
    if tabbed and "\t" in best:
        return "\t"
    if len(best) > 1 and default:
        raise Ambiguous(f"the separator may be {' or '.join(map(repr, best))}. Set delimiter=")
    if tabbed and best and len(sample) >= first_line and best[0] not in sample[first_line - 1]:
        return "\t"
    return best[0] if best else "\t" if tabbed else default


def _header_index(rows: list[Record], url: str) -> int:
    """Rows above the header are a title if they fill far fewer cells than the table has."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    width = max(filled)
    if filled[0] > 1 and len(rows) > 2 and filled[0] < filled[1] == width and rows[0][1][0] and _are_names(rows[1][1]):
        raise Ambiguous(
            f"line {rows[0][0]} has gaps, and line {rows[1][0]} looks like a header too. Set skiprows={rows[1][0] - 1}"
            " if that is the header, or skiprows=0"
        )
    if width == 1 or (filled[0] > 1 and len(rows[0][1]) >= width and 2 * filled[0] > width):
        return 0
    for at, (line, cells) in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        if filled[at] < max(width - 1, 2):
            if not rows[at][1][0].strip():  # an index column without a name
                return 0
            continue
        if not at:
            return 0
        marked = line > rows[at - 1][0] + 1 or len(rows[0][1]) > 1 or not rows[0][1][0].isidentifier()
        if _are_names(cells) and marked and filled[0] <= 2:
            log.info("%s: taking line %d as the header, and what is above it as a title", url, line)
            return at
        raise Ambiguous(
            f"line {rows[0][0]} fills {filled[0]} of the {width} columns that line {line} has. If it is a title above"
            f" the header, set skiprows={line - 1}; if it is the header, set skiprows=0 and delimiter="
        )
    return 0


def _are_names(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[^\W\d][\w .()/%#-]{0,60}|", cell.strip()) for cell in cells)


def _named(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        name = base = cell.strip() or f"Unnamed: {index}"
        while name in names:
            copies[base] += 1
            name = f"{base}.{copies[base]}"
        names[name] = None
    return list(names)
