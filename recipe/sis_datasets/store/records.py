"""A bucket's bad rows, dropped rows, units and files: in its log while it runs, and as JSON lines after that."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from .. import files
from ..errors import OutputError
from . import layout
from .entries import Entry
from .log import Log
from .model import BAD, DROPPED, FILES, UNITS

NAMES = {BAD: layout.BAD_ROWS, DROPPED: layout.DROPPED, UNITS: layout.UNITS, FILES: layout.FILES}


def with_splits(entries: Iterable[tuple[str, Entry]]) -> Iterator[Entry]:
    return ({"split": track.partition("/")[2], **entry} for track, entry in entries)


def read(folder: Path, kind: str) -> Iterator[Entry]:
    """
    A bucket's entries of one kind, each with its ``split``. One of `BAD` has the fields of a `BadRow`. One of
    `DROPPED` has ``step``, ``rows``, ``microseconds`` and ``keys``; the last two may be None.
    """
    path = folder / NAMES[kind]
    if not path.exists():
        log = Log(folder)
        log.refresh()
        yield from with_splits(log.entries(log.state, kind))
        return
    with open(path, "rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise OutputError(f"{path}, line {number}: this record is damaged ({error})") from None


def write(folder: Path, kind: str, entries: Iterable[Entry]) -> None:
    """Without entries there is no file."""
    path, lines = folder / NAMES[kind], (json.dumps(entry).encode() + b"\n" for entry in entries)
    first = next(lines, None)
    if first is None:
        return path.unlink(missing_ok=True)
    with files.drafted(path, durable=False) as draft:
        files.write_new(draft, chain([first], lines))
