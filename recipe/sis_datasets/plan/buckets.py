"""Which file goes into which bucket. Both rules are part of the format and never change."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from ..errors import SpecError


def assign(sizes: Sequence[int | None], buckets: int, balance: str) -> list[Sequence[int]]:
    """The file numbers of each bucket, ascending."""
    if balance == "round_robin":
        return [range(bucket, len(sizes), buckets) for bucket in range(buckets)]
    known = [size for size in sizes if size is not None]
    if len(known) < len(sizes):
        raise SpecError(f"balance={balance!r} needs every file's size, which a pipe: or this server does not tell")
    # The largest file goes to the lightest bucket. Ties go to the lower file number, fewer files, the lower bucket.
    loads = [(0, 0, bucket) for bucket in range(buckets)]
    numbers: list[list[int]] = [[] for _ in range(buckets)]
    for number in sorted(range(len(known)), key=lambda n: -known[n]):
        load, count, bucket = loads[0]
        numbers[bucket].append(number)
        heapq.heapreplace(loads, (load + known[number], count + 1, bucket))
    return [sorted(found) for found in numbers]
