"""What `add_columns` notes of each unit, so that a later run can know a row by its inputs wherever it then stands."""

from __future__ import annotations

import base64
import json
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ...columns.digests import digests_of, from_bytes, no_digests
from ...columns.rows import Rows
from ...sources.base import ParentColumns
from ...steps.inputs import InputNotes, Inputs, keys_of
from ...store.entries import Entry
from ..pending import PendingUnit
from ..run import Pass, Run


class RowKeys(NamedTuple):
    code: str  # a digest of the code that has made the unit
    split: str
    inputs: Inputs
    columns: list[str]  # that its result has
    first_row: int  # of its result, in the split
    keys: np.ndarray  # of each row that went in, as the next two
    results: np.ndarray  # 64 bits of what came of it
    counts: np.ndarray  # the rows that came of it
    drops: list[tuple[str, int, float | None]]  # the step, the row that went in, and the seconds
    unusable: list[int]  # the rows that were bad, or may depend on a file of which their key knows nothing

    def to_entry(self) -> Entry:
        packed = {name: base64.b64encode(getattr(self, name).tobytes()).decode() for name in ("keys", "results")}
        entry = {**self._asdict(), **packed, "counts": None if (self.counts == 1).all() else self.counts.tolist()}
        return {**entry, "digest": _digest(entry)}

    @classmethod
    def from_entry(cls, entry: Entry) -> RowKeys | None:
        """None for a damaged one, which would give rows the results of others."""
        if entry.get("digest") != _digest(entry):
            return None
        keys = from_bytes(base64.b64decode(entry["keys"]))
        found: dict[str, Any] = {name: entry[name] for name in cls._fields}
        found["inputs"] = Inputs.from_json(entry["inputs"])
        found["keys"], found["results"] = keys, np.frombuffer(base64.b64decode(entry["results"]), "<u8")
        found["counts"] = np.array(entry["counts"] or np.ones(len(keys)), np.int32)
        return cls(**found)


def _digest(entry: Entry) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([entry.get(name) for name in RowKeys._fields]).encode())


def of_unit(pending: PendingUnit, result: Rows, first_row: int, one: Pass, job: Run) -> RowKeys:
    """The inputs are what any of the unit's rows was asked for, so that they do not depend on how it was sliced."""
    rows, stamps, parent = pending.unit.rows, pending.unit.stamps, one.parent
    assert parent
    notes = InputNotes.joined(done.inputs for done in pending.done)
    columns = [name for name in result.features if name not in parent.references] if len(result) else []
    notes.asked.columns.update(columns)  # where a function leaves one of these alone, it holds the parent's value
    inputs = Inputs.of(notes.asked, parent.features)
    keys = keys_of(
        inputs.columns(parent.features, job.roles),
        lambda name: _digests(name, rows, notes, parent),
        stamps.stamps if stamps else no_digests(len(rows)),
    )
    origins, results = np.searchsorted(rows.places, result.places), np.zeros(len(rows), np.uint64)
    for name in columns:
        np.add.at(results, origins, digests_of(name, result.table[name], result.features[name])[:, 0])
    first = int(rows.places[0])  # a view's places are its parent's row numbers
    drops = sorted(((step, place - first, time) for step, place, time in notes.drops), key=itemgetter(1))
    opened = {version.url for done in pending.done for version in done.opened}
    is_known = opened <= (stamps.paths if stamps else set())
    unusable = [bad.place - first for bad in result.bad] if is_known else list(range(len(rows)))
    counts = np.bincount(origins, minlength=len(rows))
    return RowKeys(job.code_tag, one.split, inputs, columns, first_row, keys, results, counts, drops, unusable)


def _digests(name: str, rows: Rows, notes: InputNotes, parent: ParentColumns) -> np.ndarray:
    """The workers have hashed what they read, which mostly is all that is needed."""
    found, is_known = no_digests(len(rows)), np.zeros(len(rows), bool)
    for places, digests in (read[1:] for read in notes.digests if read[0] == name):
        at = np.searchsorted(rows.places, places)
        found[at], is_known[at] = digests, True
    if not is_known.all():
        others = rows.take(np.flatnonzero(~is_known)).table
        found[~is_known] = digests_of(name, parent.column(others, name), parent.features[name])
    return found
