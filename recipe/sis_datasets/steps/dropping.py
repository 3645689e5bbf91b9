"""The record of rows that a step leaves out, and the durations that make up the hours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..columns import buffers, roles
from ..columns.rows import Rows

USUAL_DURATIONS = roles.USUAL_NAMES["duration"]


class Dropped(NamedTuple):
    """Rows of one item that one step has left out."""

    step: str
    place: int  # of the first
    rows: int
    microseconds: int | None
    keys: list[str | None] | None


def microseconds(seconds: np.ndarray) -> int:
    """Whole microseconds, so that the order of summing changes nothing. What is no duration counts as none."""
    return int(np.rint(seconds[np.abs(seconds) < 1e9] * 1e6).astype(np.int64).sum())


def seconds_of(rows: Rows, preferred: Sequence[str]) -> np.ndarray | None:
    name = roles.duration_column(rows.features, preferred)
    if not name:
        return None
    column = buffers.one_chunk(roles.values(rows.table, name, rows.features))
    values, valid = (
        buffers.values_of(column, roles.feature_at(name, rows.features)["dtype"]),
        buffers.valid_mask(column),
    )
    return np.where(True if valid is None else valid, values, 0).astype(np.float64)


def record(step: str, rows: Rows, indices: np.ndarray, seconds: np.ndarray | None) -> tuple[Dropped, ...]:
    """For the rows at `indices`, whose durations are `seconds`."""
    if not len(indices):
        return ()
    name = None if rows.keys else roles.find("name", rows.features)
    keys: list[str | None] | None = [rows.keys[index] for index in indices] if rows.keys else None
    if name in rows.features:
        found = rows.table[name].take(buffers.numbers(indices)).to_pylist()
        keys = [None if key is None else str(key) for key in found]
    gone = Rows(rows.table, {}, rows.places[indices])
    cuts = gone.file_cuts()
    return tuple(
        Dropped(
            step,
            int(gone.places[start]),
            stop - start,
            None if seconds is None else microseconds(seconds[start:stop]),
            keys and keys[start:stop],
        )
        for start, stop in zip(cuts, cuts[1:])
    )


def missing_from(result: Rows, given: Rows, step: str, preferred: Sequence[str]) -> tuple[Dropped, ...]:
    """The rows of `given` that are neither in `result` nor bad, as far as the lineage tells."""
    if np.array_equal(result.places, given.places) or any(
        r.spans is not None and r.spans.any() for r in (result, given)
    ):
        return ()
    accounted = np.concatenate([result.places, np.array([bad.place for bad in result.bad], np.int64)])
    indices = np.flatnonzero(~np.isin(given.places, accounted))
    seconds = seconds_of(given, preferred)
    return record(step, given, indices, None if seconds is None else seconds[indices])
