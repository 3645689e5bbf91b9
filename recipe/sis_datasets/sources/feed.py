"""The units of one split's source files."""

from __future__ import annotations

import logging
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..columns.cast import conform_table
from ..columns.features import NULL, Features, declared
from ..columns.rows import ROW_BITS, ROW_MASK, Rows, concat
from ..errors import BadValue, DataError, SourceError, SpecError, TypeConflict
from ..plan.filelist import FileList
from ..plan.found import WHOLE
from ..spec import Spec
from ..store.model import Cursor
from ..store.writer import BATCH_BYTES, COPY_BYTES, batch_limit
from ..transport.client import Client
from ..transport.source import SourceFile, is_remote
from ..transport.spool import Fetched, Spool
from .files import parquet, registry
from .files.base import Source, sifted, with_bad
from .resolve import builder_options
from .units import Part, Unit, gathered, subdivided, whole_batches

log = logging.getLogger("sis_datasets")
_HOLD_BYTES, _HOLD_FILES = 64 << 20, 512


@dataclass(frozen=True)
class Reading:
    """How a plan's files are read."""

    builder: str
    read: registry.Reader
    options: dict[str, Any]
    features: Features | None
    columns: list[str] | None
    slices: list[list[Any]] | None
    unit_bytes: int

    @classmethod
    def of(cls, spec: Spec, header: dict[str, Any]) -> Reading:
        builder, columns = header["builder"], spec.load_opts.get("columns")
        features = declared(spec.load_opts.get("features")) or header["features"]
        if features and columns:
            if lacking := [name for name in columns if name not in features]:
                raise SpecError(f"columns names {lacking}, but the features are {list(features)}")
            features = {name: features[name] for name in columns}
        if builder in registry.FORMATS:
            read = registry.FORMATS[builder].read
        else:
            from ..hf.iterables import read_with_datasets

            read = partial(read_with_datasets, spec, builder)
        copying = builder == "webdataset" and not spec.map_funcs and not spec.transforms
        unit_bytes = batch_limit(spec.shard_bytes, COPY_BYTES if copying else BATCH_BYTES)
        options = {**header["options"], **builder_options(spec)}
        return cls(builder, read, options, features, columns and list(columns), header["slices"], unit_bytes)

    @cached_property
    def columns_to_read(self) -> list[str] | None:
        filtered = registry.filter_columns(self.options.get("filters"))
        return None if self.columns is None or filtered is None else [*self.columns, *filtered]


class SourceFeed:
    """:param versions: of the remote files without a checksum that have been begun, by number; updated here"""

    def __init__(
        self,
        reading: Reading,
        files: FileList,
        client: Client,
        spool: Path,
        versions: dict[str, str] | None = None,
        turn: int = 0,
    ) -> None:
        self.reading, self.files, self.versions = reading, files, {} if versions is None else versions
        self.stamps: dict[str, list[Any]] = {}  # local files that differ from the plan, as they were read
        columns = reading.columns_to_read if reading.builder == "parquet" else None
        self._spool = Spool(client, spool, partial(parquet.column_ranges, columns=columns) if columns else None, turn)
        self._numbers = files.numbers
        self._sizes = [0, *accumulate([size or 1 for size in files.sizes])]
        self.size = self._sizes[-1]
        self._shared: dict[Any, Any] = {}
        self._released = 0
        self.files_before = 0  # in the bucket's earlier splits

    def open_versions(self) -> dict[str, str]:
        """Those that a rerun may still need."""
        first = self._numbers[self._released] if self._released < len(self._numbers) else 0
        return {key: version for key, version in list(self.versions.items()) if int(key) >= first}

    def index(self, cursor: Cursor) -> int:
        """How many of the files lie wholly before `cursor`."""
        return bisect_left(self._numbers, cursor.file)

    def url_of(self, number: int) -> str:
        return self.files[bisect_left(self._numbers, number)].url

    def holds_much(self, cursor: Cursor) -> bool:
        """Whether a commit would free enough of the spool to be worth it."""
        index = self.index(cursor)
        if index <= self._released or not is_remote(self.files[index - 1].url):
            return False
        unknown = self.files[index - 1].size is None
        return (
            unknown
            or self._sizes[index] - self._sizes[self._released] > _HOLD_BYTES
            or index - self._released > _HOLD_FILES
        )

    def committed(self, cursor: Cursor) -> None:
        self._released = self.index(cursor)
        self._spool.release_before(cursor.file)

    def units(
        self, start: Cursor, stop: Cursor | None = None, batch_size: int = 1, *, lazy: bool = False
    ) -> Iterator[Unit]:
        """With `lazy`, no file is fetched before its rows are asked for."""
        self._released = self.index(start)
        parts = self._parts(start, stop, lazy or bool(self.reading.slices))
        for unit in gathered(whole_batches(parts, batch_size), self.reading.unit_bytes):
            yield Unit(self._joined(unit), sum(part.size for part in unit), unit[-1].end, self._fraction(unit[-1]))

    def _joined(self, parts: list[Part]) -> Rows:
        try:
            return concat([part.rows for part in parts])
        except (BadValue, TypeConflict) as error:
            names = " and ".join(dict.fromkeys(self.url_of(part.start.file) for part in (parts[0], parts[-1])))
            raise DataError(f"{names}: {error}. No type holds all its rows; declare `features`") from None

    def _fraction(self, last: Part) -> float:
        index = self.index(last.end)
        within = 0.0
        if not last.ends_file and len(last.rows):
            within = min(last.end.row * last.size / len(last.rows), 0.99 * (self.files[index].size or 0))
        return (self._sizes[index] + within) / self._sizes[-1]

    def _parts(self, at: Cursor, stop: Cursor | None, lazy: bool) -> Iterator[Part]:
        last = (
            len(self.files) if stop is None else (bisect_right if stop.row else bisect_left)(self._numbers, stop.file)
        )
        files, coming = (self.files.between(self.index(at), last) for _ in range(2))
        whole = self.reading.builder == WHOLE
        fetchable = (file._replace(url="") if whole or self._is_referral(file) else file for file in coming)
        fetching = (
            ((file, partial(self._spool.fetch, file)) for file in fetchable) if lazy else self._spool.ahead(fetchable)
        )
        spellings = {
            name.lower(): name for name in (*at.names, *(self.reading.features or ()), *(self.reading.columns or ()))
        }
        for file, (_, fetch) in zip(files, fetching):
            if file.number < at.file:  # a slice has ended
                continue
            at = at if file.number == at.file else at._replace(file=file.number, row=0)
            for part in self._file_parts(file, fetch, at, dict(spellings)):
                yield part
                at = part.end
            spellings = {name.lower(): name for name in at.names} | spellings

    def _is_referral(self, file: SourceFile) -> bool:
        """A row of a folder's metadata whose file is missing, or that names several."""
        return file.size is None and self.reading.builder in registry.MEDIA_FOLDERS

    def _file_parts(
        self, file: SourceFile, fetch: Callable[[], Fetched], at: Cursor, spellings: dict[str, str]
    ) -> Iterator[Part]:
        """Each part is held until the next is read, so that the last can end the file."""
        reading = self.reading
        _, end_file, first, last = next(
            (s for s in reading.slices or () if s[0] <= file.number < s[1]), (0, 0, 0, None)
        )
        path = self._open(file, fetch(), at)
        source = Source(path, file, reading.options, reading.features, reading.columns_to_read, at.row, spellings)
        source.fetch, source.shared = (
            lambda other: self._spool.fetch(other._replace(number=file.number)).path,
            self._shared,
        )
        source.piece_bytes = max(source.piece_bytes, reading.unit_bytes)
        held = Part(Rows.empty(), 0, at, at)
        for piece in registry.read_file(reading.read, source):
            names = tuple(dict.fromkeys([*at.names, *piece.features])) if len(piece) else at.names
            for rows in subdivided(self._shaped(piece, file), reading.unit_bytes):
                rows = _from(rows, (file.number << ROW_BITS) + at.row)
                ordinal = at.ordinal + len(rows) if reading.slices else 0
                after = max([*rows.places[-1:].tolist(), *(bad.place for bad in rows.bad[-1:])], default=None)
                end = Cursor(file.number, at.row if after is None else (after & ROW_MASK) + 1, ordinal, names)
                if reading.slices:
                    rows, at = _within(rows, at, first, last)
                part, at = Part.of(rows, at, end), end
                if not part.is_empty:
                    if not held.is_empty:
                        yield held
                    held = part
                elif held.is_empty:
                    held = part  # for the columns of a file without rows
                else:
                    held = held._replace(end=end)
                if last is not None and at.ordinal >= last:
                    yield held._replace(end=Cursor(end_file, 0, 0, at.names))
                    return
        yield held._replace(end=Cursor(file.number + 1, 0, 0 if file.number + 1 == end_file else at.ordinal, at.names))

    def _open(self, file: SourceFile, fetched: Fetched, at: Cursor) -> str:
        key = str(file.number)
        if fetched.version:
            if at.row and self.versions.get(key, fetched.version) != fetched.version:
                raise SourceError(
                    f"{file.url}: the file has changed since its first rows were committed. Restart the bucket"
                )
            self.versions[key] = fetched.version
        elif fetched.path and not is_remote(file.url) and (stamp := local_stamp(file.url)) != [file.size, file.stamp]:
            if stamp is None:
                raise SourceError(f"{file.url}: the file is in the plan, but no longer exists")
            log.warning("%s has changed since the plan was made, and is read as it is now", file.url)
            self.stamps[key] = stamp
        return fetched.path

    def _shaped(self, rows: Rows, file: SourceFile) -> Rows:
        """With exactly the asked columns, in the declared types."""
        columns, features = self.reading.columns, self.reading.features
        if columns is not None and list(rows.features) != columns:
            arrays = [rows.table[name] if name in rows.features else pa.nulls(len(rows)) for name in columns]
            table = pa.Table.from_arrays(arrays, names=columns)
            rows = replace(rows, table=table, features={name: rows.features.get(name, NULL) for name in columns})
        if features is None:
            return rows
        if len(rows) and (extra := [name for name in rows.features if name not in (*features, "__key__", "__url__")]):
            raise DataError(
                f"{file.url}: its columns {extra} are not among the features {list(features)}."
                " Declare them, or choose with columns=[...]"
            )

        def make(start: int, stop: int) -> Rows:
            part = rows.slice(start, stop)
            return replace(part, table=conform_table(part.table, features, declared=True), features=features)

        return with_bad(sifted(make, rows.places, rows.key) if len(rows) else Rows.empty(features), rows.bad)


def local_stamp(path: str) -> list[Any] | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [info.st_size, str(info.st_mtime_ns)]


def _from(rows: Rows, place: int) -> Rows:
    if (not len(rows) or rows.places[0] >= place) and not (rows.bad and rows.bad[0].place < place):
        return rows
    kept = rows.slice(int(rows.places.searchsorted(place)), len(rows))
    return replace(kept, bad=tuple(bad for bad in rows.bad if bad.place >= place))


def _within(rows: Rows, at: Cursor, first: int, last: int | None) -> tuple[Rows, Cursor]:
    """The rows inside a slice of the split, and the cursor moved past those before it."""
    if last is not None and last - at.ordinal < len(rows):
        rows = rows.split(max(last - at.ordinal, 0))[0]
    skipped = min(max(first - at.ordinal, 0), len(rows))
    return replace(rows.slice(skipped, len(rows)), bad=rows.bad), at._replace(ordinal=at.ordinal + skipped)
