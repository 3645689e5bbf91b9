"""
Rows that lie here and there in many Arrow batches, read straight into one array for each column. Arrow itself would
have to read and parse each batch, which takes longer than copying a clip.

One cold bucket of twenty of a shuffled view reads 41 MB this way, where mapping and `take` read 168 to 381 MB.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...store import arrow_header
from ...store.reader import Damage

_FILE_BITS = 48  # an address is a file's number, then an offset in that file
_DIRECT = 256  # bytes. Shorter ranges are read together with their neighbours, up to this far away
_HEAD = 1024


class Located(NamedTuple):
    """Where the parts of one batch lie."""

    nodes: bytes  # for each array, depth first: its length and its nulls
    buffers: bytes  # for each buffer: its offset in the body and its size
    body: int  # its address


class Ranges(NamedTuple):
    """Runs of values, in the order in which they are wanted."""

    batches: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class TooLarge(Exception):
    """The rows that were asked for at once would take more memory than was allowed."""


def shape_of(dtype: pa.DataType) -> tuple[int, int] | None:
    """How many nodes and buffers an array has in a batch. None for a type that cannot be gathered."""
    if isinstance(dtype, pa.BaseExtensionType):
        return shape_of(dtype.storage_type)
    if pa.types.is_null(dtype):
        return 1, 0
    if buffers.is_bytes(dtype):
        return 1, 3
    if pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype) or pa.types.is_fixed_size_binary(dtype):
        return 1, 2
    if not pa.types.is_struct(dtype) and not buffers.is_list(dtype):
        return None
    inner = [shape_of(dtype.field(number).type) for number in range(dtype.num_fields)]
    known = [(1, 2 if _has_offsets(dtype) else 1), *filter(None, inner)]
    return (sum(n for n, _ in known), sum(b for _, b in known)) if all(inner) else None


def _has_offsets(dtype: pa.DataType) -> bool:
    return pa.types.is_list(dtype) or pa.types.is_large_list(dtype)


def locate(files: Sequence[int], number: int, offset: int) -> Located | None:
    """Reads the header of the batch at `offset`. None if its body is compressed."""
    head = os.pread(files[number], _HEAD, offset)
    try:
        mark, length = struct.unpack_from("<iI", head)
        if mark != -1 or length > 1 << 28:
            raise ValueError
        if 8 + length > len(head):
            head = os.pread(files[number], 8 + length, offset)
        header = arrow_header.parse(head[8:])
    except (ValueError, struct.error):
        raise Damage("changed bytes", f"no Arrow message at byte {offset}") from None
    body = (number << _FILE_BITS) + offset + 8 + length
    return None if header.is_compressed else Located(header.nodes, header.buffers, body)


class Gatherer:
    """
    :param shards: how many there are. Their batches all have `schema`
    :param limit: raise `TooLarge` for a column of more bytes or list items
    :param read: fills pieces of memory from the shard of a number, each from its offset there
    """

    def __init__(
        self,
        shards: int,
        schema: pa.Schema,
        batches: Sequence[Located],
        limit: float,
        read: Callable[[int, list[int], list[memoryview]], None],
    ) -> None:
        self._shards, self._schema, self._limit, self._read_from = shards, schema, limit, read
        self._firsts = np.cumsum([(0, 0), *map(shape_of, schema.types)], axis=0).tolist()
        nodes, count = self._firsts[-1]
        if any((len(batch.nodes), len(batch.buffers)) != (16 * nodes, 16 * count) for batch in batches):
            raise Damage("changed bytes", "a batch does not fit the schema")
        self._nodes = np.frombuffer(b"".join(b.nodes for b in batches), "<i8").reshape(len(batches), nodes, 2)
        self._buffers = np.frombuffer(b"".join(b.buffers for b in batches), "<i8").reshape(len(batches), count, 2)
        self._bodies = np.array([batch.body for batch in batches])

    def batch(self, batches: np.ndarray, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        """For each `i`, row `rows[i]` of batch `batches[i]`."""
        begins = np.flatnonzero(np.append(True, (np.diff(batches) != 0) | (np.diff(rows) != 1)))
        runs = Ranges(batches[begins], rows[begins], rows[begins] + np.diff(begins, append=len(rows)))
        numbers = map(self._schema.get_field_index, columns)
        arrays = [self._array(self._schema.field(number).type, runs, *self._firsts[number]) for number in numbers]
        found = pa.record_batch(arrays, list(columns))
        found.validate(full=True)
        return found

    def _array(self, dtype: pa.DataType, runs: Ranges, node: int, buffer: int) -> pa.Array:
        if isinstance(dtype, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(dtype, self._array(dtype.storage_type, runs, node, buffer))
        count = int((runs.stops - runs.starts).sum())
        if pa.types.is_null(dtype):
            return pa.nulls(count)
        own, children, buffer = [self._validity(runs, node, buffer)], [], buffer + 1
        if buffers.is_bytes(dtype) or _has_offsets(dtype):
            lengths, runs = self._lengths(runs, buffer, buffers.offset_type(dtype))
            if lengths.sum() > self._limit:
                raise TooLarge
            own, buffer = [*own, buffers.offsets_buffer(lengths, dtype)], buffer + 1
        elif pa.types.is_fixed_size_list(dtype):
            runs = _scaled(runs, dtype.list_size)
        if pa.types.is_nested(dtype):
            node += 1
            for child in (dtype.field(number).type for number in range(dtype.num_fields)):
                children.append(self._array(child, runs, node, buffer))
                node, buffer = np.add((node, buffer), shape_of(child) or 0).tolist()
        elif pa.types.is_boolean(dtype):
            own.append(buffers.bits(self._bits(runs, buffer)))
        else:
            own.append(self._bytes(_scaled(runs, 1 if buffers.is_bytes(dtype) else dtype.byte_width), buffer))
        return pa.Array.from_buffers(dtype, count, own, children=children or None)

    def _validity(self, runs: Ranges, node: int, buffer: int) -> pa.Buffer | None:
        with_nulls = self._nodes[runs.batches, node, 1] > 0
        if not with_nulls.any():
            return None
        valid = np.repeat(~with_nulls, runs.stops - runs.starts)
        valid[~valid] = self._bits(Ranges(*(part[with_nulls] for part in runs)), buffer)
        return buffers.bits(valid)

    def _bits(self, runs: Ranges, buffer: int) -> np.ndarray:
        whole = Ranges(runs.batches, runs.starts // 8, (runs.stops + 7) // 8)
        bits = np.unpackbits(np.frombuffer(self._bytes(whole, buffer), np.uint8), bitorder="little").view(bool)
        return bits[
            buffers.in_ranges(8 * _firsts(whole.stops - whole.starts) + runs.starts % 8, runs.stops - runs.starts)
        ]

    def _lengths(self, runs: Ranges, buffer: int, dtype: np.dtype) -> tuple[np.ndarray, Ranges]:
        """Of each string or list, and where their values lie."""
        runs = Ranges(*(part[runs.stops > runs.starts] for part in runs))
        counts = runs.stops - runs.starts
        wanted = _scaled(runs._replace(stops=runs.stops + 1), dtype.itemsize)
        offsets, firsts = np.frombuffer(self._bytes(wanted, buffer), dtype).astype(np.int64), _firsts(counts + 1)
        lengths = np.diff(offsets)[buffers.in_ranges(firsts, counts)]
        if (lengths < 0).any():
            raise Damage("changed bytes", "a value ends before it begins")
        return lengths, Ranges(runs.batches, offsets[firsts], offsets[firsts + counts])

    def _bytes(self, runs: Ranges, buffer: int) -> pa.Buffer:
        offsets, sizes = self._buffers[runs.batches, buffer].T
        if ((runs.starts < 0) | (runs.stops > sizes)).any():
            raise Damage("changed bytes", "a value lies outside its buffer")
        addresses, lengths = self._bodies[runs.batches] + offsets + runs.starts, runs.stops - runs.starts
        found, targets = pa.allocate_buffer(int(lengths.sum())), _firsts(lengths)
        order = np.argsort(addresses)
        long, short = order[lengths[order] >= _DIRECT], order[(lengths[order] < _DIRECT) & (lengths[order] > 0)]
        self._read(memoryview(found), addresses[long], lengths[long], targets[long])
        if len(short):
            values = self._short(addresses[short], lengths[short])
            np.frombuffer(found, np.uint8)[buffers.in_ranges(targets[short], lengths[short])] = values
        return found

    def _short(self, addresses: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        ends = np.maximum.accumulate(addresses + lengths)
        begins = np.append(True, addresses[1:] > ends[:-1] + _DIRECT)
        starts, groups = addresses[begins], np.cumsum(begins) - 1
        sizes = ends[np.append(begins[1:], True)] - starts
        memory, targets = np.empty(sizes.sum(), np.uint8), _firsts(sizes)
        self._read(memory.data, starts, sizes, targets)
        return memory[buffers.in_ranges(targets[groups] + addresses - starts[groups], lengths)]

    def _read(self, memory: memoryview, addresses: np.ndarray, lengths: np.ndarray, targets: np.ndarray) -> None:
        if not len(addresses):
            return
        numbers, offsets = np.divmod(addresses, 1 << _FILE_BITS)
        if not 0 <= numbers[0] <= numbers[-1] < self._shards:
            raise Damage("changed bytes", "a buffer lies outside its file")
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(numbers)]
        pieces = [memory[start:stop] for start, stop in zip(targets.tolist(), (targets + lengths).tolist())]
        starts = offsets.tolist()
        for part in map(slice, edges, edges[1:]):
            self._read_from(int(numbers[part.start]), starts[part], pieces[part])


def offset_of(address: int) -> int:
    return address % (1 << _FILE_BITS)


def read_into(memory: memoryview, file: int, offset: int) -> None:
    count = os.preadv(file, [memory], offset)
    if count < len(memory):
        if not count:
            raise Damage("truncated", f"the file ends at byte {offset}, inside a batch")
        read_into(memory[count:], file, offset + count)


def _scaled(runs: Ranges, factor: int) -> Ranges:
    return Ranges(runs.batches, runs.starts * factor, runs.stops * factor)


def _firsts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
