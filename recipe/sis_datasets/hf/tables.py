"""Shards as the memory-mapped tables of a `datasets.Dataset`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.table import InMemoryTable, MemoryMappedTable, concat_tables

from ..columns import buffers
from ..columns.cast import cast_table
from ..columns.features import Features, schema_of
from ..store.model import Shard
from ..store.shard import types_of


def shard_table(path: Path, shard: Shard, features: Features, final: bool) -> Any:
    """A final shard pickles as its path. Any other may be renamed or grow, so only its committed bytes are mapped."""
    if final and shard.types == types_of(features):
        return Rebuilt.of(_mapped(str(path)), partial(_mapped, str(path)))
    with pa.memory_map(str(path)) as mapped:
        table = pa.ipc.open_stream(mapped.read_buffer(shard.size)).read_all()
    if shard.types != types_of(features):
        table = cast_table(table, features).replace_schema_metadata(schema_of(features).metadata)
    return InMemoryTable(table)


def _mapped(path: str) -> pa.Table:
    return MemoryMappedTable.from_file(path).table


def joined(blocks: Sequence[Any], split: str, fingerprint: str, indices: np.ndarray | None) -> datasets.Dataset:
    arrays = None if indices is None else [buffers.numbers(indices.astype(np.uint64))]
    order = arrays and InMemoryTable.from_arrays(arrays, names=["indices"])
    named = datasets.NamedSplit(split) if split.isidentifier() else None
    return datasets.Dataset(concat_tables(list(blocks)), split=named, indices_table=order, fingerprint=fingerprint)


class Rebuilt(MemoryMappedTable):
    """
    A table over mapped files. It pickles as the function that makes it, and what was done to it since.

    :param path: beside this file, `datasets` keeps its caches
    """

    def __init__(self, table: pa.Table, path: str, make: Callable[[], pa.Table], replays: Any = None) -> None:
        super().__init__(table, path, replays)
        self._make = make

    @classmethod
    def of(cls, table: pa.Table, make: Callable[[], pa.Table], replays: Any = None) -> Rebuilt:
        """Its caches go where those of `load_dataset` go, and never into an output."""
        anchor = Path(datasets.config.HF_DATASETS_CACHE, "sis_datasets", "anchor")
        with suppress(OSError):  # only a reader that makes caches needs it
            if not anchor.exists():
                anchor.parent.mkdir(parents=True, exist_ok=True)
                anchor.touch()
        return cls(table, str(anchor), make, replays)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._make, self.replays)

    def __deepcopy__(self, memo: dict[int, Any]) -> Rebuilt:
        memo[id(self._make)] = self._make
        return super().__deepcopy__(memo)


def _rebuild(make: Callable[[], pa.Table], replays: Any) -> Rebuilt:
    return Rebuilt.of(Rebuilt._apply_replays(make(), replays), make, replays)


def _staying_rebuilt(method: Callable[..., Any]) -> Callable[..., Any]:
    """The base class returns instances of itself, which would pickle as the one file at `path`."""

    @wraps(method)
    def wrapped(self: Rebuilt, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        plain = type(result) is MemoryMappedTable
        return Rebuilt(result.table, self.path, self._make, result.replays) if plain else result

    return wrapped


for _name, _method in vars(MemoryMappedTable).items():
    if isinstance(_method, FunctionType) and not _name.startswith("_"):
        setattr(Rebuilt, _name, _staying_rebuilt(_method))


def row_numbers(dataset: datasets.Dataset) -> np.ndarray:
    """Where each of its rows lies in `dataset.data`."""
    if dataset._indices is None:
        return np.arange(len(dataset))
    return buffers.values_of(buffers.one_chunk(dataset._indices.column(0)).cast(pa.int64()), np.int64)


def taken(column: pa.ChunkedArray, numbers: np.ndarray) -> pa.Array:
    """As `column.take`, which would first join all chunks."""
    order = np.argsort(numbers, kind="stable")
    ascending, parts, first = numbers[order], [], 0
    for chunk in column.chunks:
        start, stop = np.searchsorted(ascending, [first, first + len(chunk)])
        if start < stop:
            parts.append(chunk.take(buffers.numbers(ascending[start:stop] - first)))
        first += len(chunk)
    return pa.concat_arrays(parts).take(buffers.numbers(np.argsort(order)))
