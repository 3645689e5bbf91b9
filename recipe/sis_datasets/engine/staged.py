"""The units of rows that an earlier pass has staged."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

import pyarrow as pa

from ..columns.features import Features
from ..columns.rows import Rows, concat
from ..sources.units import CALL_BYTES, Unit
from ..store.model import Cursor, Shard, Track
from ..store.reader import ShardReader, Slot
from ..store.writer import batch_limit


@dataclass
class StagedFeed:
    count: int
    size: int
    features: Features
    rows: Callable[[int, int], Rows]
    unit_bytes: int
    exact: bool = False  # batches keep their size, whatever their bytes

    def units(
        self, start: Cursor, stop: Cursor | None = None, batch_size: int = 1, *, lazy: bool = False
    ) -> Generator[Unit, None, None]:
        row_size = self.size // max(self.count, 1) + 1
        step = min(max(self.unit_bytes // row_size, 1), 65_536)
        if step >= batch_size or self.exact or batch_size * row_size <= CALL_BYTES:
            step = max(step - step % batch_size, batch_size)
        else:
            step = max(CALL_BYTES // row_size, 1)
        for at in range(start.row, self.count if stop is None else stop.row, step):
            rows = self.rows(at, end := min(at + step, self.count))
            yield Unit(rows, len(rows) * row_size, Cursor(row=end), end / self.count)


class TrackRows:
    """Any range of a track's rows, with their lineage."""

    def __init__(self, folder: Path, track: Track) -> None:
        self._folder, self._shards = folder, [shard for shard in track.shards if shard.rows]
        self._slots = lru_cache(2)(self._read_slots)
        self._last: tuple[int, Rows] | None = None

    def __call__(self, start: int, stop: int) -> Rows:
        parts = []
        while start < stop:
            shard = self._shards[bisect_right(self._shards, start, key=attrgetter("first_row")) - 1]
            slots = self._slots(shard)
            slot = slots[bisect_right(slots, start - shard.first_row, key=attrgetter("first_row")) - 1]
            rows, first = self._batch(shard, slot), shard.first_row + slot.first_row
            parts.append(rows.slice(start - first, min(stop - first, len(rows))))
            start = first + len(rows)
        return concat(parts)

    def forget_batch(self) -> None:
        self._last = None

    def _read_slots(self, shard: Shard) -> list[Slot]:
        with ShardReader(self._folder / shard.file, shard.limit) as reader:
            return list(reader.slots())

    def _batch(self, shard: Shard, slot: Slot) -> Rows:
        index = shard.first_row + slot.first_row
        if not self._last or self._last[0] != index:
            with ShardReader(self._folder / shard.file, shard.limit) as reader:
                batch, features = reader.batch(slot), reader.features
            lineage = batch.lineage
            assert lineage
            table = pa.Table.from_batches([batch.data])
            self._last = (
                index,
                Rows(table, features, lineage.places, lineage.spans, keys=lineage.keys or keys_in(table)),
            )
        return self._last[1]


def keys_in(table: pa.Table) -> list[str] | None:
    return table["__key__"].to_pylist() if "__key__" in table.column_names and not table["__key__"].null_count else None


def track_feed(folder: Path, track: Track, shard_bytes: int) -> StagedFeed:
    return StagedFeed(track.rows, track.size, track.features or {}, TrackRows(folder, track), batch_limit(shard_bytes))
