"""One bucket from claim to finished folder, however often it is interrupted or started twice."""

from __future__ import annotations

import errno
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from .. import files
from ..errors import DataError, OutputError, SisDatasetsError, SourceError, SpecError
from ..plan.filelist import FileList
from ..plan.planfile import Plan
from ..sources.base import local_stamp
from ..spec import Spec
from ..steps.base import Restage
from ..store import layout, manifest, progress, records
from ..store.log import Attempt, TakenOver
from ..store.model import BAD, OUT, TRACK_KINDS, Cursor, State, Track
from ..store.notes import Code
from ..store.reader import ShardReader
from ..transport.source import SourceFile, is_remote
from .flow import Workers
from .passes import Context
from .planning import client_for
from .reporter import Reporter
from .route import Route

log = logging.getLogger("sis_datasets")
_OPTION_NAMES = {
    "source": "load_dataset_opts names the columns {}, which no source file has",
    "remove_columns": "remove_columns names {}, which no row has",
    "map_features": "map_opts['features'] declares {}, which no row has",
}


def run_bucket(spec: Spec, plan: Plan, bucket: int, workers: Workers, *, patient: bool = False) -> State:
    """A bucket is taken from whoever has it, since they may hang. A `patient` caller waits for a live writer."""
    folder = plan.folder(bucket)
    try:
        if patient and progress.state_of(folder, progress.read(folder)) == "running":
            _wait_for_successor(folder)
        while not layout.is_finished(folder):
            attempt = Attempt(folder)
            try:
                with disk_errors(folder):
                    attempt.claim()
                if not layout.is_finished(folder):
                    _work(spec, plan, bucket, workers, attempt)
            except Exception as error:
                # Once replaced, any error may come of the files that our successor has removed.
                if not isinstance(error, TakenOver) and not (attempt.claimed and attempt.replaced):
                    raise
                _wait_for_successor(folder)
        files.discard(folder / layout.STORE)
        return _checked_result(spec, plan, bucket)
    except SisDatasetsError as error:
        raise error.within(f"bucket {bucket}")  # noqa: B904


def _work(spec: Spec, plan: Plan, bucket: int, workers: Workers, attempt: Attempt) -> None:
    with (
        client_for(spec) as client,
        Reporter(attempt, f"bucket {bucket}", client.meter) as reporter,
        disk_errors(attempt.folder, lambda: reporter.where),
    ):
        state, sources = attempt.state, plan.files(bucket)
        attempt.sweep()
        _refuse_skipped_rows(spec, sum(len(track.entries[BAD]) for track in state.tracks.values()))
        _note_code(spec, state)
        context = Context(spec, plan.header.builder, attempt, client, workers, reporter)
        if not state.notes.sealed:
            if not state.notes.repaired:
                _go_back_to_changed_files(attempt, sources)
            context.check_budget(final=False)
            while True:
                try:
                    Route(context, plan, bucket, sources).run()
                    break
                except Restage as reason:
                    log.warning("bucket %d starts again from its first file: %s", bucket, reason)
                    _reset(state, staged=reason.staged)
                    attempt.commit()
            context.check_budget(final=True)
            if spec.buckets == 1:
                check_columns([state])
            state.notes.apply(
                {"sealed": True, "bucket": bucket, "concurrent": spec.concurrent, "builder": context.builder}
            )
            if not state.notes.repaired:
                state.notes.history = reporter.history()
            attempt.commit()
        if not state.notes.repaired:
            records.write(attempt.folder, BAD, records.with_splits(attempt.entries(BAD)))
        manifest.publish(attempt.folder, state)


@contextmanager
def disk_errors(folder: Path, where: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, SisDatasetsError):
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". The disk or the quota is full. Finished shards are kept: make room and run again" if full else ""
        raise OutputError(f"{error.filename or folder}: {error.strerror or error}{where()}{advice}") from error


def _wait_for_successor(folder: Path) -> None:
    """Returns when it has finished, or has died so that the bucket is ours again."""
    said = False
    while (state := progress.state_of(folder, beat := progress.read(folder))) == "running":
        if not said and beat["pid"] != os.getpid():
            log.warning("%s: process %s on %s has taken over. Waiting for it", folder, beat["pid"], beat["host"])
            said = True
        time.sleep(0.2)
    if state == "failed":
        raise OutputError(f"process {beat['pid']} on {beat['host']} took over, and failed: {beat['error']}")


def _refuse_skipped_rows(spec: Spec, count: int) -> None:
    if count and not spec.skip_bad_rows:
        raise DataError(f"{count:,} rows were skipped here under on_error='skip'. Keep that option, or restart")


def _note_code(spec: Spec, state: State) -> None:
    versions = state.notes.code
    if versions and versions[-1].functions == spec.code:
        return
    if versions:
        _warn_of_new_code(spec, state)
        state.notes.partial = None
    rows = {split: track.rows for split, track in state.splits.items()}
    state.notes.code = [*versions, Code(spec.code, rows)]


def _warn_of_new_code(spec: Spec, state: State) -> None:
    old = state.notes.code[-1].functions
    if changed := [name for name, digest in spec.code.items() if old.get(name) != digest]:
        rows = sum(track.rows for track in state.splits.values())
        log.warning(
            "the code of %s has changed. The %d rows that are committed stay; a restart discards them",
            ", ".join(changed),
            rows,
        )


def _changed_files(state: State, split: str, sources: Iterable[SourceFile]) -> Iterator[tuple[SourceFile, bool]]:
    """Local files that are no longer as they were read, and whether their size differs."""
    stamps = state.notes.stamps.get(split, {})
    for file in sources:
        if not is_remote(file.url) and file.size is not None:
            then, now = stamps.get(str(file.number), [file.size, file.stamp]), local_stamp(file.url)
            if now and now != then:
                yield file, now[0] != then[0]


def _go_back_to_changed_files(attempt: Attempt, sources: dict[str, FileList]) -> None:
    """A damaged file that was replaced is read again from its start, and all before its shard stays."""
    state = attempt.state
    for split, listed in sources.items():
        name = next((kind + split for kind in TRACK_KINDS if kind + split in state.tracks), None)
        cursor = state.tracks[name].at.cursor if name else Cursor()
        begun = takewhile(lambda file: file.number < cursor.file + bool(cursor.row), listed)  # noqa: B023
        if state.notes.partial and any(_changed_files(state, split, listed)):
            state.notes.partial = None
        if not name or not (changed := next(_changed_files(state, split, begun), None)):
            continue
        log.warning("%s has changed since it was read, so the shards from there on are made again", changed[0].url)
        if not name.startswith(OUT):
            return _reset(state, staged=False)
        track = state.tracks[name]
        before = [i for i, s in enumerate(track.shards) if not s.skip and s.start.cursor[:2] <= (changed[0].number, 0)]
        state.tracks[name] = _up_to(attempt.folder, track, before[-1] if before else 0)
        state.notes.generation = files.unique()


def _up_to(folder: Path, track: Track, count: int) -> Track:
    if not count:
        return Track()
    with ShardReader(folder / track.shards[count - 1].file) as reader:
        at = track.shards[count].start
        return Track(
            track.shards[:count],
            {k: e.first(at.bad) for k, e in track.entries.items()},
            at,
            reader.features,
            track.origins,
        )


def _reset(state: State, staged: bool) -> None:
    state.tracks.clear()
    notes = state.notes
    notes.generation, notes.staged, notes.unseen, notes.stamps = files.unique(), staged or notes.staged, {}, {}
    notes.partial, notes.transformed, notes.repaired, notes.code = None, None, False, notes.code[-1:]


def check_columns(states: Sequence[State]) -> None:
    """An option that names a column is wrong if no bucket has met that column."""
    filled = [state for state in states if any(track.at.rows_in for track in state.tracks.values())]
    for option, message in _OPTION_NAMES.items():
        lists = [state.notes.unseen.get(option, []) for state in filled]
        has_rows = option == "source" or any(track.rows for state in filled for track in state.splits.values())
        if lists and has_rows and (names := [name for name in lists[0] if all(name in other for other in lists)]):
            raise SpecError(message.format(names))


def _checked_result(spec: Spec, plan: Plan, bucket: int) -> State:
    folder = plan.folder(bucket)
    if not (state := manifest.read_manifest(folder)):
        raise OutputError(
            f"{folder} holds a dataset without {layout.MANIFEST}. If it is ours, run `sis-datasets repair`"
        )
    _refuse_skipped_rows(spec, sum(track.at.bad for track in state.splits.values()))
    if state.notes.code:
        _warn_of_new_code(spec, state)
    manifest.check_sizes(folder, state)
    return state


def check_sources(plan: Plan, bucket: int, state: State) -> None:
    """For a bucket that was finished earlier."""
    for split, listed in plan.files(bucket).items():
        for file, resized in _changed_files(state, split, listed):
            if resized:
                raise SourceError(
                    f"bucket {bucket}: {file.url} has changed since it was prepared. Restart to read it again"
                )
            return log.warning("%s has a new modification time. If its content has changed too, restart", file.url)
