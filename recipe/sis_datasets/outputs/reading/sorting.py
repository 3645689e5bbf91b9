"""
Sorts small rows by the window that they belong in. Without this, each window of a shuffled view would read all pages
of its shards. The shards are read once, a stretch at a time, and each stretch leaves one block for each window.

With 1 GB of memory, 3.8 GB of shuffled text are read in 21 s this way, and in 187 s without it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...columns.rows import ROW_BITS, ROW_MASK
from ...errors import OutputError
from ...files.claims import run_once
from ...files.folders import draft_in, finish_draft, move_into_place, sync_all
from ..view import ABSENT
from .picking import Fragment
from .references import Referring

SMALL_ROW_BYTES = 4096  # a page. Larger rows are read where they lie
STRETCH_BYTES = 32 << 20
_ROWS, _INDEX, _POSITION = "rows", "index", "__position__"
_BLOCK = np.dtype([("offset", "<u8"), ("size", "<u8"), ("hash", "<u8")])


def pays(rows: Referring, windows: Sequence[tuple[int, int]], row_bytes: int) -> bool:
    """Whether the rows are small, and the windows would come back to the same batches again and again."""
    if row_bytes > SMALL_ROW_BYTES or len(windows) < 3:
        return False
    middle = len(windows) // 2
    first, second = (_batches_behind(rows, *window) for window in windows[middle - 1 : middle + 1])
    shared = len(first & second)
    return 4 * shared > len(first) or (shared > 0 and len(first) < 3)


def _batches_behind(rows: Referring, start: int, stop: int) -> set[tuple[int, int]]:
    places = np.sort(rows.references(start, stop).ravel())
    edges = np.searchsorted(places, np.arange(len(rows.resolver.shards) + 1) << ROW_BITS)
    found = set()
    for number in np.flatnonzero(np.diff(edges)).tolist():
        inside = places[edges[number] : edges[number + 1]] & ROW_MASK
        counts = np.diff(np.searchsorted(inside, rows.resolver.picker(number).firsts))
        found |= {(number, batch) for batch in np.flatnonzero(counts).tolist()}
    return found


class _Blocks:
    """A file of blocks, each filed under a number."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.index: dict[int, list[tuple[int, int, int]]] = {}

    def add(self, number: int, data: pa.Buffer | memoryview) -> None:
        self.index.setdefault(number, []).append((self.stream.tell(), len(data), xxhash.xxh3_64_intdigest(data)))
        self.stream.write(data)


def _block(stream: BinaryIO, offset: int, size: int, digest: int) -> bytes:
    data = os.pread(stream.fileno(), size, offset)
    if xxhash.xxh3_64_intdigest(data) != digest:
        raise OutputError(f"{stream.name} is damaged. Remove its folder, and it is made again")
    return data


def write(
    rows: Referring,
    columns: Sequence[str],
    windows: Sequence[tuple[int, int]],
    row_bytes: int,
    folder: Path,
) -> None:
    starts = np.array([*(start for start, _ in windows), windows[-1][1]])
    with open(folder / "references", "w+b") as spilled, open(folder / _ROWS, "wb") as stream:
        stretches, blocks = _by_stretch(rows, windows, row_bytes, _Blocks(spilled)), _Blocks(stream)
        for stretch in sorted(stretches):
            pairs = np.concatenate([np.frombuffer(_block(spilled, *entry), np.int64) for entry in stretches[stretch]])
            places, positions = pairs[::2], pairs[1::2]
            for batch, found in _merged(rows.resolver.fragments(places[None], columns)):
                _scatter(batch, found, positions, starts, blocks)
    os.unlink(folder / "references")
    entries = [blocks.index.get(number, []) for number in range(len(windows))]
    with open(folder / _INDEX, "wb") as index:
        offsets = 8 * (len(windows) + 1) + _BLOCK.itemsize * np.cumsum([0, *map(len, entries)])
        index.write(offsets.astype("<u8").tobytes())
        index.writelines(np.array(found, _BLOCK).tobytes() for found in entries)


def _by_stretch(
    rows: Referring, windows: Sequence[tuple[int, int]], row_bytes: int, blocks: _Blocks
) -> dict[int, list[tuple[int, int, int]]]:
    """Each reference with its row's number in the view, filed under the stretch that it points into."""
    firsts = np.cumsum([0, *(held.rows for held in rows.resolver.shards)])
    repeats = max((windows[-1][1] - windows[0][0]) / max(firsts[-1], 1), 1)
    length = max(int(STRETCH_BYTES / (row_bytes + 48) / repeats), 1)
    for start, stop in windows:
        for layer in rows.references(start, stop):
            positions = np.flatnonzero(layer != ABSENT)
            places = layer[positions]
            stretches = (firsts[places >> ROW_BITS] + (places & ROW_MASK)) // length
            order = np.argsort(stretches.astype(np.min_scalar_type(firsts[-1] // length)), kind="stable")
            pairs, stretches = np.stack([places[order], positions[order] + start], axis=1), stretches[order]
            edges = [*np.flatnonzero(np.diff(stretches, prepend=-1)).tolist(), len(order)]
            for first, last in zip(edges, edges[1:]):
                blocks.add(int(stretches[first]), pairs[first:last].data.cast("B"))
    blocks.stream.flush()
    return blocks.index


def _merged(fragments: Iterator[Fragment]) -> Iterator[Fragment]:
    alike: dict[tuple[tuple[str, pa.DataType], ...], list[Fragment]] = {}
    for fragment in fragments:
        schema = fragment.batch.schema
        alike.setdefault(tuple(zip(schema.names, schema.types)), []).append(fragment)
    while alike:
        _, group = alike.popitem()
        batch = pa.concat_batches([fragment.batch.replace_schema_metadata() for fragment in group])
        positions = np.concatenate([fragment.positions for fragment in group])
        group.clear()
        yield Fragment(batch, positions)


def _scatter(
    batch: pa.RecordBatch, found: np.ndarray, positions: np.ndarray, starts: np.ndarray, blocks: _Blocks
) -> None:
    """Row `i` of the batch belongs at `positions[found[i]]`. The positions ascend from window to window."""
    row_of = np.full(len(positions), -1)
    row_of[found] = np.arange(len(found))
    order, positions = row_of[row_of >= 0], positions[row_of >= 0]
    edges = np.searchsorted(np.searchsorted(starts, positions, "right") - 1, np.arange(len(starts)))
    for number in np.flatnonzero(np.diff(edges)).tolist():
        part = slice(edges[number], edges[number + 1])
        within = buffers.numbers((positions[part] - starts[number]).astype(np.int32))
        block, sink = batch.take(buffers.numbers(order[part])).append_column(_POSITION, within), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, block.schema) as writer:
            writer.write_batch(block)
        blocks.add(number, sink.getvalue())


def read(folder: Path, window: int) -> Iterator[Fragment]:
    with open(folder / _INDEX, "rb") as index, open(folder / _ROWS, "rb") as stream:
        start, stop = np.frombuffer(os.pread(index.fileno(), 16, 8 * window), "<u8").tolist()
        for entry in np.frombuffer(os.pread(index.fileno(), stop - start, start), _BLOCK).tolist():
            block = pa.ipc.open_stream(_block(stream, *entry)).read_next_batch()
            yield Fragment(block.drop_columns([_POSITION]), buffers.values_of(block[_POSITION], np.int32))


def once(folder: Path, make: Callable[[Path], None]) -> None:
    """Have one of the tasks that need `folder` make it."""

    def work() -> None:
        with draft_in(folder.parent, folder.name) as draft:
            make(draft)
            finish_draft(draft)
            sync_all(draft)
            move_into_place(draft, folder)

    folder.parent.mkdir(exist_ok=True)
    run_once(folder.with_name(f"{folder.name}.claim"), folder.exists, work)
