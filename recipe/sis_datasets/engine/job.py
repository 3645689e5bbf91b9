"""A whole job: the plan, its buckets, and the last check. Sisyphus runs these as tasks, `prepare` in turn."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..console import size_text
from ..errors import OutputError
from ..plan.planfile import Plan
from ..spec import Spec
from ..store import layout, manifest, totals
from ..traits import Prepares
from ..transport.pace import stagger
from . import code, planning, validity
from .bucket import disk_errors, run_bucket
from .crew import Workers
from .empty_buckets import give_siblings_columns
from .names import check_all_seen
from .reuse import check_reusable
from .task import Job
from .workers import granted_cpus

log = logging.getLogger("sis_datasets")


def make_plan(spec: Spec, root: Path, *, redo_old_code: bool = False) -> Plan:
    current = code.of(spec)  # taken before any function can change its own state
    with disk_errors(root):
        check_reusable(spec, root)
        plan = planning.ensure_plan(spec, root)
        if spec.code or spec.callables:
            code.remember(root, current)
        finished = all(layout.is_finished(plan.folder(bucket)) for bucket in range(spec.buckets))
        for function in spec.callables if not finished or redo_old_code or (root / code.REDO_MARK).exists() else ():
            if isinstance(function, Prepares):
                function._get_ready(root / layout.SHARED, spec.access)
    return plan


def workers_for(spec: Spec, num_proc: int | None = None, cpus: int | None = None, gpus: int = 0) -> Workers:
    cpus = min(cpus or granted_cpus(), granted_cpus())
    count = num_proc or spec.num_proc or gpus or cpus
    return Workers(count, max(cpus // count, 1))


def run(spec: Spec, plan: Plan, buckets: Sequence[int], workers: Workers, *, redo_old_code: bool = False) -> None:
    job = Job(spec, plan, workers, redo_old_code or (plan.root / code.REDO_MARK).exists())
    stagger(min(buckets, default=0))
    for bucket in buckets:
        before = manifest.read_manifest(plan.folder(bucket)) if layout.is_finished(plan.folder(bucket)) else None
        state = run_bucket(job, bucket)
        files.discard(plan.root / layout.OLD_CODE / plan.folder(bucket).name)
        sums = totals.of_bucket(state)
        bad = f", {sums['bad_rows']:,} bad rows" if sums["bad_rows"] else ""
        verb = "was done" if before and before.notes.generation == state.notes.generation else "done"
        print(f"bucket {bucket}: {verb}, {sums['rows']:,} rows, {size_text(sums['bytes'])}{bad}", file=sys.stderr)
        sys.stderr.flush()


def finish(plan: Plan) -> None:
    """Check every bucket's seal, and write the totals."""
    validity.check_plan_stands(plan)
    states = {}
    for bucket in range(plan.header.concurrent or 1):
        folder = plan.folder(bucket)
        state = manifest.read_manifest(folder) if layout.is_finished(folder) else None
        if not state or validity.is_of_other_plan(plan, state):
            raise OutputError(f"bucket {bucket}: {folder} is not finished under this plan. Run it")
        manifest.check_sizes(folder, state)
        states[bucket] = state
    check_all_seen(list(states.values()))
    old = code.old_rows_by_bucket(states, code.latest(plan.root))
    with disk_errors(plan.root):
        give_siblings_columns(plan, states)
        stats = totals.of_output(states)
        if old:
            stats["old_code"] = {"rows": sum(old.values()), "buckets": {str(b): rows for b, rows in old.items()}}
        files.replace_json(plan.root / layout.STATS, stats)
        (plan.root / code.REDO_MARK).unlink(missing_ok=True)
        for name in (layout.SHARED, layout.OLD_CODE):
            files.discard(plan.root / name)
