"""Where each row of a batch came from, kept in the batch's own metadata."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..columns.rows import LOST, ROW_BITS, Rows

KEY = b"sis_datasets"


class Lineage(NamedTuple):
    first_row: int  # of the batch, in its bucket and split
    places: np.ndarray
    spans: np.ndarray
    files: dict[int, str]  # base names by number; the plan has the whole paths
    keys: list[str] | None


def encode(rows: Rows, first_row: int, name_of: Callable[[int], str]) -> dict[bytes, bytes]:
    known = rows.places if rows.spans is None else rows.places[rows.spans != LOST]
    record: dict[str, Any] = {
        "first_row": first_row,
        "steps": _runs(np.diff(rows.places, prepend=0)),
        "files": {number: name_of(number) for _, number in zip(*[iter(_runs(known >> ROW_BITS))] * 2)},
    }
    if rows.spans is not None and rows.spans.any():
        record["spans"] = _runs(rows.spans)
    if rows.keys and not ("__key__" in rows.features and rows.table["__key__"].to_pylist() == rows.keys):
        record["keys"] = rows.keys
    return {KEY: json.dumps(record, separators=(",", ":")).encode()}


def decode(metadata: Any) -> Lineage | None:
    if not metadata or KEY not in metadata:
        return None
    record = json.loads(metadata[KEY])
    places = np.cumsum(_expand(record["steps"]))
    spans = _expand(record["spans"]) if "spans" in record else np.zeros(len(places), np.int64)
    files = {int(number): name for number, name in record["files"].items()}
    return Lineage(record["first_row"], places, spans, files, record.get("keys"))


def _runs(values: np.ndarray) -> list[int]:
    """Count, value, count, value and so on."""
    if not len(values):
        return []
    if (values[1:] == values[0]).all():
        return [len(values), int(values[0])]
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    runs = np.empty(2 * len(starts), np.int64)
    runs[1::2], runs[:-2:2], runs[-2] = values[starts], starts[1:] - starts[:-1], len(values) - starts[-1]
    return runs.tolist()


def _expand(runs: list[int]) -> np.ndarray:
    return np.repeat(np.array(runs[1::2], np.int64), runs[::2])
