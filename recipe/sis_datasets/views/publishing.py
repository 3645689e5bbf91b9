"""
Writes a selection's buckets into a draft, and moves them into place. Whoever first creates `selection.json` decides
what the folder holds; anybody with the same result may finish the move.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from .. import files
from ..columns import buffers
from ..columns.features import INT64, value
from ..columns.rows import ROW_BITS
from ..errors import OutputError, SpecError
from ..files.folders import finish_draft, move_into_place
from ..sources.outputs.held import COPY, SELECTION, Linker, View, ViewSplit, reference_column
from ..sources.outputs.joined import renumbered
from ..sources.outputs.stored import check_whole
from ..sources.outputs.windows import even_edges
from ..store import blocks, layout, manifest, totals
from ..store.model import OUT, Position, State, Track
from ..store.notes import Notes
from ..store.output import is_bucket
from ..store.shard import Encoder
from . import left_out
from .candidates import Candidates, occurrences
from .pool import StoredPool
from .selection import Selection
from .snapshot import BUILDER
from .writing import write_shard

_BATCH_ROWS = 1 << 16


def check_place(root: Path, inputs: list[Path]) -> None:
    buckets = _buckets_in(root)
    for folder in inputs:
        if root.is_relative_to(folder) or any(map(folder.is_relative_to, buckets)):
            raise SpecError(f"{folder} is an input, so the view cannot go into {root}. Use another folder")
    filled = any(any(folder.iterdir()) for folder in buckets)
    other = (root / layout.PLAN).exists() or is_bucket(root) or layout.is_finished(root)
    if other or (filled and not (root / SELECTION).exists()):
        raise OutputError(f"{root} holds an output that select has not made. Use another folder")


def _buckets_in(root: Path) -> list[Path]:
    return [root / name for name in os.listdir(root) if layout.BUCKET_NAME.fullmatch(name)] if root.is_dir() else []


def publish(selection: Selection, concurrent: int | None, draft: Path, root: Path, restart: bool) -> dict[int, Path]:
    identity = _identity(selection, concurrent)
    record = {"format": layout.FORMAT_VERSION, "id": identity, "steps": selection.steps}
    record |= {"concurrent": concurrent, "parents": selection.parents}
    folders = {bucket: root / layout.bucket_name(bucket, concurrent) for bucket in range(concurrent or 1)}
    if not restart:
        _refuse_other(root, record)
    broken = [] if restart else [folder for folder in folders.values() if _lacks_files(folder)]
    if restart or broken or not all(map(layout.is_finished, folders.values())):
        _write_buckets(selection, concurrent, identity, draft)
        finish_draft(draft)
        if restart:
            _clear(root)
        files.discard(*broken)
        files.publish_once(root / SELECTION, [json.dumps(record).encode() + b"\n"], root)
        _refuse_other(root, record)
        for folder in folders.values():
            move_into_place(draft / folder.name, folder)
        for path in (draft / layout.BLOCK_HASHES).glob("*"):
            blocks.share(str(path), root, path.name)
        files.sync(root)
    states = {bucket: manifest.read_manifest(folder) for bucket, folder in folders.items()}
    ours = {bucket: state for bucket, state in states.items() if state and state.notes.plan == identity}
    if len(ours) < len(states):
        raise OutputError(f"{root}: another selection was written here meanwhile. Run the right one with restart")
    _write_stats(root, ours)
    files.remove_drafts(root)
    return folders


def _lacks_files(folder: Path) -> bool:
    """Of a bucket that this very selection has written, and can thus write again."""
    if not is_bucket(folder) and not layout.is_finished(folder):
        return False
    try:
        state = manifest.read_manifest(folder)
        if state and layout.is_finished(folder):
            check_whole(folder, state)
            return False
    except OutputError:
        pass
    return True


def _identity(selection: Selection, concurrent: int | None) -> str:
    """Equal for two runs with the same rows in the same places."""
    digest = xxhash.xxh3_64(json.dumps([concurrent, selection.is_dict, selection.steps]).encode())
    for name, rows in selection.splits.items():
        pool = _pool(rows)
        held = [(shard.content, shard.stamp, shard.columns, shard.prefix) for shard in pool.resolver.held]
        digest.update(json.dumps([name, pool.features, held]).encode())
        for first in range(0, len(rows), _BATCH_ROWS):
            digest.update(pool.references[:, rows.numbers[first : first + _BATCH_ROWS]].tobytes())
    return digest.hexdigest()


def _pool(rows: Candidates) -> StoredPool:
    assert isinstance(rows.pool, StoredPool)
    return rows.pool


def _refuse_other(root: Path, record: dict[str, Any]) -> None:
    found = files.read_json(root / SELECTION)
    if found is None or found["id"] == record["id"]:
        return
    changed = [
        f"{key} was {found[key]} and is now {record[key]}"
        for key in ("steps", "concurrent", "parents")
        if found[key] != record[key]
    ]
    cause = "; ".join(changed) or "the input, the split or what a function returns has changed"
    raise SpecError(f"{root} holds another selection: {cause}. Use another folder, or restart")


def _clear(root: Path) -> None:
    (root / layout.STATS).unlink(missing_ok=True)
    for folder in _buckets_in(root):
        files.discard(folder)
    files.discard(root / layout.BLOCK_HASHES)
    (root / SELECTION).unlink(missing_ok=True)


class _Split:
    """One split of a selection, as it is dealt out to the buckets."""

    def __init__(self, rows: Candidates, buckets: int) -> None:
        self._rows, self._pool = rows, _pool(rows)
        self._edges = even_edges(len(rows), buckets)
        self._copies = occurrences(self._pool.identities(rows.numbers))
        self._microseconds = rows.microseconds()
        has_untimed = any(part.stored.rows and not part.stored.durations for part in self._pool.parts)
        if has_untimed and self._microseconds is not None and (self._microseconds < 0).any():
            self._microseconds = None  # the hours of some of the corpora would pass for those of all
        features = dict.fromkeys(map(reference_column, range(len(self._pool.references))), INT64)
        self._encoder = Encoder(features if self._copies is None else {**features, COPY: value("int32")})

    def write(self, bucket: Path, prefix: str, label: dict[str, Any], linker: Linker) -> tuple[Track, ViewSplit]:
        start, stop = self._edges[label["bucket"] : label["bucket"] + 2]
        pool, name = self._pool, prefix + layout.shard_name(0, 1)
        used = np.zeros(len(pool.resolver.held) + 1, bool)  # the last stands for `ABSENT`
        for part in self._parts(start, stop):
            used[pool.references[:, self._rows.numbers[part]] >> ROW_BITS] = True
        held = linker.hold([shard for shard, needed in zip(pool.resolver.held, used) if needed], bucket)
        (bucket / prefix).mkdir(parents=True, exist_ok=True)
        batches = self._batches(start, stop, np.cumsum(used) - 1)
        shard = write_shard(bucket / name, self._encoder, batches, BUILDER, label)._replace(file=name)
        seconds = None if self._microseconds is None else int(self._microseconds[start:stop].clip(0).sum())
        at = Position(rows_in=stop - start, rows_out=stop - start, microseconds=seconds)
        track = Track([shard], at=at, features=self._encoder.features, done=True)
        return track, ViewSplit(pool.features, held, len(pool.references))

    def _parts(self, start: int, stop: int) -> Iterator[slice]:
        return (slice(first, min(first + _BATCH_ROWS, stop)) for first in range(start, stop, _BATCH_ROWS))

    def _batches(self, start: int, stop: int, numbers: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
        for part in self._parts(start, stop):
            arrays = list(renumbered(self._pool.references[:, self._rows.numbers[part]], numbers))
            arrays += [] if self._copies is None else [self._copies[part].astype(np.int32)]
            yield part.start, pa.record_batch(list(map(buffers.numbers, arrays)), schema=self._encoder.schema)


def _write_buckets(selection: Selection, concurrent: int | None, identity: str, draft: Path) -> None:
    splits = {name: _Split(rows, concurrent or 1) for name, rows in selection.splits.items()}
    durations = tuple(dict.fromkeys(name for rows in selection.splits.values() for name in rows.pool.durations))
    notes = Notes(generation=identity, plan=identity, concurrent=concurrent, builder=BUILDER, sealed=True)
    notes.is_dict, notes.parents, notes.duration_column = (
        selection.is_dict,
        selection.parents,
        next(iter(durations), None),
    )
    linker = Linker()
    for bucket in range(concurrent or 1):
        folder, state, viewed = draft / layout.bucket_name(bucket, concurrent), State(notes=replace(notes)), {}
        for name, split in splits.items():
            label = {"bucket": bucket, "concurrent": concurrent, "split": name}
            state.tracks[OUT + name], viewed[name] = split.write(
                folder, manifest.split_folder(state, name), label, linker
            )
        state.notes.bucket, state.notes.view = bucket, View(viewed, True, durations).to_json()
        if bucket == 0:
            _note_dropped(selection, state, folder)
        manifest.write_index(folder, state)


def _note_dropped(selection: Selection, state: State, folder: Path) -> None:
    """A row that was left out belongs to no bucket, so the first one counts them all."""
    state.notes.dropped = selection.dropped
    for name, steps in selection.dropped.items():
        track, count = state.splits[name], sum(rows for rows, _ in steps.values())
        track.at = track.at._replace(rows_in=track.at.rows_in + count, dropped=count)
    if selection.left_out:
        left_out.write(folder, selection.left_out)
        state.notes.record_files = [left_out.FILE]


def _write_stats(root: Path, states: dict[int, State]) -> None:
    stats = totals.of_output(states)
    files.replace_json(root / layout.STATS, stats)
    for split, sums in stats["splits"].items():
        hours = f", {sums['hours']:,.3f} hours" if "hours" in sums else ""
        print(f"{split}: {sums['rows']:,} rows{hours}", file=sys.stderr, flush=True)
