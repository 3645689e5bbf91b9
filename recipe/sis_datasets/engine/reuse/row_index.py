"""The keys of all rows of an earlier `add_columns`, sorted once for all tasks, and the way to what came of them."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import files
from ...columns.buffers import in_ranges
from ...columns.features import Features
from ...columns.rows import ROW_BITS
from ...errors import OutputError
from ...outputs import Bucket
from ...outputs.held import HeldShard, HeldShards
from ...outputs.reading.picking import Picker
from ...outputs.reading.references import Resolver
from ...steps.inputs import Inputs
from ...store import layout, records
from ...store.model import UNITS
from .row_keys import RowKeys

log = logging.getLogger("sis_datasets")

# `first` counts through all shards. `kind` is the number of the result's columns.
_ROW = np.dtype(
    [("low", "u8"), ("first", "i8"), ("first_drop", "i8"), ("count", "i4"), ("drops", "i4"), ("kind", "i4")]
)
_DROP = np.dtype([("step", "i4"), ("seconds", "f8")])


class EarlierBucket(NamedTuple):
    bucket: Bucket
    todays_code: set[str]  # the digests by which it knows that


def _high(keys: np.ndarray, inputs: int) -> np.ndarray:
    """Equal values are another key under other inputs."""
    return keys[:, 0] + np.uint64(inputs)


class _IndexBuilder:
    def __init__(self) -> None:
        self.inputs: dict[Inputs, int] = {}
        self.kinds: dict[str, int] = {}  # by their features as JSON
        self.steps: dict[str, int] = {}
        self.shards: list[HeldShard] = []
        self.drops: list[tuple[int, float]] = []
        self.high, self.results, self.rows = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)], [np.empty(0, _ROW)]
        self.count = 0  # of the shards' rows

    def add_bucket(self, bucket: Bucket, todays_code: set[str]) -> None:
        firsts = {}
        for split, track in bucket.state.splits.items():
            firsts[split] = self.count
            self.shards += bucket.own_shards(split)
            self.count += track.rows
        try:
            for unit in map(RowKeys.from_entry, records.read(bucket.folder, UNITS)):
                if not unit:
                    raise OutputError(f"a record of {bucket.folder / layout.UNITS} is damaged")
                if unit.code in todays_code:
                    stored = bucket.state.splits[unit.split].features or {}
                    self._add_unit(unit, firsts[unit.split], {name: stored[name] for name in unit.columns})
        except OutputError as error:
            log.warning("some rows are made afresh, since %s", error)

    def _add_unit(self, unit: RowKeys, first: int, features: Features) -> None:
        rows = np.zeros(len(unit.keys), _ROW)
        rows["low"], rows["count"] = unit.keys[:, 1], unit.counts
        rows["first"] = first + unit.first_row + np.cumsum(unit.counts) - unit.counts
        rows["kind"] = self.kinds.setdefault(json.dumps(features), len(self.kinds))
        rows["drops"] = np.bincount(np.array([row for _, row, _ in unit.drops], int), minlength=len(rows))
        rows["first_drop"] = len(self.drops) + np.cumsum(rows["drops"]) - rows["drops"]
        for step, _, seconds in unit.drops:
            self.drops.append((self.steps.setdefault(step, len(self.steps)), np.nan if seconds is None else seconds))
        usable = np.delete(np.arange(len(rows)), unit.unusable)
        self.high.append(_high(unit.keys, self.inputs.setdefault(unit.inputs, len(self.inputs)))[usable])
        self.results.append((unit.results + unit.counts.astype(np.uint64))[usable])
        self.rows.append(rows[usable])

    def write(self, folder: Path) -> None:
        high, results = np.concatenate(self.high), np.concatenate(self.results)
        order = np.argsort(high)
        high, results = high[order], results[order]
        # Where equal inputs have given several results, as with random numbers, none of them stands for the others.
        is_unsteady = np.isin(high, high[1:][(high[1:] == high[:-1]) & (results[1:] != results[:-1])])
        if count := int(is_unsteady.sum()):
            log.warning("%d earlier rows are not reused, since equal inputs gave them different results", count)
        np.save(folder / "high.npy", high[~is_unsteady])
        np.save(folder / "rows.npy", np.concatenate(self.rows)[order[~is_unsteady]])
        np.save(folder / "drops.npy", np.array(self.drops, _DROP))
        listed = {"inputs": list(self.inputs), "kinds": list(map(json.loads, self.kinds)), "steps": list(self.steps)}
        files.replace_json(folder / "index.json", {**listed, "shards": [shard[:7] for shard in self.shards]})


def write_index(earlier: Sequence[EarlierBucket], folder: Path) -> None:
    builder = _IndexBuilder()
    for each in earlier:
        builder.add_bucket(*each)
    builder.write(folder)


class KeyIndex:
    """Its arrays are mapped, so all workers share them."""

    def __init__(self, folder: Path) -> None:
        listed = files.read_json(folder / "index.json")
        self.inputs = list(map(Inputs.from_json, listed["inputs"]))
        self._high, self._rows, self._drops = (np.load(folder / f"{n}.npy", "r") for n in ("high", "rows", "drops"))
        shards = [HeldShard(*shard)._replace(columns=tuple(shard[4])) for shard in listed["shards"]]
        held, pickers = HeldShards(shards), dict[str, Picker]()
        self._resolvers = [Resolver([held], features, pickers) for features in listed["kinds"]]
        self._steps, self._firsts = listed["steps"], np.cumsum([0, *(shard.rows for shard in shards)])

    def find(self, inputs: Inputs, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of the keys that are known, and their records, for each kind of result."""
        if not len(self._high):
            return
        high = _high(keys, self.inputs.index(inputs))
        at = np.searchsorted(self._high, high).clip(max=len(self._high) - 1)
        known = np.flatnonzero((self._high[at] == high) & (self._rows[at]["low"] == keys[:, 1]))
        found = self._rows[at[known]]
        for kind in np.unique(found["kind"]):
            yield known[found["kind"] == kind], found[found["kind"] == kind]

    def results(self, found: np.ndarray) -> tuple[pa.RecordBatch, Features]:
        """The rows that came of these records, which are of one kind."""
        rows, resolver = in_ranges(found["first"], found["count"]), self._resolvers[found["kind"][0]]
        shards = np.searchsorted(self._firsts, rows, "right") - 1
        places = (shards << ROW_BITS) + rows - self._firsts[shards]
        return resolver.batch(places[None], list(resolver.features)), resolver.features

    def drops(self, found: np.ndarray) -> Iterator[tuple[int, str, float]]:
        """The number of the record, the step and the seconds."""
        for number in np.flatnonzero(found["drops"]).tolist():
            first, count = found[number]["first_drop"], found[number]["drops"]
            yield from ((number, self._steps[step], time) for step, time in self._drops[first : first + count].tolist())
