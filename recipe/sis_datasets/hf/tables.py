"""Shards as the memory-mapped tables of a `datasets.Dataset`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.table import InMemoryTable, MemoryMappedTable, concat_tables

from ..columns.cast import conform_table
from ..columns.features import Features, schema_of
from ..store.model import Shard
from ..store.shard import types_of


def shard_table(path: Path, shard: Shard, features: Features, final: bool) -> Any:
    """A final shard pickles as its path. Any other may be renamed or grow, so only its committed bytes are mapped."""
    if final and shard.types == types_of(features):
        return MemoryMappedTable.from_file(str(path))
    with pa.memory_map(str(path)) as mapped:
        table = pa.ipc.open_stream(mapped.read_buffer(shard.size)).read_all()
    if shard.types != types_of(features):
        table = conform_table(table, features).replace_schema_metadata(schema_of(features).metadata)
    return InMemoryTable(table)


def joined(blocks: Sequence[Any], split: str, fingerprint: str, indices: pa.Array | None) -> datasets.Dataset:
    order = None if indices is None else InMemoryTable.from_arrays([indices], names=["indices"])
    named = datasets.NamedSplit(split) if split.isidentifier() else None
    return datasets.Dataset(concat_tables(list(blocks)), split=named, indices_table=order, fingerprint=fingerprint)
