"""Parts that hold a line for each row, and the text file that is joined from them."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

_AT_ONCE = 5000


def lines_of(parts: Iterable[Path]) -> Iterator[bytes]:
    for path in parts:
        with open(path, "rb") as lines:
            yield from lines


def lists_in(parts: Iterable[Path]) -> Iterator[list[Any]]:
    """The lines that are JSON lists. They are parsed many at once, which is far quicker."""
    lines = (line for line in lines_of(parts) if line.startswith(b"["))
    while some := b",".join(islice(lines, _AT_ONCE)):
        yield from json.loads(b"[%b]" % some)


def write_text(file: BinaryIO, lines: Iterable[str], *, gzipped: bool) -> None:
    packer = zlib.compressobj(4, wbits=31)  # with no time and no name in its header
    coming = iter(lines)
    while some := list(islice(coming, _AT_ONCE)):
        data = "".join(some).encode()
        file.write(packer.compress(data) if gzipped else data)
    if gzipped:
        file.write(packer.flush())
