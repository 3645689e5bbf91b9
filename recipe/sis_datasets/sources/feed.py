"""The units of one split's items."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..columns.features import NULL, Features
from ..columns.rows import Rows, concat
from ..columns.widen import widen_all
from ..errors import BadValue, DataError, TypeConflict
from ..plan.filelist import FileList
from ..plan.found import Item
from ..store.model import Cursor
from ..transport.source import Arriving, is_remote
from .base import WEIGHT
from .chunks import Chunker
from .named_files import NamedFiles
from .units import Chunk, Unit, gathered, whole_batches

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
        witness = self.chunker.witness
        return NamedFiles(self.shape.spec, witness, self.shape.source.lender(self.items[0])) if witness else None

    def groups(
        self, start: Cursor, stop: Cursor | None = None, batch_size: int = 1, *, lazy: bool = False
    ) -> Iterator[list[Chunk]]:
        """Chunks that must share a unit. With `lazy`, no file is fetched before its rows are asked for."""
        last = len(self.items)
        if stop is not None:
            last = (bisect_right if stop.row else bisect_left)(self._numbers, stop.file)
        items = self.items.between(self.index(start), last)
        return whole_batches(self.chunker.chunks(items, start, lazy=lazy), batch_size)

    def units(
        self, start: Cursor, stop: Cursor | None = None, batch_size: int = 1, *, lazy: bool = False
    ) -> Generator[Unit, None, None]:
        for chunks in gathered(self.groups(start, stop, batch_size, lazy=lazy), self.shape.unit_bytes):
            yield self.unit(chunks, chunks)

    def unit(self, chunks: list[Chunk], to_work_on: list[Chunk]) -> Unit:
        rows = self._joined(to_work_on) if to_work_on else Rows.empty()
        if len(rows) and self._named:
            self._named.note(rows, self.url_of(to_work_on[0].start.file))
        return Unit(rows, sum(chunk.size for chunk in chunks), chunks[-1].end, self._fraction(chunks[-1]))

    def columns_shown(self, chunks: list[Chunk]) -> Features:
        """Those of the padded unit that these chunks make."""
        features: Features = {}
        with suppress(TypeConflict):  # joining them reports it
            for chunk in chunks:
                if len(chunk.rows) and chunk.rows.features != features:
                    features = widen_all(features, chunk.rows.features)
        features.pop(WEIGHT, None)
        return self._padding(features, chunks[-1].end) or features

    def _padding(self, features: Features, end: Cursor) -> Features | None:
        if self.shape.features or self.shape.columns or all(name in features for name in end.names):
            return None
        return {**dict.fromkeys(end.names, NULL), **features}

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
        features = self._padding(unit.rows.features, unit.end) if len(unit.rows) else None
        return unit._replace(rows=concat([unit.rows], features)) if features else unit

    def _fraction(self, last: Chunk) -> float:
        index, within = self.index(last.end), 0.0
        if not last.ends_item and len(last.rows):
            weight = self._weights[index + 1] - self._weights[index]
            within = min(last.end.row * last.size / len(last.rows), 0.99 * weight)
        return (self._weights[index] + within) / self.size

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
