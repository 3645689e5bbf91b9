"""What all our jobs share."""

from __future__ import annotations

import logging
import pathlib
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sisyphus import Job, Task, gs
from sisyphus.job import JobSingleton, get_args

from ..errors import SisDatasetsError, SpecError
from ..jobdir import recovery_hint
from ..redact import redact
from ..store import layout
from ..training import returnn_dataset
from .arguments import frozen
from .scheduling import Array, arrays_of

log = logging.getLogger("sis_datasets")
SMALL = {"cpu": 1, "mem": 2, "time": 1}
_listing_tasks = threading.RLock()  # the manager asks from several threads


class _Construction(JobSingleton):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = frozen(args), frozen(kwargs)
        try:
            job = super().__call__(*args, **kwargs)
        except AssertionError as error:
            if "Hashing of" not in str(error):
                raise
            raise SpecError(f"{cls.__name__}: {error}. Define it at the top of a recipe module") from None
        given = get_args(cls.__init__, args, {key: value for key, value in kwargs.items() if key != "sis_tags"})  # type: ignore[misc]
        if ignored := [
            key
            for key in cls._unhashed
            if repr(given[key]) != repr(job._sis_kwargs[key]) and given[key] != job._sis_kwargs[key]
        ]:
            log.warning("%s was made before with another %s. The first one counts", job, ", ".join(ignored))
        elif _holds_secret(given):
            log.warning(
                "%s: Sisyphus writes all arguments into the job's folder, so this token or signed URL becomes readable"
                " there. Use HF_TOKEN, `hf auth login` or your storage's own credentials file instead",
                job,
            )
        return job


def _holds_secret(value: Any, key: str = "") -> bool:
    if isinstance(value, dict):
        return any(_holds_secret(item, str(name)) for name, item in value.items() if name != "fn_kwargs")
    if isinstance(value, list | tuple):
        return any(_holds_secret(item, key) for item in value[:10])
    named = key in ("token", "secret", "password", "Authorization")
    return isinstance(value, str) and (named or (value.startswith(("http", "pipe:")) and redact(value) != value))


class BaseJob(Job, metaclass=_Construction):
    """Subclasses yield plain tasks, which are scheduled as `scheduling.Array` says."""

    _unhashed: tuple[str, ...] = ()
    _resumes = True  # False if an interrupted task starts from zero, and so needs more time after a time limit

    def _sis_tasks(self) -> list[Task]:
        with _listing_tasks:
            tasks = super()._sis_tasks()
            if not isinstance(tasks[0], Array):
                tasks[:] = [array for task in tasks for array in arrays_of(task, keep_time=self._keeps_time(task))]
            return tasks

    def _keeps_time(self, task: Task) -> bool:
        return self._resumes

    def _sis_next_task(self) -> Task | None:
        first = super()._sis_next_task()
        return first and (first.due or first)

    @property
    def _output(self) -> pathlib.Path:
        return pathlib.Path(gs.BASE_DIR, self._sis_path(gs.JOB_OUTPUT))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Every failure says how to go on, since the manager offers only to clear the job."""
        hint = recovery_hint(self._output.parent)
        try:
            yield
        except Exception as error:
            # A new error, since Sisyphus prints the variables of every frame, tokens included.
            if isinstance(error, SisDatasetsError):
                raise error.public_class()(str(error).rstrip() + ("" if error.names_way_on else f"\n{hint}")) from None
            raise SisDatasetsError(f"{redact(traceback.format_exc())}{hint}") from None

    def _granted(self, resource: str) -> int:
        """What the run task asked for, also through `set_rqmt`."""
        return int(next(task for task in self._sis_tasks() if task.name() == "run").rqmt().get(resource) or 0)


class OutputJob(BaseJob):
    """A job that makes an output: `out_dirs`, or without buckets `out_dir`."""

    def _declare_buckets(self, concurrent: int | None) -> None:
        if concurrent is None:
            self.out_dir = self.output_path("dataset", directory=True)
        else:
            self.out_dirs = {
                i: self.output_path(layout.bucket_name(i, concurrent), directory=True) for i in range(concurrent)
            }

    def returnn_dataset(self, **options: Any) -> dict[str, Any]:
        """The dict for a `ReturnnConfig`, as `sis_datasets.training.returnn_dataset` gives it for this output."""
        return returnn_dataset(self.out_dirs if hasattr(self, "out_dirs") else self.out_dir, **options)
