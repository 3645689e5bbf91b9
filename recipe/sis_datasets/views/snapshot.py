"""What the buckets have committed at one moment."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import OutputError
from ..store.manifest import check_sizes
from ..store.model import State
from ..store.output import Output, Watcher


class Bucket(NamedTuple):
    number: int
    folder: Path
    state: State
    finished: bool


def snapshot(output: Output) -> list[Bucket]:
    buckets = []
    for number, folder in output.buckets.items():
        watcher = Watcher(folder)
        state = watcher.state()
        if watcher.finished:
            check_sizes(folder, state)
        buckets.append(Bucket(number, folder, state, watcher.finished))
    return buckets


def require_finished(buckets: Iterable[Bucket], advice: str = "") -> None:
    if open_ := [bucket for bucket in buckets if not bucket.finished]:
        numbers = ", ".join(str(bucket.number) for bucket in open_[:20]) + (", ..." if len(open_) > 20 else "")
        raise OutputError(
            f"{open_[0].folder.parent}: these buckets are not finished: {numbers} ({open_[0].folder.name}){advice}"
        )


def splits_of(output: Output, buckets: list[Bucket]) -> tuple[list[str], bool]:
    """The output's splits, and whether they make a `DatasetDict`. A transform may differ from the plan in both."""
    known = [bucket.state for bucket in buckets if bucket.state.splits]
    if known:
        return list(dict.fromkeys(split for state in known for split in state.splits)), known[0].notes.is_dict
    return (list(output.header.splits), output.header.is_dict) if output.header else (["train"], False)
