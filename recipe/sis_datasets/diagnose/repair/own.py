"""Our own buckets."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from ... import jobdir
from ...store import layout, manifest
from ...store.model import State
from ..findings import STRAY, UNFINISHED, Problem
from ..shards.own import OwnBucket, OwnShards
from ..verify import report_on
from .steps import Repair
from .views import is_selection, plan_links, plan_selection


def plan_own(plan: Repair, shards: OwnShards) -> None:
    shards.decode = False  # a clip that does not decode was so in the source, and would be again
    problems = [problem for problem in report_on(shards, deep=True).problems if problem.cause != UNFINISHED]
    if held := shards.beneath(decoding=False):
        plan_links(plan, held, problems)
        links = {entry.url for entry in held.entries}
        problems = [problem for problem in problems if problem.shard not in links]
    redone = []
    for bucket in shards.buckets.values():
        folder = Path(bucket.location.base)
        own = [problem for problem in problems if problem.bucket == bucket.number]
        if bucket.state and bucket.state.notes.view and not bucket.view:
            plan.left.append(f"{folder} has lost the list of its shards. Make the view again, with restart")
        elif bucket.unfinished and is_selection(folder) and not folder.exists():
            redone += [bucket] if plan_selection(plan, folder) else []
        elif own and (folder / ".combined").exists():
            plan.left.append(f"{folder} is made of links. Repair its buckets, then combine them again")
        elif own and (folder / layout.STORE).is_dir() and bucket.unfinished:
            plan.left.append(f"{folder} is still being prepared. Let it finish, then repair it")
        elif own and _plan_bucket(plan, bucket, own):
            redone.append(bucket)
    if redone:
        _plan_rerun(plan, Path(redone[0].location.base), [bucket.number for bucket in redone])


def _plan_rerun(plan: Repair, folder: Path, buckets: list[int]) -> None:
    plan.set_aside(folder.parent, layout.STATS)
    if job := jobdir.job_of(folder.parent):
        tasks = [0] if is_selection(folder) else buckets
        plan.steps.append((f"mark the buckets {buckets} of {job} as not run", partial(jobdir.reopen, job, tasks)))
    plan.rerun = "Start the Sisyphus manager again" if job else "Run the command or function that made it again"


def _plan_bucket(plan: Repair, bucket: OwnBucket, problems: list[Problem]) -> bool:
    """True if the bucket then needs a run."""
    folder, state = Path(bucket.location.base), bucket.state
    damaged = {problem.shard for problem in problems}
    void = [entry for entry in bucket.entries if entry.url in damaged]
    if is_selection(folder) and (void or not state):
        return plan_selection(plan, folder)
    if not state:
        for name in sorted(os.listdir(folder), key=lambda name: name not in (layout.STATE, layout.DATASET_DICT)):
            if name != layout.SET_ASIDE:
                plan.set_aside(folder, name)
        plan.steps.append((f"{folder} has lost its index, and its shards cannot replace that. It is made again", bool))
        return True
    prefixes = [manifest.split_folder(state, split) for split in state.splits]
    # First the files that make it loadable, so that nobody reads a bucket with a shard gone.
    for name in (layout.DATASET_DICT, *(prefix + name for prefix in prefixes for name in (layout.STATE, layout.INFO))):
        plan.set_aside(folder, name)
    if bucket.rebuilt:
        plan.set_aside(folder, layout.MANIFEST)
    for problem in problems:
        if problem.cause == STRAY:
            plan.set_aside(folder, problem.shard[len(str(folder)) + 1 :])
    if not void and not bucket.unfinished:
        plan.steps.append(
            (f"write the index of {folder} from its shards", partial(manifest.write_index, folder, state))
        )
        return False
    plan.steps.append(
        (
            f"have the next run redo {', '.join(e.url for e in void)}",
            partial(_void, folder, state, {e.name for e in void}),
        )
    )
    for entry in void:
        plan.set_aside(folder, entry.name)
    return True


def _void(folder: Path, state: State, names: set[str]) -> None:
    for track in state.splits.values():
        track.shards = [shard._replace(state="void") if shard.file in names else shard for shard in track.shards]
    manifest.write_manifest(folder, state)
