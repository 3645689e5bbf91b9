"""A view as one Arrow table over its memory-mapped shards, and the numbers of its rows in that table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.cast import cast_exactly
from ..columns.features import Features, schema_of
from ..columns.rows import ROW_BITS, ROW_MASK
from .held import HeldShard, ShardNumbers, opened
from .reading.picking import Fragment
from .reading.references import Window, references_in, renumbered, repeated
from .reading.sorting import SMALL_ROW_BYTES
from .row_ids import occurrences
from .view import ABSENT, ViewSplit

_LONG_RUN = 256
_GATHERED_BYTES = 1 << 30  # of one column in one piece, which Arrow limits to 2 GB


class Piece(NamedTuple):
    """One shard of a bucket. It pickles as its path, once it is finished."""

    block: Any  # a `datasets` table
    features: Features
    viewed: ViewSplit | None
    numbers: Sequence[np.ndarray] = ()  # those of `viewed.held` among the held shards of all buckets


class Mapper:
    """Pickles as what it is made from, so each process of a data loader maps the shards for itself."""

    def __init__(self, pieces: Sequence[Piece], features: Features) -> None:
        self._features, self._schema = features, schema_of(features)
        numbers = ShardNumbers()
        self._pieces = []
        for piece in pieces:
            if piece.viewed:
                own = numbers.of(held.without(_own_columns(piece)) for held in piece.viewed.held)
                piece = piece._replace(viewed=piece.viewed._replace(held=()), numbers=own)
            self._pieces.append(piece)
        self.held = numbers.shards

    def table(self) -> pa.Table:
        return self.mapped()[0]

    def mapped(self) -> tuple[pa.Table, np.ndarray | None]:
        """The table, and the view's rows in it. None if they are all of them, in order."""
        tables = [*map(_mapped, self.held), *(p.block.table.select(_own_columns(p)) for p in self._pieces)]
        references = self._references()
        means = np.array([*(table.nbytes / max(table.num_rows, 1) for table in tables), 0])  # the last: `ABSENT`
        sizes = np.stack([means[layer >> ROW_BITS] for layer in references])
        # Each row's largest part stays where it is. The other parts follow it, as slices or in memory.
        largest, every = np.where(references == ABSENT, -1, sizes).argmax(axis=0), np.arange(references.shape[1])
        base = references[largest, every]
        sizes[largest, every] = 0
        goes_on = (np.diff(references) == 1) | ((references[:, 1:] == ABSENT) & (references[:, :-1] == ABSENT))
        edges = np.concatenate([[0], np.flatnonzero(~goes_on.all(axis=0)) + 1, [len(base)]])
        if len(edges) <= 2 + len(base) // _LONG_RUN or sizes.sum() > SMALL_ROW_BYTES * len(base):
            runs = [self._run(tables, references[:, start], stop - start) for start, stop in zip(edges, edges[1:])]
            return pa.concat_tables(runs), None
        references[largest, every] = ABSENT
        references[sizes == 0] = ABSENT
        blocks: list[pa.Table] = []
        groups = buffers.cuts(sizes.sum(axis=0), _GATHERED_BYTES)
        parts = [self._stack(tables, base[a:b], references[:, a:b], blocks) for a, b in zip(groups, groups[1:])]
        return pa.concat_tables(blocks), np.concatenate(parts)

    def _references(self) -> np.ndarray:
        """To the held shards, and in a last layer to the pieces themselves."""
        layers = max(piece.viewed.layers if piece.viewed else 0 for piece in self._pieces)
        found, first = np.full((layers + 1, sum(len(piece.block) for piece in self._pieces)), ABSENT), 0
        for number, piece in enumerate(self._pieces, len(self.held)):
            rows = slice(first, first + len(piece.block))
            if piece.viewed:
                found[: piece.viewed.layers, rows] = renumbered(references_in(piece.block.table), piece.numbers)
            if _own_columns(piece):
                found[-1, rows] = (number << ROW_BITS) + np.arange(len(piece.block))
            first = rows.stop
        return found if (found[-1] != ABSENT).any() else found[:-1]

    def _run(self, tables: list[pa.Table], places: np.ndarray, rows: int) -> pa.Table:
        parts = [
            tables[place >> ROW_BITS].slice(place & ROW_MASK, rows) for place in places.tolist() if place != ABSENT
        ]
        return self._whole({name: part[name] for part in parts for name in part.column_names}, rows)

    def _stack(
        self, tables: list[pa.Table], base: np.ndarray, others: np.ndarray, blocks: list[pa.Table]
    ) -> np.ndarray:
        """
        Add the shards that `base` points into to `blocks`, each with the other columns beside it, and return the rows'
        numbers there. A shard is added once more for each repeat, since a repeat may have other added values.
        """
        others = others[(others != ABSENT).any(axis=1)]
        repeats = occurrences(base) if len(others) else None
        kinds = (base >> ROW_BITS) + (0 if repeats is None else repeats * len(tables))
        used = np.bincount(kinds) > 0
        stacked = [tables[kind % len(tables)] for kind in np.flatnonzero(used).tolist()]
        firsts = np.cumsum([0, *(table.num_rows for table in stacked)])
        positions = firsts[(np.cumsum(used) - 1)[kinds]] + (base & ROW_MASK)
        fragments = [fragment for layer in others for fragment in _fragments(tables, layer, positions)]
        names = list(dict.fromkeys(name for fragment in fragments for name in fragment.batch.schema.names))
        window, before = Window(fragments, int(firsts[-1]), self._features, names), sum(map(len, blocks))
        for table, first in zip(stacked, firsts.tolist()):
            beside = window.batch(first, first + table.num_rows)
            columns = {name: pa.chunked_array([beside[name]]) for name in names}
            blocks.append(self._whole(columns | dict(zip(table.column_names, table.columns)), table.num_rows))
        return positions + before

    def _whole(self, columns: dict[str, pa.ChunkedArray], rows: int) -> pa.Table:
        arrays = []
        for (name, feature), dtype in zip(self._features.items(), self._schema.types):
            found = columns.get(name)
            if found is None or found.type != dtype:
                chunks = [pa.nulls(rows)] if found is None else found.chunks
                found = pa.chunked_array([cast_exactly(chunk, feature, name) for chunk in chunks], dtype)
            arrays.append(found)
        return pa.Table.from_arrays(arrays, schema=self._schema)


def _own_columns(piece: Piece) -> list[str]:
    return list(piece.viewed.added(piece.features) if piece.viewed else piece.features)


def _mapped(held: HeldShard) -> pa.Table:
    with opened(held), pa.memory_map(held.path) as mapped:
        table = pa.ipc.open_stream(mapped).read_all()
    constants = {name: pa.chunked_array([repeated(value, held.rows)]) for name, value in held.constants}
    stored = [name for name in held.columns if name not in constants]
    table = table.select(list(map(held.name_in_file, stored))).rename_columns(stored) if stored else table.select([])
    for name, column in constants.items():
        table = table.append_column(name, column)
    return table


def _fragments(tables: list[pa.Table], layer: np.ndarray, positions: np.ndarray) -> Iterator[Fragment]:
    order = np.argsort(layer, kind="stable")
    places = layer[order]
    for number in np.flatnonzero(np.bincount(places[places != ABSENT] >> ROW_BITS)).tolist():
        first = number << ROW_BITS
        for batch in tables[number].to_batches():
            part = slice(*np.searchsorted(places, [first, first + batch.num_rows]))
            if part.start < part.stop:
                yield Fragment(batch.take(buffers.numbers(places[part] - first)), positions[order[part]])
            first += batch.num_rows
