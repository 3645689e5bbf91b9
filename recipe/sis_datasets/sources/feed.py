"""The units of one split's items."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..columns.features import NULL, Features
from ..columns.rows import Rows, concat
from ..errors import BadValue, DataError, TypeConflict
from ..plan.filelist import FileList
from ..plan.found import Item
from ..store.model import Cursor
from ..transport.source import Arriving, is_remote
from .base import WEIGHT
from .chunks import Chunker
from .named_files import NamedFiles
from .units import Chunk, Unit, UnitCutter, items_in, rows_in

_HOLD_BYTES, _HOLD_FILES = 64 << 20, 512


class SourceFeed:
    def __init__(self, chunker: Chunker, items: FileList) -> None:
        self.chunker, self.items, self.shape = chunker, items, chunker.shape
        self._numbers = items.numbers
        self._weights = [0, *accumulate([weight or 1 for weight in items.weights()])]
        self.size = self._weights[-1]
        self.features = self.shape.features
        self._released = 0

    @cached_property
    def _named(self) -> NamedFiles | None:
        recorder = self.chunker.recorder
        return (
            NamedFiles(self.shape.spec, recorder, self.shape.source.parent_columns(self.items[0])) if recorder else None
        )

    def units(
        self,
        start: Cursor,
        stop: Cursor | None = None,
        batch_size: int = 1,
        *,
        lazy: bool = False,
        padded: bool = False,
    ) -> Generator[Unit, None, None]:
        """
        :param lazy: fetch no file before its rows are asked for
        :param padded: for a function, which gets None for a field that earlier rows had and these lack
        """
        last = len(self.items)
        if stop is not None:
            last = (bisect_right if stop.row else bisect_left)(self._numbers, stop.file)
        cutter = UnitCutter(batch_size, self.shape.unit_bytes, self.shape.unit_scale)
        for chunk in self.chunker.chunks(self.items.between(self.index(start), last), start, lazy=lazy):
            for chunks in cutter.add(chunk):
                yield self._unit(chunks, padded)
        for chunks in cutter.rest():
            yield self._unit(chunks, padded)

    def _unit(self, chunks: list[Chunk], padded: bool) -> Unit:
        rows, last = self._joined(chunks), chunks[-1]
        stamps = self._named.note(rows, self.url_of(chunks[0].start.file)) if len(rows) and self._named else None
        if padded and len(rows) and (features := self._padding(rows.features, last.end)):
            rows = concat([rows], features)
        size = sum(chunk.size for chunk in chunks)
        return Unit(rows, size, last.end, self._fraction(last), items_in(chunks), stamps=stamps)

    def _padding(self, features: Features, end: Cursor) -> Features | None:
        if self.shape.features or self.shape.columns or all(name in features for name in end.names):
            return None
        return {**dict.fromkeys(end.names, NULL), **features}

    def _joined(self, chunks: list[Chunk]) -> Rows:
        try:
            rows = concat(list(rows_in(chunks)))
        except (BadValue, TypeConflict) as error:
            names = " and ".join(dict.fromkeys(self.url_of(chunk.start.file) for chunk in (chunks[0], chunks[-1])))
            raise DataError(f"{names}: {error}. No type holds all its rows; declare `features`") from None
        if WEIGHT not in rows.features:
            return rows
        features = {name: feature for name, feature in rows.features.items() if name != WEIGHT}
        return replace(rows, table=rows.table.drop_columns(WEIGHT), features=features)

    def _fraction(self, last: Chunk) -> float:
        index, within = self.index(last.end), 0.0
        if not last.ends_item and len(last.rows):
            weight = self._weights[index + 1] - self._weights[index]
            within = min(last.end.row * last.size / len(last.rows), 0.99 * weight)
        return (self._weights[index] + within) / self.size

    def fraction_before(self, cursor: Cursor) -> float:
        return self._weights[self.index(cursor)] / self.size

    def index(self, cursor: Cursor) -> int:
        """How many of the items lie wholly before `cursor`."""
        return bisect_left(self._numbers, cursor.file)

    def item(self, number: int) -> Item:
        return self.items[bisect_left(self._numbers, number)]

    def url_of(self, number: int) -> str:
        return self.item(number).url

    def open_versions(self) -> dict[str, str]:
        """The versions of remote files that a rerun may still need."""
        first = self._numbers[self._released] if self._released < len(self._numbers) else 0
        return {key: version for key, version in dict(self.chunker.versions).items() if int(key) >= first}

    def _arriving(self, cursor: Sequence[Any]) -> list[Arriving]:
        """The downloads that the rows before `cursor` were read from before their checksums were known."""
        return [each for number, each in dict(self.chunker.arriving).items() if (number, 0) < tuple(cursor[:2])]

    def is_checked(self, cursor: Sequence[Any]) -> bool:
        return all(download.checked for download in self._arriving(cursor))

    def confirm(self) -> None:
        """Wait for the checksums, since a failure may have come of a flipped byte."""
        for download in list(self.chunker.arriving.values()):
            download.confirm()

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
