"""The ready-made steps on a `datasets.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ..columns import buffers, roles
from ..errors import SisDatasetsError, SpecError
from ..files import unique
from ..hf import convert, tables
from ..outputs.corpus import CORPUS, Corpus
from ..outputs.role_columns import RoleColumns
from ..views.candidates import Candidates
from ..views.choosing import Chooser, on_each_split


class _DatasetPool:
    """The rows of a dataset's table, of which the dataset may show only some."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        self.features = convert.features_of_dataset(dataset)
        self.roles = RoleColumns([Corpus.by_usual_names(self.features)], self.features)
        self._table = dataset.data.table
        self.size = self._table.num_rows

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        first = 0
        for batch in self._table.to_batches(1 << 16):
            some = numbers[slice(*np.searchsorted(numbers, [first, first + batch.num_rows]))]
            if len(some):
                arrays = {name: roles.values(batch, name, self.features) for name in columns}
                yield some, pa.record_batch(arrays).take(buffers.numbers(some - first))
            first += batch.num_rows

    def origins(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def corpus_names(self) -> set[str]:
        return {str(name) for name in self._table[CORPUS].unique().to_pylist()}


def apply(step: Chooser, dataset: Any) -> Any:
    def on_one(_: str, split: datasets.Dataset) -> Any:
        try:
            chosen = step.choose(Candidates(_DatasetPool(split), tables.row_numbers(split)))
        except SisDatasetsError as error:
            raise error.within(str(step)) from None
        if isinstance(chosen, dict):
            return datasets.DatasetDict({name: _picked(split, positions) for name, positions in chosen.items()})
        return _picked(split, chosen)

    if isinstance(dataset, datasets.DatasetDict):
        return datasets.DatasetDict(on_each_split(step, dataset, on_one))
    if not isinstance(dataset, datasets.Dataset):
        raise SpecError(
            f"{step} is a step of choose. It takes a Dataset or a DatasetDict, not {type(dataset).__name__}"
        )
    return on_one("", dataset)


def _picked(dataset: datasets.Dataset, positions: np.ndarray) -> datasets.Dataset:
    return dataset.select(positions.tolist(), keep_in_memory=True, new_fingerprint=unique())
