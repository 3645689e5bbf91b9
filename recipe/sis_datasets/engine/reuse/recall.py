"""The first step of an `add_columns` with `reuse`. The rows whose inputs it knows pass all other steps by."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...columns.rows import Rows
from ...errors import DataError, OutputError
from ...sources.base import ParentColumns
from ...spec import MapOptions
from ...steps.adding import AddStep
from ...steps.base import Observed, Reply, Request, WorkerStep
from ...steps.dropping import Dropped
from ...steps.inputs import RoleNames, keys_of
from .row_index import KeyIndex

log = logging.getLogger("sis_datasets")


class RecallStep(AddStep):
    """:param others: the steps after it"""

    def __init__(self, index: KeyIndex, others: Sequence[WorkerStep], roles: RoleNames, parent: ParentColumns) -> None:
        super().__init__([], MapOptions(), 0, 1, roles, parent, ())
        self.name, self.call_rows, self._index = "reuse", 64, index
        self.fitting = [inputs for inputs in index.inputs if inputs.fit(parent.features)]
        wanted = (step.wanted_columns().items() for step in others)
        self._wanted = frozenset((option, name) for each in wanted for option, names in each for name in names)

    def run(self, request: Request, rank: int) -> Reply:
        """The earlier run has found the columns that the other steps name."""
        reply = super().run(request, rank)
        return reply._replace(observed=Observed(self._wanted if reply.recalled or reply.dropped else frozenset()))

    def _reply(self, request: Request, rank: int) -> Reply:
        rows, given = request.rows, self.given(request.rows)
        is_left, parts, dropped = np.ones(len(rows), bool), list[Rows](), list[Dropped]()
        for inputs in self.fitting:
            left = np.flatnonzero(is_left)
            keys = keys_of(inputs.columns(given.features, self.roles), given.digests, request.stamps_of(rows))
            for known, found in self._index.find(inputs, keys[left]):
                try:
                    parts += self._results(rows, left[known], found)
                except (DataError, OutputError, OSError) as error:
                    log.warning("%d rows are made afresh, since the earlier ones cannot be read: %s", len(known), error)
                    continue
                dropped += self._drops(rows, left[known], found)
                is_left[left[known]] = False
                self.asked.add(inputs.asked)
        return Reply(rows.take(np.flatnonzero(is_left)), len(rows), None, tuple(dropped), recalled=tuple(parts))

    def _results(self, rows: Rows, numbers: np.ndarray, found: np.ndarray) -> list[Rows]:
        if not found["count"].any():
            return []
        made, (batch, features) = rows.take(np.repeat(numbers, found["count"])), self._index.results(found)
        table = made.table
        for name in features:
            table = table.append_column(name, batch[name])
        return [replace(made, table=table, features=made.features | features, keys=None)]

    def _drops(self, rows: Rows, numbers: np.ndarray, found: np.ndarray) -> Iterator[Dropped]:
        """A step may have dropped several of the rows that were made of one."""
        by_step: dict[str, list[tuple[int, float]]] = {}
        for number, step, seconds in self._index.drops(found):
            by_step.setdefault(step, []).append((int(numbers[number]), seconds))
        for step, gone in by_step.items():
            indices, times = zip(*gone)
            yield from self._recorded(step, rows.take(np.array(indices)), dict(enumerate(times)))
