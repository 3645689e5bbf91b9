"""Some rows and columns of some shards, without reading the bytes of the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...columns.roles import is_bulky
from ...errors import DataError
from ...store.reader import Damage
from .gathering import Gatherer, Located, locate, read_into, shape_of
from .held import Held, opened

OPEN_FILES = 128
_TINY_ROW_BYTES = 256  # of such rows, one in `_TINY_SHARE` touches every page of a batch
_TINY_SHARE = 16


class Fragment(NamedTuple):
    """Some columns of some rows."""

    batch: pa.RecordBatch
    positions: np.ndarray  # where its rows belong


class Picker:
    """One shard's index. It keeps no file open, so it can be used after a fork."""

    def __init__(self, held: Held) -> None:
        self.path = held.path
        with _naming([held.path]), opened(held) as reader:
            self.schema, features = _shared(reader.schema.remove_metadata()), reader.features
            slots = [slot for slot in reader.slots() if slot.rows]
        self._bulky = {name for name, feature in features.items() if is_bulky(feature)}
        self._gathers = all(map(shape_of, self.schema.types))
        self.firsts = np.cumsum([0, *(slot.rows for slot in slots)])
        self.sizes = np.array([slot.size for slot in slots], np.int64)
        self.offsets = np.array([slot.offset for slot in slots], np.int64)
        self._hashes = None if held.stamp else np.array([int(slot.digest or "0", 16) for slot in slots], np.uint64)
        self._unchecked = np.full(len(slots), self._hashes is not None)

    def ways(self, rows: np.ndarray, edges: np.ndarray, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """
        For each batch, whether to read it whole, and whether to check its hash even if not.

        :param edges: where each batch's rows begin among the ascending `rows`
        """
        wanted, counts = np.diff(edges), np.diff(self.firsts)
        if self._gathers and self._bulky and self._bulky.isdisjoint(columns):  # a hash covers the audio too
            return np.zeros(len(counts), bool), np.zeros(len(counts), bool)
        share = np.where(self.sizes < _TINY_ROW_BYTES * counts, _TINY_SHARE, 2)
        # Whoever takes a batch's first row checks it. So the readers of a shuffled view check each once between them.
        has_first = rows[np.minimum(edges[:-1], len(rows) - 1)] == self.firsts[:-1]
        return (share * wanted >= counts) | (not self._gathers), has_first & self._unchecked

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


@lru_cache(256)
def _shared(schema: pa.Schema) -> pa.Schema:
    """One object for equal schemas."""
    return schema


@contextmanager
def _naming(paths: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (Damage, pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        where = paths[0] if len(paths) == 1 else f"{paths[0]}, or one of {len(paths) - 1} other shards,"
        raise Damage("changed bytes", f"{where} is damaged: {error}. Run `sis-datasets verify --deep`") from None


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
    with ExitStack() as stack:
        files = [stack.enter_context(open(shard.picker.path, "rb", buffering=0)).fileno() for shard in shards]
        for number, (picker, rows, positions) in enumerate(shards):
            if rows[-1] >= picker.firsts[-1]:
                raise DataError(f"{picker.path} has no row {rows[-1]}. Run `sis-datasets verify`")
            edges = np.searchsorted(rows, picker.firsts)
            counts, (whole, due) = np.diff(edges), picker.ways(rows, edges, columns)
            rows, numbers = rows - np.repeat(picker.firsts[:-1], counts), np.full(len(counts), -1)
            with _naming([picker.path]):
                for index in np.flatnonzero(counts).tolist():
                    found = None if whole[index] else locate(files, number, int(picker.offsets[index]))
                    if found is None:
                        part = slice(edges[index], edges[index + 1])
                        yield Fragment(picker.taken(files[number], index, rows[part], columns), positions[part])
                        continue
                    if due[index]:
                        picker.read(files[number], index)
                    numbers[index] = len(located)
                    located.append(found)
            batches = np.repeat(numbers, counts)
            scattered.append((batches[batches >= 0], rows[batches >= 0], positions[batches >= 0]))
        if located:
            batches, rows, positions = map(np.concatenate, zip(*scattered))
            order = np.argsort(positions)
            with _naming([shard.picker.path for shard in shards]):
                gatherer = Gatherer(files, shards[0].picker.schema, located, limit)
                yield Fragment(gatherer.batch(batches[order], rows[order], columns), positions[order])
