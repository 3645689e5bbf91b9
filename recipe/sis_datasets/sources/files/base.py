"""What the readers of files share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...columns.build import build_table
from ...columns.rows import BadRow, Rows
from ...columns.sift import sifted, with_bad
from ..base import Reading

# The limits that docs/formats.md states.
MAX_MEMBER = 2_000_000_000
MAX_UNPACKED_MEMBER = 256 << 20
MAX_LINE = 64 << 20
MAX_JSON_VALUE = 256 << 20
MAX_RATIO, RATIO_FREE_BYTES = 2000, 4 << 30


def from_records(
    reading: Reading, records: Sequence[Mapping[str, Any]], places: Sequence[int], bad: Sequence[BadRow] = ()
) -> Rows:
    if reading.columns is not None:
        records = [{name: item for name, item in record.items() if name in reading.columns} for record in records]

    def make(start: int, stop: int) -> Rows:
        return Rows(*build_table(records[start:stop], reading.features), np.array(places[start:stop], np.int64))

    return with_bad(sifted(make, places, lambda index: None), bad)
