"""The workers of one pass, and what follows when one dies in a call."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..audio.value import noting_files
from ..bisection import Spoiled, bisect
from ..errors import FunctionError
from ..steps.base import Reply, Request, WorkerStep, skipped
from ..steps.failures import RowFailure, bad_row
from ..steps.inputs import InputNotes
from .workers import ProcessPool, WorkerDied

log = logging.getLogger("sis_datasets")


class Workers(NamedTuple):
    processes: int
    threads: int  # of each
    gpus: int = 0


class StepPool:
    """Making one forks, so no other thread may run then."""

    def __init__(
        self, steps: Sequence[WorkerStep], workers: Workers, skip: bool, duration_columns: Sequence[str], salt: object
    ) -> None:
        self.steps, self.skip, self.size = steps, skip, workers.processes if steps else 0
        self._duration_columns = tuple(duration_columns)
        self._halvings: Counter[int] = Counter()  # by step
        self._pool = ProcessPool(self._serve, workers.threads, salt) if steps else None

    def _serve(self, message: tuple[int, Request], rank: int) -> Reply:
        step, request = message
        with noting_files() as opened:
            reply = self.steps[step].run(request._replace(duration_columns=self._duration_columns), rank)
        return reply._replace(opened=tuple(opened))

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def ask(self, rank: int, step: int, request: Request) -> Reply:
        """A step's reply. If workers die on the rows, it asks for ever fewer calls, and then for parts of one."""
        while isinstance(answer := self._call(rank, step, request), WorkerDied) and len(request.edges) > 2:
            edges = request.edges[: (len(request.edges) + 1) // 2]
            request = request._replace(rows=request.rows.slice(0, edges[-1]), edges=edges)
        if isinstance(answer, Reply):
            return answer
        try:
            return self._without_guilty_rows(rank, step, request, answer)
        except RowFailure as failure:
            return Reply(None, 0, failure)

    def _call(self, rank: int, step: int, request: Request) -> Reply | WorkerDied:
        """Tries twice, since a death may be an accident. Where calls may be smaller, a lack of memory halves them."""
        assert self._pool
        deaths = 0
        while True:
            halvings = self._halvings[step]
            try:
                return self._pool.call(rank, (step, request._replace(halvings=halvings)))
            except WorkerDied as death:
                if death.killed and self.steps[step].sizes_its_calls and len(request.rows) >> halvings > 1:
                    log.warning("%s: %s. Its calls are halved", self.steps[step].name, death)
                    self._halvings[step] = halvings + 1
                elif (deaths := deaths + 1) == 2:
                    return death

    def _without_guilty_rows(self, rank: int, step: int, call: Request, death: WorkerDied) -> Reply:
        """Uses the results of a split call only if a bad row was found, since a smaller call can give other results."""

        def attempt(part: range) -> Reply:
            rows = call.rows.slice(part.start, part.stop)
            request = call._replace(rows=rows, edges=[0, len(rows)], first_index=call.first_index + part.start)
            answer = death if len(rows) == len(call.rows) else self._call(rank, step, request)
            if isinstance(answer, Reply):
                if answer.failure:
                    raise answer.failure
                return answer
            which = f" in the call with the {len(rows)} rows from here on" if len(rows) > 1 else ""
            row = bad_row(rows, 0, f"{self.steps[step].name}: {answer}{which}", "crash")
            failure = RowFailure(row, FunctionError, skippable=len(rows) == 1 and not answer.killed)
            is_settled = answer.killed and (len(rows) == 1 or not self.steps[step].sizes_its_calls)
            raise failure if is_settled else Spoiled(failure)

        def join(part: range, failure: RowFailure, halves: list[Reply]) -> Reply:
            results = [half.rows for half in halves if half.rows is not None]
            if not any(rows.bad for rows in results) and not self.steps[step].sizes_its_calls:
                raise failure
            first, second = halves
            dropped, opened = first.dropped + second.dropped, first.opened + second.opened
            observed, inputs = first.observed | second.observed, InputNotes.joined([first.inputs, second.inputs])
            return Reply(self.steps[step].joined(results), len(part), None, dropped, observed, opened, inputs)

        return bisect(range(len(call.rows)), attempt, lambda _, failure: Reply(skipped(call, failure), 1), join)
