"""What a unit comes to: its rows and the totals after it, or its error."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .. import formats
from ..columns import roles
from ..columns.features import Features
from ..columns.rows import Rows
from ..columns.widen import widen_all
from ..errors import DataError, TypeConflict
from ..steps import dropping, embed
from ..steps.dropping import Dropped
from ..steps.failures import RowFailure
from ..store.entries import Entry
from ..store.model import BAD, DROPPED, OUT, UNITS, Position, Track
from ..store.reader import ShardReader
from .durations import check_seconds
from .nulls import remember_types
from .pending import PendingUnit
from .reuse import row_keys, why_not
from .run import BucketRun, Pass
from .unit_records import ItemRecord, UnitRecord

_SKIP_ADVICE = " (With on_error='skip', a rerun goes on from here and records what it leaves out.)"


class Result(NamedTuple):
    """Of a unit, or of a piece of one."""

    rows: Rows
    after: Position
    dropped: list[Dropped]
    record: Entry | None  # where its rows could be reused
    given: Features
    origins: np.ndarray  # the distinct places of the unit's rows so far
    features: Features  # of those rows


def result_of(
    task: BucketRun,
    one: Pass,
    pending: PendingUnit,
    before: Position,
    written: Features | None,
    earlier: Result | None = None,
) -> Result:
    """
    :param before: the unit
    :param earlier: of the piece before, if that is of the same unit
    """
    unit, reused, so_far = pending.unit, pending.unit.reused, earlier.after if earlier else before
    if reused:
        rows, dropped, items = reused.rows, reused.dropped, reused.items
        taken, unparsed = sum(item.good for item in items), sum(item.bad for item in items)
    else:
        rows = _finished_rows(task, one, pending, so_far, written)
        dropped = [each for done in pending.done for each in done.dropped]
        items = [ItemRecord.of(item, unit.rows.features) for item in unit.items]
        taken, unparsed = len(unit.rows), len(unit.rows.bad)
    rows = replace(rows, bad=tuple(map(one.named, rows.bad)))
    origins, features = rows.places[np.diff(rows.places, prepend=-1) != 0], rows.features
    if earlier:
        origins, features = np.union1d(earlier.origins, origins), _widened(earlier.features, features)
    rows_out, bad = so_far.rows_out + len(rows), so_far.bad + len(rows.bad)
    traceable = one.steps and one.source and (rows.spans is None or not rows.spans.any())
    kept = len(origins) if traceable else rows_out - before.rows_out
    after = Position(
        cursor=unit.end,
        rows_in=before.rows_in + (taken + unparsed if one.source else 0),
        rows_mapped=so_far.rows_mapped + (taken if reused and one.steps else pending.numbered),
        rows_out=rows_out,
        dropped=before.dropped + max(taken - kept - (bad - before.bad - unparsed), 0),
        bad=bad,
        microseconds=_microseconds(task, one, rows, so_far, unit.end.file != so_far.cursor.file),
        unread=so_far.unread + sum(row.unread for row in rows.bad),
    )
    record = None
    if one.parent and len(unit.rows) and task.spec.goes_by_rows and not formats.follows_0_2():
        keys = row_keys.of_unit(pending, rows, before.rows_out, one, task.job)
        record = {**keys.to_entry(), "reused": (0, sum(map(len, pending.recalled)))}
    elif pending.ends_unit and not why_not(task, one):
        cursors, span = (before.cursor[:2], unit.end[:2]), (before.rows_out, after.rows_out)
        reads_url = (reused or pending.observed).reads_url
        counts = (reused.whole_items, len(rows)) if reused else (0, 0)
        record = UnitRecord(task.job.code_tag, *cursors, span, features, reads_url, items, counts).to_entry()
    given = (items[0].features or {}) if reused else unit.rows.features
    return Result(rows, after, dropped, record, given, origins, features)


def _widened(features: Features, more: Features) -> Features:
    with suppress(TypeConflict):  # which the writer tells, with the files
        return widen_all(features, more)
    return features


def _finished_rows(
    task: BucketRun, one: Pass, pending: PendingUnit, before: Position, written: Features | None
) -> Rows:
    rows = pending.rows
    if len(rows):
        rows = embed.loadable(one.steps[-1].completed(rows, written) if one.steps else rows)
    if rows.bad and not task.spec.skip_bad_rows:
        pending.failure = RowFailure(rows.bad[0], DataError, True)
        raise error_of(task, one, pending, before)
    return rows


def _microseconds(task: BucketRun, one: Pass, rows: Rows, before: Position, meets_an_item: bool) -> int | None:
    """The track's total with these rows. Each corpus has its own column of seconds."""
    total, is_output = before.microseconds, one.track.startswith(OUT)
    measure = one.steps[-1].seconds if one.steps else dropping.seconds_of
    for own, preferred in task.inherited_ids(one).by_durations(rows) if len(rows) else ():
        if is_output and (meets_an_item or not before.rows_out):
            check_seconds(own, task.spec.duration_columns, preferred, may_decode=not before.rows_out)
        seconds = measure(own, preferred)
        is_untimed = own is not rows and not preferred and (seconds is None or not seconds.any())
        if is_output and is_untimed and one.split not in task.state.notes.untimed:
            task.state.notes.untimed = [*task.state.notes.untimed, one.split]
        total = _plus(total, seconds)
    return total


def _plus(total: int | None, seconds: np.ndarray | None) -> int | None:
    return total if seconds is None else (total or 0) + dropping.microseconds(seconds)


def record(task: BucketRun, one: Pass, track: Track, result: Result) -> None:
    """Each entry names the source rows up to its unit's end, so that the lists can be cut where shards are."""
    upto = {"rows_in": result.after.rows_in}
    track.entries[BAD].pending += map(vars, result.rows.bad)
    track.entries[DROPPED].pending += ({**dropped._asdict(), **upto} for dropped in result.dropped)
    track.entries[UNITS].pending += [{**result.record, **upto}] if result.record else []
    if one.steps and len(result.rows):
        remember_types(task.state.notes, one.track, result.given, result.rows.features)


def count_earlier_hours(task: BucketRun, track: Track) -> None:
    """Format 1 summed only the durations of a `Transcode`, so rows that it has committed may lack their hours."""
    features = track.features or {}
    if track.at.microseconds is not None or not roles.duration_column(features, task.job.duration_columns):
        return
    for shard in track.shards:
        with ShardReader(pa.memory_map(str(task.attempt.folder / shard.file)), shard.limit) as reader:
            for slot in reader.slots():
                table = pa.Table.from_batches([reader.batch(slot, check=False).data])
                seconds = dropping.seconds_of(Rows(table, reader.features, np.empty(0)), task.job.duration_columns)
                track.at = track.at._replace(microseconds=_plus(track.at.microseconds, seconds))


def error_of(task: BucketRun, one: Pass, pending: PendingUnit, before: Position) -> BaseException:
    failure = pending.failure
    if not isinstance(failure, RowFailure):
        assert failure
        return failure
    row = one.named(failure.row)
    # Where no row has got through yet, all may fail, and skipping them would help nobody.
    reached_end = pending.slices[-1].values() if pending.slices else ()
    parsed = row.kind == "data" and bool(pending.unit.rows.bad) and len(pending.unit.rows) > 0
    finished = pending.step == len(one.steps) and len(pending.rows) > 0
    some_row_succeeded = before.rows_out or before.dropped or parsed or finished or any(reached_end)
    advice = _SKIP_ADVICE if failure.skippable and some_row_succeeded and task.job.may_skip else ""
    return failure.kind(f"{row}{advice}" + (f"\n{row.traceback}" if row.traceback else ""))
