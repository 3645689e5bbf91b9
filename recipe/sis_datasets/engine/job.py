"""A whole job: the plan, its buckets, and the last check. Sisyphus runs these as tasks, `prepare` in turn."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from .. import files, formats
from ..console import size_text
from ..errors import OutputError, SpecError
from ..outputs import Bucket
from ..outputs.bucket import Learned
from ..plan.planfile import Plan, read_plan
from ..spec import Spec
from ..store import layout, manifest, totals
from ..store.model import State
from ..traits import Prepares, TakesBatches
from ..transport.pace import stagger
from . import planning, validity
from .bucket import disk_errors, run_bucket
from .column_checks import check_all_seen
from .empty_buckets import give_siblings_columns
from .reuse import check_reusable
from .run import Run
from .small_buckets import side_by_side
from .step_pool import Workers
from .validity import code, refusals
from .workers import granted_cpus


def workers_for(spec: Spec, num_proc: int | None = None, cpus: int | None = None, gpus: int | None = None) -> Workers:
    """:param gpus: those that a job was granted. Outside a job, the steps tell what they find"""
    if gpus is None:
        gpus = max((f._gpus_here() for f in spec.map_funcs if isinstance(f, TakesBatches)), default=0)
    cpus = min(cpus or granted_cpus(), granted_cpus())
    count = num_proc or spec.num_proc or gpus or cpus
    return Workers(count, max(cpus // count, 1), gpus)


def start(
    spec: Spec,
    root: Path,
    buckets: Sequence[int] | None = None,
    workers: Workers | None = None,
    *,
    redo_old_code: bool = False,
    keep_old_code: bool = False,
) -> Run:
    """
    Make or read the plan, and refuse all that can be refused before a row is made.

    :param buckets: those that will be run. With None all, and then everything is looked at
    """
    if redo_old_code and keep_old_code:
        raise SpecError("redo_old_code and keep_old_code rule each other out")
    with disk_errors(root):
        # The marks first, since whoever removes one has recorded the choice by then.
        redo_unfinished, keep = (root / layout.REDO_MARK).exists(), code.is_to_keep(root)
        current, is_new = code.of(spec, root), not (root / layout.PLAN).exists()
        if keep or keep_old_code or redo_old_code:
            current = replace(current, kept=not redo_old_code)
        check_reusable(spec, root, current, all_buckets=is_new or buckets is None)
        plan = planning.ensure_plan(spec, root)
        if not is_new:
            plan = planning.current_plan(spec, plan, buckets)
        validity.check_parents(plan, None if is_new else buckets)
        job = Run(spec, plan, workers or workers_for(spec, gpus=0), current, redo_old_code, redo_unfinished, is_new)
        if spec.has_users_code:
            _accept_code(job, buckets)
        if keep:
            (root / layout.KEEP_MARK).unlink(missing_ok=True)
    return job


def _accept_code(job: Run, buckets: Sequence[int] | None) -> None:
    """Only the first task after an edit looks at all buckets."""
    root, latest = job.plan.root, code.latest(job.plan.root)
    is_edited = not latest or bool(job.code.differences(latest.code))
    states = {} if job.is_new else validity.states_of(job.plan, None if is_edited else buckets)
    if job.redo_unfinished:
        states = {bucket: state for bucket, state in states.items() if layout.is_finished(job.plan.folder(bucket))}
    if not job.redo_old_code:
        validity.check_code(root, job.code, states)
    elif job.code.old_rows_by_bucket(states):
        (root / layout.STATS).unlink(missing_ok=True)
    code.remember(root, job.code)


def get_ready(job: Run) -> None:
    """Build what the functions share, unless no row is left to make."""
    plan = job.plan
    if job.redo_old_code or not all(layout.is_finished(plan.folder(bucket)) for bucket in range(job.spec.buckets)):
        with disk_errors(plan.root), formats.rules_of(plan.header.format):
            planning.ensure_secrets(job.spec, plan)
            for function in job.spec.callables:
                if isinstance(function, Prepares):
                    function._get_ready(plan.root / layout.SHARED, job.spec.access)


def run(job: Run, buckets: Sequence[int]) -> None:
    plan = job.plan
    get_ready(job)
    stagger(min(buckets, default=0))
    made = 0
    with closing(side_by_side(job, buckets)) as states:
        for made, state in enumerate(states, 1):
            _after_bucket(plan, buckets[made - 1], state, "done")
    for bucket in buckets[made:]:
        before = manifest.read_manifest(plan.folder(bucket)) if layout.is_finished(plan.folder(bucket)) else None
        state = run_bucket(job, bucket)
        was_done = before and before.notes.generation == state.notes.generation
        _after_bucket(plan, bucket, state, "was done" if was_done else "done")


def _after_bucket(plan: Plan, bucket: int, state: State, verb: str) -> None:
    files.discard(plan.root / layout.OLD_CODE / plan.folder(bucket).name)
    sums = totals.of_bucket(state)
    bad = f", {sums['bad_rows']:,} bad row{'s' * (sums['bad_rows'] > 1)}" if sums["bad_rows"] else ""
    print(f"bucket {bucket}: {verb}, {sums['rows']:,} rows, {size_text(sums['bytes'])}{bad}", file=sys.stderr)
    sys.stderr.flush()


def check_finished_ones(job: Run, buckets: Sequence[int]) -> None:
    """Before a rerun works on other buckets, or says that these are done."""
    finished = [bucket for bucket in buckets if layout.is_finished(job.plan.folder(bucket))]
    states = validity.states_of(job.plan, finished)
    staying = {b: state for b, state in states.items() if not job.redo_old_code or job.code.old_rows(state) is None}
    validity.check_files(job.plan, staying, job.spec)


def check_others_code(spec: Spec, root: Path, buckets: Sequence[int]) -> None:
    """Before these buckets are discarded for a run that would then be refused."""
    if plan := read_plan(root):
        if validity.changed_options(plan.header, spec):
            return  # the restart refuses that
        others = (bucket for bucket in range(spec.buckets) if bucket not in buckets)
        validity.check_code(root, code.of(spec, root), validity.states_of(plan, others))


def waits_for_redo(job: Run) -> bool:
    """Whether other tasks of an array still have their buckets to make again. The last of them finishes."""
    return job.redo_old_code and bool(job.code.old_rows_by_bucket(validity.states_of(job.plan)))


def finish(job: Run, *, is_rerun: bool = False) -> None:
    """
    The last check, after which the totals say that the output is of one piece.

    :param is_rerun: the output was finished before this run
    """
    plan = job.plan
    validity.check_plan_stands(plan)
    learned = Learned()
    states = {bucket: _finished_state(job, bucket, learned) for bucket in range(job.spec.buckets)}
    check_all_seen(list(states.values()))
    validity.check_code(plan.root, job.code, states)
    # What this process has listed and fetched a moment ago need not be asked for again.
    if not job.is_new and (reason := validity.why_plan_is_old(job.spec, plan, None, remote=True)):
        raise refusals.out_of_date(plan.root, reason)
    validity.check_files(plan, states, None if job.is_new else job.spec, gone=is_rerun)
    with disk_errors(plan.root):
        give_siblings_columns(plan, states)
        stats = totals.of_output(states)
        if old := job.code.old_rows_by_bucket(states):
            stats["old_code"] = code.counted(old)
        files.replace_json(plan.root / layout.STATS, stats)
        for mark in (layout.REDO_MARK, layout.KEEP_MARK):
            (plan.root / mark).unlink(missing_ok=True)
        _sweep(job)


def _finished_state(job: Run, bucket: int, learned: Learned) -> State:
    folder = job.plan.folder(bucket)
    state = manifest.read_manifest(folder) if layout.is_finished(folder) else None
    if not state or validity.is_of_other_plan(job.plan, state):
        raise OutputError(f"bucket {bucket}: {folder} is not finished under this plan. Run it")
    Bucket(folder, None, learned).check_whole()
    return state


def _sweep(job: Run) -> None:
    """What killed tries have left, on whichever node."""
    root = job.plan.root
    files.discard(root / layout.SHARED, root / layout.OLD_CODE)
    (root / layout.CLAIM).unlink(missing_ok=True)
    for folder in (
        root,
        root / layout.TABLES,
        root / layout.TOUCHED,
        root / layout.HELD,
        *map(job.plan.folder, range(job.spec.buckets)),
    ):
        files.remove_drafts(folder)
    files.discard(root / layout.TABLES / layout.NOTES)
