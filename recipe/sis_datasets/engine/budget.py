"""Whether a bucket has lost more than `max_bad_rows` allows."""

from __future__ import annotations

from collections import deque

from ..columns.rows import BadRow
from ..console import size_text
from ..errors import DataError
from ..store.model import BAD, TRACK_KINDS
from .run import BucketRun

_JUDGE_AFTER_ROWS = 1000


def check(task: BucketRun, *, final: bool) -> None:
    """What is unread of damaged files counts as the rows that so many bytes hold in the rest of the bucket."""
    tracks, allowed = task.state.tracks, task.spec.max_bad_rows
    count = sum(len(track.entries[BAD]) for track in tracks.values())
    if task.state.notes.repaired or not count:
        return
    rows = max(sum(t.at.rows_in for name, t in tracks.items() if name.startswith(kind)) for kind in TRACK_KINDS)
    unread = max(sum(t.at.unread for name, t in tracks.items() if name.startswith(kind)) for kind in TRACK_KINDS)
    planned = task.job.plan.header.buckets[task.bucket].bytes
    share = min(unread / planned, 1.0) if planned else float(unread > 0)
    # Before the end the rows are not all counted, so this is the least that is lost.
    missed = rows * share / max(1 - share, 1e-9)
    if isinstance(allowed, float):
        judged = final or rows >= _JUDGE_AFTER_ROWS
        too_many = (share + (1 - share) * count / rows if judged else share) > allowed
    else:
        too_many = count + int(missed) > allowed
    if not too_many:
        return
    lost = f", and damage has made {share:.1%} of the input unreadable ({size_text(unread)})" if unread else ""
    ((_, last),) = deque(task.attempt.entries(BAD), 1)
    raise DataError(
        f"{count:,} of {rows:,} rows are bad{lost}, more than max_bad_rows={allowed}. `sis-datasets status` lists"
        f" them; raise the limit to go on. The last: {BadRow(**last)}"
    )
