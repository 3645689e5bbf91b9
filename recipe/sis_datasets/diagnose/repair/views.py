"""The links under a view, and the buckets that `select` has written."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from ... import files
from ...errors import DataError
from ...outputs import held as holding
from ...outputs.held import HeldShard, Linker
from ...store.layout import BUCKET_NAME, SELECTION
from ...store.reader import ShardReader
from ..findings import Problem
from ..shards.base import ShardSet
from .steps import Repair


def plan_links(plan: Repair, held: ShardSet, problems: list[Problem]) -> None:
    """A damaged file has the same bytes under all its names, so its job must have made it anew first."""
    damaged = {problem.shard for problem in problems}
    for entry in (entry for entry in held.entries if entry.url in damaged):
        first: HeldShard = entry.listed[0]
        origin = f"{first.bucket}/{first.file}"
        twins = [other.url for other in held.entries if other.listed[0].digest == first.digest]
        whole = next((path for path in [origin, *twins] if path not in damaged and _is_whole(first, path)), None)
        if not whole:
            advice = "Repair that output and run its job" if os.path.isdir(first.bucket) else "Make or restore that"
            plan.left.append(f"{entry.url} needs a whole copy of {origin}. {advice}, then repair this view again")
            continue
        for link in entry.listed:
            holder = Path(link.path).parents[1]
            root = holder.parent if BUCKET_NAME.fullmatch(holder.name) else holder
            plan.set_aside(holder, os.path.relpath(link.path, holder))
            relink = partial(Linker().hold, [link._replace(path=whole)], holder, root)
            plan.steps.append((f"link {link.path} to {whole}", relink))


def _is_whole(held: HeldShard, path: str) -> bool:
    with suppress(OSError, DataError), ShardReader(path) as reader:
        holding.check(held._replace(path=path), reader, deep=True)
        return True
    return False


def is_selection(bucket: Path) -> bool:
    return bucket.with_name(SELECTION).exists()


def plan_selection(plan: Repair, bucket: Path) -> bool:
    """`select` writes whole buckets only. True if it is to run again."""
    gone = [parent for parent in files.read_json(bucket.with_name(SELECTION))["parents"] if not os.path.exists(parent)]
    if gone:
        plan.left.append(f"{bucket} must be selected again, which needs {gone[0]}. Make or restore that first")
    else:
        plan.set_aside(bucket.parent, bucket.name)
    return not gone
