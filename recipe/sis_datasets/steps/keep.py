"""A `Filter` as a step of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa

from .. import formats
from ..columns import buffers, conditions, roles
from ..columns.features import NULL
from ..columns.rows import Rows
from .base import Observed, Reply, Request, WorkerStep
from .filter import Filter
from .inputs import Asked
from .values import Lazy, to_python


class FilterStep(WorkerStep):
    """Conditions are checked a whole chunk at a time."""

    def __init__(self, keep: Filter) -> None:
        self.name, self._filter = str(keep), keep
        self.call_rows = 64 if keep.columns is None else 65_536

    def wanted_columns(self) -> dict[str, Sequence[str]]:
        return {self.name: self._filter.columns or ()}

    def run(self, request: Request, rank: int) -> Reply:
        features = request.rows.features
        names = [*features, *(name for name in self._filter.columns or () if roles.path_of(name, features))]
        return super().run(request, rank)._replace(observed=Observed.of_columns(self.name, names))

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        names = self._filter.columns
        if names and formats.follows_0_2() and all(rows.features.get(name, NULL) != NULL for name in names):
            return rows.take(conditions.matching(rows.table, self._filter.keep))
        if names:
            return rows.take(np.flatnonzero(self._filter.meets(partial(_column, rows))))
        column = cache(lambda name: to_python(rows.table[name], rows.features[name]))

        def value(index: int, name: str) -> object:
            return column(name)[index]

        asked = Asked()
        kept = [self._filter.keeps(Lazy(rows.features, partial(value, at), asked, {})) for at in range(len(rows))]
        return rows.take(np.flatnonzero(kept))


def _column(rows: Rows, name: str) -> pa.Array:
    if not roles.path_of(name, rows.features):
        return pa.nulls(len(rows))
    return buffers.one_chunk(roles.values(rows.table, name, rows.features))
