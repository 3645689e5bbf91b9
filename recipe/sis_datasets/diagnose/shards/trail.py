"""Follows a row back through views, combined folders and earlier jobs to its first source file."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...columns.rows import LOST, ROW_BITS
from ...errors import SisDatasetsError
from ...plan.found import Item
from ...plan.planfile import read_plan
from ...sources.files.builders import builder_of
from ...sources.outputs.held import Held
from ...sources.outputs.source import OutputSource, locate
from ...sources.outputs.stored import Stored, is_dict, splits_in
from ...sources.registry import source_of
from ...store import layout
from ...store.notes import Notes
from ...store.output import Watcher, is_bucket
from ...store.reader import Batch, ShardReader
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
    if item and (item.extra or {}).keys() & {"spans", "digest"}:
        try:
            return _in_output(item, place) if isinstance(source, OutputSource) else _in_shard(item, place)
        except _UNREADABLE:
            return Trail(f"{url}, {where}. That output is gone or has changed, so the trail ends here")
    if not source.has_members:
        return Trail(f"{url}, {where}")
    keyed = "__key__" in batch.data.schema.names
    key = lineage.keys[row] if lineage.keys else batch.data["__key__"][row].as_py() if keyed else None
    return Trail(f"{url}, {where}" + ("" if key is None else f", members {key}.*"))


def from_held(held: Held, row: int) -> Trail:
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
        for folder in map(Path, home.notes.combined or ()):
            if is_dict(folder) and home.split not in splits_in(folder):
                continue
            stored = Stored(folder, home.split if is_dict(folder) else None)
            if index >= stored.rows:
                index -= stored.rows
            elif key_of(stored.between(index, index + 1), 0) == key_of(batch.data, row):
                return _in_stored(stored, index)
            else:  # it has been made anew since
                break
    return _by_lineage(home._replace(folder=None) if home.notes.combined else home, batch, row)


def _home_of(held: Held) -> tuple[Home, int]:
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
    if not shard or shard.digest != (item.extra or {})["digest"]:
        raise LookupError(item.url)
    return from_held(Held(item.url, shard.digest, shard.size, shard.rows, (), str(bucket), shard.file), row)


def _in_output(item: Item, place: int) -> Trail:
    """The item is a range of an earlier output's rows."""
    if OutputSource().stamp(item) != [item.size, item.stamp]:
        raise LookupError(item.url)
    folder, split, row = locate(item, place)
    return _in_stored(Stored(folder, split), row)


def _in_stored(stored: Stored, row: int) -> Trail:
    trail = from_held(*stored.origin(row))
    return trail._replace(via=(f"{stored.folder}, row {row}", *trail.via)) if stored.view else trail
