"""What a format must answer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from ..describe import digest
from ..sources.outputs.stored import Stored
from .names import Naming


class Chunk(NamedTuple):
    """Consecutive rows of one bucket."""

    first: int  # its first row's number in the bucket
    batch: pa.RecordBatch
    names: list[str]
    fraction: float  # of the part, once this is written

    @property
    def rows(self) -> int:
        return self.batch.num_rows


class Part(Protocol):
    """One file, written in chunks. The same rows must give the same bytes, and no byte is written twice."""

    identity: Any  # all that decides the bytes
    start: int = 0  # the offset of the first chunk's bytes

    def chunks(self, start: int, notes: Sequence[Any]) -> Iterator[Any]:
        """Those after the `start` rows that `notes` stand for. Each has a `fraction` and `rows`."""

    def write(self, chunk: Any, file: BinaryIO, notes: Sequence[Any]) -> Any:
        """Append the chunk. The result is its note: JSON that outlives a kill, as `notes` of earlier chunks have."""

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        """Write what follows the last chunk. The file ends where this leaves it."""
        return None

    def changed(self) -> bool:
        """Whether the input is no longer what `identity` stands for."""
        return False


class BucketPart(Part):
    """A part whose chunks are the named rows of one bucket."""

    audio: str | None = None  # the column whose rates and channel counts should be alike

    def __init__(self, naming: Naming, columns: Sequence[str], *options: Any) -> None:
        """:param options: all else that decides the bytes"""
        self.naming, self.source, self.columns = naming, naming.source, [*columns, *naming.columns]
        corpus = [naming.corpus] if naming.corpus else []
        self.identity = digest(json.dumps([self.source.fingerprint, *self.columns, *corpus, *options]).encode())

    def chunks(self, start: int = 0, notes: Sequence[Any] = ()) -> Iterator[Chunk]:
        for first, batch in self.source.batches(start, self.columns):
            yield Chunk(first, batch, self.naming.names(first, batch), (first + batch.num_rows) / self.source.rows)

    def changed(self) -> bool:
        return has_changed(self.source)

    def discard(self) -> None:
        """Remove what `write` has put beside the file, since another export has the folder."""


def has_changed(source: Stored) -> bool:
    return Stored(source.folder, None).fingerprint != source.fingerprint


class Exporter(Protocol):
    """
    A format with its options. It writes one bucket's chunks, and joins the finished parts. Subclass this, and give it
    to `driver.Export`.
    """

    # Parts that readers use are called ``bucket_N`` and this. Without it they are hidden, and removed once joined.
    suffix: str | None = None
    joined: str | None = None  # the name of the file that `join` writes, if any

    def part(self, source: Stored, stem: Path) -> BucketPart:
        """How this bucket is written. `stem` is ``OUT/bucket_N``. Raises `SpecError` if a column is missing."""

    def check(self, parts: Iterator[BucketPart]) -> None:
        """Refuse, before a byte is written, what only shows across buckets."""
        return None

    def check_out(self, out: Path) -> None:
        """Refuse a folder that holds another export, if neither the parts nor the joined file will show that."""
        return None

    def before_join(self, sources: Iterator[Stored]) -> None:
        """Learn from all buckets what `join` needs. They come with the exported split, also those without rows."""
        return None

    def identity_of(self, path: Path) -> str | None:
        """With a `suffix`: the `Part.identity` that a finished part holds."""
        return None

    def is_whole(self, path: Path) -> bool:
        """Whether all files are there that a finished part refers to."""
        return True

    def clear(self, out: Path) -> None:
        """For a restart: remove what an export has written besides the parts and the joined file."""
        return None

    def is_empty(self, path: Path) -> bool:
        """Whether this is the part that release 0.1.0 wrote for a bucket without rows."""
        return False

    def join(self, out: Path, parts: list[Path], lacking: list[int]) -> Iterator[bytes] | None:
        """The bytes of the file `joined`, or None if there is none while these buckets are `lacking`."""
        return None
