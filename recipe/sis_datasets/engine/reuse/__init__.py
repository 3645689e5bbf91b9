"""
Takes the rows of unchanged items from an earlier output, or from a bucket whose other rows came from old code.

It stands between the source and the loop only where there is something to take. `matching` finds an item in the earlier
output, `earlier` reads what came of it there, and `units` hands that to the loop.

`add_columns` knows a row by its inputs instead, wherever it stands. `row_keys` notes those, `row_index` sorts them, and
`recall` is the step that looks them up.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ... import files, formats
from ...describe import digest
from ...errors import SpecError
from ...outputs import Bucket, Output
from ...outputs.reading import sorting
from ...plan.planfile import Plan
from ...sources.base import ParentColumns
from ...spec import Spec
from ...steps.base import WorkerStep
from ...steps.inputs import Inputs
from ...steps.map import MapStep
from ...store import layout
from ...store.model import SOURCE
from ...store.versions import look_at
from ..run import BucketRun, Pass, Run
from ..validity import changed_options, code, refusals
from .matching import EarlierBuckets, Matcher, judging
from .recall import RecallStep
from .row_index import EarlierBucket, KeyIndex, write_index
from .units import ReusingFeed

log = logging.getLogger("sis_datasets")

# These choose the items, their buckets and their shards, and do not change what an item comes to.
_MAY_DIFFER = (
    *("path", "name", "concurrent", "balance", "max_files", "num_shards", "max_shard_size"),
    *(f"load_dataset_opts[{key!r}]" for key in ("data_files", "data_dir", "revision", "split")),
)


def set_aside(folder: Path) -> None:
    """Make room for the bucket to be made again, and keep it for those of its rows that came from today's code."""
    kept = folder.parent / layout.OLD_CODE / folder.name
    kept.parent.mkdir(exist_ok=True)
    files.discard(kept)
    os.rename(folder, kept)


def _earlier_outputs(spec: Spec) -> Iterator[tuple[Plan, Output]]:
    """A job's `out_dirs` are one output here, so that its plan is read once."""
    by_root: dict[Path, Output] = {}
    for output in map(Output.of_ours, spec.reuse):
        by_root.setdefault(output.root, output).buckets.update(output.buckets)
    for output in by_root.values():
        if not output.header:
            raise SpecError(f"reuse: {output.root} has no plan. Name the output of the job that read the sources")
        yield Plan(output.root, output.header), output


def check_reusable(spec: Spec, root: Path, current: code.CurrentCode, *, all_buckets: bool) -> None:
    """
    Refuse an earlier output of other options or code.

    :param all_buckets: or else only the first is looked at. No task takes a row of other code in any case
    """
    if (root / layout.STATS).exists():
        return  # the earlier output may be gone by now
    for plan, output in _earlier_outputs(spec):
        if plan.root == root.resolve():
            raise SpecError(f"reuse names {root} itself. Prepare into a new folder")
        if changed := changed_options(plan.header, spec, _MAY_DIFFER):
            raise SpecError(f"reuse: {plan.root} was prepared with other options: {changed}")
        todays = judging(current, plan)
        for bucket in list(output.buckets.values())[: None if all_buckets else 1]:
            if todays.old_rows(bucket.state) is not None:
                names = refusals.some(todays.what_changed(bucket.state))
                raise SpecError(
                    f"reuse: the code has changed ({names}) since {bucket.folder} was prepared. Leave reuse out"
                )


def why_not(task: BucketRun, one: Pass) -> str | None:
    """Why an item's rows may depend on more than the item."""
    maps = [step.options for step in one.steps if isinstance(step, MapStep)]
    reasons = {
        "a bucket-wide transform sees all items at once": task.spec.stages_bucket,
        "its calls span items": not one.source or one.track.startswith(SOURCE),
        "with_indices depends on the items before": any(options.with_indices for options in maps),
        "a slice of a split depends on the items before": bool(task.shape.slices),
        "the rows are another output's": bool(task.state.notes.view),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def reusing_feed(task: BucketRun, one: Pass) -> ReusingFeed | None:
    """None if there is nothing to take rows from."""
    plan, earlier = task.job.plan, list[EarlierBuckets]()
    if task.spec.adds_columns:
        return None
    for theirs, output in _earlier_outputs(task.spec):
        if not (reason := why_not(task, one) or _why_not_from(theirs, plan)):
            earlier.append((theirs, output.folders))
        else:
            _warn_once(task.job, f"nothing is reused, since {reason}")
    aside = plan.root / layout.OLD_CODE / task.attempt.folder.name
    if aside.exists() and not why_not(task, one):
        earlier.append((plan, {task.bucket: aside}))
    if not earlier or not one.source:
        return None
    return ReusingFeed(task, one, one.source, Matcher(task, one.split, one.source, earlier))


def recall_step(task: BucketRun, steps: Sequence[WorkerStep], parent: ParentColumns) -> RecallStep | None:
    """For `add_columns`. None if there is nothing to take rows from."""
    job, buckets = task.job, list[tuple[Plan, Bucket]]()
    for plan, output in _earlier_outputs(task.spec):
        finished = [bucket for bucket in output.buckets.values() if layout.is_finished(bucket.folder)]
        if reason := _why_not_from(plan, job.plan):
            _warn_once(job, f"nothing is reused, since {reason}")
        elif len(finished) < len(output.buckets):
            _warn_once(job, f"nothing is reused of the unfinished buckets of {plan.root}")
        buckets += [] if reason else [(plan, bucket) for bucket in finished]
    if not buckets:
        return None

    def make(folder: Path) -> None:
        todays = {plan.root: judging(job.code, plan) for plan in {plan.root: plan for plan, _ in buckets}.values()}
        write_index(
            [EarlierBucket(bucket, todays[plan.root].tags_in(bucket.state)) for plan, bucket in buckets], folder
        )

    versions = [look_at(str(bucket.folder / layout.MANIFEST))[:3] for _, bucket in buckets]
    folder = job.plan.root / layout.SHARED / f"reuse-{digest(repr([job.code_tag, versions]).encode())}"
    sorting.once(folder, make)
    index = KeyIndex(folder)
    step = RecallStep(index, steps, job.roles, parent)
    for inputs in (inputs for inputs in index.inputs if inputs not in step.fitting):
        today = Inputs.of(inputs.asked, parent.features)
        differing = refusals.some(sorted({*inputs.present} ^ {*today.present}))
        _warn_once(
            job, f"rows are made afresh, since the functions look at columns that only one input has: {differing}"
        )
    return step if step.fitting else None


def _warn_once(job: Run, warning: str) -> None:
    if job.is_news(warning):
        log.warning("%s", warning)


def _why_not_from(earlier: Plan, plan: Plan) -> str | None:
    if not formats.is_current(earlier.header.format) or not formats.is_current(plan.header.format):
        return f"{earlier.root} is of another release, which reads some values otherwise"
    if (earlier.header.builder, earlier.header.features) != (plan.header.builder, plan.header.features):
        return "the source's format or stated features differ"
    return None
