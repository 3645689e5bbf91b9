"""A user's function as a step of `choose`. It gets a `datasets.Dataset` without the bulky columns."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from .. import chance, files
from ..columns import buffers, roles
from ..columns.cast import to_batch
from ..columns.features import INT64, Features, schema_of
from ..errors import BadValue, FunctionError, SisDatasetsError, SpecError
from ..hf import convert, tables
from ..outputs.reading.windows import batches_of
from ..store.layout import SPLIT_NAME
from .candidates import Candidates
from .pool import StoredPool

ROW = "__row__"  # by which the function's rows are known again
_STEP = 1 << 16
_ONLY = "A choose function may only pick, repeat and order rows. add_columns changes columns"


class _InOrder:
    """Candidates as a `Referring`."""

    def __init__(self, pool: StoredPool, numbers: np.ndarray) -> None:
        self._pool, self._numbers = pool, numbers
        self.rows, self.resolver = len(numbers), pool.resolver

    def references(self, start: int, stop: int) -> np.ndarray:
        return self._pool.references[:, self._numbers[start:stop]]


def chosen_by(function: Any, rows: Candidates, split: str, scratch: Path) -> np.ndarray | dict[str, np.ndarray]:
    """As `Chooser.choose`. The dataset is a file in `scratch`, where `datasets` then also keeps its caches."""
    assert isinstance(rows.pool, StoredPool)
    bulky = [name for name, feature in rows.pool.features.items() if roles.is_bulky(feature)]
    features = {name: feature for name, feature in rows.pool.features.items() if name not in bulky} | {ROW: INT64}
    folder = scratch / files.unique()
    folder.mkdir()
    try:
        _write(_InOrder(rows.pool, rows.numbers), features, folder / "rows.arrow")
        given = convert.memory_mapped([folder / "rows.arrow"], split, files.unique())
        result = _called(function, given, bulky)
        if not isinstance(result, dict):
            return _positions(result, given, features)
        if odd := [name for name in map(str, result) if not SPLIT_NAME.fullmatch(name)]:
            raise SpecError(f"{odd[0]!r} cannot be a split's name, which becomes a folder's")
        if not result:
            raise SpecError("it has returned no split")
        return {str(name): _positions(part, given, features) for name, part in result.items()}
    finally:
        files.discard(folder)


def _write(rows: _InOrder, features: Features, path: Path) -> None:
    schema = schema_of(features)
    with pa.ipc.new_stream(str(path), schema) as writer:
        for first, batch in batches_of(rows, list(features)[:-1]):
            numbers = buffers.numbers(np.arange(first, first + batch.num_rows))
            writer.write_batch(pa.RecordBatch.from_arrays([*batch.columns, numbers], schema=schema))


def _called(function: Any, given: datasets.Dataset, bulky: list[str]) -> Any:
    try:
        with chance.in_users_forks():
            return function(given)
    except Exception as error:
        named = [name for name in bulky if name in str(error)]
        hint = (
            f"\nIt gets no bulky column, such as {named[0]!r}. add_columns can make a small one of it" if named else ""
        )
        if isinstance(error, SisDatasetsError):
            error.args = (f"{error}{hint}",)
            raise
        raise FunctionError(f"it has raised an error:\n{traceback.format_exc().rstrip()}{hint}") from error


def _positions(result: Any, given: datasets.Dataset, features: Features) -> np.ndarray:
    if not isinstance(result, datasets.Dataset):
        raise SpecError(f"it must return a Dataset or a DatasetDict, not {type(result).__name__}")
    if not len(result):
        return np.empty(0, np.int64)
    for verb, names in (
        ("added", {*result.column_names} - {*features}),
        ("removed", {*features} - {*result.column_names}),
    ):
        if names:
            raise SpecError(f"it has {verb} the columns {sorted(names)}. {_ONLY}")
    table = result.data.table
    numbers = buffers.one_chunk(table[ROW])
    positions = buffers.values_of(numbers, np.int64) if numbers.type == pa.int64() and not numbers.null_count else None
    if positions is None or positions.min() < 0 or positions.max() >= len(given):
        raise SpecError(f"it has returned rows that it did not get. {_ONLY}")
    for name in (name for name in features if not _same_memory(table[name], given.data.table[name])):
        if not _same_values(table[name], given.data.table[name], positions, {name: features[name]}):
            raise SpecError(f"it has changed the column {name!r}. {_ONLY}")
    return positions[tables.row_numbers(result)]


def _same_memory(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
    def places(column: pa.ChunkedArray) -> list[Any]:
        return [(c.offset, len(c), [part and part.address for part in c.buffers()]) for c in column.chunks]

    return places(ours) == places(theirs)


def _same_values(found: pa.ChunkedArray, given: pa.ChunkedArray, positions: np.ndarray, features: Features) -> bool:
    """By their bytes in the canonical layout, so that a NaN equals itself."""
    schema = schema_of(features)
    for first in range(0, len(positions), _STEP):
        pair = found.slice(first, _STEP), tables.taken(given, positions[first : first + _STEP])
        try:
            ours, theirs = (to_batch(pa.table([column], schema.names), features, schema) for column in pair)
        except BadValue:
            return False
        if not ours.serialize().equals(theirs.serialize()):
            return False
    return True
