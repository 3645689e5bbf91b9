"""A source in one file: the path ``count:N`` gives three items of N numbers each."""

import numpy as np
import pyarrow as pa

from sis_datasets.columns.features import INT64
from sis_datasets.columns.rows import Rows
from sis_datasets.plan.found import Found, Item
from sis_datasets.sources.base import Source
from sis_datasets.sources.registry import SOURCES


class Counting(Source):
    def find(self, planning):
        kind, _, count = planning.spec.path.partition(":")
        if kind != "count":
            return None
        return Found("count", {"train": [Item(f"part {n}", extra={"samples": int(count)}) for n in range(3)]})

    def read(self, reading):
        count = reading.file.extra["samples"]
        for start in range(0, count, 10):
            places = np.arange(start, min(start + 10, count))
            yield Rows(pa.table({"id": reading.file.number * count + places}), {"id": INT64}, places)


SOURCES["count"] = Counting()
