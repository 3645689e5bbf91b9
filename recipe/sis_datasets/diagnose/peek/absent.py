"""Why an output has no row with some key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import DataError, OutputError
from ...outputs import Bucket
from ...outputs.ancestry import Ancestor, ancestry
from ...store import records
from ...store.model import BAD, DROPPED
from ...views.left_out import left_out
from ..shards import open_shards


@dataclass(frozen=True)
class Reason:
    text: str
    output: str
    split: str | None = None
    step: str | None = None
    bad_row: dict[str, Any] | None = None


class Absent(DataError):
    """No row has the key. `reasons` tell what has become of it, the latest job first."""

    def __init__(self, message: str, reasons: Iterable[Reason] = ()) -> None:
        self.reasons = list(reasons)
        super().__init__("\n  ".join([message, *(reason.text for reason in self.reasons)]))


def reasons(buckets: list[Path], key: str) -> list[Reason]:
    ancestors = ancestry(buckets)
    keys = {key, *(key.removeprefix(prefix) for ancestor in ancestors for prefix in _prefixes(ancestor))}
    found = [reason for ancestor in ancestors for reason in _recorded(ancestor, keys)]
    if found:
        return found
    if seen := _last_seen(ancestors, buckets, key):
        return [seen]
    gone = (str(ancestor.root) for ancestor in ancestors if not ancestor.buckets)
    return [
        *map(_unrecorded, filter(_unnamed_drops, ancestors)),
        *(Reason(f"{root} is gone, and its records with it", root) for root in gone),
    ]


def _prefixes(ancestor: Ancestor) -> set[str]:
    buckets = [bucket for bucket in map(Bucket, list(ancestor.buckets)[:1]) if bucket.is_finished]
    with suppress(OutputError):
        return {corpus.prefix for bucket in buckets for name in bucket.splits for corpus in bucket.split(name).corpora}
    return set()


def _recorded(ancestor: Ancestor, keys: set[str]) -> Iterator[Reason]:
    root, job = str(ancestor.root), ancestor.name
    for folder in list(ancestor.buckets)[:1]:
        for step, split, corpus in left_out(folder, max(keys, key=len)):
            of = f"{split} of {corpus}" if corpus else split
            yield Reason(f"{job}: the step {step} left it out of {of}", root, split, step)
    for folder in (folder for folder, state in ancestor.buckets.items() if not state.notes.combined):
        for entry in records.read(folder, DROPPED):
            if not keys.isdisjoint(entry.get("keys") or ()):
                split, step = entry["split"], entry["step"]
                yield Reason(f"{job}: the step {step} left it out of {split}", root, split, step)
        for entry in records.read(folder, BAD):
            if str(entry["key"]) in keys:
                text = f"{job}: it is a bad row of {entry['split']}: {entry['file']}, {entry['position']}"
                yield Reason(f"{text}: {entry['error']}", root, entry["split"], bad_row=entry)


def _last_seen(ancestors: list[Ancestor], searched: list[Path], key: str) -> Reason | None:
    """In whole outputs, since a job may have taken some splits or buckets only."""
    for ancestor in (ancestor for ancestor in ancestors if ancestor.buckets):
        with open_shards(ancestor.root, thorough=False) as shards:
            shards.entries = [entry for entry in shards.entries if Path(entry.location.base) not in searched]
            if found := shards.search(shards.entries, key):
                entry, row = found
                text = (
                    f"{ancestor.name} has it in {entry.split}: {entry.url}, row {row}. No step after that has a record"
                    " of it, so that split or bucket was not taken, or a transform dropped or renamed the row"
                )
                return Reason(text, str(ancestor.root), entry.split)
    return None


def _unnamed_drops(ancestor: Ancestor) -> int:
    """Rows that are missing without a record of their keys."""
    count = 0
    for folder, state in ancestor.buckets.items():
        if not state.notes.combined and not state.notes.view:
            count += sum(track.at.dropped + track.at.bad for track in state.splits.values())
            count -= sum(entry["rows"] for entry in records.read(folder, DROPPED) if entry.get("keys"))
            count -= sum(entry["key"] is not None for entry in records.read(folder, BAD))
    return max(count, 0)


def _unrecorded(ancestor: Ancestor) -> Reason:
    text = (
        f"{ancestor.name}: it may be among {_unnamed_drops(ancestor):,} dropped or bad rows whose keys are not recorded"
    )
    return Reason(text, str(ancestor.root))
