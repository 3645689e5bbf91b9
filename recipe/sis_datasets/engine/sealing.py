"""What a bucket notes at its start and at its end, and how it becomes a finished folder."""

from __future__ import annotations

from ..garbage import without_collection
from ..store import blocks, manifest, records
from ..store.log import Attempt
from ..store.model import DROPPED, ENTRY_KINDS, UNITS
from .column_checks import check_all_seen
from .inherited import note_corpora
from .run import BucketRun


def begin(task: BucketRun) -> None:
    notes, header = task.state.notes, task.job.plan.header
    if notes.repaired:
        return
    task.job.code.begin(task.state)
    for name in records.NAMES.values():  # of a finished bucket that starts again
        (task.attempt.folder / name).unlink(missing_ok=True)
    notes.plan, notes.parents = header.id, header.parents
    notes.view = task.shape.source.view(task.items, task.spec, task.attempt.folder)


def seal(task: BucketRun) -> None:
    state, notes = task.state, task.state.notes
    if task.spec.buckets == 1:
        check_all_seen([state])
    notes.bucket, notes.concurrent, notes.builder = task.bucket, task.spec.concurrent, task.job.plan.header.builder
    if not notes.repaired:
        note_corpora(task)
        for split in notes.untimed:  # the hours of some corpora would pass for those of all
            state.splits[split].at = state.splits[split].at._replace(microseconds=None)
        kinds = (kind for kind in ENTRY_KINDS if any(track.entries[kind] for track in state.tracks.values()))
        notes.record_files = [records.NAMES[kind] for kind in kinds]
        notes.dropped, notes.reused, notes.history = _dropped(task), _reused(task), task.reporter.history()
    notes.sealed = True
    task.attempt.commit()


def _dropped(task: BucketRun) -> dict[str, dict[str, list]]:
    """
    By split and step, the dropped rows and their microseconds.
    Drops that no step has recorded are counted for the transform or the batched map.
    """
    sums: dict[str, dict[str, list]] = {split: {} for split in task.state.splits}
    for entry in records.with_splits(task.attempt.entries(DROPPED)):
        rows, time = sums.setdefault(entry["split"], {}).get(entry["step"], (0, None))
        time = time if entry["microseconds"] is None else (time or 0) + entry["microseconds"]
        sums[entry["split"]][entry["step"]] = [rows + entry["rows"], time]
    for split, track in task.state.splits.items():
        rest = track.at.dropped - sum(rows for rows, _ in sums[split].values())
        if rest > 0:
            sums[split]["transform" if task.spec.transforms else "map_func"] = [rest, None]
    return {split: steps for split, steps in sums.items() if steps}


def _reused(task: BucketRun) -> dict[str, list[int]]:
    sums: dict[str, list[int]] = {split: [0, 0] for split in task.state.splits}
    for entry in records.with_splits(task.attempt.entries(UNITS)):
        sums[entry["split"]] = [total + more for total, more in zip(sums[entry["split"]], entry["reused"])]
    return sums if task.spec.reuse or any(map(any, sums.values())) else {}


def publish(attempt: Attempt) -> None:
    for kind in () if attempt.state.notes.repaired else ENTRY_KINDS:
        with without_collection():
            records.write(attempt.folder, kind, records.with_splits(attempt.entries(kind)))
    blocks.keep_only(
        attempt.folder, {shard.digest for track in attempt.state.splits.values() for shard in track.shards}
    )
    manifest.publish(attempt.folder, attempt.state)
