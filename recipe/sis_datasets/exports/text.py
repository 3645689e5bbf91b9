"""One text column as gzipped lines, straight from the source files."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import deflate
import numpy as np

from .. import files, formats
from ..columns import buffers
from ..columns.cast import cast_exactly
from ..columns.features import NULL, STRING, show, value
from ..columns.rows import ROW_BITS, ROW_MASK
from ..describe import digest
from ..engine import job
from ..engine.listing import client_for
from ..errors import DataError, SpecError
from ..plan import planfile
from ..plan.filelist import FileList
from ..plan.planfile import Plan
from ..sources.base import Stamp, local_stamp
from ..sources.chunks import Chunker
from ..sources.feed import SourceFeed
from ..sources.shaping import Shape
from ..sources.units import Unit
from ..spec import Spec
from ..store import layout
from ..store.model import Cursor
from ..threads import in_order
from ..transport.source import is_remote
from .driver import changed_meanwhile, guarded
from .journal import FileWriter, Journal, sweep

_LEVEL = 4


def extract_text(
    spec: Spec, target: Path, *, line_breaks: str = "error", nulls: str = "error", cpus: int | None = None
) -> None:
    """`spec` asks for one column. Line N of the result is row N."""
    guarded(target, lambda: _extract(spec, target, line_breaks, nulls, cpus))


def _extract(spec: Spec, target: Path, line_breaks: str, nulls: str, cpus: int | None) -> None:
    (column,) = spec.load_opts["columns"]
    scratch, threads = target.with_name(f".{target.name}.plan"), job.workers_for(spec, cpus=cpus).processes
    own = scratch / digest(json.dumps(spec.identity).encode())
    if (scratch / layout.PLAN).exists() and _fits(planfile.read_plan(scratch), spec):
        own = scratch  # where release 0.1.0 has left it
    elif not _fits(planfile.read_plan(own), spec):
        files.discard(own)
    plan = job.start(spec, own).plan
    if len(plan.header.splits) != 1:
        raise SpecError(f"choose one of the splits {list(plan.header.splits)}")
    (sources,) = plan.files(0).values()
    identity = [plan.header.spec, plan.header.sources, _stamps(sources), line_breaks, nulls]
    with formats.rules_of(plan.header.format), client_for(spec) as client:
        feed = SourceFeed(Chunker(Shape.of(spec, plan, threads), client, own / "spool", time.time_ns()), sources)
        writer = _TextWriter(identity, feed, column, line_breaks, nulls, threads)
        with Journal(target, identity) as journal:
            journal.write(writer, writer.chunks(journal.steps))
            if _stamps(sources) != identity[2]:
                journal.discard()
                raise changed_meanwhile(target)
            journal.publish(replace=True)
    files.sync(target.parent)
    sweep(target)
    files.discard(scratch)


def _stamps(sources: FileList) -> list[Stamp | None]:
    return [local_stamp(file.url) for file in sources if not is_remote(file.url)]


def _fits(plan: Plan | None, spec: Spec) -> bool:
    """Whether a killed run's plan still holds. If a file was mended since, all is planned and read anew."""
    if not plan or planfile.difference(plan.header.spec, spec.identity):
        return not plan
    local = [file for listed in plan.files(0).values() for file in listed if not is_remote(file.url)]
    return all(local_stamp(file.url) == [file.size, file.stamp] for file in local if file.stamp)


class _GzipMember(NamedTuple):
    data: bytearray
    end: Cursor
    rows: int
    fraction: float


@dataclass
class _TextWriter(FileWriter):
    """Each chunk is a gzip member of its own, so they are packed side by side and a rerun can append."""

    identity: Any
    feed: SourceFeed
    column: str
    line_breaks: str
    nulls: str
    threads: int

    def chunks(self, notes: Sequence[Any]) -> Iterator[_GzipMember]:
        file, row, ordinal, names = notes[-1] if notes else Cursor()
        return in_order(self._packed, self.feed.units(Cursor(file, row, ordinal, tuple(names))), self.threads + 1)

    def write(self, chunk: _GzipMember, file: BinaryIO, notes: Sequence[Any]) -> Cursor:
        file.write(chunk.data)
        if self.feed.holds_much(chunk.end):
            self.feed.committed(chunk.end)
        return chunk.end

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        file.write(b"" if notes else deflate.gzip_compress(b"", _LEVEL))

    def _packed(self, unit: Unit) -> _GzipMember:
        return _GzipMember(deflate.gzip_compress(self._lines(unit), _LEVEL), unit.end, len(unit.rows), unit.fraction)

    def _error(self, place: int, cause: str) -> DataError:
        url = self.feed.url_of(int(place) >> ROW_BITS)
        return DataError(f"{url}, {self.feed.shape.source.position(url, int(place) & ROW_MASK)}: {cause}")

    def _lines(self, unit: Unit) -> bytes | memoryview:
        rows, column = unit.rows, self.column
        if rows.bad:
            raise self._error(rows.bad[0].place, rows.bad[0].error)
        if not len(rows):
            return b""
        if column not in unit.end.names:
            raise self._error(rows.places[0], f"there is no column {column!r}, only {list(unit.end.names)}")
        if rows.features[column] not in (STRING, NULL, value("large_string")):
            raise self._error(rows.places[0], f"column {column!r} holds {show(rows.features[column])}, not text")
        texts = cast_exactly(buffers.one_chunk(rows.table[column]), STRING, column)
        if (valid := buffers.valid_mask(texts)) is not None and self.nulls == "error":
            raise self._error(
                rows.places[np.argmin(valid)], f"{column} is null. With nulls='empty' it makes an empty line"
            )
        ends = buffers.offsets_of(texts)[1:]
        data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
        if len(breaks := np.flatnonzero((data == 10) | (data == 13))):
            if self.line_breaks == "error":
                place = rows.places[np.searchsorted(ends, breaks[0], "right")]
                raise self._error(place, f"{column} holds a line break. With line_breaks='space' it becomes a space")
            data = data.copy()
            data[breaks] = 32
        return np.insert(data, ends, 10).data
