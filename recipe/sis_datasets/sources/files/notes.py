"""What a pass over a large file has found so far, kept so that a kill does not lose it."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from ... import files
from ...files import append_log
from ...transport.source import is_remote
from ..base import Reading, local_stamp

WORTH_NOTES = 4 << 20  # a pass over less is over before a note of it would be written


def key_of(reading: Reading, *question: object) -> str:
    """Names one version of a file, and what is asked of it."""
    file = reading.file
    version = [file.size, file.stamp] if is_remote(file.url) else local_stamp(file.url)
    return xxhash.xxh3_128_hexdigest(repr([file.url, version, question]).encode(errors="backslashreplace"))


class ScanNotes:
    """Lines of JSON in the scratch folder. They only save time, so one that cannot be written or read is left out."""

    def __init__(self, reading: Reading, *question: object) -> None:
        self._path = None
        versioned = reading.file.stamp is not None
        if reading.scratch != Path() and versioned and (reading.file.size or 0) >= WORTH_NOTES:
            # The spool removes a folder that begins with an item's number once that item is committed.
            self._path = reading.scratch / f"{reading.file.number}-notes" / key_of(reading, *question)

    def read(self) -> list[Any]:
        with suppress(OSError):
            return list(append_log.records(self._path)) if self._path else []
        return []

    def add(self, note: list[Any]) -> None:
        with suppress(OSError):
            if path := self._in_its_folder():
                append_log.append(path, note, durable=False)

    def replace(self, note: list[Any]) -> None:
        with suppress(OSError):
            if path := self._in_its_folder():
                files.replace(path, json.dumps(note).encode(), durable=False)

    def _in_its_folder(self) -> Path | None:
        # No further parents: a writer that was replaced must not bring back a store that is gone.
        for folder in self._path.parents[1::-1] if self._path else ():
            folder.mkdir(exist_ok=True)
        return self._path
