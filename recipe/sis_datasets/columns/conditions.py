"""Conditions on columns, written as the `filters` of pyarrow's Parquet reader."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import SpecError
from . import buffers


def columns_of(filters: Any) -> list[str] | None:
    """The columns that `filters` reads. None for an expression, which does not tell."""
    if not isinstance(filters, list | tuple):
        return None if filters is not None else []
    return (
        [filters[0]] if filters and isinstance(filters[0], str) else [n for f in filters for n in columns_of(f) or ()]
    )


def matching(table: pa.Table, filters: Any) -> np.ndarray:
    """The numbers of the rows that meet the conditions, ascending."""
    import pyarrow.parquet as pq

    if absent := [name for name in columns_of(filters) or () if name not in table.column_names]:
        raise SpecError(f"{filters!r} names the columns {absent}, but there are only {table.column_names}")
    numbered = table.append_column("\0", buffers.numbers(np.arange(table.num_rows)))
    try:
        kept = numbered.filter(pq.filters_to_expression(filters))["\0"]
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise SpecError(f"{filters!r} cannot be applied: {error}") from None
    return np.sort(buffers.values_of(buffers.one_chunk(kept), np.int64))
