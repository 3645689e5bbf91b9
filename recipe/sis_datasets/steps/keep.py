"""A `Filter` as a step of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ..columns import conditions
from ..columns.features import NULL
from ..columns.rows import Rows
from .base import Reply, Request, Step
from .filter import Filter
from .values import Lazy, to_python


class FilterStep(Step):
    """Conditions are checked in Arrow, a whole chunk at a time."""

    def __init__(self, keep: Filter) -> None:
        self.name, self._filter = str(keep), keep
        self.call_rows = 64 if keep.columns is None else 65_536

    def wanted_columns(self) -> dict[str, Sequence[str]]:
        return {self.name: self._filter.columns or ()}

    def run(self, request: Request, rank: int) -> Reply:
        return super().run(request, rank)._replace(seen=frozenset((self.name, name) for name in request.rows.features))

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        names = self._filter.columns
        if names and all(rows.features.get(name, NULL) != NULL for name in names):
            return rows.take(conditions.matching(rows.table, self._filter.keep))
        column = cache(lambda name: to_python(rows.table[name], rows.features[name]))

        def value(index: int, name: str) -> object:
            return column(name)[index]

        kept = [
            self._filter.keeps(Lazy(rows.features, partial(value, index)), absent_is_null=True)
            for index in range(len(rows))
        ]
        return rows.take(np.flatnonzero(kept))
