"""
The stored form of a view: which shards it holds, and what its own shards' columns mean.

A view's own shards hold references, hidden ids and any added columns. The held shards are listed in the bucket's
manifest. Where any bucket may need any shard, as after a shuffle, they are listed once for all buckets, in a *table*.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from .. import files, formats
from ..columns.features import Features
from ..errors import OutputError
from ..files.claims import run_once
from ..store.layout import HELD
from .held import HeldShard, HeldShards, Linker
from .row_ids import HIDDEN

ABSENT = -1  # as a reference: the row has nothing in this layer


def reference_column(layer: int) -> str:
    """A reference is a place: the held shard's number, then the row in that shard."""
    return f"__ref{layer}__"


class ViewSplit(NamedTuple):
    features: Features  # of the columns that the held shards give. Those of the view's own shards come on top
    held: tuple[HeldShards, ...]  # numbered through: those of the table if there is one, then the bucket's
    layers: int  # references per row: one to its first shard, and one for each time that columns were added
    corpora_by_columns: Sequence[Any] = ()  # see `formats.upgraded_view`

    def is_hidden(self, column: str) -> bool:
        return column in HIDDEN or column in map(reference_column, range(self.layers))

    def added(self, own: Features) -> Features:
        """Those that show, among the columns of the view's own shards."""
        return {name: feature for name, feature in own.items() if not self.is_hidden(name)}

    def to_json(self) -> dict[str, Any]:
        shared = next((each for each in self.held if each.table), None)
        own = [shard for each in self.held if each is not shared for shard in each.shards]
        table = {"table": shared.table.name, "hidden": list(shared.hidden)} if shared and shared.table else {}
        return {"features": self.features, "layers": self.layers, **table, "held": _encoded(own)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], bucket: Path) -> ViewSplit:
        held = [_read_table(bucket, record["table"]).without(record["hidden"])] if record.get("table") else []
        if record["held"]["shards"]:
            held.append(HeldShards(_decoded(record["held"], bucket / HELD)))
        return cls(record["features"], tuple(held), record["layers"], record.get("corpora_by_columns", ()))


class View(NamedTuple):
    """`Notes.view` of one bucket."""

    splits: dict[str, ViewSplit]
    chosen: bool  # `select` has set the order, so the order of the source says nothing

    def to_json(self) -> dict[str, Any]:
        return {"chosen": self.chosen, "splits": {name: split.to_json() for name, split in self.splits.items()}}

    @classmethod
    def from_json(cls, note: dict[str, Any], bucket: Path) -> View:
        note = formats.upgraded_view(note)
        return cls({name: ViewSplit.from_json(split, bucket) for name, split in note["splits"].items()}, note["chosen"])

    @property
    def held(self) -> list[HeldShards]:
        return [each for split in self.splits.values() for each in split.held]


class LostTable(OutputError):
    def __init__(self, path: Path, bucket: Path, cause: str) -> None:
        super().__init__(
            f"{path} {cause}, and {bucket.name} is a view that needs it. Copy or move a view's whole folder, and not"
            " single buckets. If the file is lost, make the view again with restart"
        )
        self.path = path


def share(shards: Sequence[HeldShard], root: Path, linker: Linker) -> HeldShards:
    """Link the shards into an output, and write their table."""
    linked = linker.hold(shards, root, root)
    data = json.dumps(_encoded(linked)).encode()
    table = root / HELD / f"{xxhash.xxh3_128_hexdigest(data)}.json"
    table.parent.mkdir(exist_ok=True)
    files.replace(table, data)
    files.sync(table.parent)
    return HeldShards(linked, table)


def share_again(held: HeldShards, root: Path) -> HeldShards:
    """Give another output the same table. The first of its tasks makes the links, and then copies the file."""
    assert held.table
    source, table = held.table, root / HELD / held.table.name

    def work() -> None:
        Linker().hold(held.shards, root, root)
        files.replace(table, source.read_bytes())
        files.sync(table.parent)

    table.parent.mkdir(exist_ok=True)
    run_once(table.with_suffix(".claim"), table.exists, work)
    return _read_table(root / "bucket", table.name).without(held.hidden)


def _read_table(bucket: Path, name: str) -> HeldShards:
    path = bucket.parent / HELD / name
    try:
        info = path.stat()
        found = _parsed_table(path, (info.st_ino, info.st_size, info.st_mtime_ns))
    except FileNotFoundError:
        raise LostTable(path, bucket, "is missing") from None
    if not found:
        raise LostTable(path, bucket, "is damaged")
    return found


@lru_cache(16)
def _parsed_table(path: Path, version: object) -> HeldShards | None:
    data = path.read_bytes()
    is_sound = xxhash.xxh3_128_hexdigest(data) == path.stem
    return HeldShards(_decoded(json.loads(data), path.parent), path) if is_sound else None


def _encoded(shards: Sequence[HeldShard]) -> dict[str, Any]:
    """What many shards have in common is written once, and named by its number."""
    values: dict[str, int] = {}

    def number(value: Any) -> int:
        return values.setdefault(json.dumps(value), len(values))

    def entry(shard: HeldShard) -> list[Any]:
        gives = [shard.columns, shard.first, shard.constants, shard.renamed, shard.corpus]
        common = [gives, *os.path.split(shard.bucket), shard.file]
        return [shard.digest, shard.size, shard.rows, *map(number, common), shard.stamp]

    entries = list(map(entry, shards))
    return {"shards": entries, "values": list(map(json.loads, values))}


def _decoded(record: Mapping[str, Any], folder: Path) -> list[HeldShard]:
    values, shards = record["values"], []
    for digest, size, rows, gives, root, bucket, file, stamp in record["shards"]:
        columns, first, constants, renamed, corpus = values[gives]
        where = f"{values[root]}/{values[bucket]}", values[file]
        pairs = tuple(map(tuple, constants)), tuple(map(tuple, renamed))
        path = f"{folder}/{digest}.arrow"
        shards.append(HeldShard(path, digest, size, rows, tuple(columns), *where, first, *pairs, corpus, stamp))
    return shards
