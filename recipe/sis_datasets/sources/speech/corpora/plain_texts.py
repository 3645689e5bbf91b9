"""A file that is one clip's text, and a file of ``ID TEXT`` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .records import TextFile, TextRecord

_SAMPLES = re.compile(r"^0 \d{4,} ")
_TIMED = re.compile(r"\d+([.,]\d+)?\s+\d+([.,]\d+)?\s+\S|[\[(]?\d+:\d\d\b")
_STAMP = re.compile(r"\d:\d\d[.,]\d\d+(\s*-->|\t|\])")


def whole_text(file: TextFile, *, like_timit: bool) -> Iterator[TextRecord]:
    """:param like_timit: a text begins with the numbers of its first and its last sample"""
    lines = [line for _, line in file.lines()]
    if like_timit and len(lines) == 1 and _SAMPLES.match(lines[0]):
        yield TextRecord(text=_SAMPLES.sub("", lines[0]))
    elif _has_times(lines):
        advice = 'Let subtitles end in .srt. Name a table in texts, with fields such as ["start", "end", "text"]'
        yield TextRecord(problem=f"its lines have times. {advice}")
    else:
        yield TextRecord(text=" ".join(lines))


def _has_times(lines: list[str]) -> bool:
    if len(lines) == 1 and (_SAMPLES.match(lines[0]) or ("\t" in lines[0] and _TIMED.match(lines[0]))):
        return True
    timed = sum(bool(_TIMED.match(line)) for line in lines)
    return (timed > 1 and 2 * timed >= len(lines)) or any(map(_STAMP.search, lines))


def keyed_lines(file: TextFile) -> Iterator[TextRecord]:
    for number, line in file.lines():
        key, said = [*line.split(None, 1), ""][:2]
        if "\t" in said:
            yield TextRecord(number, id=key, problem="it has more cells than a name and a text. Name them in fields")
        elif not line.startswith((";", "# ")):
            yield TextRecord(number, said, [key.removesuffix(":")])
