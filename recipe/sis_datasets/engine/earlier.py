"""A bucket of an earlier run, read through its ledger."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..columns.features import Features
from ..columns.rows import ROW_BITS, BadRow, Rows
from ..columns.widen import widen_all
from ..errors import TypeConflict
from ..sources.units import Chunk
from ..steps.dropping import Dropped
from ..store import records
from ..store.model import BAD, DROPPED, UNITS, State
from .staged import TrackRows


class Group(NamedTuple):
    """Chunks of one item that always share a unit, as the ledger records them."""

    item: int
    start: int  # its first place in the item
    end: int | None  # the place after its last; None at the item's end
    chunks: int
    rows: int
    bad: int
    size: int
    features: Features | None  # None if they conflict
    names: Any  # the source's columns up to its end


def group_of(chunks: list[Chunk]) -> Group:
    first, last = chunks[0], chunks[-1]
    features: Features | None = next((chunk.rows.features for chunk in chunks if len(chunk.rows)), {})
    try:
        for chunk in chunks[1:]:
            features = widen_all(features or {}, chunk.rows.features) if len(chunk.rows) else features
    except TypeConflict:
        features = None
    rows, bad = sum(len(chunk.rows) for chunk in chunks), sum(len(chunk.rows.bad) for chunk in chunks)
    size, end = sum(chunk.size for chunk in chunks), None if last.ends_item else last.end.row
    return Group(first.start.file, first.start.row, end, len(chunks), rows, bad, size, features, last.end.names)


class UnitRecord(NamedTuple):
    code: str
    rows: tuple[int, int]  # of its result, in the split
    context: Features
    result: Features
    groups: int
    mixed: bool  # whole numbers were widened to floats, so a part of it may have had a narrower type
    picked_url: bool


@dataclass
class EarlierSplit:
    """One split of one earlier bucket. Each kind of record is read when it is first needed."""

    folder: Path
    state: State
    split: str

    @cached_property
    def _groups(self) -> dict[int, list[tuple[Group, UnitRecord]]]:
        found = defaultdict(list)
        for entry in self._entries(UNITS):
            tables, groups = entry["tables"], entry["groups"]
            types = tables[entry["context"]], tables[entry["result"]]
            unit = UnitRecord(
                entry["code"], tuple(entry["rows"]), *types, len(groups), entry["mixed"], entry["picked_url"]
            )
            for *counts, features, names in groups:
                found[counts[0]].append((Group._make([*counts, tables[features], tuple(tables[names])]), unit))
        return found

    def groups_of(self, item: int) -> list[tuple[Group, UnitRecord]] | None:
        """None unless the whole item is on record."""
        groups = self._groups.get(item)
        return groups if groups and not groups[0][0].start and groups[-1][0].end is None else None

    @cached_property
    def bad(self) -> dict[int, list[BadRow]]:
        found = defaultdict(list)
        for entry in self._entries(BAD):
            found[entry["place"] >> ROW_BITS].append(BadRow(**entry))
        return found

    @cached_property
    def dropped(self) -> dict[int, list[Dropped]]:
        found = defaultdict(list)
        for entry in self._entries(DROPPED):
            found[entry["place"] >> ROW_BITS].append(Dropped(*(entry[name] for name in Dropped._fields)))
        return found

    @cached_property
    def _rows(self) -> TrackRows:
        return TrackRows(self.folder, self.state.splits[self.split])

    def rows_between(self, start: int, stop: int) -> Rows:
        return self._rows(start, stop) if start < stop else Rows.empty()

    def _entries(self, kind: str) -> Any:
        return (entry for entry in records.read(self.folder, kind) if entry.pop("split") == self.split)
