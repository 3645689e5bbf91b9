"""A row group in pieces of about 2 MB, whatever its first rows look like."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ....columns import buffers
from ....columns.sift import PIECE_BYTES, PIECE_ROWS

if TYPE_CHECKING:
    from .pages import ParquetPage

PROBE_ROWS = 64
_OVERFULL = 4 * PIECE_BYTES
_HARMLESS = 32 << 20  # a column that cannot decode to more needs no closer look
_WIDTHS = {"BOOLEAN": 0, "INT64": 8, "DOUBLE": 8}  # of a decoded value. Others have 4 bytes, or an offset of 4


def opened(stream: Any) -> Any:
    import pyarrow.parquet as pq

    file, size = pq.ParquetReader(), 0 if isinstance(stream, pa.BufferReader) else 1 << 20
    file.open(
        stream, page_checksum_verification=True, buffer_size=size, pre_buffer=False, arrow_extensions_enabled=True
    )
    return file


def tables(stream: Any, file: Any, number: int, leaves: list[int] | None, scratch: Path) -> Iterator[pa.Table]:
    """:param file: `opened(stream)`"""
    group = file.metadata.row_group(number)
    if group.num_rows == 1:
        yield file.read_row_groups([number], leaves, use_threads=False)
        return
    chunks = {leaf: group.column(leaf) for leaf in (range(group.num_columns) if leaves is None else leaves)}
    widest, large = _look_closer(stream, group.num_rows, chunks)
    with ExitStack() as stack:
        file, restored = _by_references(stack, stream, file, number, list(chunks), large, scratch)
        stored = sum(map(_least_decoded, chunks.values()))
        most = max(int(_OVERFULL // max(widest, 1)), 1)
        size = careful = max(min(PROBE_ROWS, PIECE_BYTES // (stored // group.num_rows + 1), most), 1)
        held: list[pa.RecordBatch] = []
        step, rows, decoded = size, 0, 0
        # Stored sizes say little of decoded ones, so each piece's size follows from the one before.
        for batch in map(restored, file.iter_batches(size, [number], leaves, use_threads=False)):
            held.append(batch)
            rows, decoded = rows + batch.num_rows, decoded + batch.nbytes
            if rows >= size or decoded > _OVERFULL:
                whole = held[0] if len(held) == 1 else pa.concat_batches(held)
                yield pa.Table.from_batches([whole])
                size = max(min(PIECE_BYTES * rows // (whole.nbytes + 1), 128 * size, PIECE_ROWS), 1)
                # Rows far below the stored average mean that large ones are still to come.
                step = careful if stored * rows > 2 * group.num_rows * decoded else size
                held, rows, decoded = [], 0, 0
            file.set_batch_size(min(step, size - rows, most))
        if held:
            yield pa.Table.from_batches([pa.concat_batches(held)])


def _least_decoded(chunk: Any) -> int:
    """Long lists of like numbers take next to nothing in the file."""
    return max(chunk.total_uncompressed_size, chunk.num_values * _WIDTHS.get(chunk.physical_type, 4))


def _may_be_large(chunk: Any) -> bool:
    copies = chunk.num_values if chunk.has_dictionary_page else 1
    return chunk.physical_type == "BYTE_ARRAY" and copies * chunk.total_uncompressed_size > _HARMLESS


def _look_closer(stream: Any, rows: int, chunks: dict[int, Any]) -> tuple[float, dict[int, list[ParquetPage]]]:
    """The bytes of strings in a row where those are largest, and the columns whose pages are too large for memory."""
    widest, large = 0.0, {}
    for leaf, chunk in chunks.items():
        if _may_be_large(chunk):
            from .large_pages import needs_references
            from .pages import UNREADABLE, pages_of, value_bytes

            with suppress(*UNREADABLE):
                pages = pages_of(stream, chunk)
                widest += value_bytes(stream, pages, chunk.compression, _HARMLESS) * chunk.num_values / rows
                if needs_references(pages, chunk.compression):
                    large[leaf] = pages
    return widest, large


def _by_references(
    stack: ExitStack,
    stream: Any,
    file: Any,
    number: int,
    leaves: list[int],
    large: dict[int, list[ParquetPage]],
    scratch: Path,
) -> tuple[Any, Callable[[pa.RecordBatch], pa.RecordBatch]]:
    """The file to read, and what puts the values back into its batches."""
    if large:
        from .large_pages import ValueFile, leaf_types
        from .pages import UNREADABLE

        types = leaf_types(pa.struct(file.schema_arrow))
        large = {leaf: pages for leaf, pages in large.items() if buffers.is_bytes(types[leaf])}
        with suppress(*UNREADABLE):
            values = stack.enter_context(closing(ValueFile(scratch)))
            referring = opened(values.referring(stream, file.metadata, number, large))
            return referring, lambda batch: values.restored(batch, [leaf in large for leaf in leaves])
    return file, lambda batch: batch
