"""The form in which a plan's rows are wanted: which columns, which types, and in units of what size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import formats
from ..columns import buffers, conditions
from ..columns.cast import cast_table
from ..columns.features import INT64, NULL, Features, declared
from ..columns.rows import Rows
from ..columns.sift import sifted, with_bad
from ..columns.widen import MAX_CELLS
from ..errors import DataError, SpecError
from ..plan.found import Item
from ..plan.planfile import Plan
from ..spec import Spec
from ..store import layout
from ..store.writer import BATCH_BYTES, LARGE_BATCH_BYTES, batch_limit
from ..traits import CutsRecordings, TakesBatches
from .base import LOAD, WEIGHT, Builder
from .registry import source_of
from .weights import sizes_behind_paths

_OPTIONAL = ("__key__", "__url__", WEIGHT, LOAD)  # need not be declared
_SCALE_OF_ROWS, _SCALE_OF_REFERENCES = 32, 8  # up to 64 MB in memory, or 256 MB that stay in their shards


@dataclass(frozen=True)
class Shape:
    spec: Spec
    source: Builder
    options: dict[str, Any]
    features: Features | None
    columns: list[str] | None
    slices: list[list[Any]] | None
    unit_bytes: int
    tables: Path
    usual_size: int  # of an item, from which to guess how much a cut one has lost
    threads: int = 1

    @classmethod
    def of(cls, spec: Spec, plan: Plan, threads: int = 1) -> Shape:
        header = plan.header
        columns = spec.load_opts.get("columns") or header.options.get("columns")
        source, features = source_of(header.builder), declared(spec.load_opts.get("features")) or header.features
        if features and columns:
            if lacking := [name for name in columns if name not in features]:
                raise SpecError(f"columns names {lacking}, but the features are {list(features)}")
            features = {name: features[name] for name in columns}
        unit_bytes = batch_limit(
            spec.shard_bytes, LARGE_BATCH_BYTES if _gains_by_large_units(source, spec) else BATCH_BYTES
        )
        options, tables = {**header.options, **spec.source_options}, plan.root / layout.TABLES
        usual = sum(b.bytes for b in header.buckets) // max(sum(b.files for b in header.buckets), 1)
        return cls(
            spec,
            source,
            options,
            features,
            columns and list(columns),
            header.slices,
            unit_bytes,
            tables,
            usual,
            threads,
        )

    @property
    def unit_scale(self) -> int:
        """A `Batched` step needs many rows at once to find those of like length."""
        first = next((f for f in self.spec.map_funcs if isinstance(f, TakesBatches | CutsRecordings)), None)
        if not isinstance(first, TakesBatches):
            return 1
        return _SCALE_OF_REFERENCES if self.spec.adds_columns else _SCALE_OF_ROWS

    @cached_property
    def columns_to_read(self) -> list[str] | None:
        filtered = conditions.columns_of(self.options.get("filters"))
        return None if self.columns is None or filtered is None else [*self.columns, *filtered]

    def apply(self, rows: Rows, item: Item, known: int = 0) -> Rows:
        """
        With exactly the asked columns in the declared types, and with the weight of media that is only a path.

        :param known: how many columns the bucket has so far. Those that these rows lack will be stored as nulls
        """
        rows = self._typed(self._chosen(rows), item)
        if WEIGHT in rows.features:
            return rows
        sizes = sizes_behind_paths(rows, self.spec.path_columns)
        absent = 0 if self.features or self.columns else known - len(rows.features)
        if absent * len(rows) > MAX_CELLS:
            sizes = np.full(len(rows), absent * self.unit_bytes // MAX_CELLS) + (0 if sizes is None else sizes)
        if sizes is None:
            return rows
        table = rows.table.append_column(WEIGHT, buffers.numbers(sizes))
        return replace(rows, table=table, features={**rows.features, WEIGHT: INT64})

    def _chosen(self, rows: Rows) -> Rows:
        if self.columns is None or list(rows.features) == self.columns:
            return rows
        names = [*self.columns, *(name for name in (WEIGHT, LOAD) if name in rows.features)]
        arrays = [rows.table[name] if name in rows.features else pa.nulls(len(rows)) for name in names]
        table = pa.Table.from_arrays(arrays, names=names)
        return replace(rows, table=table, features={name: rows.features.get(name, NULL) for name in names})

    def _typed(self, rows: Rows, item: Item) -> Rows:
        if self.features is None:
            return rows
        if not len(rows):
            return Rows.empty(self.features, rows.bad)
        if extra := [name for name in rows.features if name not in self.features and name not in _OPTIONAL]:
            raise DataError(
                f"{item.url}: its columns {extra} are not among the features {list(self.features)}."
                " Declare them, or choose with columns=[...]"
            )
        features = self.features | {name: rows.features[name] for name in (WEIGHT, LOAD) if name in rows.features}

        def make(start: int, stop: int) -> Rows:
            part = rows.slice(start, stop)
            return replace(part, table=cast_table(part.table, features, declared=True), features=features)

        return with_bad(sifted(make, rows.places, rows.key), rows.bad)


def _gains_by_large_units(source: Builder, spec: Spec) -> bool:
    """Each unit costs the task a few milliseconds, which counts where its rows take little more."""
    if source.has_segments and not formats.follows_0_2():  # `repair` needs the units that a shard was made of
        return not any(isinstance(function, TakesBatches | CutsRecordings) for function in spec.map_funcs)
    return source.has_members and not spec.map_funcs and not spec.transforms
