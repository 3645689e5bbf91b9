"""What RETURNN needs to know of all rows before it trains: their tags, and their texts or labels."""

from __future__ import annotations

from array import array
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.build import strings
from ..columns.features import NULL, kind, show
from ..errors import DataError, SpecError
from ..exports.names import hash_of, repeated
from ..exports.sequences import item_of, label_names, largest_label, sequence_of
from ..outputs import Output
from ..outputs.role_columns import role_of
from .index import RowIndex


def tags_of(index: RowIndex) -> pa.Array:
    """RETURNN finds a sequence and files its result by its tag, so a repeated one is refused as in the exports."""

    def build() -> dict[str, pa.Array]:
        parts, hashes = [], array("Q")
        for rows, batch in index.scan(index.naming_columns):
            names = index.names(rows, batch)
            parts.append(strings(names, "name").cast(pa.large_string()))
            hashes.extend(map(hash_of, names))
        tags, seen = pa.concat_arrays(parts), dict[str, int]()
        for row in np.flatnonzero(np.isin(np.frombuffer(hashes, np.uint64), repeated(hashes))).tolist():
            if (first := seen.setdefault(tag := tags[row].as_py(), row)) != row:
                with index.at(row, tag):
                    raise DataError(
                        f"its name is repeated from index {first}. Choose unique names with name_column, or give the"
                        " outputs to select as a dict, which puts each corpus's name before its rows'"
                    )
        return {"tags": tags}

    return index.cached("tags", [index.name_column, index.corpus_name], build)["tags"]


class Targets:
    """A column of texts, or of labels: whole numbers or lists of them."""

    def __init__(self, index: RowIndex, column: str) -> None:
        self._index, self.column = index, column
        self._feature = feature = index.roles.feature(column)
        item, self.names = item_of(feature), label_names(feature)
        dtype = item["dtype"] if kind(item) == "Value" else ""
        self.is_labels = self.names is not None or dtype.startswith(("int", "uint"))
        if not self.is_labels and not (item is feature and (dtype.endswith("string") or feature == NULL)):
            raise SpecError(f"text_column must hold text or whole numbers, and {column!r} is {show(feature)}")

    def text(self, batch: pa.RecordBatch, at: int) -> str:
        if (text := batch[self.column][at].as_py()) is None:
            raise self._null()
        return text

    def labels(self, batch: pa.RecordBatch, at: int, dim: int) -> np.ndarray:
        labels, _ = sequence_of(batch[self.column], at, self._feature, self.column)
        dim = min(dim, 1 << 31)
        if len(labels) and not 0 <= labels.min() <= labels.max() < dim:
            raise DataError(f"its labels run from {labels.min()} to {labels.max()}, and there are {dim} classes from 0")
        return labels.astype(np.int32)

    def check(self, rows: np.ndarray) -> None:
        for row in rows[self.lengths[rows] < 0][:1].tolist():
            with self._index.at(row):
                raise self._null()

    def _null(self) -> DataError:
        return DataError(
            f"its {role_of(self.column) or self.column} is null. Leave such rows out with a Filter, or read the audio"
            " alone with text_column=False"
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        """The bytes of each row's text, or the number of its labels. -1 for a null."""

        def build() -> dict[str, pa.Array]:
            lengths = np.ones(self._index.rows, np.int32)
            for rows, batch in self._index.scan([self.column]):
                values = batch[self.column]
                if buffers.is_bytes(values.type) or buffers.is_list(values.type):
                    lengths[rows] = np.diff(buffers.offsets_of(values))
                lengths[rows[buffers.unpack(values.is_null(), 1)]] = -1
            return {"lengths": buffers.numbers(lengths)}

        return buffers.values_of(self._index.cached("lengths", self.column, build)["lengths"], np.int32)

    def classes(self, dirs: Any) -> int:
        """Those of a `ClassLabel`, or one more than the largest label. A model has one number, so all splits count."""
        if self.names is not None:
            return len(self.names)
        indexes = (RowIndex(split) for split in Output.open(dirs).splits().values() if split.rows)
        return 1 + max(_largest(index, self.column) for index in indexes if index.roles.has(self.column))


def _largest(index: RowIndex, column: str) -> int:
    def build() -> dict[str, pa.Array]:
        largest = largest_label(batch[column] for _, batch in index.scan([column]))
        return {"largest": buffers.numbers(np.array([largest], np.int64))}

    return index.cached("largest", column, build)["largest"][0].as_py()
