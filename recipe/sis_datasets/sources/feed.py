"""The units of one split's items."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from ..columns.features import NULL
from ..columns.rows import Rows, concat
from ..errors import BadValue, DataError, TypeConflict
from ..plan.filelist import FileList
from ..store.model import Cursor
from ..transport.source import is_remote
from .base import WEIGHT
from .chunks import Chunker
from .units import Chunk, Unit, gathered, whole_batches

_HOLD_BYTES, _HOLD_FILES = 64 << 20, 512


class SourceFeed:
    def __init__(self, chunker: Chunker, items: FileList) -> None:
        self.chunker, self.items, self.shape = chunker, items, chunker.shape
        self._numbers = items.numbers
        self._weights = [0, *accumulate([weight or 1 for weight in items.weights()])]
        self.size = self._weights[-1]
        self._released = 0

    def units(
        self, start: Cursor, stop: Cursor | None = None, batch_size: int = 1, *, lazy: bool = False
    ) -> Iterator[Unit]:
        """With `lazy`, no file is fetched before its rows are asked for."""
        self._released, last = self.index(start), len(self.items)
        if stop is not None:
            last = (bisect_right if stop.row else bisect_left)(self._numbers, stop.file)
        chunks = self.chunker.chunks(self.items.between(self._released, last), start, lazy=lazy)
        for unit in gathered(whole_batches(chunks, batch_size), self.shape.unit_bytes):
            yield Unit(self._joined(unit), sum(chunk.size for chunk in unit), unit[-1].end, self._fraction(unit[-1]))

    def _joined(self, chunks: list[Chunk]) -> Rows:
        try:
            rows = concat([chunk.rows for chunk in chunks])
        except (BadValue, TypeConflict) as error:
            names = " and ".join(dict.fromkeys(self.url_of(chunk.start.file) for chunk in (chunks[0], chunks[-1])))
            raise DataError(f"{names}: {error}. No type holds all its rows; declare `features`") from None
        if WEIGHT not in rows.features:
            return rows
        features = {name: feature for name, feature in rows.features.items() if name != WEIGHT}
        return replace(rows, table=rows.table.drop_columns(WEIGHT), features=features)

    def padded(self, unit: Unit) -> Unit:
        """For a function, which gets None for a field that earlier rows had and these lack."""
        rows, names = unit.rows, unit.end.names
        if self.shape.features or self.shape.columns or not len(rows) or all(name in rows.features for name in names):
            return unit
        return unit._replace(rows=concat([rows], {**dict.fromkeys(names, NULL), **rows.features}))

    def _fraction(self, last: Chunk) -> float:
        index, within = self.index(last.end), 0.0
        if not last.ends_item and len(last.rows):
            weight = self._weights[index + 1] - self._weights[index]
            within = min(last.end.row * last.size / len(last.rows), 0.99 * weight)
        return (self._weights[index] + within) / self.size

    def index(self, cursor: Cursor) -> int:
        """How many of the items lie wholly before `cursor`."""
        return bisect_left(self._numbers, cursor.file)

    def url_of(self, number: int) -> str:
        return self.items[bisect_left(self._numbers, number)].url

    def open_versions(self) -> dict[str, str]:
        """The versions of remote files that a rerun may still need."""
        first = self._numbers[self._released] if self._released < len(self._numbers) else 0
        return {key: version for key, version in list(self.chunker.versions.items()) if int(key) >= first}

    def holds_much(self, cursor: Cursor) -> bool:
        """Whether a commit would free enough of the spool to be worth it."""
        index = self.index(cursor)
        if index <= self._released or not is_remote(self.items[index - 1].url):
            return False
        held = self._weights[index] - self._weights[self._released]
        return self.items[index - 1].size is None or held > _HOLD_BYTES or index - self._released > _HOLD_FILES

    def committed(self, cursor: Cursor) -> None:
        self._released = self.index(cursor)
        self.chunker.spool.release_before(cursor.file)
