"""A step in one file: each row comes out twice."""

import numpy as np

from sis_datasets.steps.base import Step
from support import functions, toy_source  # noqa: F401


class Twice(Step):
    name, call_rows = "twice", 2

    def __call__(self, rows, first_index, rank):
        for row in rows.table.to_pylist():
            functions.logged(row)
        return rows.take(np.repeat(np.arange(len(rows)), 2))


twice = Twice()
