"""Items to chunks: fetched ahead, read from a cursor, and shaped as the spec asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.rows import ROW_BITS, Rows
from ..columns.sift import PIECE_BYTES
from ..errors import DataError, SourceError
from ..plan.filelist import FileList
from ..plan.found import Item
from ..store.model import Cursor
from ..store.versions import FileVersion, look_at
from ..threads import in_order
from ..transport.client import Client
from ..transport.source import Arriving, SourceFile, is_remote
from ..transport.spool import Fetched, Spool
from . import small_files
from .base import WEIGHT, Reading, Stamp
from .cutting import ChunkCutter, with_names
from .file_recorder import FileRecorder
from .files.base import MAX_PARSERS, HeldBytes, reuse_memory
from .files.formats import Files, MediaFolder, Parquet
from .files.parquet import reader as parquet
from .items import read_item
from .packing import FEW_FILES, Packed, groups_of
from .shaping import Shape
from .units import Chunk

_GROUP_FILES = 256
_TINY_BYTES, _MANY_FILES = 64 << 10, 1000


class PendingItem(NamedTuple):
    """An item whose turn has come."""

    item: Item
    fetch: Callable[[], Fetched]
    small: small_files.Small | None  # its bytes as the plan lists them, if they are at hand


class _ReadingPosition:
    """Where reading stands between two items, and each column's name as first seen, by its lower case."""

    def __init__(self, at: Cursor, shape: Shape) -> None:
        self.at = at
        self.spellings = {name.lower(): name for name in (*at.names, *(shape.features or ()), *(shape.columns or ()))}

    def move_to(self, at: Cursor) -> None:
        if at.names != self.at.names:
            self.spellings = {name.lower(): name for name in at.names} | self.spellings
        self.at = at


class Chunker:
    """
    :param folder: for downloads and the source's scratch files
    :param turn: rises from each process that uses `folder` to the one that takes over from it
    """

    def __init__(self, shape: Shape, client: Client, folder: Path, turn: int = 0) -> None:
        self.shape, self._source, self._folder = shape, shape.source, folder
        self.spool = Spool(client, folder, self._source.ranges(shape.options, shape.columns_to_read), turn)
        self.versions: dict[str, str] = {}  # of the begun remote files without a checksum, by number
        self.recorder: FileRecorder | None = None
        self.confirmed: dict[str, list[Any]] = {}  # versions of changed files that the plan's ranges still fit
        self.arriving: dict[int, Arriving] = {}  # files whose rows came before their checksum, by number
        self.early = False  # whether the caller can take such rows back
        self.reader: Callable[[list[Item]], Packed | None] | None = None  # has another process call `packed`
        self.shared: dict[object, object] = {}
        reuse_memory()
        self._reads_together = (
            isinstance(self._source, MediaFolder) and not shape.slices and "filters" not in shape.options
        )

    def chunks(self, items: Iterable[Item], at: Cursor, *, lazy: bool = False) -> Iterator[Chunk]:
        """With `lazy`, no file is fetched before its rows are asked for."""
        position = _ReadingPosition(at, self.shape)
        here = lazy or not self.reader
        return self._chunks(
            self._here(items, position, lazy=lazy) if here else self._by_readers(items, position), position
        )

    def _chunks(self, coming: Iterable[PendingItem | list[Chunk]], position: _ReadingPosition) -> Iterator[Chunk]:
        """:param coming: each item that is still to be read, and the chunks of those that were read together"""
        for pending in coming:
            if isinstance(pending, list):
                yield from pending
                position.move_to(pending[-1].end)
                continue
            item, at = pending.item, position.at
            if item.number < at.file:  # a slice has ended
                continue
            if item.number != at.file:
                at = Cursor(item.number, 0, at.ordinal, at.names)
            fetched, cutter = pending.fetch(), ChunkCutter(self.shape, item, at)
            reading = self._reading(item, fetched, at, dict(position.spellings))
            stamp = None if pending.small else self._begin(item, fetched, at)
            if pending.small:
                reading.read_at = HeldBytes(pending.small.data)
            with nullcontext() if pending.small else self._recorded(reading, fetched):
                for piece in read_item(self._source, reading, self.shape.usual_size):
                    for chunk in cutter.add(piece):
                        self._check_unchanged(item, stamp)
                        yield chunk
                    if cutter.has_slice_ended:
                        break
                if fetched.arriving and not cutter.has_slice_ended:
                    fetched.arriving.confirm()
                    del self.arriving[item.number]
            self._check_unchanged(item, stamp)
            yield (last := cutter.last())
            position.move_to(last.end)

    def _by_readers(self, items: Iterable[Item], position: _ReadingPosition) -> Iterator[PendingItem | list[Chunk]]:
        reader = self.reader
        assert reader

        def read(group: list[Item]) -> tuple[list[Item], Packed | None]:
            return group, reader(group) if len(group) > FEW_FILES else None

        for group, packed in in_order(read, groups_of(items), min(self.shape.threads, MAX_PARSERS) + 1):
            for item, version in zip(group, packed.versions if packed else ()):
                self._note(item, version)
            chunks = packed and packed.chunks(group, position.at)
            yield from [chunks] if chunks else self._here(group, position)

    def gains_by_readers(self, items: FileList) -> bool:
        if self.shape.slices or not isinstance(self._source, Files) or isinstance(self._source, MediaFolder):
            return False
        tiny = sum(size is not None and size < _TINY_BYTES for size in items.sizes)
        return tiny >= max(_MANY_FILES, len(items) // 2) and items.are_local()

    def packed(self, items: list[Item]) -> Packed | None:
        """A reader's work. A file that is not as the plan lists it is left to the task, which must note that."""
        loaded = list(small_files.ahead(items))
        if not all(loaded):
            return None
        packed, self.recorder = None, None
        if isinstance(self._source, Parquet) and not self.shape.columns and "filters" not in self.shape.options:
            reading = self._reading(items[0], Fetched(""), Cursor(), {})
            with suppress(pa.ArrowException, OSError):
                read = parquet.read_small(reading, (small.data for small in loaded if small))
                packed = Packed.of_tables(items, *read, self.shape) if read else None
        pendings = (PendingItem(item, partial(Fetched, item.url), small) for item, small in zip(items, loaded))
        packed = packed or Packed.of(self._chunks(pendings, _ReadingPosition(Cursor(items[0].number), self.shape)))
        return packed and packed._replace(versions=[small.version for small in loaded if small])

    def _here(
        self, items: Iterable[Item], position: _ReadingPosition, *, lazy: bool = False
    ) -> Iterator[PendingItem | list[Chunk]]:
        shape, at = self.shape, position.at
        items, coming, small = tee(items, 3)
        wanted = (self._source.file_of(item) or item._replace(url="") for item in coming)
        if lazy or shape.slices:
            fetching: Iterator[tuple[Item, Callable[[], Fetched]]] = ((f, partial(self.spool.fetch, f)) for f in wanted)
            loading: Iterator[small_files.Small | None] = map(small_files.load, small)
        else:
            fetching = self.spool.ahead(wanted, early=self.early and self._source.reads_early and not at.row)
            loading = small_files.ahead(small)
        is_wanted = isinstance(self._source, Files) or (self.recorder and self._source.reads_bytes(shape.columns))
        loaded = loading if is_wanted else (None for _ in small)
        pendings = (PendingItem(item, fetch, data) for item, (_, fetch), data in zip(items, fetching, loaded))
        for group in _in_groups(pendings) if self._reads_together and not lazy else ([one] for one in pendings):
            for pending in group:
                if pending.small and pending.item.number >= position.at.file:
                    self._note(pending.item, pending.small.version)
            chunks = self._together(group, position.at) if len(group) > 1 else []
            yield from [chunks] if chunks else group

    def _together(self, group: list[PendingItem], at: Cursor) -> list[Chunk]:
        """The chunks of many one-row items as slices of one table, which is far cheaper. Empty if any is unusual."""
        items, contents = [one.item for one in group], [one.small.data for one in group if one.small]
        if len(contents) < 2 or at.row or not isinstance(self._source, MediaFolder):
            return []
        try:
            rows = self._source.read_together(self._reading(items[0], Fetched(""), at, {}), items, contents)
            rows = None if rows is None else self.shape.apply(rows, items[0])
        except DataError:
            return []
        if rows is None or rows.bad or WEIGHT in rows.features:
            return []
        names, table, features = with_names(at.names, rows.features), rows.table, rows.features
        places = np.array([item.number for item in items]) << ROW_BITS
        whole = Rows(table, features, places)
        return [
            Chunk(
                Rows(table.slice(index, 1), features, places[index : index + 1]),
                size,
                Cursor(item.number, 0, 0, names if index else at.names),
                Cursor(item.number + 1, 0, 0, names),
                (whole, index),
            )
            for index, (item, size) in enumerate(zip(items, buffers.row_bytes(table).tolist()))
        ]

    def _reading(self, item: Item, fetched: Fetched, at: Cursor, spellings: dict[str, str]) -> Reading:
        shape = self.shape
        reading = Reading(fetched.path, item, shape.options, shape.features, shape.columns_to_read, at.row, spellings)
        reading.fetch, reading.names = partial(self._fetch_other, item), partial(self._note_named, item)
        reading.shared, reading.scratch = self.shared, self._folder
        reading.spec, reading.threads, reading.tables = shape.spec, shape.threads, shape.tables
        reading.piece_bytes = max(reading.piece_bytes, shape.unit_bytes)
        reading.read_at = fetched.arriving.read_at if fetched.arriving else None
        return reading

    def _note(self, item: Item, version: FileVersion) -> None:
        if self.recorder:
            self.recorder.note(item.number, version)

    def _note_named(self, item: Item, paths: Iterable[str]) -> None:
        if self.recorder:
            self.recorder.note_named((item.number, path) for path in paths)

    def _fetch_other(self, item: Item, file: SourceFile) -> str:
        fetched = self.spool.fetch(file._replace(number=item.number))
        if not is_remote(file.url):
            self._note_named(item, [file.url])
        elif self.recorder:
            self.recorder.note_remote(item.number, file, fetched)
        return fetched.path

    @contextmanager
    def _recorded(self, reading: Reading, fetched: Fetched) -> Iterator[None]:
        item, recorder = reading.file, self.recorder
        if not recorder or not self._source.file_of(item) or item.checksum:
            yield
        elif not self._source.reads_bytes(self.shape.columns):
            recorder.note(item.number, FileVersion(*item[:3], spans=[]))
            yield
        elif is_remote(item.url):
            recorder.note(item.number, FileVersion(item.url, None, fetched.version))
            yield
            if not fetched.arriving or fetched.arriving.checked:
                recorder.note_remote(item.number, item, fetched, self._source.spans(reading))
        else:
            version = look_at(item.url)._replace(spans=self._source.spans(reading))
            with recorder.reading(item.number, version, may_end_early=bool(self.shape.slices)):
                yield

    def _begin(self, item: Item, fetched: Fetched, at: Cursor) -> Stamp | None:
        """Note which version of the item is read."""
        key = str(item.number)
        if fetched.arriving:
            self.arriving[item.number] = fetched.arriving
        if fetched.version:
            if at.row and self.versions.get(key, fetched.version) != fetched.version:
                raise SourceError(
                    f"{item.url}: the file has changed since its first rows were committed. Restart the bucket"
                )
            self.versions[key] = fetched.version
        stamp = self._source.stamp(item)
        if stamp is None and fetched.path == item.url:
            raise SourceError(f"{item.url}: the file is in the plan, but no longer exists")
        if item.facts.keys() & {"range", "stored"} and self._source.plans_by(item, self.shape.options):
            if item.stamp and fetched.version not in (None, item.stamp):
                raise SourceError(f"{item.url} has changed since the plan cut it into ranges. Restart to cut it anew")
            if stamp not in (None, [item.size, item.stamp], self.confirmed.get(item.url, [])[:2]):
                raise SourceError(f"{item.url} changed while its ranges were read. Run again")
        return stamp

    def _check_unchanged(self, item: Item, stamp: Stamp | None) -> None:
        if stamp and self._source.stamp(item) != stamp:
            raise SourceError(f"{item.url} changed while it was read. Run again, and it is read anew from its start")


def _in_groups(pendings: Iterable[PendingItem]) -> Iterator[list[PendingItem]]:
    """Small files in groups, and each other item alone."""
    group: list[PendingItem] = []
    size = 0
    for pending in pendings:
        if group and not pending.small:
            yield group
            group, size = [], 0
        group.append(pending)
        size += len(pending.small.data) if pending.small else PIECE_BYTES
        if size >= PIECE_BYTES or len(group) >= _GROUP_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group
