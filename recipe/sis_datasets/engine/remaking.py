"""Makes again the shards that `repair` has set aside."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from ..columns.rows import Rows
from ..steps import embed
from ..store.model import Position
from ..store.writer import TrackWriter
from . import outcome
from .flow import Flow
from .loop import writer_for
from .run import BucketRun, Pass, Rewind

log = logging.getLogger("sis_datasets")


def mend(task: BucketRun, one: Pass) -> Rewind | None:
    for index, shard in enumerate(task.state.tracks[one.track].shards):
        if shard.state == "void":
            task.reporter.phase = f"repairing {shard.file}"
            was_cut_otherwise = any(task.state.notes.reused.get(one.split, ()))
            if was_cut_otherwise or not _made_again(task, one, writer_for(task, one), index):
                return Rewind(f"{shard.file} cannot be made again from the same rows")
            task.commit()
    return None


def _made_again(task: BucketRun, one: Pass, writer: TrackWriter, index: int) -> bool:
    old = writer.track.shards[index]
    at, skip, left = old.start, old.skip, old.batches
    shard, earlier = writer.new_shard(), None
    if one.source:
        one.source.chunker.early = False
    try:
        with (
            task.pool(one.steps) as pool,
            Flow(one.units(at.cursor, old.end.cursor), pool, at.rows_mapped, {}) as flow,
        ):
            for pending in filter(None, flow if left else ()):
                if pending.failure:
                    raise outcome.error_of(task, one, pending, at)
                result = outcome.result_of(task, one, pending, at, writer.track.features, earlier)
                for first_row, batch in _batches(task, writer, result.rows, earlier.after if earlier else at):
                    if not skip and left:
                        if not shard.rows and first_row != old.first_row:  # another release has cut these rows
                            return False
                        shard.append(len(batch), writer.encode(batch, first_row))
                        left -= 1
                    skip = max(skip - 1, 0)
                at, earlier = (result.after, None) if pending.ends_unit or not left else (at, result)
                if not left:
                    break
        writer.close_as(index, shard)
    finally:
        shard.abandon()
    new = writer.track.shards[index]
    if new.digest == old.digest:
        return True
    # A function that is not deterministic gives other bytes for the same rows. So would other code that was kept.
    same_rows = new.rows == old.rows and at.rows_out == old.end.rows_out and at.rows_in <= old.end.rows_in
    same_code = not task.job.code.what_changed(task.state)
    accepted = bool(same_rows and same_code and one.steps and one.source)
    if accepted:
        log.warning("%s was made again from the same rows, but its bytes differ", old.file)
    return accepted


def _batches(task: BucketRun, writer: TrackWriter, rows: Rows, before: Position) -> Iterator[tuple[int, Rows]]:
    first_row = before.rows_out
    for part in embed.loaded(rows, task.client):
        for batch in writer.batches(part, first_row):
            yield first_row, batch
            first_row += len(batch)
