"""What a format must answer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from ..describe import digest
from ..errors import DataError
from ..sources.outputs.stored import Stored


class Chunk(NamedTuple):
    first: int  # its first row's number in the bucket
    batch: pa.RecordBatch
    names: list[str]
    fraction: float  # of the part, once this is written

    @property
    def rows(self) -> int:
        return len(self.names)


class Part(Protocol):
    """One file, written in chunks. The same rows must always give the same bytes."""

    identity: Any  # all that decides the bytes
    start: int = 0  # the offset of the first chunk's bytes

    def chunks(self, start: int, notes: Sequence[Any]) -> Iterator[Any]:
        """Those after the `start` rows that `notes` stand for. Each has a `fraction` and `rows`."""

    def write(self, chunk: Any, file: BinaryIO, notes: Sequence[Any]) -> Any:
        """Append the chunk. The result is its note: JSON that outlives a kill, as `notes` of earlier chunks have."""

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        """Write what follows the last chunk. The file ends where this leaves it."""
        return None


class BucketPart(Part):
    """A part whose chunks are the named rows of one bucket."""

    def __init__(self, source: Stored, name: str, columns: Sequence[str], *options: Any) -> None:
        """:param name: the column of the rows' names. With `columns` and `options`, it decides the bytes"""
        self.source, self.name, self.columns = source, name, [*columns, name]
        self.identity = digest(json.dumps([source.fingerprint, *self.columns, *options]).encode())

    def chunks(self, start: int = 0, notes: Sequence[Any] = ()) -> Iterator[Chunk]:
        for first, batch in self.source.batches(start, self.columns):
            names = self.source.names(first, batch, self.name)
            for row, name in enumerate(names, first):
                if type(name) not in (str, int):
                    with self.source.at(row, name):
                        raise DataError("a sequence's name must be text or a whole number")
            yield Chunk(first, batch, list(map(str, names)), (first + len(names)) / self.source.rows)


class Exporter(Protocol):
    """A format with its options. It writes one bucket's chunks, and joins the finished parts."""

    suffix: str

    def part(self, source: Stored, target: Path) -> BucketPart:
        """How this bucket is written. Raises `SpecError` if a column is missing."""

    def identity_of(self, path: Path) -> str | None:
        """The `Part.identity` that a finished part holds."""

    def join(self, out: Path, parts: dict[int, Path], lacking: list[int]) -> list[Path]:
        """Write what spans all parts, and return what a reader is given."""
        return list(parts.values())
