"""Arrow shards: those of `save_to_disk`, and what ours share with them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ...columns.features import holds, normal
from ...errors import DataError
from ...store import layout
from ...store.reader import Batch, Damage, ShardReader, Slot
from ...transport.source import SourceFile
from ..findings import EDITED, MISSING, OVERWRITTEN, STRAY, TRUNCATED, Problem, Sample
from . import fields
from .base import KEY_COLUMNS, ListedShard, ShardSet, undecodable
from .location import Location


def read_index(location: Location, name: str, problems: list[Problem], **where: Any) -> Any:
    """The file's JSON, or None with a problem noted."""
    try:
        if (text := location.text(name)) is not None:
            return json.loads(text)
        problems.append(Problem(MISSING, location.url(name), "this index file is lost", **where))
    except ValueError as error:
        problems.append(Problem(TRUNCATED, location.url(name), f"this index file is half written ({error})", **where))
    return None


def shard_names(location: Location, prefix: str) -> list[str]:
    """The Arrow files right below `prefix`. A user's filter or map leaves caches there, which are no shards."""
    inside = (name[len(prefix) :] for name in location.names if name.startswith(prefix) and name.endswith(".arrow"))
    return [prefix + name for name in inside if "/" not in name and not name.startswith(("cache-", "tmp"))]


def expected_names(found: list[str], prefix: str) -> list[str]:
    """Each name tells how many shards there should be."""
    counts = [int(m[2]) for name in found if (m := layout.SHARD_NAME.fullmatch(name[len(prefix) :]))]
    count = max(set(counts), key=counts.count, default=0)
    return [prefix + layout.shard_name(index, count) for index in range(count)]


def strays(location: Location, prefix: str, listed: list[str], **where: Any) -> list[Problem]:
    names = sorted(set(shard_names(location, prefix)) - set(listed))
    return [Problem(STRAY, location.url(name), "no index lists this file", **where) for name in names]


class ArrowShards(ShardSet):
    decode = True

    def open(self, entry: ListedShard, *, mapped: bool = False) -> ShardReader:
        return ShardReader(entry.location.open_arrow(entry.file(), mapped=mapped), getattr(entry.listed, "limit", None))

    def count(self, entry: ListedShard) -> int:
        with self.open(entry) as reader:
            return sum(slot.rows for slot in reader.slots())

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        with self.open(entry) as reader:
            rows = 0
            try:
                if entry.listed and reader.features != entry.listed:
                    yield entry.problem(OVERWRITTEN, f"its columns differ from those in {layout.INFO}")
                for slot in reader.slots():
                    yield from self.inspect_batch(entry, reader, slot) if deep else ()
                    rows += slot.rows
                entry.rows = rows
            except DataError as error:
                detail = f"{error}. The rows from {rows} on are lost, and nothing states how many there were"
                yield entry.problem(getattr(error, "cause", "bad header"), detail, rows, rows)

    def inspect_batch(self, entry: ListedShard, reader: ShardReader, slot: Slot) -> Iterator[Problem]:
        try:
            batch = reader.batch(slot)
        except Damage as error:
            yield entry.problem(error.cause, str(error), slot.first_row, slot.first_row + slot.rows - 1)
            return
        decoded = [name for name, feature in reader.features.items() if holds(feature, ("Audio", "Json"))]
        for row in self.to_decode(entry, slot) if decoded and self.decode else ():
            yield from undecodable(entry, self._sample(entry, reader, batch, slot, row, decoded))

    def to_decode(self, entry: ListedShard, slot: Slot) -> Iterable[int]:
        return range(slot.rows)

    def read(self, entry: ListedShard, start: int, stop: int) -> Iterator[Sample]:
        with self.open(entry) as reader:
            for slot in reader.slots():
                if slot.first_row + slot.rows > start:
                    warning = None
                    try:
                        batch = reader.batch(slot)
                    except Damage as error:
                        batch, warning = reader.batch(slot._replace(digest=None)), f"{error}, so a value may be wrong"
                    for row in range(max(start - slot.first_row, 0), min(stop - slot.first_row, slot.rows)):
                        sample = self._sample(entry, reader, batch, slot, row, batch.data.schema.names)
                        sample.warning = warning
                        yield self.traced(sample, entry, batch, row)
                if slot.first_row + slot.rows >= stop:
                    return

    def traced(self, sample: Sample, entry: ListedShard, batch: Batch, row: int) -> Sample:
        """With its source, where the shards tell it. `row` counts in the batch."""
        return sample

    def _sample(
        self, entry: ListedShard, reader: ShardReader, batch: Batch, slot: Slot, row: int, names: list[str]
    ) -> Sample:
        features, data = reader.features, batch.data
        found = {name: fields.of_value(data[name][row].as_py(), features[name]) for name in names}
        return Sample(slot.first_row + row, found, key_of(data, row))

    def find(self, entry: ListedShard, key: str) -> Iterator[int]:
        with self.open(entry, mapped=True) as reader:
            yield from rows_with_key(reader, key)


def _key_columns(data: pa.RecordBatch) -> list[pa.Array]:
    """Those of the usual names, then such fields of structs, as ``json.id`` and a clip's ``path``."""
    inner = [
        column.flatten()[column.type.get_field_index(name)]
        for name in KEY_COLUMNS
        for column in data.columns
        if pa.types.is_struct(column.type) and column.type.get_field_index(name) >= 0
    ]
    columns = [*(data[name] for name in KEY_COLUMNS if name in data.schema.names), *inner]
    return [
        column for column in columns if pa.types.is_integer(column.type) or column.type in ("string", "large_string")
    ]


def key_of(data: pa.RecordBatch, row: int) -> str | None:
    return next((str(column[row].as_py()) for column in _key_columns(data) if column[row].is_valid), None)


def rows_with_key(reader: ShardReader, key: str) -> Iterator[int]:
    """Nothing is hashed, so of a mapped file only the key columns are read."""
    for slot in reader.slots():
        with suppress(Damage, ValueError, pa.ArrowException):
            batch = reader.batch(slot, check=False)
            columns = _key_columns(batch.data)
            for column in columns:
                column.validate(full=True)
            listed = [column.cast("string").to_pylist() for column in columns]
            listed.append((batch.lineage and batch.lineage.keys) or [])
            rows = {row for keys in listed if key in keys for row, found in enumerate(keys) if found == key}
            yield from (slot.first_row + row for row in sorted(rows))


def open_saved(location: Location) -> ShardSet:
    found = ArrowShards("save_to_disk")
    if location.file(layout.STATE) or shard_names(location, ""):
        prefixes = [""]
    else:
        index = read_index(location, layout.DATASET_DICT, found.problems) or {}
        folders = sorted({name.partition("/")[0] for name in location.names if name.endswith((".arrow", layout.STATE))})
        prefixes = [f"{split}/" for split in index.get("splits") or folders]
    for prefix in prefixes:
        state = read_index(location, prefix + layout.STATE, found.problems) or {}
        info = read_index(location, prefix + layout.INFO, found.problems) or {}
        split, present = prefix[:-1] or state.get("_split") or "train", shard_names(location, prefix)
        try:
            names = [prefix + entry["filename"] for entry in state["_data_files"]] if state else []
        except (KeyError, TypeError):
            names = []
        expected = expected_names(names or present, prefix)
        if state and (not names or (expected and names != expected)):
            found.problems.append(
                Problem(EDITED, location.url(prefix + layout.STATE), "its list of shards is not in full order")
            )
        names = names or expected
        features = normal(info["features"]) if info.get("features") else None
        found.entries += [
            ListedShard(location, name, split, None, features, None, prefix + layout.STATE) for name in names
        ]
        found.problems += strays(location, prefix, names, split=split)
    return found
