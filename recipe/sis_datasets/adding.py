"""`add_columns`: new columns for an output, without a copy of the others."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .errors import SpecError
from .prepare import run_here
from .spec import Spec, make_spec
from .traits import CutsRecordings


def adding_spec(dirs: Any, concurrent: int | None, map_func: Any, map_opts: Any, **options: Any) -> Spec:
    if callable(map_opts):
        raise SpecError("to add columns, map_opts must be a dict")
    spec = make_spec(dirs, concurrent=concurrent, map_func=map_func, map_opts=map_opts, **options)
    if not spec.map_funcs and not spec.map_options().remove_columns:
        raise SpecError("there is no map_func, and so nothing to add")
    if spec.map_options().exact_batches:
        raise SpecError("to add columns, give a batch_size, and leave drop_last_batch out")
    if cutting := next((f for f in spec.map_funcs if isinstance(f, CutsRecordings)), None):
        raise SpecError(f"{cutting} makes new rows, and no columns. Give the output as `path` to the main job")
    if spec.reuse and not spec.goes_by_rows:
        raise SpecError(
            "reuse needs functions whose result depends on the row alone, which batched and with_indices in map_opts"
            " do not promise. Use Batched(function), or leave reuse out"
        )
    return replace(spec, adds_columns=True)


def add_columns(
    dirs: Any,
    *,
    out: str | os.PathLike[str],
    map_func: Any,
    map_opts: Mapping[str, Any] | None = None,
    non_hashed_map_opts: Mapping[str, Any] | None = None,
    on_error: str = "fail",
    max_bad_rows: int | float | None = None,
    reuse: Any = None,
    only_buckets: Iterable[int] | None = None,
    num_proc: int | None = None,
    restart: bool = False,
    redo_old_code: bool = False,
    keep_old_code: bool = False,
) -> dict[int, Path]:
    """
    Make a view of an output that also has the columns which `map_func` returns. Calling it again resumes.

    :param dirs: any output, or a list or dict of buckets. The view has as many buckets
    :param map_func: a function or a list of steps, as for `prepare`, as are the other arguments
    :param reuse: an earlier result of the same functions. A row with the same inputs takes its columns from there
    :return: each bucket's folder
    """
    from .outputs import Output

    folders = list(Output.open(dirs).folders.values())
    single = len(folders) == 1 and isinstance(dirs, str | os.PathLike) and "_shard_" not in folders[0].name
    options = {"non_hashed_map_opts": non_hashed_map_opts, "on_error": on_error, "max_bad_rows": max_bad_rows}
    spec = adding_spec(folders, None if single else len(folders), map_func, map_opts, reuse=reuse, **options)
    old_code = {"redo_old_code": redo_old_code, "keep_old_code": keep_old_code}
    return run_here(spec, out, only_buckets, num_proc, restart=restart, **old_code)
