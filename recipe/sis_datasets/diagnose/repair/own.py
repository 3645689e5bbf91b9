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


def plan_own(plan: Repair, shards: OwnShards) -> None:
    shards.decode = False  # a clip that does not decode was so in the source, and would be again
    problems = report_on(shards, deep=True).problems
    redone = []
    for bucket in shards.buckets.values():
        folder = Path(bucket.location.base)
        own = [problem for problem in problems if problem.bucket == bucket.number and problem.cause != UNFINISHED]
        if own and (folder / ".combined").exists():
            plan.left.append(f"{folder} is made of links. Repair its buckets, then combine them again")
        elif own and (folder / layout.STORE).is_dir() and bucket.unfinished:
            plan.left.append(f"{folder} is still being prepared. Let it finish, then repair it")
        elif own and _plan_bucket(plan, bucket, own):
            redone.append(bucket.number)
    if redone:
        root = Path(shards.buckets[redone[0]].location.base).parent
        plan.set_aside(root, layout.STATS)
        if job := jobdir.job_of(root):
            plan.steps.append((f"mark the buckets {redone} of {job} as not run", partial(jobdir.reopen, job, redone)))
        plan.rerun = "Start the Sisyphus manager again" if job else "Run the same `sis-datasets run` or prepare() again"


def _plan_bucket(plan: Repair, bucket: OwnBucket, problems: list[Problem]) -> bool:
    """True if the bucket then needs a run."""
    folder, state = Path(bucket.location.base), bucket.state
    if not state:
        for name in sorted(os.listdir(folder), key=lambda name: name not in (layout.STATE, layout.DATASET_DICT)):
            if name != layout.SET_ASIDE:
                plan.set_aside(folder, name)
        plan.steps.append((f"{folder} has lost both its index and a shard, so all of it will be made again", bool))
        return True
    damaged = {problem.shard for problem in problems}
    void = [entry for entry in bucket.entries if entry.url in damaged]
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
