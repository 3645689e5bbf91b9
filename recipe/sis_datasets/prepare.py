"""The engine without Sisyphus."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .errors import SpecError
from .garbage import without_collection
from .spec import Spec, check_count, make_spec


def prepare(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    out: str | os.PathLike[str],
    only_buckets: Iterable[int] | None = None,
    num_proc: int | None = None,
    restart: bool = False,
    redo_old_code: bool = False,
    **job_arguments: Any,
) -> dict[int, Path]:
    """
    Prepare a dataset on this machine, one bucket after another. Calling it again resumes.

    :param path: as for `datasets.load_dataset`, or a saved dataset, a file or a URL
    :param name: the dataset's config
    :param out: the output folder, laid out as a job's ``output/``
    :param only_buckets: prepare just these, while other processes may prepare the rest
    :param num_proc: the worker processes; by default one per CPU
    :param restart: discard earlier work, of `only_buckets` if given
    :param redo_old_code: make the rows again that came from an earlier version of the functions
    :param job_arguments: those of `TransformAndMapHuggingFaceDatasetJob`
    :return: each prepared bucket's folder
    """
    spec = make_spec(path, name, **job_arguments)
    return run_here(spec, out, only_buckets, num_proc, restart=restart, redo_old_code=redo_old_code)


def run_here(
    spec: Spec,
    out: str | os.PathLike[str],
    only_buckets: Iterable[int] | None,
    num_proc: int | None,
    *,
    restart: bool,
    redo_old_code: bool,
) -> dict[int, Path]:
    check_count("num_proc", num_proc)
    chosen = None if only_buckets is None else list(dict.fromkeys(only_buckets))
    if wrong := [bucket for bucket in chosen or () if bucket not in range(spec.buckets)]:
        raise SpecError(f"there is no bucket {wrong[0]!r}: they run from 0 to {spec.buckets - 1}")

    with without_collection():
        from .engine import job, planning
        from .engine.bucket import disk_errors
        from .store import layout

    root = Path(os.path.abspath(os.path.expanduser(out)))
    if restart:
        with disk_errors(root):
            planning.restart(spec, root, chosen)
    rerun = not (restart and chosen is None) and (root / layout.PLAN).exists()
    plan = job.make_plan(spec, root, redo_old_code=redo_old_code)
    if rerun:
        planning.tell_of_new_files(spec, plan)
    buckets = range(spec.buckets) if chosen is None else chosen
    job.run(spec, plan, buckets, job.workers_for(spec, num_proc), redo_old_code=redo_old_code)
    if all(layout.is_finished(plan.folder(bucket)) for bucket in range(spec.buckets)):
        job.finish(plan)
    return {bucket: plan.folder(bucket) for bucket in buckets}
