"""Each committed batch once, while the buckets are written."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..errors import OutputError
from ..store import progress
from ..store.output import Watcher, find_output, looking_again, one_split
from ..store.reader import ShardReader

_POLL_SECONDS = 0.1, 2.0


class Record(NamedTuple):
    bucket: int
    split: str
    first_row: int  # in its bucket and split
    batch: pa.RecordBatch


def follow(out: str | os.PathLike[str], split: str | None = None, *, timeout: float | None = None) -> Iterator[Record]:
    """
    Yield each committed batch exactly once, in order within its bucket and split, until all buckets are done.
    Writers may die and resume. Later batches may have wider types.

    :param timeout: raise `OutputError` after waiting this many seconds for a new batch
    :raises OutputError: if a bucket has failed or was restarted from zero
    """
    since, pause = time.monotonic(), _POLL_SECONDS[0]
    followers: list[_Follower] | None = None
    while followers != []:
        if followers is None and (output := find_output(out)):
            followers = [_Follower(number, folder, split) for number, folder in output.buckets.items()]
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
                raise OutputError(f"{os.fspath(out)}: timeout, no new batch for {timeout} s, and {waiting}")
            time.sleep(pause)
        pause = min(max(pause * 1.2, _POLL_SECONDS[0]), _POLL_SECONDS[1])


class _Follower:
    def __init__(self, number: int, folder: Path, split: str | None) -> None:
        self.number, self.done = number, False
        self._folder, self._split, self._watcher = folder, split, Watcher(folder)
        self._given: dict[str, int] = {}
        self._generation: str | None = None

    def news(self) -> Iterator[Record]:
        beat = progress.read(self._folder)  # before the rows, so that all rows before a failure come out
        while opened := looking_again(self._open_next):
            split, first_row, reader = opened
            with reader:
                for slot in reader.slots():
                    if first_row + slot.first_row >= self._given.get(split, 0):
                        batch = reader.batch(slot).data
                        self._given[split] = first_row + slot.first_row + slot.rows
                        yield Record(self.number, split, first_row + slot.first_row, batch)
        if not self.done and progress.state_of(self._folder, beat) == "failed":
            raise OutputError(f"{self._folder}: bucket {self.number} has failed: {beat['error']}")

    def _open_next(self) -> tuple[str, int, ShardReader] | None:
        state = self._watcher.state()
        if self._given and state.notes.generation != self._generation:
            raise OutputError(f"{self._folder}: bucket {self.number} was restarted, so rows that you got are void")
        self._generation = state.notes.generation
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
