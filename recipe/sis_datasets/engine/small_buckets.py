"""Small buckets side by side. Without a function, one leaves the workers idle and mostly waits for the file system."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import takewhile

from ..store import layout
from ..store.model import State
from ..threads import in_order
from .bucket import run_bucket
from .run import Run
from .step_pool import Workers
from .workers import SpareWorkers

_SMALL_BYTES = 64 << 20
_MANY = 16  # fewer would not pay for the forks
_MOST_WORKERS = 8


def _gains(job: Run, buckets: Sequence[int]) -> bool:
    """Remote sources keep their limits on connections and requests, which count by process."""
    plan = job.plan
    if len(buckets) < _MANY or job.workers.processes < 2 or job.spec.has_users_code or job.spec.map_funcs:
        return False
    if any(layout.is_finished(plan.folder(b)) or plan.header.buckets[b].bytes > _SMALL_BYTES for b in buckets):
        return False
    return all(items.are_local() or not items for splits in plan.each_bucket(buckets) for items in splits.values())


def side_by_side(job: Run, buckets: Sequence[int]) -> Generator[State, None, None]:
    """The states of the first buckets, which are all or none unless one fails."""
    if not _gains(job, buckets):
        return
    count = min(job.workers.processes, _MOST_WORKERS)
    work = partial(run_bucket, replace(job, workers=Workers(1, 1, 0), shows_progress=False))
    with closing(SpareWorkers(work, count)) as pool, closing(in_order(pool.call, buckets, count)) as states:
        yield from takewhile(bool, states)
