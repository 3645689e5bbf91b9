"""When a pass commits, and how finished calls of unwritten units are kept with it."""

from __future__ import annotations

import logging
import pickle
import time
from typing import Any

from .. import files, formats
from ..columns.rows import ROW_BITS
from ..steps.base import Observed
from ..store import records
from ..store.model import FILES
from ..store.writer import TrackWriter
from .flow import Flow
from .pending import Saved, Slice
from .run import COMMIT_SECONDS, BucketRun, Pass
from .validity import reads

log = logging.getLogger("sis_datasets")
_MAX_PENDING = 5000  # entries in memory
_MAX_KEYS = 500_000  # of the rows that get columns added, in those entries


class Checkpoints:
    def __init__(self, task: BucketRun, one: Pass, writer: TrackWriter) -> None:
        self._task, self._one, self._writer, self._track = task, one, writer, writer.track
        self.saved = self._load()
        self._due, self._committed = time.monotonic() + task.interval, self._summary(self.saved)
        cursor = self._track.at.cursor
        if one.source and cursor.row:
            known = reads.reads_in(records.with_splits(task.attempt.entries(FILES))).get(one.split, {})
            url = one.source.url_of(cursor.file)
            if any(version.url == url and version.digest for version in known.get(cursor.file, ())):
                task.recorders[one.split].already_hashed.add(cursor.file)
        if self._track.shards:
            task.attempt.commit()  # frees the old copy of the open shard

    def commit_if_due(self, flow: Flow) -> None:
        task, source, late = self._task, self._one.source, time.monotonic() >= self._due
        crowded = sum(len(entries.pending) for entries in self._track.entries.values()) > _MAX_PENDING
        crowded |= bool(self._one.parent) and self._track.at.rows_in - self._committed[0].rows_in > _MAX_KEYS
        if late or crowded or self._writer.closed_one or (source and source.holds_much(self._track.at.cursor)):
            self.commit(flow.unwritten() if late else None)
        if late:
            task.interval = min(2 * task.interval, COMMIT_SECONDS)
            self._due = time.monotonic() + task.interval

    def commit(self, unwritten: Saved | None) -> None:
        """Does nothing without news, or while rows rest on bytes whose checksum is not known yet."""
        source = self._one.source
        if source and not source.is_checked(self._track.at.cursor):
            return
        if source and unwritten:
            unwritten = {key: slices for key, slices in unwritten.items() if source.is_checked(key[0])}
        summary = self._summary(unwritten or {})
        if summary == self._committed and not self._task.attempt.replaced:
            return
        self._writer.sync()
        if unwritten is not None:
            self._save(unwritten)
        self._write()
        self._committed = summary

    def finish(self) -> None:
        self._save({})
        self._write()

    def _write(self) -> None:
        notes, source, split = self._task.state.notes, self._one.source, self._one.split
        if source:
            notes.versions = {**notes.versions, split: source.open_versions()}
        if noted := self._task.recorders[split].drain():
            self._track.entries[FILES].pending.append(reads.entry_of(noted))
        self._task.commit()
        if source:
            cursor = self._track.at.cursor
            source.committed(cursor)
            for step in self._one.steps:
                step.committed((cursor.file << ROW_BITS) + cursor.row)

    def _summary(self, unwritten: Saved) -> Any:
        return self._track.at, {key: [sorted(slices) for slices in steps] for key, steps in unwritten.items()}

    def _save(self, unwritten: Saved) -> None:
        attempt = self._task.attempt
        attempt.state.notes.partial = None
        if unwritten:
            path = attempt.new_file(".partial")
            files.write_new(path, [pickle.dumps((self._one.track, len(self._one.steps), unwritten), 5)])
            attempt.state.notes.partial = attempt.relative(path)

    def _load(self) -> Saved:
        file = self._task.state.notes.partial
        if not file:
            return {}
        try:
            track, steps, saved = pickle.loads((self._task.attempt.folder / file).read_bytes())
            saved = {
                key: [{at: _upgraded(Slice(*done)) for at, done in s.items()} for s in each]
                for key, each in saved.items()
            }
        except Exception as error:  # only a shortcut, and another release may have written it
            log.info("%s cannot be read (%r), so its rows are worked on again", file, error)
            return {}
        if (track, steps) != (self._one.track, len(self._one.steps)):
            return {}
        return {key: slices for key, slices in saved.items() if key[0] > self._track.at.cursor[:3]}


def _upgraded(done: Slice) -> Slice:
    observed: Any = done.observed
    is_current = isinstance(observed, Observed)
    return done if is_current else done._replace(observed=Observed(**formats.upgraded_observed(observed)))
