"""How the manager submits our tasks: within Slurm's array limit, and again as long as they advance."""

from __future__ import annotations

from typing import Any

from sisyphus import Task, gs

from .. import jobdir
from ..transport import pace


class Array(Task):
    """Up to `jobdir.ARRAY_LIMIT` ids of a task, starting after its first `before`."""

    def __init__(self, task: Task, before: int, keep_time: bool) -> None:
        self.__dict__.update(vars(task))
        self.reset_cache()
        self._whole, self._before = task, before
        self._keep_time = keep_time and task.resumeable()
        self.following: list[Array] = []
        self.due: Array | None = None  # the one of them that `state` last spoke for

    def __repr__(self) -> str:
        return f"{super().__repr__()}+{self._before}"  # Sisyphus caches a task's submissions under this

    def name(self) -> str:
        return jobdir.array_name(self._whole.name(), self._before)

    def task_ids(self) -> list[int]:
        return list(range(1, min(self._parallel - self._before, jobdir.ARRAY_LIMIT) + 1))

    def _get_arg_idx_for_task_id(self, task_id: int) -> Any:
        return super()._get_arg_idx_for_task_id(self._before + task_id)

    def run(self, task_id: int, *args: Any, **kwargs: Any) -> None:
        pace.stagger(self._before + task_id - 1)
        super().run(task_id, *args, **kwargs)

    def update_rqmt(self, last_rqmt: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Sisyphus doubles the time after each limit, soon past what a partition allows. More memory is right."""
        rqmt = super().update_rqmt(last_rqmt, *args, **kwargs)
        return {**rqmt, "time": last_rqmt["time"]} if self._keep_time else rqmt

    def state(self, engine: Any, task_id: int | None = None, force: bool = False) -> str:
        """While this array runs, reports the next array's state, so that Sisyphus submits that one too."""
        state = super().state(engine, task_id, force)
        if task_id is not None:
            return state
        for array in self.following if state == gs.STATE_RUNNING else ():
            later = Task.state(array, engine, None, force)
            if later not in (gs.STATE_RUNNING, gs.STATE_FINISHED, gs.STATE_RETRY_ERROR):
                self.due = array
                return later
        self.due = None
        return state

    def _get_state_helper(self, engine: Any, task_id: int | None = None) -> str:
        """Sisyphus looks at the progress before each try, and so overlooks what the last one did."""
        state = super()._get_state_helper(engine, task_id)
        if state != gs.STATE_RETRY_ERROR or task_id is None or not self.resumeable():
            return state
        before = engine.get_submit_history(self)[task_id][-1].get("completed_fraction") or 0
        return gs.STATE_INTERRUPTED_RESUMABLE if (self._job.completed_fraction() or 0) > before else state


def arrays_of(task: Task, *, keep_time: bool) -> list[Array]:
    starts = range(0, len(task.task_ids()) or 1, jobdir.ARRAY_LIMIT)
    arrays = [Array(task, before, keep_time) for before in starts]
    for number, array in enumerate(arrays):
        array.following = arrays[number + 1 :]
    return arrays
