"""The one loop: read from the cursor, run the steps in the workers, append in order, and commit now and then."""

from __future__ import annotations

from contextlib import closing, suppress

from ..columns.features import Features, same
from ..columns.rows import LOST, BadRow
from ..columns.widen import widen_all
from ..errors import SisDatasetsError, SourceError, TypeConflict
from ..steps import embed
from ..steps.failures import RowFailure
from ..store import totals
from ..store.model import Track
from ..store.writer import TrackWriter
from ..transport.source import Withdrawn
from . import budget, outcome, probing
from .checkpoints import Checkpoints
from .column_checks import ColumnChecks
from .flow import Flow
from .pending import PendingUnit
from .readers import readers
from .reuse import reusing_feed
from .run import BucketRun, Pass, Rewind


def run_pass(task: BucketRun, one: Pass) -> Rewind | None:
    """Fill the pass's track, from wherever it has got to."""
    track = task.state.tracks[one.track]
    try:
        with closing(writer_for(task, one)) as writer:
            writer.resume()
            outcome.count_earlier_hours(task, track)
            checkpoints, names = Checkpoints(task, one, writer), ColumnChecks(task, one)
            if one.source:
                one.source.chunker.early = task.reads_early
            units = (reusing_feed(task, one) or one).units(track.at.cursor)
            with (
                readers(task, one),
                task.pool(one.steps) as pool,
                Flow(units, pool, track.at.rows_mapped, checkpoints.saved, names.gate) as flow,
            ):
                rewind = _loop(task, one, flow, writer, checkpoints, names)
            if rewind:
                return rewind
            writer.finish(probing.final_features(task, one, track))
            _report(task, one, writer, 1)
            checkpoints.finish()
    except Withdrawn as error:
        task.reads_early = False
        return Rewind(str(error), from_start=False)
    finally:
        if one.source:
            one.source.chunker.spool.close()
    return None


def _loop(
    task: BucketRun, one: Pass, flow: Flow, writer: TrackWriter, checkpoints: Checkpoints, names: ColumnChecks
) -> Rewind | None:
    track, whole, pending = writer.track, True, None
    earlier = None  # the result of the piece before, within a unit
    try:
        for pending in flow:
            rewind = pending and _rewind_needed(one, pending, track)
            if rewind:
                return rewind
            if pending and pending.failure:
                raise outcome.error_of(task, one, pending, earlier.after if earlier else track.at)
            names.check(flow, pending)
            if pending:
                if whole and not pending.ends_unit:  # nothing can be committed until that unit ends
                    checkpoints.commit(None)
                result = outcome.result_of(task, one, pending, track.at, track.features, earlier)
                _note_place(task, one, result)
                whole, bad_before = False, track.at.bad
                recorder = task.recorders[one.split]
                for version in (version for done in pending.done for version in done.opened):
                    recorder.note_other(version)
                writer.append(
                    embed.loaded(result.rows, task.client, recorder), result.after, ends_unit=pending.ends_unit
                )
                outcome.record(task, one, track, result)
                whole, earlier = pending.ends_unit, None if pending.ends_unit else result
                if whole:
                    _report(task, one, writer, pending.unit.fraction)
                if whole and result.after.bad > bad_before:
                    budget.check(task, final=False)
            if whole:
                checkpoints.commit_if_due(flow)
    except Withdrawn:
        raise
    except (SisDatasetsError, KeyboardInterrupt) as error:
        if one.source and not isinstance(error, KeyboardInterrupt):
            one.source.confirm()
        if whole:
            # After a conflict of types, the results in hand are what the user has to change.
            failure = pending.failure if pending else None
            blameless = isinstance(failure, RowFailure) and failure.skippable
            keep = blameless or isinstance(error, SourceError | KeyboardInterrupt)
            checkpoints.commit(flow.unwritten() if keep else {})
        raise
    return None


def writer_for(task: BucketRun, one: Pass) -> TrackWriter:
    label = {"bucket": task.bucket, "concurrent": task.spec.concurrent, "split": one.split}
    track = task.state.tracks[one.track]
    ids = task.inherited_ids(one)
    return TrackWriter(task.attempt, track, label, one.url_of, task.spec.shard_bytes, one.shard_rows, ids.metadata)


def _rewind_needed(one: Pass, pending: PendingUnit, track: Track) -> Rewind | None:
    if one.promised is not None and pending.inputs and not _fits(pending.inputs, one):
        return Rewind("later rows have wider types than the map_opts function was shown", staged=True)
    late = one.steps[-1].replaced_late(pending.rows, track.features) if one.steps and not pending.failure else ()
    return Rewind(f"the function replaces {late} only in later rows", replaced=late) if late else None


def _fits(inputs: list[Features], one: Pass) -> bool:
    assert one.promised is not None
    with suppress(TypeConflict):
        return len(inputs) <= one.shown_at or same(widen_all(one.promised, inputs[one.shown_at]), one.promised)
    return False


def _note_place(task: BucketRun, one: Pass, result: outcome.Result) -> None:
    rows = result.rows
    if len(rows) and (rows.spans is None or rows.spans[0] != LOST):
        first = one.named(BadRow(int(rows.places[0]), ""))
        task.reporter.where = f", at {first.file}, {first.position}"


def _report(task: BucketRun, one: Pass, writer: TrackWriter, fraction: float) -> None:
    writer.measure()
    track, (start, stop) = writer.track, one.share
    staging = not any(track is out for out in task.state.splits.values())
    sums = totals.summed([totals.of_track(track)]) if staging else totals.of_bucket(task.state)
    task.reporter.advance(start + (stop - start) * fraction, sums)
    if one.source:
        earlier = list(task.items.values())[: list(task.items).index(one.split)]
        task.reporter.files_done = sum(map(len, earlier)) + one.source.index(track.at.cursor)
