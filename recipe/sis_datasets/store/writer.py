"""Appends units to a track, cutting batches and shards by their bytes alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.cast import to_batch
from ..columns.features import Features
from ..columns.rows import ROW_BITS, Rows
from ..columns.widen import Origins
from ..errors import BadValue, DataError, OutputError
from . import lineage
from .log import Attempt
from .model import Position, Shard, Track
from .reader import Damage, ShardReader
from .shard import Encoder, ShardWriter, digest_of, message_of

BATCH_BYTES = 2 << 20
LARGE_BATCH_BYTES = 6 << 20


def batch_limit(shard_bytes: int, usual: int = BATCH_BYTES) -> int:
    return max(min(usual, shard_bytes // 4), 1)


def cut(rows: Rows, shard_bytes: int) -> Iterator[Rows]:
    """A unit's rows as batches. A unit of the usual size stays whole."""
    limit = batch_limit(shard_bytes, 2 * LARGE_BATCH_BYTES)
    edges = buffers.cuts(buffers.row_bytes(rows.table), limit)
    return (rows.slice(start, stop) for start, stop in zip(edges, edges[1:]))


def place_of(shard: Shard, label: dict[str, Any], index: int) -> dict[str, Any]:
    where = {"index": index, "first_row": shard.first_row, "skip": shard.skip}
    return {**label, **where, "start": shard.start.to_json(), "end": shard.end.to_json()}


def measured(shard: Shard, writer: ShardWriter, state: str) -> Shard:
    messages = writer.messages
    digest, types = digest_of(messages), writer.encoder.types
    return shard._replace(
        rows=writer.rows, size=writer.size, batches=len(messages) - 1, digest=digest, types=types, state=state
    )


def recast(source: Path, limit: int | None, writer: ShardWriter) -> None:
    """Copy a shard's batches into `writer`, whose types are as wide or wider."""
    encoder = writer.encoder
    with ShardReader(source, limit) as reader:
        for batch in reader.batches():
            try:
                wider = to_batch(pa.Table.from_batches([batch.data]), encoder.features, encoder.schema)
            except BadValue as error:
                names = ", ".join(batch.lineage.files.values()) if batch.lineage else source
                raise DataError(f"{names}: {error}. Other rows need that type; declare `features`") from None
            writer.append(wider.num_rows, encoder.encode(wider, batch.metadata))


class TrackWriter:
    """
    :param label: the bucket and split, for each shard's trailer
    :param url_of: a source file's name by its number
    :param shard_rows: the rows of each shard, where `num_shards` decides instead of `shard_bytes`
    :param metadata_of: what a batch stores of its rows besides their lineage
    """

    def __init__(
        self,
        attempt: Attempt,
        track: Track,
        label: dict[str, Any],
        url_of: Callable[[int], str],
        shard_bytes: int,
        shard_rows: Sequence[int] | None = None,
        metadata_of: Callable[[Rows], dict[bytes, bytes]] = lambda rows: {},
    ) -> None:
        self._metadata_of = metadata_of
        self.track, self.closed_one = track, False
        self._attempt, self._label, self._url_of = attempt, label, url_of
        self._shard_bytes, self._shard_rows = shard_bytes, shard_rows
        self._types = Origins(track.features, track.origins)
        self._encoder = Encoder(track.features or {})
        self._open: ShardWriter | None = None
        self._within_unit: tuple[int, int] | None = None  # the next row's number, and the unit's batches so far

    def resume(self) -> None:
        """Copy the open shard's committed part. Its writer may be only asleep, so its file is never appended to."""
        if not self.track.shards or (shard := self.track.shards[-1]).state != "open":
            return
        self._open = writer = ShardWriter(self._attempt.new_file(".arrow"), self._encoder)
        source = self._attempt.folder / shard.file
        try:
            with ShardReader(source, shard.size) as reader:
                header = message_of(0, [reader.header])
                for slot in reader.slots():
                    writer.append(slot.rows, [reader.read(slot.offset, slot.size)])
            if digest_of([header, *writer.messages[1:]]) != shard.digest:
                raise Damage("changed bytes", "it does not match its hash")
        except Damage as error:
            raise OutputError(f"{source}: the committed part of this shard is damaged: {error}") from None
        self.track.shards[-1] = measured(shard._replace(file=self._attempt.relative(writer.path)), writer, "open")

    def append(self, parts: Iterable[Rows], after: Position, *, ends_unit: bool = True) -> None:
        """Add a unit, or a piece of one. If this raises, or the unit has not ended, the track must not be committed."""
        before = self.track.at
        first_row, skip = self._within_unit or (before.rows_out, 0)
        for rows in filter(len, parts):
            self._widen(rows)
            for batch in self.batches(rows, first_row):
                encoded = self.encode(batch, first_row)
                if self._open and self._is_full(self._open, sum(map(len, encoded)), after):
                    self._close()
                if not self._open:
                    self._begin(first_row, before, skip)
                assert self._open
                self._open.append(len(batch), encoded)
                self.track.shards[-1] = self.track.shards[-1]._replace(end=after)
                first_row, skip = first_row + len(batch), skip + 1
        self.track.at, self._within_unit = (after, None) if ends_unit else (before, (first_row, skip))

    def batches(self, rows: Rows, first_row: int) -> Iterator[Rows]:
        borders = np.cumsum(self._shard_rows or [0]) - first_row
        edges = sorted({0, len(rows), *borders[(borders > 0) & (borders < len(rows))].tolist()})
        for start, stop in zip(edges, edges[1:]):
            yield from cut(rows.slice(start, stop), self._shard_bytes)

    def encode(self, rows: Rows, first_row: int) -> list[Any]:
        try:
            batch = to_batch(rows.table, self._encoder.features, self._encoder.schema)
        except BadValue as error:
            raise DataError(
                f"{self._source_of(rows)}: {error}. Other rows need that type; declare `features`"
            ) from None
        metadata = lineage.encode(rows, first_row, lambda number: self._url_of(number).rpartition("/")[2])
        return self._encoder.encode(batch, metadata | self._metadata_of(rows))

    def _source_of(self, rows: Rows) -> str:
        first, last = (self._url_of(int(place) >> ROW_BITS) for place in rows.places[[0, -1]])
        return first if first == last else f"{first} to {last}"

    def _widen(self, rows: Rows) -> None:
        if not rows.features:
            raise DataError(f"{self._source_of(rows)}: these rows have no column left")
        if rows.features == self.track.features:
            return
        self._types.add(rows.features, lambda place: self._url_of(rows.file_with(place)))
        if self._types.features != self.track.features:
            self.track.features, self.track.origins = self._types.features, dict(self._types.files)
            self._encoder = Encoder(self._types.features)
            if narrow := self._open:
                self._open = ShardWriter(self._attempt.new_file(".arrow"), self._encoder)
                narrow.abandon()
                recast(narrow.path, narrow.size, self._open)
                self._replace_file(-1, self._open.path)

    def _replace_file(self, index: int, path: Path) -> None:
        old = self.track.shards[index]
        self.track.shards[index] = old._replace(file=self._attempt.relative(path))
        committed = self._attempt.committed.tracks.values()
        if not any(shard.file == old.file for track in committed for shard in track.shards):
            (self._attempt.folder / old.file).unlink()

    def _is_full(self, writer: ShardWriter, more: int, after: Position) -> bool:
        if self._shard_rows:
            return writer.rows >= self._shard_rows[len(self.track.shards) - 1]
        names = sum(len(name.encode("unicode_escape")) + 8 for name in after.cursor.names)
        trailer = 800 + 2 * names + len(self._encoder.header) + 48 * len(writer.messages)
        return writer.size + more + trailer > self._shard_bytes

    def _begin(self, first_row: int, start: Position, skip: int) -> None:
        self._open = ShardWriter(self._attempt.new_file(".arrow"), self._encoder)
        file = self._attempt.relative(self._open.path)
        self.track.shards.append(Shard(file, 0, 0, 0, "", first_row, start, skip, start, "", "open"))

    def _close(self) -> None:
        assert self._open
        index = len(self.track.shards) - 1
        self.close_as(index, self._open)
        self._open, self.closed_one = None, True

    def close_as(self, index: int, writer: ShardWriter) -> None:
        shard = self.track.shards[index]._replace(file=self._attempt.relative(writer.path))
        writer.close(place_of(shard, self._label, index))
        writer.save_blocks(self._attempt.folder)
        self.track.shards[index] = measured(shard, writer, "closed")

    def new_shard(self) -> ShardWriter:
        return ShardWriter(self._attempt.new_file(".arrow"), self._encoder)

    def measure(self) -> None:
        """Bring the open shard's counts up to date, for a display."""
        if self._open:
            self.track.shards[-1] = self.track.shards[-1]._replace(rows=self._open.rows, size=self._open.size)

    def sync(self) -> None:
        """Make all that was appended durable, ahead of a commit."""
        if self._open:
            self._open.sync()
            self.track.shards[-1] = measured(self.track.shards[-1], self._open, "open")
        self.closed_one = False

    def finish(self, features: Features) -> None:
        """Close the last shard, and bring all to `features`, which are the track's own or wider."""
        track = self.track
        if features != track.features:
            track.features, self._encoder = features, Encoder(features)
        if self._open:
            track.shards[-1] = track.shards[-1]._replace(end=track.at)
            self._close()
        while len(track.shards) < len(self._shard_rows or [0]):
            self._begin(track.at.rows_out, track.at, 0)
            self._close()
        for index, shard in enumerate(track.shards):
            if shard.types != self._encoder.types:
                self._attempt.commit()  # frees the shard that the last round has replaced
                writer = self.new_shard()
                recast(self._attempt.folder / shard.file, None, writer)
                self.close_as(index, writer)
        track.done = True

    def close(self) -> None:
        if self._open:
            self._open.abandon()
