"""Each committed batch once, while the buckets are written."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns.features import Features, schema_of
from ..errors import OutputError
from ..store import layout, progress
from ..store.reader import ShardReader
from ..store.watcher import Watcher, looking_again
from .bucket import Bucket, one_split
from .output import NoOutput, Output
from .reading.references import Resolver, references_in
from .reading.windows import batches_of
from .view import View, ViewSplit

_POLL_SECONDS = 0.1, 2.0


class Record(NamedTuple):
    bucket: int
    split: str
    first_row: int  # in its bucket and split
    batch: pa.RecordBatch


def follow(out: Any, split: str | None = None, *, timeout: float | None = None) -> Iterator[Record]:
    """
    Yield each committed batch exactly once, in order within its bucket and split, until all buckets are done.
    Writers may die and resume. Later batches may have wider types.

    :param out: any output, also one that is not planned yet
    :param timeout: raise `OutputError` after waiting this many seconds for a new batch
    :raises OutputError: if a bucket has failed or was restarted from zero
    """
    since, pause = time.monotonic(), _POLL_SECONDS[0]
    followers: list[_Follower] | None = None
    while followers != []:
        if followers is None:
            with suppress(NoOutput):
                followers = [_Follower(number, bucket, split) for number, bucket in Output.open(out).buckets.items()]
        for follower in followers or ():
            for record in follower.news():
                yield record
                since, pause = time.monotonic(), 0
        followers = followers and [follower for follower in followers if not follower.done]
        if followers != [] and pause:
            if timeout is not None and time.monotonic() - since > timeout:
                waiting = (
                    f"buckets {[f.number for f in followers]} are not done" if followers else "there is no plan yet"
                )
                raise OutputError(f"{out}: timeout, no new batch for {timeout} s, and {waiting}")
            time.sleep(pause)
        pause = min(max(pause * 1.2, _POLL_SECONDS[0]), _POLL_SECONDS[1])


class ReferenceBatch:
    """A batch of a view's own shards, as a `Referring`."""

    def __init__(self, batch: pa.RecordBatch, resolver: Resolver) -> None:
        self._batch, self.resolver, self.rows = batch, resolver, batch.num_rows

    def references(self, start: int, stop: int) -> np.ndarray:
        return references_in(self._batch.slice(start, stop - start))

    def resolved(self, viewed: ViewSplit, own: Features) -> Iterator[tuple[int, pa.RecordBatch]]:
        added = viewed.added(own)
        schema = schema_of({**viewed.features, **added})
        for first, held in batches_of(self, [name for name in viewed.features if name not in added]):
            thin = self._batch.slice(first, held.num_rows)
            yield (
                first,
                pa.record_batch([(thin if name in added else held)[name] for name in schema.names], schema=schema),
            )


class _Follower:
    def __init__(self, number: int, bucket: Bucket, split: str | None) -> None:
        self.number, self.done = number, False
        if bucket.only_split:
            split = one_split(split, [bucket.only_split], bucket.path)
        self._bucket, self._folder, self._split, self._watcher = bucket, bucket.folder, split, Watcher(bucket.folder)
        self._given: dict[str, int] = {}
        self._generation: str | None = None
        self._view: View | None = None
        self._resolvers: dict[str, Resolver] = {}

    def news(self) -> Iterator[Record]:
        if not self._given and layout.is_finished(self._folder) and not self._is_plain():
            yield from self._finished()
            return
        beat = progress.read(self._folder)  # before the rows, so that all rows before a failure come out
        while opened := looking_again(self._open_next):
            split, first_row, reader = opened
            with reader:
                for slot in reader.slots():
                    if first_row + slot.first_row >= self._given.get(split, 0):
                        batch = reader.batch(slot).data
                        self._given[split] = first_row + slot.first_row + slot.rows
                        for first, rows in self._resolved(split, batch, reader.features):
                            yield Record(self.number, split, first_row + slot.first_row + first, rows)
        if not self.done and progress.state_of(self._folder, beat) == "failed":
            raise OutputError(f"{self._folder}: bucket {self.number} has failed: {beat['error']}")

    def _is_plain(self) -> bool:
        return self._bucket.is_ours and not self._watcher.state().notes.view

    def _finished(self) -> Iterator[Record]:
        bucket = Bucket(self._folder, None, self._bucket.learned)
        for split in bucket.splits if self._split is None else [self._split]:
            yield from (Record(self.number, split, *found) for found in bucket.split(split).batches())
        self.done = True

    def _resolved(self, split: str, batch: pa.RecordBatch, own: Features) -> Iterator[tuple[int, pa.RecordBatch]]:
        if not self._view:
            yield 0, batch
            return
        viewed = self._view.splits[split]
        resolver = self._resolvers.setdefault(split, Resolver(viewed.held, viewed.features))
        yield from ReferenceBatch(batch, resolver).resolved(viewed, own)

    def _open_next(self) -> tuple[str, int, ShardReader] | None:
        state = self._watcher.state()
        if self._given and state.notes.generation != self._generation:
            raise OutputError(f"{self._folder}: bucket {self.number} was restarted, so rows that you got are void")
        if state.notes.generation != self._generation:
            self._generation, self._view, self._resolvers = state.notes.generation, None, {}
        self._view = self._view or (View.from_json(state.notes.view, self._folder) if state.notes.view else None)
        splits = state.splits
        if self._split is not None and splits:
            splits = {self._split: splits[one_split(self._split, list(splits), self._folder)]}
        for split, track in splits.items():
            shard = next((s for s in track.shards if s.first_row + s.rows > self._given.get(split, 0)), None)
            if shard and shard.state != "void":
                # Mapped, so that the rows outlive a rename or removal by the writer.
                with ExitStack() as stack:
                    mapped = stack.enter_context(pa.memory_map(str(self._folder / shard.file)))
                    reader = ShardReader(mapped, shard.limit)
                    if reader.size != shard.size or (
                        shard.state == "closed" and getattr(reader.as_shard(""), "digest", None) != shard.digest
                    ):
                        raise OutputError(f"{self._folder / shard.file} is damaged. Run `sis-datasets verify`")
                    stack.pop_all()
                return split, shard.first_row, reader
        self.done = self._watcher.finished
        return None
