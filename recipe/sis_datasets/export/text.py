"""One text column as gzipped lines, straight from the source files."""

from __future__ import annotations

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import deflate
import numpy as np

from .. import files
from ..columns import buffers
from ..columns.cast import conform
from ..columns.features import NULL, STRING, show, value
from ..columns.rows import ROW_BITS, ROW_MASK
from ..console import Meter
from ..engine import job
from ..engine.bucket import disk_errors
from ..engine.planning import client_for
from ..errors import DataError, SpecError
from ..sources.base import local_stamp
from ..sources.chunks import Chunker
from ..sources.feed import SourceFeed
from ..sources.shaping import Shape
from ..sources.units import Unit
from ..spec import Spec
from ..store.model import Cursor
from ..transport.source import is_remote
from .journal import Journal

_LEVEL = 4


def extract_text(
    spec: Spec, target: Path, *, line_breaks: str = "error", nulls: str = "error", cpus: int | None = None
) -> None:
    """`spec` asks for one column. Line N of the result is row N."""
    (column,) = spec.load_opts["columns"]
    scratch = target.with_name(f".{target.name}.plan")
    plan, threads = job.make_plan(spec, scratch), job.workers_for(spec, cpus=cpus).processes
    if len(plan.header.splits) != 1:
        raise SpecError(f"choose one of the splits {list(plan.header.splits)}")
    (sources,) = plan.files(0).values()
    stamps = [local_stamp(file.url) for file in sources if not is_remote(file.url)]  # a mended file is read anew
    identity = [plan.header.spec, plan.header.sources, stamps, line_breaks, nulls]
    with disk_errors(target), client_for(spec) as client, Journal(target, identity) as journal, Meter("text") as meter:
        feed = SourceFeed(Chunker(Shape.of(spec, plan, threads), client, scratch / "spool", time.time_ns()), sources)
        file, row, ordinal, names = journal.steps[-1] if journal.steps else Cursor()
        start = Cursor(file, row, ordinal, tuple(names))
        # Each unit is a gzip member of its own, so they are packed side by side and a rerun can append.
        packing: deque[tuple[Future[bytearray], Cursor]] = deque()

        def write(keep: int) -> None:
            while len(packing) > keep:
                packed, end = packing.popleft()
                journal.file.write(packed.result())
                journal.step(end)
                if feed.holds_much(end):
                    feed.committed(end)

        with ThreadPoolExecutor(threads) as pool:
            for unit in feed.units(start):
                lines = _Lines(feed, unit, column, line_breaks, nulls)
                packing.append(
                    (pool.submit(lambda lines: deflate.gzip_compress(lines.data(), _LEVEL), lines), unit.end)
                )
                write(2 * threads)
                meter.show(unit.fraction, target.name)
            write(0)
        if not journal.file.tell():
            journal.file.write(deflate.gzip_compress(b"", _LEVEL))
        journal.publish(journal.file.tell())
    files.discard(scratch)


class _Lines:
    def __init__(self, feed: SourceFeed, unit: Unit, column: str, line_breaks: str, nulls: str) -> None:
        self._feed, self._unit, self._column, self._line_breaks, self._nulls = feed, unit, column, line_breaks, nulls

    def _error(self, place: int, cause: str) -> DataError:
        url = self._feed.url_of(int(place) >> ROW_BITS)
        return DataError(f"{url}, {self._feed.shape.source.position(url, int(place) & ROW_MASK)}: {cause}")

    def data(self) -> bytes | memoryview:
        rows, column = self._unit.rows, self._column
        if rows.bad:
            raise self._error(rows.bad[0].place, rows.bad[0].error)
        if not len(rows):
            return b""
        if column not in self._unit.end.names:
            raise self._error(rows.places[0], f"there is no column {column!r}")
        if rows.features[column] not in (STRING, NULL, value("large_string")):
            raise self._error(rows.places[0], f"column {column!r} holds {show(rows.features[column])}, not text")
        texts = conform(buffers.one_chunk(rows.table[column]), STRING, column)
        if (valid := buffers.valid_mask(texts)) is not None and self._nulls == "error":
            raise self._error(
                rows.places[np.argmin(valid)], f"{column} is null. With nulls='empty' it makes an empty line"
            )
        ends = buffers.offsets_of(texts)[1:]
        data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
        if len(breaks := np.flatnonzero((data == 10) | (data == 13))):
            if self._line_breaks == "error":
                place = rows.places[np.searchsorted(ends, breaks[0], "right")]
                raise self._error(place, f"{column} holds a line break. With line_breaks='space' it becomes a space")
            data = data.copy()
            data[breaks] = 32
        return np.insert(data, ends, 10).data
