"""References to rows: they are read in stored order, and then put in the wanted one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Protocol

import numpy as np
import pyarrow as pa

from ...columns import buffers, roles
from ...columns.cast import cast_exactly
from ...columns.features import Features, arrow_type, schema_of
from ...columns.rows import ROW_BITS, ROW_MASK
from ..held import HeldShard, HeldShards
from ..view import ABSENT, reference_column
from .gathering import TooLarge
from .picking import OPEN_FILES, Fragment, Picker, Wanted, pick

_THIN_COLUMN_BYTES = 64  # a guess, where a shard's size tells only of its audio
_SLICE_BYTES = 16 << 10  # values of this size are put in order one by one, which saves a copy


class Resolver:
    """
    Turns references into rows. An array of references has one line for each layer.

    :param held: the shards that they count through
    :param pickers: by content, for sharing with other resolvers
    """

    def __init__(
        self,
        held: Sequence[HeldShards],
        features: Features,
        pickers: dict[str, Picker] | None = None,
        new_picker: Callable[[HeldShard], Picker] = Picker,
    ) -> None:
        self._held, self.features, self._new_picker = held, features, new_picker
        self._pickers = {} if pickers is None else pickers

    @property
    def shards(self) -> Sequence[HeldShard]:
        return self._held[0].shards if len(self._held) == 1 else [s for held in self._held for s in held.shards]

    def picker(self, number: int) -> Picker:
        for held in self._held:
            if number < len(held.shards):
                return self._picker_of(held.shards[number])
            number -= len(held.shards)
        raise IndexError(number)

    def _picker_of(self, shard: HeldShard) -> Picker:
        if shard.content not in self._pickers:
            self._pickers[shard.content] = self._new_picker(shard)
        return self._pickers[shard.content]

    def outer(self, columns: Iterable[str]) -> list[str]:
        """The columns that hold these, which may be fields such as ``json.speaker``."""
        return list(dict.fromkeys((roles.path_of(name, self.features) or [name])[0] for name in columns))

    def row_bytes(self, columns: Iterable[str]) -> int:
        """About how large these columns of one row are. Large shards count more, to be on the safe side."""
        wanted = set(self.outer(columns))
        bulky = {name for name, feature in self.features.items() if roles.is_bulky(feature)}
        if bulky and bulky.isdisjoint(wanted):
            return _THIN_COLUMN_BYTES * max(len(wanted), 1)
        sizes = [held.sizes_of(frozenset(wanted)) for held in self._held]
        return max(sum(weighted for _, weighted in sizes) // max(sum(size for size, _ in sizes), 1), 8)

    def fragments(self, references: np.ndarray, columns: Sequence[str], limit: float = inf) -> Iterator[Fragment]:
        """
        :param columns: whole columns, as `outer` gives them
        :param limit: raise `TooLarge` once they take about this many bytes
        """
        shards = self.shards
        for layer in references:
            order = np.argsort(layer, kind="stable")
            places = layer[order]
            edges = np.searchsorted(places, np.arange(len(shards) + 1) << ROW_BITS)
            alike: dict[tuple[int, tuple[str, ...], tuple[str, ...]], list[Wanted]] = {}
            for number in np.flatnonzero(np.diff(edges)).tolist():
                shard, part = shards[number], slice(edges[number], edges[number + 1])
                names, positions = [name for name in columns if name in shard.columns], order[part]
                for name, value in shard.constants:
                    if name in names:
                        names.remove(name)
                        yield Fragment(pa.record_batch([repeated(value, len(positions))], [name]), positions)
                if names:
                    wanted = Wanted(self._picker_of(shard), places[part] & ROW_MASK, positions)
                    in_file = tuple(map(shard.name_in_file, names) if shard.renamed else names)
                    alike.setdefault((id(wanted.picker.schema), tuple(names), in_file), []).append(wanted)
            for (_, shown, in_file), group in alike.items():
                for first in range(0, len(group), OPEN_FILES):
                    for batch, positions in pick(group[first : first + OPEN_FILES], in_file, limit):
                        limit -= batch.get_total_buffer_size()
                        if limit < 0:
                            raise TooLarge
                        yield Fragment(batch if shown == in_file else batch.rename_columns(shown), positions)

    def window(self, fragments: Iterable[Fragment], rows: int, columns: Sequence[str]) -> Window:
        return Window(fragments, rows, self.features, columns)

    def batch(self, references: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        rows = references.shape[1]
        return self.window(self.fragments(references, self.outer(columns)), rows, columns).batch(0, rows)

    def table(self, thin: pa.Table | pa.RecordBatch, columns: Sequence[str]) -> pa.Table:
        """These columns for a view's thin rows."""
        return pa.Table.from_batches([self.batch(references_in(thin), columns)])


class Referring(Protocol):
    """Rows that are known by their references."""

    @property
    def rows(self) -> int: ...

    @property
    def resolver(self) -> Resolver: ...

    def references(self, start: int, stop: int) -> np.ndarray: ...


def references_in(thin: pa.Table | pa.RecordBatch) -> np.ndarray:
    names = [name for name in map(reference_column, range(thin.num_columns)) if name in thin.schema.names]
    return np.stack([buffers.values_of(buffers.one_chunk(thin[name]), np.int64) for name in names])


def renumbered(references: np.ndarray, numbers: Sequence[np.ndarray]) -> np.ndarray:
    """With each held shard's number replaced. The new ones come in pieces, as `ShardNumbers` gives them."""
    new = np.concatenate([*numbers, [0]])[references >> ROW_BITS]
    return np.where(references == ABSENT, ABSENT, (new << ROW_BITS) + (references & ROW_MASK))


def repeated(text: str, count: int) -> pa.Array:
    data = text.encode()
    return buffers.joined(pa.string(), np.full(count, len(data)), data * count)


class Window:
    """Consecutive rows of a view in memory. A column that no fragment has for a row is null there."""

    def __init__(self, fragments: Iterable[Fragment], rows: int, features: Features, columns: Sequence[str]) -> None:
        self._features = features
        self._wanted = {name: roles.feature_at(name, features) for name in columns}
        self._schema = schema_of(self._wanted)
        found: dict[str, list[tuple[pa.Array, np.ndarray]]] = {roles.path_of(n, features)[0]: [] for n in columns}
        for batch, positions in fragments:
            for name, array in zip(batch.schema.names, batch.columns):
                found[name].append((array, positions))
        self._columns = {name: _WindowColumn(found.pop(name), rows, name, features) for name in list(found)}

    def batch(self, start: int, stop: int) -> pa.RecordBatch:
        """In the canonical layout, so that its size does not depend on how the rows were read."""
        outer = {name: column.between(start, stop) for name, column in self._columns.items()}
        arrays = [
            cast_exactly(roles.values(outer, n, self._features), feature, n) for n, feature in self._wanted.items()
        ]
        if not arrays:
            return pa.record_batch([pa.nulls(stop - start)], ["rows"]).select([])
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


class _WindowColumn:
    def __init__(self, parts: list[tuple[pa.Array, np.ndarray]], rows: int, name: str, features: Features) -> None:
        self._type = dtype = arrow_type(features[name])
        arrays = [array if array.type == dtype else cast_exactly(array, features[name], name) for array, _ in parts]
        positions = np.concatenate([np.empty(0, np.int64), *(positions for _, positions in parts)])
        self._index = np.full(rows, -1)
        self._index[positions] = np.arange(len(positions))
        self._in_order = len(positions) == rows and bool((np.diff(positions) == 1).all())
        self._values = pa.chunked_array(arrays, dtype)
        self._large = self._values.get_total_buffer_size() > _SLICE_BYTES * len(positions)
        if not self._large and not self._in_order:
            self._values = buffers.one_chunk(self._values)

    def between(self, start: int, stop: int) -> pa.Array:
        if self._in_order or start == stop:
            return buffers.one_chunk(self._values.slice(start, stop - start))
        index = self._index[start:stop]
        if not self._large:
            return self._values.take(buffers.numbers(index, None if index.min() >= 0 else index >= 0))
        null = pa.nulls(1, self._type)
        return pa.concat_arrays([null if at < 0 else self._values.slice(at, 1).chunk(0) for at in index.tolist()])
