"""Takes units through the stages in worker processes, and gives them back in order.

A unit is handed out in slices of a fraction of a second. How it was sliced depends on timing, so the slices are
joined again before anything is written; but finished slices can be checkpointed, however slow the function.
"""

from __future__ import annotations

import threading
import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..columns.features import Features
from ..columns.rows import Rows, concat
from ..errors import BadValue, DataError, FunctionError, TypeConflict
from ..sources.units import Unit
from ..steps.base import SLICE_SECONDS, Reply, Request, RowFailure, Stage, bad_row
from .workers import Pool, WorkerDied

_AIMED_SECONDS = 0.2  # for one slice
_WINDOW_BYTES = 48 << 20

Slices = dict[int, tuple[int, Rows]]  # results by their first input row, with the row after their last
Saved = dict[Any, list[Slices]]  # by unit, then by stage


class Workers(NamedTuple):
    processes: int
    threads: int


class Work(NamedTuple):
    start: int
    stop: int
    crashes: int = 0


@dataclass
class Job:
    """A unit on its way."""

    unit: Unit
    slices: list[Slices]
    rows: Rows  # the input of the current stage, and at last the result
    stage: int = 0
    edges: Sequence[int] = ()
    todo: list[Work] = field(default_factory=list)
    left: int = -1  # input rows without a result; -1 until the stage has begun
    first_index: int = 0
    mapped: int = 0  # rows that went into the last stage
    last_input: Features = field(default_factory=dict)
    running: int = 0  # slices in workers
    failure: BaseException | None = None

    @property
    def key(self) -> Any:
        return tuple(self.unit.end[:3]), len(self.unit.rows)


class Flow:
    def __init__(
        self,
        units: Iterator[Unit],
        stages: Sequence[Stage],
        workers: Workers,
        first_index: int,
        saved: Saved,
        skip: bool,
    ) -> None:
        self._stages, self._saved, self._skip = stages, saved, skip
        self._next_index = first_index
        self._workers = workers.processes if stages else 0
        self._calls = [1.0] * len(stages)  # per slice
        self._window: deque[Job] = deque()
        self._changed = threading.Condition()
        self._ended = self._closed = False
        self._failure: BaseException | None = None
        self._pool = Pool(lambda r, rank: stages[r.stage].run(r, rank), workers.threads) if stages else None
        threading.Thread(target=self._read, args=(units,), daemon=True).start()
        for rank in range(self._workers):
            threading.Thread(target=self._feed, args=(rank,), daemon=True).start()

    def __enter__(self) -> Flow:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._pool:
            self._pool.close()

    def __iter__(self) -> Iterator[Job | None]:
        """The finished jobs in order, and None now and then while waiting."""
        while True:
            with self._changed:
                ready = self._changed.wait_for(self._head_ready, 0.25)
                if ready and not self._window:
                    if self._failure:
                        raise self._failure
                    return
                if ready and (head := self._window[0]).failure:
                    # An earlier row may be failing in another worker, and the first is the one to name.
                    self._changed.wait_for(lambda: not head.running, SLICE_SECONDS)  # noqa: B023
                    raise head.failure
                job = self._window.popleft() if ready else None
                self._changed.notify_all()
            yield job

    def _head_ready(self) -> bool:
        if not self._window:
            return self._ended
        head = self._window[0]
        return head.failure is not None or head.stage == len(self._stages)

    def unwritten(self) -> Saved:
        """The results that no writer has got yet."""
        with self._changed:
            return {
                **self._saved,
                **{job.key: [dict(s) for s in job.slices] for job in self._window if any(job.slices)},
            }

    def _read(self, units: Iterator[Unit]) -> None:
        try:
            for unit in units:
                job = Job(unit, [{} for _ in self._stages], unit.rows)
                if unit.rows.bad and not self._skip:
                    job.failure = RowFailure(unit.rows.bad[0], DataError, True)
                with self._changed:
                    job.slices = self._saved.pop(job.key, job.slices)
                    self._window.append(job)
                    self._advance()
                    self._changed.notify_all()
                    self._changed.wait_for(self._has_room)
                    if self._closed or job.failure:
                        return
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _has_room(self) -> bool:
        count = len(self._window)
        light = count < 3 * self._workers + 3 and sum(job.unit.size for job in self._window) < _WINDOW_BYTES
        return self._closed or count <= self._workers or light

    def _advance(self) -> None:
        """Join finished stages and begin the next. The last begins in unit order, since it numbers the rows."""
        numbered = True
        for job in self._window:
            while not job.failure and job.stage < len(self._stages):
                last = job.stage == len(self._stages) - 1
                if job.left < 0 and (numbered or not last):
                    self._begin(job, last)
                if job.left:
                    break
                self._join(job)
            numbered = numbered and (
                job.stage == len(self._stages) or (job.stage == len(self._stages) - 1 and job.left >= 0)
            )

    def _begin(self, job: Job, last: bool) -> None:
        if last:
            job.first_index, job.mapped, job.last_input = self._next_index, len(job.rows), job.rows.features
            self._next_index += len(job.rows)
        try:
            self._stages[job.stage].admit(job.rows)
        except Exception as error:
            job.failure = error
            return
        job.edges, at = self._stages[job.stage].edges(job.rows), 0
        for start, (stop, _) in [*sorted(job.slices[job.stage].items()), (len(job.rows), (0, job.rows))]:
            job.todo += [Work(at, start)] if at < start else []
            at = stop
        job.left = sum(work.stop - work.start for work in job.todo)

    def _join(self, job: Job) -> None:
        parts = [rows for _, (_, rows) in sorted(job.slices[job.stage].items())]
        try:
            job.rows = concat([*parts, Rows.empty(bad=job.rows.bad)] if job.rows.bad or not parts else parts)
        except (TypeConflict, BadValue) as error:
            job.failure = self._stages[job.stage].conflict(job.rows, error)
        job.stage, job.left = job.stage + 1, -1

    def _take(self) -> tuple[Job, Work] | None:
        for job in self._window:
            if job.failure:
                break
            if job.todo:
                work = job.todo.pop(0)
                after = bisect_right(job.edges, work.start) - 1 + int(self._calls[job.stage])
                if not work.crashes and after < len(job.edges) and job.edges[after] < work.stop:
                    job.todo.insert(0, Work(job.edges[after], work.stop))
                    work = Work(work.start, job.edges[after])
                job.running += 1
                return job, work
        return None

    def _feed(self, rank: int) -> None:
        assert self._pool
        while True:
            with self._changed:
                while not self._closed and not (taken := self._take()):
                    self._changed.wait()
                if self._closed or not taken:
                    return
            job, work = taken
            inner = job.edges[bisect_right(job.edges, work.start) : bisect_left(job.edges, work.stop)]
            edges = (
                range(work.stop - work.start + 1)
                if isinstance(inner, range)
                else [0, *(e - work.start for e in inner), work.stop - work.start]
            )
            started = time.monotonic()
            outcome: Reply | BaseException
            try:
                outcome = self._pool.call(
                    rank, Request(job.stage, job.rows.slice(work.start, work.stop), edges, job.first_index + work.start)
                )
            except BaseException as error:
                outcome = error
            with self._changed:
                job.running -= 1
                if isinstance(outcome, Reply):
                    calls = max(bisect_left(edges, outcome.consumed), 1)
                    rate = calls / max(time.monotonic() - started, 1e-6)
                    self._calls[job.stage] = max(min(rate * _AIMED_SECONDS, 4 * self._calls[job.stage], 1 << 20), 1)
                    self._record(job, work, outcome)
                elif isinstance(outcome, WorkerDied):
                    self._crashed(job, work, inner, outcome)
                else:
                    job.failure = outcome
                try:
                    self._advance()
                except BaseException as error:  # or the writer would wait forever
                    job.failure = error
                self._changed.notify_all()

    def _record(self, job: Job, work: Work, reply: Reply) -> None:
        stop = work.start + reply.consumed
        if reply.rows is not None and reply.consumed:
            job.slices[job.stage][work.start] = stop, reply.rows
            job.left -= reply.consumed
        if reply.failure:
            self._fail(job, reply.failure)
        elif stop < work.stop:
            job.todo.insert(0, Work(stop, work.stop))

    def _fail(self, job: Job, failure: RowFailure) -> None:
        if not isinstance(job.failure, RowFailure) or failure.row.place < job.failure.row.place:
            job.failure = failure

    def _crashed(self, job: Job, work: Work, inner: Sequence[int], death: WorkerDied) -> None:
        """Try once more, then halve: between calls while there are several, and then inside the guilty one."""
        if not work.crashes:
            job.todo.insert(0, work._replace(crashes=1))
        elif work.stop - work.start > 1:
            middle = inner[len(inner) // 2] if inner else (work.start + work.stop) // 2
            job.todo[:0] = [Work(work.start, middle), Work(middle, work.stop)]
        else:
            row = bad_row(job.rows, work.start, f"{self._stages[job.stage].name}: {death}", "crash")
            if self._skip and not death.killed:
                self._record(job, work, Reply(Rows.empty(bad=[row]), 1))
            else:
                self._fail(job, RowFailure(row, FunctionError, not death.killed))
