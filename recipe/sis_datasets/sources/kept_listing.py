"""
The files that a corpus was planned from, as a table of the plan. They may be millions, and no task needs them.

A file that planning has read stands there with its version. Of the others only the name counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgpack

from ..errors import OutputError
from ..store.versions import FileVersion
from .base import Planning


def keep_listing(files: Iterable[FileVersion], planning: Planning) -> str:
    with open(draft := planning.draft(), "wb") as sink:
        sink.writelines(map(msgpack.packb, files))
    return planning.keep(draft)


def read_listing(table: Path) -> Iterator[FileVersion]:
    try:
        with open(table, "rb") as stream:
            yield from map(FileVersion._make, msgpack.Unpacker(stream))
    except OSError as error:
        raise OutputError(f"{table}: the plan's table cannot be read: {error.strerror}. Restart") from None
