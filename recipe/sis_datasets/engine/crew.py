"""The workers of one pass, and what follows when one dies in a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..audio.value import noting_files
from ..columns.rows import Rows
from ..errors import FunctionError
from ..steps.base import Reply, Request, Step
from ..steps.failures import RowFailure, bad_row
from .workers import Pool, WorkerDied


class Workers(NamedTuple):
    processes: int
    threads: int  # of each


class Crew:
    """Making one forks, so no other thread may run then."""

    def __init__(
        self, steps: Sequence[Step], workers: Workers, skip: bool, duration_columns: Sequence[str], salt: object
    ) -> None:
        self.steps, self.skip, self.size = steps, skip, workers.processes if steps else 0
        self._duration_columns = tuple(duration_columns)
        self._pool = Pool(self._serve, workers.threads, salt) if steps else None

    def _serve(self, message: tuple[int, Request], rank: int) -> Reply:
        step, request = message
        with noting_files() as opened:
            reply = self.steps[step].run(request._replace(duration_columns=self._duration_columns), rank)
        return reply._replace(opened=tuple(opened))

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def ask(self, rank: int, step: int, request: Request) -> Reply:
        """After a death it tries once more, and then halves: between calls, and at last inside the guilty one."""
        assert self._pool
        for _ in range(2):
            try:
                return self._pool.call(rank, (step, request))
            except WorkerDied as error:
                death = error
        rows, edges = request.rows, request.edges
        if len(edges) > 2:
            edges = edges[: (len(edges) + 1) // 2]
            return self.ask(rank, step, request._replace(rows=rows.slice(0, edges[-1]), edges=edges))
        which = f" in the call with the {len(rows)} rows from here on" if len(rows) > 1 else ""
        row = bad_row(rows, 0, f"{self.steps[step].name}: {death}{which}", "crash")
        failure = RowFailure(row, FunctionError, skippable=len(rows) == 1 and not death.killed)
        if len(rows) > 1 and not death.killed:
            return self._without_guilty(rank, step, request, failure)
        return Reply(Rows.empty(bad=[row]), 1) if self.skip and failure.skippable else Reply(None, 0, failure)

    def _without_guilty(self, rank: int, step: int, request: Request, failure: RowFailure) -> Reply:
        """The halves of a call stand for it only if a row is to blame. Else an accident would change the result."""
        count, halves = len(request.rows), []
        for start, stop in ((0, count // 2), (count // 2, count)):
            half = Request(request.rows.slice(start, stop), [0, stop - start], request.first_index + start, self.skip)
            reply = self.ask(rank, step, half)
            if reply.failure or reply.rows is None:
                return Reply(None, 0, reply.failure)
            halves.append((reply.rows, reply))
        if not any(rows.bad for rows, _ in halves):
            return Reply(None, 0, failure)
        (first, a), (second, b) = halves
        rows = self.steps[step].joined([first, second])
        return Reply(rows, count, None, a.dropped + b.dropped, a.seen | b.seen, a.opened + b.opened)
