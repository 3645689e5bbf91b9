"""The job that makes a view by adding columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..adding import adding_spec
from ..spec import Spec, as_folders, canonical_map_opts, functions
from .arguments import hashable, known_early, resolved, thawed
from .preparing import BucketJob, check_functions


class AddColumnsJob(BucketJob):
    """Runs `map_func` over each bucket of an output, and stores only the columns that it returns."""

    _unhashed = ("non_hashed_map_opts", "on_error", "max_bad_rows", "reuse")
    __sis_hash_exclude__: dict[str, Any] = {"version": None, "map_opts": {}}

    reuse: Any = None  # for a job that was pickled without it

    def __init__(
        self,
        dirs: Any,
        *,
        map_func: Callable[..., Any] | Sequence[Callable[..., Any]],
        map_opts: Mapping[str, Any] | None = None,
        non_hashed_map_opts: Mapping[str, Any] | None = None,
        on_error: str = "fail",
        max_bad_rows: int | float | None = None,
        reuse: Any = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: a job's `out_dirs`, which gives `out_dirs`; or one folder, which gives `out_dir`
        :param map_func: as for `datasets.Dataset.map`, or a list of row functions and steps
        :param map_opts: as for `datasets.Dataset.map`. ``remove_columns`` hides columns
        :param non_hashed_map_opts: the same, for ``num_proc`` and the like
        :param on_error: ``"fail"``, or ``"skip"`` to record bad rows and leave them out of the view
        :param max_bad_rows: a count, or a fraction (0.01 by default), past which a bucket fails
        :param reuse: an earlier such job's `out_dirs` or `out_dir`. A row with the same inputs takes its columns
            from there
        :param version: another value makes a new job
        """
        super().__init__()
        self.dirs = as_folders(dirs)
        self.concurrent = _concurrent(dirs)
        self.map_func = map_func
        self.map_opts = map_opts
        self.non_hashed_map_opts = non_hashed_map_opts
        self.on_error = on_error
        self.max_bad_rows = max_bad_rows
        self.reuse = reuse
        self._spec_on(known_early)

        self.rqmt = {"cpu": 4, "mem": 8, "time": 12}

        self._declare_outputs()

    def _spec_on(self, paths: Callable[[Any], Any]) -> Spec:
        options = {name: getattr(self, name) for name in AddColumnsJob._unhashed} | {"reuse": paths(self.reuse)}
        return adding_spec(paths(self.dirs), self.concurrent, self.map_func, thawed(self.map_opts), **options)

    def _spec(self) -> Spec:
        return self._spec_on(resolved)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        dirs, options = parsed_args["dirs"], parsed_args.get("map_opts")
        steps = check_functions("map_func", functions("map_func", parsed_args["map_func"]))
        args = {"dirs": as_folders(dirs), "concurrent": _concurrent(dirs), "map_func": steps}
        args["version"] = parsed_args.get("version")
        return super().hash(
            hashable({**args, "map_opts": options if callable(options) else canonical_map_opts(options or {})})
        )


def _concurrent(dirs: Any) -> int | None:
    return len(as_folders(dirs)) if isinstance(dirs, Mapping | list | tuple) else None
