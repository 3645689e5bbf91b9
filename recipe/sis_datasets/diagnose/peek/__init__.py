"""One sample and its neighbours, by global index, by shard and row, or by key."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...errors import DataError, SpecError
from ..findings import UNFINISHED, Sample
from ..shards import open_shards
from ..shards.base import ListedShard, ShardSet
from ..shards.own import OwnShards
from .absent import Absent, Reason, reasons

log = logging.getLogger("sis_datasets")


def peek(
    out: str | os.PathLike[str],
    *,
    index: int | None = None,
    shard: str | None = None,
    row: int | None = None,
    key: str | None = None,
    split: str | None = None,
    bucket: int | None = None,
    context: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Sample]:
    with open_shards(out, thorough=False, storage_options=storage_options) as shards:
        if key is not None:
            entry, row = _by_key(shards, split, key)
        elif shard is not None:
            entry = _by_name(
                [e for e in shards.entries if split in (None, e.split) and bucket in (None, e.bucket)], shard
            )
        else:
            assert index is not None
            entry, row = _by_index(shards, _one_split(shards, split), index)
        assert row is not None
        entries = [e for e in shards.entries if e.split == entry.split]
        at = next(i for i, e in enumerate(entries) if e is entry)
        samples = _read(shards, entries, at, row, row + 1, strict=True)
        if not samples:
            raise DataError(
                f"{entry.url}: there is no row {row}" + ("" if entry.rows is None else f" among its {entry.rows}")
            )
        return [*_before(shards, entries, at, row, context), *samples, *_after(shards, entries, at, row, context)]


def _one_split(shards: ShardSet, split: str | None) -> list[ListedShard]:
    names = list(dict.fromkeys(entry.split for entry in shards.entries))
    if split not in names and (split is not None or len(names) != 1):
        raise SpecError(f"choose one of the splits {names} with --split" if names else "there are no rows yet")
    return [entry for entry in shards.entries if entry.split == (split or names[0])]


def _rows(shards: ShardSet, entry: ListedShard) -> int:
    if entry.rows is None:
        entry.rows = shards.count(entry)
    return entry.rows


def _by_index(shards: ShardSet, entries: list[ListedShard], index: int) -> tuple[ListedShard, int]:
    first = 0
    for entry in entries:
        if entry.after_gap:
            raise DataError(
                f"rows before {entry.url} are missing, so no global index reaches it. Use --shard and --row"
            )
        try:
            rows = _rows(shards, entry)
        except DataError:
            return entry, index - first  # reading tells whether the row precedes the damage
        if index < first + rows:
            return entry, index - first
        first += rows
    raise SpecError(f"there is no index {index}: the split has {first} rows")


def _by_name(entries: list[ListedShard], shard: str) -> ListedShard:
    if shard.isdigit():
        found = entries[int(shard) : int(shard) + 1] if len({entry.split for entry in entries}) == 1 else entries
    else:
        found = [e for e in entries if e.url == os.path.abspath(shard)] or [e for e in entries if f"/{shard}" in e.url]
    if len(found) != 1:
        some = ", ".join(entry.url for entry in (found or entries)[:3])
        raise SpecError(
            f"--shard {shard} matches {len(found)} of {len(entries)} shards ({some})."
            " Give more of its path, --bucket or --split"
        )
    return found[0]


def _by_key(shards: ShardSet, split: str | None, key: str) -> tuple[ListedShard, int]:
    if found := shards.search(shards.entries if split is None else _one_split(shards, split), key):
        return found
    everything, buckets = shards.entries, []
    if isinstance(shards, OwnShards):
        split = split or shards.split
        everything = [entry for bucket in shards.buckets.values() for entry in bucket.entries]
        buckets = [Path(bucket.location.base) for bucket in shards.buckets.values() if not bucket.location.remote]
    message = f"no row{f' of {split}' if split else ''} has the key {key!r}"
    if found := shards.search([entry for entry in everything if split not in (None, entry.split)], key):
        entry, row = found
        text = f"it is in {entry.split}: {entry.url}, row {row}"
        raise Absent(message, [Reason(text, entry.location.base, entry.split)])
    unfinished = [Reason(str(problem), problem.shard) for problem in shards.problems if problem.cause == UNFINISHED]
    raise Absent(message, [*reasons(buckets, key), *unfinished[:5]])


def _first_index(shards: ShardSet, entries: list[ListedShard], at: int) -> int | None:
    if any(entry.after_gap for entry in entries[: at + 1]):
        return None
    try:
        return sum(_rows(shards, entry) for entry in entries[:at])
    except DataError:
        return None


def _read(
    shards: ShardSet, entries: list[ListedShard], at: int, start: int, stop: int, *, strict: bool = False
) -> list[Sample]:
    entry, first, samples = entries[at], _first_index(shards, entries, at), []
    try:
        for sample in shards.read(entry, start, stop) if start < stop else ():
            sample.shard, sample.split, sample.index = (
                entry.url,
                entry.split,
                None if first is None else first + sample.row,
            )
            samples.append(sample)
    except DataError as error:
        if strict:
            raise error.within(
                f"{entry.url}, row {start}" + ("" if first is None else f", global index {first + start}")
            ) from None
        log.warning("%s, row %d: %s", entry.url, start + len(samples), error)
    return samples


def _before(shards: ShardSet, entries: list[ListedShard], at: int, row: int, count: int) -> list[Sample]:
    samples = _read(shards, entries, at, max(row - count, 0), row)
    if count > row and at and entries[at - 1].rows is not None:
        return [*_before(shards, entries, at - 1, entries[at - 1].rows or 0, count - row), *samples]
    return samples


def _after(shards: ShardSet, entries: list[ListedShard], at: int, row: int, count: int) -> list[Sample]:
    samples = _read(shards, entries, at, row + 1, row + 1 + count)
    if len(samples) < count and at + 1 < len(entries) and entries[at].rows in (None, row + 1 + len(samples)):
        return [*samples, *_after(shards, entries, at + 1, -1, count - len(samples))]
    return samples


def save(samples: list[Sample], folder: Path) -> Iterator[Path]:
    """Each field as a file. Names come from the data, so only their harmless characters stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        stem = f"{sample.shard.rpartition('/')[2]}-{sample.row}" if sample.index is None else str(sample.index)
        taken: set[str] = set()
        for name, field in sample.fields.items():
            ending = name if name == field.extension else f"{name[:80]}.{field.extension[:16]}"
            safe = re.sub(r"[^\w.-]", "_", f"{stem}.{ending}")[:200]
            safe = f"{len(taken)}-{safe}" if safe.lower() in taken else safe
            taken.add(safe.lower())
            (folder / safe).write_bytes(field.data or b"")
            yield folder / safe
