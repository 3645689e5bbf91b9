"""One pass: a feed's units through the stages into a track, with commits along the way."""

from __future__ import annotations

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import files
from ..columns import buffers
from ..columns.cast import conform
from ..columns.features import FLOAT64, NULL, Features
from ..columns.rows import LOST, ROW_BITS, ROW_MASK, BadRow, Rows, concat
from ..errors import DataError, SisDatasetsError, SourceError
from ..sources.feed import SourceFeed
from ..sources.registry import source_of
from ..sources.units import Unit
from ..spec import Spec
from ..steps.base import RowFailure, Stage
from ..steps.embed import embedded
from ..store import totals
from ..store.log import Attempt
from ..store.model import BAD, TRACK_KINDS, Cursor, Position, Track
from ..store.writer import TrackWriter
from ..transport.client import Client
from .flow import Flow, Job, Saved, Workers
from .reporter import Reporter
from .staged_feed import StagedFeed

log = logging.getLogger("sis_datasets")
Feed = SourceFeed | StagedFeed

# Commits come soon at first, so that even a short attempt gets somewhere.
FIRST_COMMIT_SECONDS, COMMIT_SECONDS = 0.5, 15.0
SKIP_ADVICE = " (With on_error='skip', a rerun goes on from here and records what it leaves out.)"
_JUDGE_AFTER_ROWS = 1000
_PROBE_UNITS = 4


@dataclass
class Context:
    """What all passes of one attempt share."""

    spec: Spec
    builder: str
    attempt: Attempt
    client: Client
    workers: Workers
    reporter: Reporter
    interval: float = field(default_factory=lambda: FIRST_COMMIT_SECONDS)

    def commit(self) -> None:
        self.attempt.commit()
        self.reporter.committed()

    def saw(self, option: str, names: Any) -> None:
        """Options that name columns are checked at the end, since a column may turn up in any file."""
        notes = self.attempt.state.notes
        if unseen := notes.unseen.get(option):
            notes.unseen = {**notes.unseen, option: [name for name in unseen if name not in names]}

    def check_budget(self, *, final: bool) -> None:
        state, budget = self.attempt.state, self.spec.max_bad_rows
        if state.notes.repaired or not any(track.entries[BAD] for track in state.tracks.values()):
            return
        count = sum(len(track.entries[BAD]) for track in state.tracks.values())
        rows = max(
            sum(t.at.rows_in for name, t in state.tracks.items() if name.startswith(kind)) for kind in TRACK_KINDS
        )
        if isinstance(budget, float):
            if not final and rows < _JUDGE_AFTER_ROWS:
                return
            budget *= rows
        if count > budget:
            last = BadRow(**list(self.attempt.entries(BAD))[-1][1])
            raise DataError(
                f"{count:,} of {rows:,} rows are bad, more than max_bad_rows={self.spec.max_bad_rows}. `sis-datasets"
                f" status` lists them; raise the limit to go on. The last: {last}"
            )


@dataclass
class Pass:
    context: Context
    feed: Feed
    stages: Sequence[Stage]
    url_of: Callable[[int], str]

    def _units(self, start: Cursor, stop: Cursor | None = None, *, lazy: bool = False) -> Iterator[Unit]:
        batch_size = self.stages[-1].batch_size if self.stages and self.stages[-1].fills_batches else 1
        open_ended = isinstance(self.feed, SourceFeed) and not (self.feed.shape.features or self.feed.shape.columns)
        for unit in self.feed.units(start, stop, batch_size, lazy=lazy):
            rows = unit.rows
            if self.stages and len(rows) and open_ended and any(name not in rows.features for name in unit.end.names):
                # A function gets None for a field that these rows lack.
                rows = concat([rows], {**dict.fromkeys(unit.end.names, NULL), **rows.features})
            yield unit._replace(rows=rows)

    @contextmanager
    def _flow(self, units: Iterator[Unit], first_index: int, saved: Saved) -> Iterator[Flow]:
        context = self.context
        try:
            with Flow(units, self.stages, context.workers, first_index, saved, context.spec.skip_bad_rows) as flow:
                yield flow
        except RowFailure as failure:
            raise self._error(failure) from None

    def _error(self, failure: RowFailure) -> SisDatasetsError:
        row = self._named(failure.row)
        advice = SKIP_ADVICE if failure.skippable else ""
        return failure.kind(f"{row}{advice}" + (f"\n{row.traceback}" if row.traceback else ""))

    def _named(self, row: BadRow) -> BadRow:
        if row.place == LOST:
            return replace(row, file="the transform's result", position="a row of unknown origin")
        url = self.url_of(row.place >> ROW_BITS)
        where = source_of(self.context.builder).position(url, row.place & ROW_MASK)
        if row.kind == "file":
            where = f"from {where} on" if row.place & ROW_MASK else "from its start"
        return replace(row, file=url, position=where)

    def _result(self, job: Job, before: Position) -> tuple[Rows, Position]:
        context, given, rows = self.context, job.unit.rows, job.rows
        context.saw("source", job.unit.end.names)
        if self.stages and job.mapped:
            rows = self.stages[-1].completed(rows, job.last_input, context.saw)
        rows = embedded(rows, context.client) if len(rows) else rows
        if rows.bad and not context.spec.skip_bad_rows:
            raise RowFailure(rows.bad[0], DataError, True)
        rows = replace(rows, bad=tuple(map(self._named, rows.bad))) if rows.bad else rows
        exact = (
            self.stages
            and len(rows)
            and (rows.spans is None or not rows.spans.any())
            and isinstance(self.feed, SourceFeed)
        )
        kept = 1 + np.count_nonzero(np.diff(rows.places)) if exact else len(rows)
        return rows, Position(
            cursor=job.unit.end,
            rows_in=before.rows_in + (len(given) + len(given.bad) if isinstance(self.feed, SourceFeed) else 0),
            rows_mapped=before.rows_mapped + job.mapped,
            rows_out=before.rows_out + len(rows),
            dropped=before.dropped + max(len(given) - int(kept) - (len(rows.bad) - len(given.bad)), 0),
            bad=before.bad + len(rows.bad),
            microseconds=self._with_duration(before.microseconds, rows),
        )

    def _with_duration(self, total: int | None, rows: Rows) -> int | None:
        made = (getattr(function, "duration_column", None) for function in self.context.spec.callables)
        name = next((name for name in made if name and name in rows.features and rows.features[name] != NULL), None)
        if not name or not len(rows) or "float" not in rows.features[name].get("dtype", ""):
            return total
        seconds = buffers.values_of(conform(buffers.one_chunk(rows.table[name]), FLOAT64, name), np.float64)
        return (total or 0) + int(np.rint(seconds * 1e6).astype(np.int64).sum())

    def first_rows(self) -> Rows:
        """What the first unit comes out as, for its types alone."""
        found = Rows.empty()
        units = (unit._replace(rows=replace(unit.rows, bad=())) for unit in self._units(Cursor(), lazy=True))
        for _, unit in zip(range(_PROBE_UNITS), units):
            with self._flow(iter([unit]), 0, {}) as flow:
                job = next(filter(None, flow))
            found = self.stages[-1].completed(job.rows, job.last_input, lambda *_: None) if self.stages else job.rows
            if len(found):
                break
        return found

    def write(
        self, name: str, writer: TrackWriter, share: tuple[float, float], if_empty: Callable[[], Features]
    ) -> None:
        """:param share: the part of the bucket's progress that this pass spans"""
        context, track = self.context, writer.track
        saved, clean = self._load_saved(name), True
        due, last = time.monotonic() + context.interval, _summary(track, saved)
        try:
            writer.resume()
            if track.shards:
                context.attempt.commit()  # frees the old copy of the open shard
            with self._flow(self._units(track.at.cursor), track.at.rows_mapped, saved) as flow:
                try:
                    for job in flow:
                        if job:
                            rows, after = self._result(job, track.at)
                            if len(rows) and (rows.spans is None or rows.spans[0] != LOST):
                                first = self._named(BadRow(int(rows.places[0]), ""))
                                context.reporter.where = f", at {first.file}, {first.position}"
                            clean = False
                            writer.append(rows, after)
                            clean = True
                            self._report(track, writer, share[0] + (share[1] - share[0]) * job.unit.fraction)
                            if rows.bad:
                                context.check_budget(final=False)
                        if (
                            (late := time.monotonic() >= due)
                            or writer.closed_one
                            or self.feed.holds_much(track.at.cursor)
                        ):
                            last = self._commit(name, writer, flow.unwritten() if late else None, last)
                            if late:
                                context.interval = min(2 * context.interval, COMMIT_SECONDS)
                                due = time.monotonic() + context.interval
                except (RowFailure, SisDatasetsError, KeyboardInterrupt) as error:
                    if clean:
                        # After a conflict of types, the results in hand are what the user has to change.
                        keep = isinstance(error, SourceError | KeyboardInterrupt) or getattr(error, "skippable", False)
                        self._commit(name, writer, flow.unwritten() if keep else {}, last)
                    raise
            writer.finish(if_empty)
            context.attempt.state.notes.partial = None
            self._note_sources(name)
            self._report(track, writer, share[1])
            context.commit()
            self.feed.committed(track.at.cursor)
        finally:
            writer.abandon()

    def _report(self, track: Track, writer: TrackWriter, fraction: float) -> None:
        reporter, state = self.context.reporter, self.context.attempt.state
        writer.measure()
        staging = not any(track is out for out in state.splits.values())
        reporter.advance(fraction, totals.summed([totals.of_track(track)]) if staging else totals.of_bucket(state))
        if isinstance(self.feed, SourceFeed):
            reporter.files_done = self.feed.index(track.at.cursor)

    def _commit(self, name: str, writer: TrackWriter, unwritten: Saved | None, last: Any) -> Any:
        """Returns a summary of what is committed, so that a commit without news can be left out."""
        context, track = self.context, writer.track
        summary = _summary(track, unwritten or {})
        if summary == last and not context.attempt.replaced:
            return last
        writer.sync()
        if unwritten is not None:
            self._save(name, unwritten)
        self._note_sources(name)
        context.commit()
        self.feed.committed(track.at.cursor)
        return summary

    def _note_sources(self, name: str) -> None:
        if isinstance(self.feed, SourceFeed):
            notes, split = self.context.attempt.state.notes, name.partition("/")[2]
            notes.versions = {**notes.versions, split: self.feed.open_versions()}
            if stamps := dict(self.feed.chunker.stamps):
                notes.stamps = {
                    **notes.stamps,
                    split: {**notes.stamps.get(split, {}), **stamps},
                }

    def _save(self, name: str, unwritten: Saved) -> None:
        attempt = self.context.attempt
        attempt.state.notes.partial = None
        if unwritten:
            path = attempt.new_file(".partial")
            files.write_new(path, [pickle.dumps((name, len(self.stages), unwritten), 5)])
            attempt.state.notes.partial = attempt.relative(path)

    def _load_saved(self, name: str) -> Saved:
        attempt = self.context.attempt
        if not (file := attempt.state.notes.partial):
            return {}
        try:
            owner, stages, saved = pickle.loads((attempt.folder / file).read_bytes())
        except Exception as error:  # only a shortcut, and another release may have written it
            log.info("%s cannot be read (%r), so its rows are worked on again", file, error)
            return {}
        if (owner, stages) != (name, len(self.stages)):
            return {}
        return {key: slices for key, slices in saved.items() if key[0] > attempt.state.tracks[name].at.cursor[:3]}

    def redo(self, writer: TrackWriter, index: int) -> bool:
        """Make one shard again from its recorded units. False if other rows come out now."""
        old = writer.track.shards[index]
        at, skip, left = old.start, old.skip, old.batches
        shard = writer.new_shard()
        try:
            with self._flow(self._units(at.cursor, old.end.cursor, lazy=True), at.rows_mapped, {}) as flow:
                for job in filter(None, flow if left else ()):
                    first_row = at.rows_out
                    rows, at = self._result(job, at)
                    for part in writer.batches(rows, first_row):
                        if not skip and left:
                            shard.append(len(part), writer.encode(part, first_row))
                            left -= 1
                        skip, first_row = max(skip - 1, 0), first_row + len(part)
                    if not left:
                        break
            writer.close_as(index, shard)
        finally:
            shard.abandon()
        new = writer.track.shards[index]
        if new.digest == old.digest:
            return True
        # A function that is not deterministic gives other bytes for the same rows.
        same_rows = new.rows == old.rows and at.rows_out == old.end.rows_out and at.rows_in <= old.end.rows_in
        if accepted := bool(
            same_rows and self.stages and isinstance(self.feed, SourceFeed) and not self.feed.chunker.stamps
        ):
            log.warning("%s was made again from the same rows, but its bytes differ", old.file)
        return accepted


def _summary(track: Track, unwritten: Saved) -> Any:
    return track.at, {key: [sorted(slices) for slices in stages] for key, stages in unwritten.items()}
