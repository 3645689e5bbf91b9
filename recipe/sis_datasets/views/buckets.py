"""Deals a selection out to buckets, and writes them into a draft of the output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.features import INT64, value
from ..columns.rows import ROW_BITS
from ..errors import SpecError
from ..outputs.held import HeldShards, Linker
from ..outputs.output import SELECT
from ..outputs.reading.references import renumbered
from ..outputs.reading.windows import even_edges
from ..outputs.row_ids import CORPUS_NUMBER, ORIGIN, REPEAT, first_origin, numbered_repeats
from ..outputs.view import View, ViewSplit, reference_column, share
from ..store import layout, manifest
from ..store.model import OUT, Position, State, Track
from ..store.notes import Notes
from ..store.shard import Encoder
from . import left_out
from .candidates import Candidates
from .pool import StoredPool
from .selection import Selection
from .writing import write_shard

BATCH_ROWS = 1 << 16


def pool_of(rows: Candidates) -> StoredPool:
    assert isinstance(rows.pool, StoredPool)
    return rows.pool


def write_buckets(selection: Selection, concurrent: int | None, balance: str, identity: str, draft: Path) -> None:
    """Nothing is synced here, since that is far cheaper for all files at once."""
    notes = Notes(generation=identity, plan=identity, concurrent=concurrent, builder=SELECT, sealed=True)
    notes.is_dict, notes.parents = selection.is_dict, selection.parents
    linker, count = Linker(), concurrent or 1
    splits = {name: _DealtSplit(rows, _edges(rows, count, balance)) for name, rows in selection.splits.items()}
    notes.corpora = {name: split.corpora for name, split in splits.items()}
    viewed = {name: split.hold(draft, concurrent, linker) for name, split in splits.items()}
    notes.view = View(viewed, chosen=True).to_json()
    for bucket in range(count):
        folder, state = draft / layout.bucket_name(bucket, concurrent), State(notes=replace(notes, bucket=bucket))
        for name, split in splits.items():
            label = {"bucket": bucket, "concurrent": concurrent, "split": name}
            state.tracks[OUT + name] = split.write(folder, manifest.split_folder(state, name), label)
        if bucket == 0:
            _note_dropped(selection, state, folder)
        manifest.write_index(folder, state, durable=False)


def _edges(rows: Candidates, buckets: int, balance: str) -> list[int]:
    """Each bucket's first row, and the count of rows."""
    if balance == "rows" or not len(rows):
        return even_edges(len(rows), buckets)
    if not rows.pool.roles.find("duration"):
        raise SpecError("balance='hours' needs durations. Add them with Transcode(duration_column='duration')")
    durations = rows.durations()
    middles = np.cumsum(durations) - durations / 2
    return [*np.searchsorted(middles, np.arange(buckets) / buckets * durations.sum()).tolist(), len(rows)]


class _DealtSplit:
    """One split of a selection, with only the shards and corpora that its rows need."""

    def __init__(self, rows: Candidates, edges: list[int]) -> None:
        self._numbers, self._pool = rows.numbers, pool_of(rows)
        self._edges = edges
        pool, split = self._pool, self._pool.split
        self._is_used = np.zeros(len(pool.resolver.shards) + 1, bool)  # the last stands for `ABSENT`
        for part in _batches_of(0, len(rows)):
            self._is_used[pool.references[:, rows.numbers[part]] >> ROW_BITS] = True
        self._shard_numbers = [np.cumsum(self._is_used) - 1]

        corpus = pool.corpus_numbers(rows.numbers)
        has_rows = np.bincount(corpus, minlength=len(split.corpora)) > 0
        corpora = [each for each, is_used in zip(split.corpora, has_rows) if is_used] or split.corpora[:1]
        self.corpora = [each.to_json() for each in corpora]
        self._hidden: dict[str, np.ndarray] = {}
        self._corpus_of_shard = np.zeros(len(self._is_used), np.int32)
        if len(corpora) > 1:
            self._note_corpora((np.cumsum(has_rows) - 1).astype(np.int32)[corpus])
        self._note_repeats(corpus)
        # The hours of some of the corpora would pass for those of all.
        self._microseconds = rows.microseconds() if all(each.duration for each in corpora) else None

        features = dict.fromkeys(map(reference_column, range(split.layers)), INT64)
        self._encoder = Encoder(features | {name: value(str(array.dtype)) for name, array in self._hidden.items()})

    def _note_corpora(self, corpus: np.ndarray) -> None:
        """Mostly a shard's rows are all of one corpus. Only if not does each row state its own."""
        shards = self._pool.references[0, self._numbers] >> ROW_BITS
        self._corpus_of_shard[shards] = corpus
        if (self._corpus_of_shard[shards] != corpus).any():
            self._hidden[CORPUS_NUMBER] = corpus

    def _note_repeats(self, corpus: np.ndarray) -> None:
        pool, numbers = self._pool, self._numbers
        prefixes = np.array([first_origin(each.prefix) for each in pool.split.corpora])
        stored, origins, before = pool.stored_rows(numbers), pool.origins(numbers), pool.repeats(numbers)
        repeats = numbered_repeats(stored, origins, prefixes[corpus], before)
        if repeats is not before and pool.split.layers > 1:
            # A function may have made several rows of one, which are no repeats if it has named each.
            names = Candidates(pool, numbers).name_hashes().view(np.int64)
            repeats = numbered_repeats(stored, origins, prefixes[corpus] + names, before)
        has_origins = ORIGIN in pool.split.hidden_ids
        if repeats.any() or has_origins:
            self._hidden[REPEAT] = repeats.astype(np.int32)
        if has_origins:
            self._hidden[ORIGIN] = origins

    def hold(self, draft: Path, concurrent: int | None, linker: Linker) -> ViewSplit:
        """Link the shards, once for all buckets."""
        pool = self._pool
        each = zip(pool.resolver.shards, self._is_used, self._corpus_of_shard.tolist())
        shards = [shard._replace(corpus=corpus) for shard, is_used, corpus in each if is_used]
        if concurrent is None:  # the one bucket then stands alone, as a job's `out_dir` should
            held = HeldShards(linker.hold(shards, draft / layout.bucket_name(0, None), draft))
        else:
            held = share(shards, draft, linker)
        return ViewSplit(pool.features, (held,), pool.split.layers)

    def write(self, bucket: Path, prefix: str, label: dict[str, Any]) -> Track:
        start, stop = self._edges[label["bucket"] : label["bucket"] + 2]
        name = prefix + layout.shard_name(0, 1)
        (bucket / prefix).mkdir(parents=True, exist_ok=True)
        shard = write_shard(bucket / name, self._encoder, self._batches(start, stop), SELECT, label)
        microseconds = None if self._microseconds is None else int(self._microseconds[start:stop].clip(0).sum())
        at = Position(rows_in=stop - start, rows_out=stop - start, microseconds=microseconds)
        return Track([shard._replace(file=name)], at=at, features=self._encoder.features, done=True)

    def _batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        for part in _batches_of(start, stop):
            references = renumbered(self._pool.references[:, self._numbers[part]], self._shard_numbers)
            arrays = [*references, *(array[part] for array in self._hidden.values())]
            yield part.start, pa.record_batch(list(map(buffers.numbers, arrays)), schema=self._encoder.schema)


def _batches_of(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + BATCH_ROWS, stop)) for first in range(start, stop, BATCH_ROWS))


def _note_dropped(selection: Selection, state: State, folder: Path) -> None:
    """A row that was left out belongs to no bucket, so the first one counts them all."""
    state.notes.dropped = selection.dropped
    for name, steps in selection.dropped.items():
        track, count = state.splits[name], sum(rows for rows, _ in steps.values())
        track.at = track.at._replace(rows_in=track.at.rows_in + count, dropped=count)
    if selection.left_out:
        left_out.write(folder, selection.left_out)
        state.notes.record_files = [left_out.FILE]
