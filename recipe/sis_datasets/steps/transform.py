"""`transform` with `transform_scope="rows"`: it runs in the workers, on a thousand rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import datasets
import numpy as np

from ..columns.rows import Rows, concat
from ..describe import name_of
from ..errors import SpecError
from ..hf import convert, iterables, transforms
from ..spec import Spec
from .base import WorkerStep


class TransformStep(WorkerStep):
    """:param splits: all splits if the transform gets a `DatasetDict`, in which the others are then empty"""

    def __init__(self, spec: Spec, split: str, splits: Sequence[str] | None) -> None:
        self.name, self.across_items = f"transform {', '.join(map(name_of, spec.transforms))}", True
        self._spec, self._split, self._splits = spec, split, splits

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        datasets.disable_progress_bars()
        result = self._transformed(rows)
        if isinstance(result, datasets.IterableDataset):
            pieces = [
                Rows(table, features, np.zeros(len(table), np.int64)) for table, features in iterables.tables(result)
            ]
            whole = (
                concat(pieces)
                if pieces
                else Rows.empty(convert.features_of_dataset(result) if result.features else None)
            )
            table, features, parents, form = whole.table, whole.features, None, None
        else:
            table, features = result.with_format("arrow")[:], convert.features_of_dataset(result)
            parents, form = transforms.parents_of(result), convert.format_of(result)
        cuts = rows.file_cuts()
        if parents is None and len(cuts) > 2 and table.num_rows:  # the source order needs at least each row's file
            return concat([self(rows.slice(start, stop), 0, rank) for start, stop in zip(cuts, cuts[1:])])
        return replace(rows.derive(table.replace_schema_metadata(), features, parents), format=form)

    def _transformed(self, rows: Rows) -> Any:
        def dataset(part: Rows) -> Any:
            whole = transforms.mark(convert.in_memory(part.table, part.features))
            return convert.iterable(whole) if self._spec.load_opts.get("streaming") else whole

        given = {
            name: dataset(rows if name == self._split else rows.slice(0, 0)) for name in self._splits or [self._split]
        }
        result = transforms.apply(
            self._spec.transforms, convert.bundle(given, bool(self._splits)), by_rows=True, buckets=1
        )
        splits = {str(name): part for name, part in result.items()} if isinstance(result, dict) else None
        if (splits and set(splits)) != (self._splits and set(self._splits)):
            raise SpecError("a transform with transform_scope='rows' must keep the splits. Choose one with split=")
        if splits and any(next(iter(part), None) is not None for name, part in splits.items() if name != self._split):
            raise SpecError("a transform with transform_scope='rows' must not move rows between splits")
        return splits[self._split] if splits else result
