"""Some rows and columns of a shard, without reading the bytes of the others."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...columns.roles import is_bulky
from ...errors import DataError
from ...store.reader import Damage
from .held import Held, opened

_SMALL = 16 << 10  # a buffer of this size is read whole
_GAP = 8 << 10  # and so is a gap of this size between two wanted ranges
_HEAD = 2 << 10


class Picked(NamedTuple):
    start: int  # among the rows that were asked for
    batch: pa.RecordBatch


class Scratch:
    """Memory for one batch at a time, of which only the wanted parts are filled."""

    def __init__(self) -> None:
        self._memory = memoryview(b"")

    def of(self, size: int) -> memoryview:
        if size > len(self._memory):
            self._memory = np.empty(size + size // 4, np.uint8).data
        return self._memory[:size]


class Picker:
    """One shard's index. It keeps no file open, so it can be used after a fork."""

    def __init__(self, held: Held) -> None:
        self.path = held.path
        try:
            with opened(held) as reader:
                self.schema, features = reader.schema, reader.features
                slots = [slot for slot in reader.slots() if slot.rows]
        except Damage as error:
            raise error.within(held.path) from None
        self._bulky = {name for name, feature in features.items() if is_bulky(feature)}
        self.firsts = np.cumsum([0, *(slot.rows for slot in slots)])
        self._places = np.array([(slot.offset, slot.size) for slot in slots], np.int64)
        self._hashes = None if held.stamp else np.array([int(slot.digest or "0", 16) for slot in slots], np.uint64)
        self._checked = np.zeros(len(slots), bool)

    def pick(self, rows: np.ndarray, columns: Sequence[str], scratch: Scratch) -> Iterator[Picked]:
        """:param rows: ascending, and possibly repeated"""
        if len(rows) and rows[-1] >= self.firsts[-1]:
            raise DataError(f"{self.path} has no row {rows[-1]}. Run `sis-datasets verify`")
        edges = np.searchsorted(rows, self.firsts)
        # A hash covers a whole batch, so it is checked only where the bulk of that is wanted.
        main = not self._bulky or not self._bulky.isdisjoint(columns)
        with open(self.path, "rb", buffering=0) as stream:
            for index in np.flatnonzero(np.diff(edges)).tolist():
                start, stop = edges[index : index + 2].tolist()
                wanted = rows[start:stop] - self.firsts[index]
                offset = self._places[index, 0]
                try:
                    yield Picked(start, self._batch(stream.fileno(), index, wanted, columns, scratch, main))
                except (Damage, pa.ArrowException, OSError) as error:
                    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                        raise
                    message = f"{self.path}: the batch at byte {offset} is damaged: {error}. Run `sis-datasets verify`"
                    raise Damage("changed bytes", message) from None

    def _batch(
        self, file: int, index: int, wanted: np.ndarray, columns: Sequence[str], scratch: Scratch, main: bool
    ) -> pa.RecordBatch:
        offset, size = self._places[index].tolist()
        count = int(self.firsts[index + 1] - self.firsts[index])
        # Whoever takes a batch's first row checks it. So the readers of a shuffled view check each once between them.
        due = self._hashes is not None and wanted[0] == 0 and not self._checked[index]
        whole = main and (due or 2 * len(wanted) >= count)
        everything = len(wanted) == count and bool((np.diff(wanted) == 1).all())
        uncopied = whole and everything and len(columns) == len(self.schema)
        sparse = _Sparse(file, offset, memoryview(pa.allocate_buffer(size)) if uncopied else scratch.of(size))
        if whole:
            sparse.read(0, size)
            if self._hashes is not None and xxhash.xxh3_64_intdigest(sparse.memory) != int(self._hashes[index]):
                raise Damage("changed bytes", "it does not match its hash")
            self._checked[index] = True
        else:
            sparse.read_head()
        batch = pa.ipc.read_record_batch(sparse.buffer, self.schema).select(columns)
        if batch.num_rows != count:
            raise Damage("changed bytes", f"it has {batch.num_rows} rows instead of {count}")
        if not whole:
            sparse.fill(batch, wanted)
        elif self._hashes is None:
            batch.validate(full=True)
        if not uncopied:
            batch = batch.take(buffers.numbers(wanted))
        if not whole:
            batch.validate(full=True)
        return batch


class _Sparse:
    """A batch in memory, laid out as in its file. Arrow touches only the bytes of the rows that it is asked for."""

    def __init__(self, file: int, offset: int, memory: memoryview) -> None:
        self._file, self._offset = file, offset
        self.memory, self.buffer = memory, pa.py_buffer(memory)
        self._base = self.buffer.address

    def read(self, start: int, stop: int) -> None:
        while start < stop:
            count = os.preadv(self._file, [self.memory[start:stop]], self._offset + start)
            if not count:
                raise Damage("truncated", "the file ends inside it")
            start += count

    def read_head(self) -> None:
        size = len(self.memory)
        self.read(0, min(_HEAD, size))
        self.read(_HEAD, min(8 + int.from_bytes(self.memory[4:8], "little"), size))

    def _read_ranges(self, ranges: Iterable[tuple[int, int]]) -> None:
        first = last = 0
        for start, stop in ranges:
            if start > last + _GAP:
                self.read(first, last)
                first = start
            last = max(last, stop)
        self.read(first, last)

    def fill(self, batch: pa.RecordBatch, rows: np.ndarray) -> None:
        small, large = [], []
        for array in batch.columns:
            found = [(part.address - self._base, part.size) for part in array.buffers() if part]
            small += [(start, start + size) for start, size in found if size <= _SMALL]
            if any(size > _SMALL for _, size in found):
                large.append(array)
        self._read_ranges(sorted(small))
        for array in large:
            self._fill(array, rows, rows + 1)

    def _fill(self, array: pa.Array, starts: np.ndarray, stops: np.ndarray) -> None:
        dtype = array.type
        if isinstance(dtype, pa.BaseExtensionType):
            return self._fill(array.storage, starts, stops)
        own = array.buffers()
        if own[0]:
            self._need(own[0], starts // 8, (stops + 7) // 8)
        if pa.types.is_struct(dtype):
            for field in range(dtype.num_fields):
                self._fill(array.field(field), starts, stops)
        elif pa.types.is_fixed_size_list(dtype):
            self._fill(array.values, starts * dtype.list_size, stops * dtype.list_size)
        elif buffers.is_list(dtype):
            self._fill(array.values, *self._inner(array, own[1], starts, stops, len(array.values)))
        elif buffers.is_bytes(dtype):
            self._need(own[2], *self._inner(array, own[1], starts, stops, own[2].size))
        elif not pa.types.is_null(dtype):
            self._need(own[1], starts * dtype.bit_width // 8, (stops * dtype.bit_width + 7) // 8)

    def _inner(
        self, array: pa.Array, buffer: pa.Buffer, starts: np.ndarray, stops: np.ndarray, limit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the values of these strings or lists lie."""
        width = buffers.offset_type(array.type).itemsize
        self._need(buffer, starts * width, (stops + 1) * width)
        offsets = buffers.offsets_of(array)
        starts, stops = offsets[starts].astype(np.int64), offsets[stops].astype(np.int64)
        if ((starts < 0) | (starts > stops) | (stops > limit)).any():
            raise Damage("changed bytes", "a value lies outside its buffer")
        return starts, stops

    def _need(self, buffer: pa.Buffer, starts: np.ndarray, stops: np.ndarray) -> None:
        if buffer.size <= _SMALL:
            return
        if len(starts) > 16:
            apart = np.flatnonzero(starts[1:] > stops[:-1] + _GAP)
            starts, stops = starts[np.append(0, apart + 1)], stops[np.append(apart, -1)]
        at = buffer.address - self._base
        self._read_ranges((at + start, at + stop) for start, stop in zip(starts.tolist(), stops.tolist()))
