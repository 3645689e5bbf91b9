"""A file that is one clip's text, and a file of ``ID TEXT`` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .records import TextFile, TextRecord

_SAMPLES = re.compile(r"^0 \d{4,} ")
_TIMED = re.compile(r"(\d+([.,]\d+)?)\s+(\d+([.,]\d+)?)\s+\S.*")


def whole_text(file: TextFile, *, like_timit: bool) -> Iterator[TextRecord]:
    """:param like_timit: a text begins with the numbers of its first and its last sample"""
    lines = [line for _, line in file.lines()]
    if like_timit and len(lines) == 1 and _SAMPLES.match(lines[0]):
        yield TextRecord(text=_SAMPLES.sub("", lines[0]))
    elif lines and all(map(_TIMED.fullmatch, lines)) and (lines[1:] or "\t" in lines[0] or _SAMPLES.match(lines[0])):
        advice = 'If they are seconds between tabs, name these files in texts, with fields=["start", "end", "text"]'
        yield TextRecord(problem=f"its lines begin with times, as in a label file. {advice}")
    else:
        yield TextRecord(text=" ".join(lines))


def keyed_lines(file: TextFile) -> Iterator[TextRecord]:
    for number, line in file.lines():
        key, said = [*line.split(None, 1), ""][:2]
        if "\t" in said:
            yield TextRecord(number, id=key, problem="it has more cells than a name and a text. Name them in fields")
        elif not line.startswith((";", "# ")):
            yield TextRecord(number, said, [key.removesuffix(":")])
