"""What a format must answer that has a file for each bucket, which are perhaps joined at the end."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from ..describe import digest
from ..outputs import BucketSplit
from ..outputs.split import Batches
from .journal import FileWriter
from .names import Naming


class NamedBatch(NamedTuple):
    """Consecutive rows of one bucket."""

    first: int  # its first row's number in the bucket
    batch: pa.RecordBatch
    names: list[str]  # empty for a format that needs none
    fraction: float  # of the bucket, once this is written

    @property
    def rows(self) -> int:
        return self.batch.num_rows


def named(batches: Batches, source: BucketSplit, naming: Naming | None) -> Iterator[NamedBatch]:
    for first, batch in batches:
        names = naming.names(first, batch) if naming else []
        yield NamedBatch(first, batch, names, (first + batch.num_rows) / source.rows)


class BucketWriter(FileWriter):
    """Writes one bucket's part. Its chunks are `NamedBatch`es with `columns`."""

    audio: str | None = None  # the column whose rates and channel counts should be alike

    def __init__(self, source: BucketSplit, naming: Naming | None, columns: Sequence[str], *options: Any) -> None:
        """:param options: all else that decides the bytes"""
        self.source, self.naming, self.columns = source, naming, [*columns, *(naming.columns if naming else ())]
        corpus = [naming.corpus] if naming and naming.corpus else []
        self.identity = digest(json.dumps([source.fingerprint, *self.columns, *corpus, *options]).encode())

    def discard(self) -> None:
        """Remove what `write` has put beside the file, since another export has the folder."""


class FileFormat(Protocol):
    # Parts that readers use are called ``bucket_N`` and this. Without it they are hidden, and removed once joined.
    suffix: str | None = None
    joined: str | None = None  # the name of the file that `join` writes, if any
    joins_early: bool = False  # also while some buckets are not finished

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        """`stem` is ``OUT/bucket_N``. Raises `SpecError` if a column is missing."""

    def check(self, writers: Sequence[BucketWriter]) -> None:
        """Refuse, before a byte is written, what only shows across buckets."""
        return None

    def check_out(self, out: Path) -> None:
        """Refuse a folder that holds another export, if neither the parts nor the joined file will show that."""
        return None

    def before_join(self, sources: Sequence[BucketSplit]) -> None:
        """Learn from all buckets what `join` needs. They come with the exported split, also those without rows."""
        return None

    def identity_of(self, path: Path) -> str | None:
        """With a `suffix`: the `FileWriter.identity` that a finished part holds."""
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

    def join(self, out: Path, parts: list[Path], lacking: list[int], file: BinaryIO) -> None:
        """Write the file `joined`."""
        return None
