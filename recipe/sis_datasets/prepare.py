"""The engine without Sisyphus."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .errors import SpecError
from .extend import Source
from .garbage import without_collection
from .spec import Spec, check_count, make_spec


def prepare(
    path: str | os.PathLike[str] | Source,
    name: str | None = None,
    *,
    out: str | os.PathLike[str],
    only_buckets: Iterable[int] | None = None,
    num_proc: int | None = None,
    restart: bool = False,
    redo_old_code: bool = False,
    keep_old_code: bool = False,
    **job_arguments: Any,
) -> dict[int, Path]:
    """
    Prepare a dataset on this machine, bucket by bucket. Calling it again resumes.

    :param path: as for `datasets.load_dataset`, or a saved dataset, a file, a URL or an `extend.Source`
    :param name: the dataset's config
    :param out: the output folder, laid out as a job's ``output/``
    :param only_buckets: prepare just these, while other processes may prepare the rest
    :param num_proc: the worker processes; by default one per CPU
    :param restart: discard earlier work, of `only_buckets` if given
    :param redo_old_code: make the rows again that came from an earlier version of the functions
    :param keep_old_code: keep those rows, until the next edit
    :param job_arguments: those of `TransformAndMapHuggingFaceDatasetJob`
    :return: each prepared bucket's folder
    """
    spec = make_spec(path, name, **job_arguments)
    old_code = {"redo_old_code": redo_old_code, "keep_old_code": keep_old_code}
    return run_here(spec, out, only_buckets, num_proc, restart=restart, **old_code)


def run_here(
    spec: Spec,
    out: str | os.PathLike[str],
    only_buckets: Iterable[int] | None,
    num_proc: int | None,
    *,
    restart: bool,
    **old_code: bool,
) -> dict[int, Path]:
    check_count("num_proc", num_proc)
    chosen = None if only_buckets is None else list(dict.fromkeys(only_buckets))
    if wrong := [bucket for bucket in chosen or () if bucket not in range(spec.buckets)]:
        raise SpecError(f"there is no bucket {wrong[0]!r}: they run from 0 to {spec.buckets - 1}")

    with without_collection():
        from .engine import job, planning, validity
        from .engine.bucket import disk_errors
        from .plan.planfile import read_plan
        from .store import layout

    root = Path(os.path.abspath(os.path.expanduser(out)))
    starts_anew = restart and chosen is None
    is_rerun = not starts_anew and (root / layout.STATS).exists()
    with disk_errors(root):
        if is_rerun and (plan := read_plan(root)):
            validity.check_options(plan, spec)
            validity.check_listing(spec, plan)
        if restart and chosen is not None and not any(old_code.values()):
            job.check_others_code(spec, root, chosen)
        if restart:
            planning.restart(spec, root, chosen)
    this = job.start(spec, root, chosen, job.workers_for(spec, num_proc), **old_code)
    buckets = range(spec.buckets) if chosen is None else chosen
    folders = list(map(this.plan.folder, range(spec.buckets)))
    if this.redo_old_code or not all(map(layout.is_finished, folders)):
        job.check_finished_ones(this, buckets)
    job.run(this, buckets)
    if is_rerun and not (root / layout.STATS).exists():
        print("Views and exports of this output keep its old rows. Run them again with --restart.", file=sys.stderr)
    if all(map(layout.is_finished, folders)) and not job.waits_for_redo(this):
        job.finish(this, is_rerun=is_rerun)
    return {bucket: folders[bucket] for bucket in buckets}
