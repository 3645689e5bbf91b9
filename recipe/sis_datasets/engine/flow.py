"""Takes units through the steps in worker processes, and gives them back in order.

A unit is handed out in slices of a fraction of a second. How it was sliced depends on timing, so the slices are
joined again before anything is written; but finished slices can be checkpointed, however slow the function.
"""

from __future__ import annotations

import threading
import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ..columns.rows import Rows, concat
from ..errors import BadValue, DataError, TypeConflict
from ..sources.units import Unit
from ..steps.base import SLICE_SECONDS, Observed, Reply, Request, WorkerStep
from ..steps.failures import RowFailure, conflict_in
from .pending import PendingUnit, Saved, Slice
from .step_pool import StepPool

if TYPE_CHECKING:
    from ..steps.cutting import CutStep

SOURCE_COLUMNS = "source"  # as an option in `Observed`
_AIMED_SECONDS = 0.2  # for one slice
_WINDOW_BYTES = 48 << 20


class Flow:
    """
    One thread reads units into a window, and one per worker hands it slices. With a `CutStep`, as many more run that.

    :param gate: once the last step has got through this many rows, no slice starts until `open_gate`
    """

    def __init__(
        self,
        units: Generator[Unit, None, None],
        pool: StepPool,
        first_index: int,
        saved: Saved,
        gate: int | None = None,
    ) -> None:
        self._pool, self._steps, self._saved, self._gate = pool, pool.steps, saved, gate
        self._next_index = first_index
        self._numbering = next((at for at, step in enumerate(self._steps) if step.numbers_rows), 0)
        self._calls = [1.0] * len(self._steps)  # per slice
        self._window: deque[PendingUnit] = deque()
        self._changed = threading.Condition()
        self._ended = self._closed = False
        self._failure: BaseException | None = None
        self._rows_done = 0
        self.observed = Observed()  # by the steps so far, and the source's columns
        self._reader = threading.Thread(target=self._read, args=(units,), daemon=True)
        self._feeders = [threading.Thread(target=self._feed, args=(rank,), daemon=True) for rank in range(pool.size)]
        self._cutting = next((at for at, step in enumerate(self._steps) if step.cuts), None)
        if self._cutting is not None:
            self._feeders += [threading.Thread(target=self._cut, daemon=True) for _ in range(pool.size)]
        for thread in (self._reader, *self._feeders):
            thread.start()

    def __enter__(self) -> Flow:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._pool.close()
        for thread in (self._reader, *self._feeders):
            thread.join(0.1 if error else None)  # the reader may be waiting for a download

    def __iter__(self) -> Iterator[PendingUnit | None]:
        """The finished or failed units in order, and None now and then while waiting."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._head_ready() or self.at_gate, 0.25)
                pending = self._window[0] if self._window and self._head_ready() else None
                if self._ended and not self._window:
                    if self._failure:
                        raise self._failure
                    return
                if pending and pending.failure:
                    # An earlier row may be failing in another worker, and the first is the one to name.
                    self._changed.wait_for(lambda: not pending.running, SLICE_SECONDS)  # noqa: B023
                elif pending:
                    self._window.popleft()
                self._changed.notify_all()
            yield pending

    @property
    def at_gate(self) -> bool:
        return self._gate is not None and self._rows_done >= self._gate

    def open_gate(self) -> None:
        with self._changed:
            self._gate = None
            self._changed.notify_all()

    def unwritten(self) -> Saved:
        """The results that no writer has got yet."""
        with self._changed:
            begun = {pending.key: pending.slices[: self._cutting] for pending in self._window if pending.ends_unit}
            return self._saved | {key: list(map(dict, steps)) for key, steps in begun.items() if any(steps)}

    def _head_ready(self) -> bool:
        if not self._window:
            return self._ended
        head = self._window[0]
        return head.failure is not None or head.step == len(self._steps)

    def _read(self, units: Generator[Unit, None, None]) -> None:
        try:
            with closing(units):
                for unit in units:
                    pending = PendingUnit(unit, [{} for _ in self._steps], unit.rows)
                    if unit.rows.bad and not self._pool.skip:
                        pending.failure = RowFailure(unit.rows.bad[0], DataError, True)
                    with self._changed:
                        saved = self._saved.pop(pending.key, [])
                        pending.slices[: len(saved)] = saved
                        self.observed |= pending.observed | Observed.of_columns(SOURCE_COLUMNS, unit.end.names)
                        self._window.append(pending)
                        self._advance()
                        self._changed.notify_all()
                        self._changed.wait_for(self._has_room)
                        if self._closed or pending.failure:
                            return
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _has_room(self) -> bool:
        units, workers = [pending for pending in self._window if pending.ends_unit], self._pool.size
        light = len(units) < 3 * workers + 3 and sum(pending.unit.size for pending in units) < _WINDOW_BYTES
        is_cutting = self._cutting is not None and any(pending.step <= self._cutting for pending in units)
        return self._closed or light or (len(units) <= workers and not is_cutting)  # one long recording feeds them all

    def _advance(self) -> None:
        """Join finished steps and begin the next. The one that numbers the rows begins in the order of the units."""
        in_turn = True
        for pending in self._window:
            while not pending.failure and pending.step < len(self._steps):
                if pending.left < 0 and (in_turn or pending.step != self._numbering):
                    self._begin(pending)
                if pending.left:
                    break
                self._join(pending)
            in_turn = in_turn and (pending.step, pending.left) >= (self._numbering, 0)

    def _begin(self, pending: PendingUnit) -> None:
        rows = pending.rows
        if pending.step == self._numbering:
            pending.first_index, pending.numbered = self._next_index, len(rows)
            self._next_index += len(rows)
        pending.inputs += [rows.features] if len(rows) else []
        if self._steps[pending.step].passes(rows):
            pending.left = 0
            return
        if pending.step == self._cutting:
            pending.left = len(rows)
            return
        pending.edges, at = self._steps[pending.step].edges(rows), 0
        for start, done in [*sorted(pending.slices[pending.step].items()), (len(rows), Slice(0, rows))]:
            pending.todo += [(at, start)] if at < start else []
            at = done.stop
        pending.left = sum(stop - start for start, stop in pending.todo)

    def _join(self, pending: PendingUnit) -> None:
        step, slices, before = self._steps[pending.step], pending.slices[pending.step], pending.rows
        try:
            if not len(before) or not step.passes(before):
                rows = step.joined([slices[start].rows for start in sorted(slices)]) if slices else Rows.empty()
                pending.rows = concat([rows, Rows.empty(bad=before.bad)]) if before.bad else rows
            if pending.step == len(self._steps) - 1 and (recalled := pending.recalled):
                rows = step.joined([pending.rows, *recalled])
                pending.rows = replace(rows.take(np.argsort(rows.places, kind="stable")), bad=rows.bad)
        except (TypeConflict, BadValue) as error:
            pending.failure = conflict_in(step.name, before, error)
        pending.step, pending.left = pending.step + 1, -1

    def _uncut(self) -> PendingUnit | None:
        """In order, or all threads might wait for room behind a unit that none of them is left to cut."""
        assert self._cutting is not None
        for pending in self._window:
            if pending.failure or (pending.step, pending.left) < (self._cutting, 0):
                break
            if pending.step == self._cutting and pending.left and not pending.is_being_cut:
                return pending
        return None

    def _cut(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._uncut())
                if self._closed or not (pending := self._uncut()):
                    return
                pending.is_being_cut = True
            try:
                self._cut_in_pieces(pending)
            except BaseException as error:  # or the writer would wait forever
                pending.failure = error
            with self._changed:
                self._changed.notify_all()

    def _cut_in_pieces(self, pending: PendingUnit) -> None:
        """Each piece but the last enters the window before its unit."""
        at = pending.step
        request = Request(pending.rows, (), pending.first_index, self._pool.skip)

        def has_room() -> bool:
            return self._closed or sum(other.unit is pending.unit for other in self._window) < self._pool.size + 3

        def send_ahead(rows: Rows) -> bool:
            ahead = PendingUnit(pending.unit, [{} for _ in self._steps], rows, at + 1, ends_unit=False)
            ahead.inputs = list(pending.inputs)
            with self._changed:
                self._changed.wait_for(has_room)
                self._window.insert(self._window.index(pending), ahead)
                self._advance()
                self._changed.notify_all()
                return not self._closed

        last = cast("CutStep", self._steps[at]).cut(request, send_ahead)
        with self._changed:
            pending.slices[at] = {0: Slice(last.consumed, cast(Rows, last.rows), last.dropped, opened=last.opened)}
            pending.left = 0
            self._advance()

    def _take(self) -> tuple[PendingUnit, int, int] | None:
        for pending in () if self.at_gate else self._window:
            if pending.failure:
                break
            if pending.todo:
                start, stop = pending.todo.pop(0)
                end = min(_slice_end(self._steps[pending.step], pending, start, int(self._calls[pending.step])), stop)
                pending.todo[:0] = [(end, stop)] if end < stop else []
                pending.running += 1
                return pending, start, end
        return None

    def _feed(self, rank: int) -> None:
        # The lock is kept from one slice's end to the next one's start, so a worker goes on with what it broke off.
        with self._changed:
            while not self._closed:
                taken = self._take()
                if not taken:
                    self._changed.wait()
                    continue
                pending = taken[0]
                try:
                    self._work(rank, *taken)
                    self._advance()
                except BaseException as error:  # or the writer would wait forever
                    pending.failure = error
                pending.running -= 1
                self._changed.notify_all()

    def _work(self, rank: int, pending: PendingUnit, start: int, stop: int) -> None:
        """Called with the lock, which it gives up while the worker works."""
        inner = pending.edges[bisect_right(pending.edges, start) : bisect_left(pending.edges, stop)]
        edges = range(stop - start + 1) if isinstance(inner, range) else [0, *(e - start for e in inner), stop - start]
        step, rows, started = pending.step, pending.rows, time.monotonic()
        self._changed.release()
        try:
            request = Request(rows.slice(start, stop), edges, pending.first_index + start, self._pool.skip)
            if pending.unit.stamps and self._steps[step].keys_rows:
                request = request._replace(stamps=pending.unit.stamps._replace(paths=frozenset()))
            reply = self._pool.ask(rank, step, request)
        finally:
            self._changed.acquire()
        rate = max(bisect_left(edges, reply.consumed), 1) / max(time.monotonic() - started, 1e-6)
        self._calls[step] = max(min(rate * _AIMED_SECONDS, 4 * self._calls[step], 1 << 20), 1)
        self._record(pending, start, stop, reply)

    def _record(self, pending: PendingUnit, start: int, stop: int, reply: Reply) -> None:
        reached = start + reply.consumed
        if reply.rows is not None and reply.consumed:
            pending.slices[pending.step][start] = Slice(
                reached, reply.rows, reply.dropped, reply.observed, reply.opened, reply.inputs, reply.recalled
            )
            pending.left -= reply.consumed
            self.observed |= reply.observed
            self._rows_done += reply.consumed if pending.step == len(self._steps) - 1 else 0
        earlier = pending.failure
        if reply.failure and not (isinstance(earlier, RowFailure) and earlier.row.place < reply.failure.row.place):
            pending.failure = reply.failure
        elif reached < stop:
            pending.todo.insert(0, (reached, stop))


def _slice_end(step: WorkerStep, pending: PendingUnit, start: int, calls: int) -> int:
    end = pending.edges[min(bisect_right(pending.edges, start) - 1 + calls, len(pending.edges) - 1)]
    return next(cut for cut in pending.rows.file_cuts() if cut >= end) if step.whole_items else end
