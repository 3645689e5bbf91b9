"""Whether views, exports and later runs may take a bucket's rows."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..store import layout


def check_usable(folders: Iterable[Path]) -> None:
    """
    An output that has passed its last check is of one piece, whatever has changed since. Any other may hold old rows
    beside new ones.
    """
    by_root: dict[Path, set[Path]] = {}
    for folder in folders:
        bucket = folder if layout.BUCKET_NAME.fullmatch(folder.name) else folder.parent
        by_root.setdefault(bucket.parent, set()).add(bucket)
    for root, buckets in by_root.items():
        if (root / layout.PLAN).exists() and not (root / layout.STATS).exists():
            from .validity import check_buckets  # which imports every reader

            check_buckets(root, buckets)
