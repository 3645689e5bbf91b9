"""Follows a row back through views, combined folders and earlier jobs to its first source file."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...columns.rows import LOST, ROW_BITS
from ...errors import SisDatasetsError
from ...outputs import Bucket, BucketSplit
from ...outputs.held import HeldShard
from ...plan.found import Item
from ...plan.planfile import read_plan
from ...sources.files.builders import builder_of
from ...sources.outputs.source import OutputSource
from ...sources.outputs.spans import locate
from ...sources.registry import source_of
from ...store import layout
from ...store.layout import is_bucket
from ...store.notes import Notes
from ...store.reader import Batch, ShardReader
from ...store.watcher import Watcher
from .arrow import key_of

_UNREADABLE = (SisDatasetsError, OSError, ValueError, LookupError, TypeError)


class Home(NamedTuple):
    """The bucket that wrote a shard, as far as it is known."""

    folder: Path | None
    notes: Notes
    split: str


class Trail(NamedTuple):
    source: str
    via: tuple[str, ...] = ()  # the row's places in earlier outputs, the latest first


def _by_lineage(home: Home, batch: Batch, row: int) -> Trail:
    """:param row: counts in the batch"""
    try:
        lineage = batch.lineage
        if not lineage or lineage.spans[row] == LOST:
            return Trail("unknown: a transform or a batched function hides where this row came from")
        number, place = divmod(int(lineage.places[row]), 1 << ROW_BITS)
        name, span = lineage.files[number], int(lineage.spans[row])
    except (ValueError, LookupError, TypeError):
        return Trail("unknown: the batch's lineage is damaged")
    item = _item(home, number, name)
    url, source = item.url if item else name, source_of(home.notes.builder or builder_of(name) or "")
    where = source.position(url, place)
    if span:
        return Trail(f"{url}, one of {where} to {place + span}: a batched function hides which")
    if item and item.facts.keys() & {"spans", "digest"}:
        try:
            return _in_output(item, place) if isinstance(source, OutputSource) else _in_shard(item, place)
        except _UNREADABLE:
            return Trail(f"{url}, {where}. That output is gone or has changed, so the trail ends here")
    if not source.has_members:
        return Trail(f"{url}, {where}")
    keyed = "__key__" in batch.data.schema.names
    key = lineage.keys[row] if lineage.keys else batch.data["__key__"][row].as_py() if keyed else None
    return Trail(f"{url}, {where}" + ("" if key is None else f", members {key}.*"))


def from_held(held: HeldShard, row: int) -> Trail:
    """A view holds the shard itself, so only the source's folder is lost with the job that wrote it."""
    if held.stamp is not None:
        return Trail(f"{held.bucket}/{held.file}, row {row}")
    home, first = _home_of(held)
    with ShardReader(held.path) as reader:
        slot = next(slot for slot in reader.slots() if row < slot.first_row + slot.rows)
        trail = from_stored(home, reader.batch(slot, check=False), row - slot.first_row, first + row)
    gone = "" if home.folder else " (now only under views)"
    return trail._replace(via=(f"{held.bucket}/{held.file}, row {row}{gone}", *trail.via))


def from_stored(home: Home, batch: Batch, row: int, index: int) -> Trail:
    """:param index: counts in the bucket's split, which in a combined folder is its buckets' rows in turn"""
    with suppress(*_UNREADABLE):
        buckets = (Bucket(Path(folder)) for folder in home.notes.combined or ())
        wanted = home.split.split("+")
        for part in (
            b.split(name)
            for b in buckets
            for name in b.splits
            if name in wanted or not (b.is_dict or home.notes.is_dict)
        ):
            if index >= part.rows:
                index -= part.rows
            elif key_of(part.between(index, index + 1), 0) == key_of(batch.data, row):
                return _in_stored(part, index)
            else:  # it has been made anew since
                break
    return _by_lineage(home._replace(folder=None) if home.notes.combined else home, batch, row)


def _home_of(held: HeldShard) -> tuple[Home, int]:
    """Its bucket if that still lists it, and its first row's number there."""
    with suppress(*_UNREADABLE):
        state = Watcher(Path(held.bucket)).state()
        for split, track in state.splits.items():
            for shard in track.shards:
                if (shard.file, shard.digest) == (held.file, held.digest):
                    return Home(Path(held.bucket), state.notes, split), shard.first_row
    return Home(None, Notes(), ""), 0


def _item(home: Home, number: int, name: str) -> Item | None:
    with suppress(*_UNREADABLE):
        named = home.folder and layout.BUCKET_NAME.fullmatch(home.folder.name)
        if home.folder and named and (plan := read_plan(home.folder.parent)):
            items = plan.files(int(named[1] or 0))[home.notes.origins.get(home.split) or home.split]
            return next((item for item in items if item.number == number and item.name == name), None)
    return None


def _in_shard(item: Item, row: int) -> Trail:
    """The item is a shard of an earlier output."""
    folder = Path(item.url).parent
    bucket = folder if is_bucket(folder) else folder.parent
    with ShardReader(item.url) as reader:
        shard = reader.as_shard(os.path.relpath(item.url, bucket))
    if not shard or shard.digest != item.facts["digest"]:
        raise LookupError(item.url)
    return from_held(HeldShard(item.url, shard.digest, shard.size, shard.rows, (), str(bucket), shard.file), row)


def _in_output(item: Item, place: int) -> Trail:
    """The item is a range of an earlier output's rows."""
    if OutputSource().stamp(item) != [item.size, item.stamp]:
        raise LookupError(item.url)
    return _in_stored(*locate(item, place))


def _in_stored(part: BucketSplit, row: int) -> Trail:
    trail = from_held(*part.first_stored(row))
    return trail._replace(via=(f"{part.folder}, row {row}", *trail.via)) if part.view else trail
