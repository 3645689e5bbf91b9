"""Some rows and columns of some shards, without reading the bytes of the others."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...columns.roles import is_bulky
from ...errors import DataError, OutputError
from ...store import blocks
from ...store.reader import Damage
from ..held import HeldShard, opened
from .gathering import Gatherer, Located, locate, offset_of, read_into, shape_of

OPEN_FILES = 128
_TINY_ROW_BYTES = 256  # of such rows, one in `_TINY_SHARE` touches every page of a batch
_TINY_SHARE = 16

Fetch = Callable[[str], str]


class Fragment(NamedTuple):
    """Some columns of some rows."""

    batch: pa.RecordBatch
    positions: np.ndarray  # where its rows belong


class OpenShard(NamedTuple):
    file: int
    hashes: int | None  # the file of its block hashes
    sound: set[int]  # the blocks that have been checked


class Picker:
    """
    One shard's index. It keeps no file open, so it can be used after a fork.

    :param fetch: gives a local copy of a file. Rows are read from there, and checked by the hashes of the original
    :param checks: False only to learn the name of a damaged row
    """

    def __init__(self, held: HeldShard, fetch: Fetch | None = None, *, checks: bool = True) -> None:
        with _naming([held.path]), opened(held) as reader:
            self._version = None if fetch else _version_of(held.path)  # a cache keeps touching its copies
            self.schema, features = _shared(reader.schema.remove_metadata()), reader.features
            slots = [slot for slot in reader.slots() if slot.rows]
        self._bulky = {name for name, feature in features.items() if is_bulky(feature)}
        self._gathers = all(map(shape_of, self.schema.types))
        self.firsts = np.cumsum([0, *(slot.rows for slot in slots)])
        self.sizes = np.array([slot.size for slot in slots], np.int64)
        self.offsets = np.array([slot.offset for slot in slots], np.int64)
        self._end = slots[-1].offset + slots[-1].size if slots else 0
        digests = [int(slot.digest or "0", 16) for slot in slots]
        self._hashes = np.array(digests, np.uint64) if checks and not held.stamp else None
        self._unchecked = np.full(len(slots), self._hashes is not None)
        self._held, self._fetch = held, fetch
        self.path = fetch(held.path) if fetch else held.path

    def open(self, stack: ExitStack) -> OpenShard:
        """A training reads for days, and the file may have been written again since its batches were checked."""
        try:
            file, hashes = _descriptor(self.path, stack), None
        except FileNotFoundError:
            raise OutputError(f"{self.path} is missing. Run `sis-datasets verify`") from None
        if self._version and (version := _version_of(file)) != self._version:
            with opened(self._held):
                self._version, self._unchecked[:] = version, self._hashes is not None
        if self._block_hashes:
            with suppress(OSError):
                hashes = _descriptor(self._block_hashes, stack)
        return OpenShard(file, hashes, set())

    def reads_whole(self, wanted: np.ndarray, columns: Sequence[str]) -> np.ndarray:
        """
        For each batch, whether that is quicker than gathering its rows.

        :param wanted: how many rows of each
        """
        counts = self.firsts[1:] - self.firsts[:-1]
        if self._gathers and self._bulky and self._bulky.isdisjoint(columns):
            return np.zeros(len(counts), bool)
        share = np.where(self.sizes < _TINY_ROW_BYTES * counts, _TINY_SHARE, 2)
        # One row of two is gathered, so that damage to the other is not laid on it.
        return (share * wanted >= counts + (counts == 2)) | (not self._gathers)

    def read_pieces(self, shard: OpenShard, starts: list[int], pieces: list[memoryview]) -> None:
        """Fill each piece from its place in the file, which ascend. Without block hashes, batches are read whole."""
        has_hashes = shard.hashes is not None and self._block_hashes is not None
        if has_hashes and self._read_by_blocks(shard, starts, pieces):
            return
        # A range may join short values of neighbouring batches.
        firsts = np.maximum(np.searchsorted(self.offsets, starts, "right") - 1, 0)
        ends = np.searchsorted(self.offsets, np.add(starts, list(map(len, pieces))))
        for index in sorted({index for pair in zip(firsts.tolist(), ends.tolist()) for index in range(*pair)}):
            if self._unchecked[index] or has_hashes:
                self.read(shard.file, index)
        if has_hashes:  # the batches are sound, so it is the hashes that are damaged
            self._block_hashes = None
        for start, piece in zip(starts, pieces):
            read_into(piece, shard.file, start)

    def _read_by_blocks(self, shard: OpenShard, starts: list[int], pieces: list[memoryview]) -> bool:
        """False if a block does not match its hash."""
        assert shard.hashes is not None
        for start, piece in zip(starts, pieces):
            own = range(start // blocks.BLOCK, -(-(start + len(piece)) // blocks.BLOCK))
            if shard.sound.issuperset(own):
                read_into(piece, shard.file, start)
            elif blocks.read_checked(piece, shard.file, shard.hashes, start, self._end):
                shard.sound.update(own)
            else:
                return False
        return True

    @cached_property
    def _block_hashes(self) -> str | None:
        path = None if self._hashes is None else self._held.block_hashes
        return self._fetch(path) if path and self._fetch else path

    def read(self, file: int, index: int) -> pa.Buffer:
        data = pa.allocate_buffer(int(self.sizes[index]))
        read_into(memoryview(data), file, int(self.offsets[index]))
        if self._hashes is not None and xxhash.xxh3_64_intdigest(data) != int(self._hashes[index]):
            raise Damage("changed bytes", f"the batch at byte {self.offsets[index]} does not match its hash")
        self._unchecked[index] = False
        return data

    def taken(self, file: int, index: int, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        batch = pa.ipc.read_record_batch(self.read(file, index), self.schema).select(columns)
        if self._hashes is None:
            batch.validate(full=True)
        if len(rows) != batch.num_rows or (np.diff(rows) != 1).any():
            return batch.take(buffers.numbers(rows))
        return batch if len(columns) == len(self.schema) else pa.concat_batches([batch])  # frees the other columns


def _descriptor(path: str, stack: ExitStack) -> int:
    file = os.open(path, os.O_RDONLY)
    stack.callback(os.close, file)
    return file


def _version_of(file: str | int) -> tuple[int, int]:
    info = os.stat(file)
    return info.st_size, info.st_mtime_ns


@lru_cache(256)
def _shared(schema: pa.Schema) -> pa.Schema:
    """One object for equal schemas."""
    return schema


class _Named(Damage):
    """It names its shard."""


@contextmanager
def _naming(paths: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (Damage, pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError | _Named) or (isinstance(error, OSError) and error.errno):
            raise
        where = paths[0] if len(paths) == 1 else f"{paths[0]}, or one of {len(paths) - 1} other shards,"
        raise _Named("changed bytes", f"{where} is damaged: {error}. Run `sis-datasets verify --deep`") from None


class Wanted(NamedTuple):
    picker: Picker
    rows: np.ndarray  # ascending, and possibly repeated
    positions: np.ndarray


def pick(shards: Sequence[Wanted], columns: Sequence[str], limit: float) -> Iterator[Fragment]:
    """
    :param shards: up to `OPEN_FILES`, of one schema
    :param limit: the bytes of one column that may be gathered
    """
    located: list[Located] = []
    scattered: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # batches in `located`, rows in them, positions

    def read(number: int, starts: list[int], pieces: list[memoryview]) -> None:
        try:
            shards[number].picker.read_pieces(open_shards[number], starts, pieces)
        except Damage:
            with _naming([shards[number].picker.path]):  # only now, since this is called for each buffer of a row
                raise

    with ExitStack() as stack:
        open_shards = [shard.picker.open(stack) for shard in shards]
        files = [shard.file for shard in open_shards]
        for number, (picker, rows, positions) in enumerate(shards):
            if rows[-1] >= picker.firsts[-1]:
                raise DataError(f"{picker.path} has no row {rows[-1]}. Run `sis-datasets verify`")
            edges = np.searchsorted(rows, picker.firsts)
            counts, heads = edges[1:] - edges[:-1], []
            whole = picker.reads_whole(counts, columns)
            rows, numbers = rows - np.repeat(picker.firsts[:-1], counts), np.full(len(counts), -1)
            with _naming([picker.path]):
                for index in np.flatnonzero(counts).tolist():
                    found = None if whole[index] else locate(files, number, int(picker.offsets[index]))
                    if found is None:
                        part = slice(edges[index], edges[index + 1])
                        yield Fragment(picker.taken(files[number], index, rows[part], columns), positions[part])
                        continue
                    heads.append(range(picker.offsets[index], offset_of(found.body)))
                    numbers[index] = len(located)
                    located.append(found)
            if heads:  # read again only to be checked
                read(number, [head.start for head in heads], [memoryview(bytearray(len(head))) for head in heads])
            batches = np.repeat(numbers, counts)
            scattered.append((batches[batches >= 0], rows[batches >= 0], positions[batches >= 0]))
        if located:
            batches, rows, positions = map(np.concatenate, zip(*scattered))
            order = np.argsort(positions)
            with _naming([shard.picker.path for shard in shards]):
                gatherer = Gatherer(len(files), shards[0].picker.schema, located, limit, read)
                yield Fragment(gatherer.batch(batches[order], rows[order], columns), positions[order])
