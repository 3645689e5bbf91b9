"""The ids and durations of rows that come from earlier outputs. A row's place in the source tells which it was."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ..columns.features import STRING
from ..columns.rows import ROW_BITS, ROW_MASK, Rows
from ..errors import SourceError
from ..outputs import row_ids
from ..outputs.corpus import CORPUS
from ..outputs.inheritance import Inheritance, note_plain
from ..outputs.row_ids import UNKNOWN, RowIds
from ..outputs.split import ids_among
from ..outputs.view import View
from ..sources.outputs.referring import parent_of
from ..sources.outputs.spans import parent_rows
from ..store.model import SOURCE

if TYPE_CHECKING:
    from .run import BucketRun, Pass

_KEPT_ITEMS = 64


class InheritedIds:
    """For one pass. It does nothing unless the rows are of several corpora, or have repeats."""

    def __init__(self, task: BucketRun, one: Pass) -> None:
        self._task, self._origin = task, one.origin
        origin = one.split if one.track.startswith(SOURCE) else task.state.notes.origins.get(one.split)
        self._inherited = _inheritance(task, origin)
        self._hidden = self._inherited.hidden_ids if self._inherited else []
        self._of_item = lru_cache(_KEPT_ITEMS)(self._read)

    def metadata(self, rows: Rows) -> dict[bytes, bytes]:
        """For a batch of a plain output. A view has the ids in its own columns."""
        if not self._hidden or self._task.spec.adds_columns:
            return {}
        return row_ids.encode(self._ids(rows), self._hidden)

    def by_durations(self, rows: Rows) -> Iterator[tuple[Rows, list[str]]]:
        """The rows in groups, each with the columns that are known to hold its seconds."""
        measured, corpora = self._task.spec.duration_columns, self._inherited.corpora if self._inherited else []
        kinds = list(dict.fromkeys(corpus.duration for corpus in corpora))
        if len(kinds) < 2:
            yield rows, [*measured, *(kinds[0] if kinds else self._task.job.duration_columns)]
            return
        # The last is for rows whose corpus is hidden.
        numbers = np.array([*(kinds.index(corpus.duration) for corpus in corpora), len(kinds)])[self._ids(rows).corpus]
        kinds.append(tuple(name for kind in kinds for name in kind))
        for number in np.unique(numbers).tolist():
            yield rows.take(np.flatnonzero(numbers == number)), [*measured, *kinds[number]]

    def _ids(self, rows: Rows) -> RowIds:
        count = len(rows)
        is_known = np.ones(count, bool) if rows.spans is None else rows.spans == 0
        ids = RowIds(np.zeros(count, np.int32), np.zeros(count, np.int32), np.full(count, UNKNOWN))
        items = rows.places >> ROW_BITS
        for item in np.unique(items[is_known]).tolist():
            own = is_known & (items == item)
            for array, found in zip(ids, self._of_item(item).at(rows.places[own] & ROW_MASK)):
                array[own] = found
        if not is_known.all():
            ids.corpus[~is_known] = self._corpus_by_column(rows)[~is_known]
        return ids

    def _read(self, number: int) -> RowIds:
        assert self._origin and self._inherited
        item, corpora = self._origin.item(number), self._inherited.corpora
        parents = parent_rows(item)
        if any(corpus not in corpora for part, _, _ in parents if part.rows for corpus in part.corpora):
            raise SourceError(f"{item.url} has changed since the plan was made. Restart to read it as it is now")
        return RowIds.joined([ids_among(corpora, *parent) for parent in parents])

    def _corpus_by_column(self, rows: Rows) -> np.ndarray:
        """Where a function has hidden the rows' places, the column ``corpus`` may still tell."""
        assert self._inherited
        labels = [corpus.prefix.partition("/")[0] for corpus in self._inherited.corpora]
        if len(labels) == 1:
            return np.zeros(len(rows), np.int32)
        stated = rows.table[CORPUS].to_pylist() if rows.features.get(CORPUS) == STRING else [None] * len(rows)
        numbers = {label: number for number, label in enumerate(labels) if label and labels.count(label) == 1}
        return np.array([numbers.get(label or "", len(labels)) for label in stated], np.int32)


def _inheritance(task: BucketRun, split: str | None) -> Inheritance | None:
    if not task.spec.adds_columns:
        return Inheritance.planned(task.job.plan.header, split)
    assert split
    parent = parent_of(task.items[split][0])  # a view keeps the numbers that its parent's corpora have
    return Inheritance(parent.corpora, list(parent.features), parent.has_repeats)


def note_corpora(task: BucketRun) -> None:
    """Decide the roles of a bucket whose rows are all written."""
    state, header = task.state, task.job.plan.header
    if not state.notes.view:
        return note_plain(state, header)
    state.notes.corpora = {}
    for split, viewed in View.from_json(state.notes.view, task.attempt.folder).splits.items():
        inherited, added = _inheritance(task, split), viewed.added(state.splits[split].features or {})
        assert inherited
        corpora = inherited.after_functions({**viewed.features, **added}, added, task.spec.duration_columns)
        state.notes.corpora[split] = [corpus.to_json() for corpus in corpora]
    return None
