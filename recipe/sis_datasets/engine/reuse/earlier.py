"""What an earlier run has made of its items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...columns.rows import ROW_BITS, ROW_MASK, BadRow, Rows
from ...steps.dropping import Dropped
from ...store import records
from ...store.entries import Entry
from ...store.model import BAD, DROPPED, OUT, UNITS, Track
from ...store.versions import FileVersion
from ...store.watcher import Watcher
from ..staged import TrackRows
from ..unit_records import ItemRecord, UnitRecord
from ..validity import reads


class Portion(NamedTuple):
    """What one unit had of one item."""

    unit: UnitRecord
    item: ItemRecord

    @property
    def start(self) -> int:
        """Its first place in the item."""
        number, row = self.unit.start
        return row if number == self.item.number else 0

    @property
    def end(self) -> int | None:
        """None at the item's end."""
        number, row = self.unit.end
        return row if number == self.item.number else None

    def holds(self, place: int) -> bool:
        return self.start <= place & ROW_MASK and (self.end is None or place & ROW_MASK < self.end)


class EarlierSplit:
    """One split of one earlier bucket. Each kind of record is read when it is first needed."""

    def __init__(self, folder: Path, split: str) -> None:
        self.folder, self.split, self.state = folder, split, Watcher(folder).state()
        self._track = self.state.splits.get(split) or Track()

    @cached_property
    def _portions(self) -> dict[int, list[Portion]]:
        found = defaultdict(list)
        for unit in filter(None, map(UnitRecord.from_entry, self._entries(UNITS))):
            for item in unit.items:
                found[item.number].append(Portion(unit, item))
        return found

    def portions_of(self, item: int) -> list[Portion] | None:
        """None unless the whole item is on record, and in the output's own shards."""
        track, portions = self._track, self._portions.get(item)
        is_whole = OUT + self.split in self.state.tracks and (track.done or track.at.cursor.is_in_source)
        if not portions or not is_whole or any(shard.state == "void" for shard in track.shards):
            return None
        follow = [0, *(portion.end for portion in portions)] == [*(portion.start for portion in portions), None]
        return portions if follow and -1 not in self.bad else None  # a bad row of unknown origin may be this item's

    @cached_property
    def files(self) -> dict[int, list[FileVersion]]:
        """By item, those that were read."""
        return reads.reads_of(self.folder).get(self.split, {})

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
        return TrackRows(self.folder, self._track)

    def rows_between(self, start: int, stop: int) -> Rows:
        rows = self._rows(start, stop) if start < stop else Rows.empty()
        self._rows.forget_batch()  # a task may take from a thousand buckets
        return rows

    def _entries(self, kind: str) -> Iterator[Entry]:
        return (entry for entry in records.read(self.folder, kind) if entry.pop("split") == self.split)
