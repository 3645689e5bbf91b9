"""The outputs that some buckets were made from, as far back as they still exist."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from .. import jobdir
from ..errors import OutputError
from ..store import layout
from ..store.layout import is_bucket
from ..store.model import State
from ..store.watcher import Watcher
from .bucket import Bucket
from .output import Output


@dataclass
class Ancestor:
    """One output, with those of its buckets that the rows can have come from. It has none if it is gone."""

    root: Path
    buckets: dict[Path, State] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return (jobdir.job_of(self.root) or self.root).name


def ancestry(buckets: Iterable[Path]) -> list[Ancestor]:
    """The buckets' own outputs and all earlier ones, each before those that it was made from."""
    found: dict[Path, Ancestor] = {}
    children: dict[Path, list[Path]] = {}
    waiting: list[tuple[Path, Path | None]] = [(folder, None) for folder in buckets]
    seen = set(waiting)
    for path, child in waiting:
        root, folders = _located(path)
        ancestor = found.setdefault(root, Ancestor(root))
        children.setdefault(root, []).extend([child] if child and child != root else [])
        for folder in (folder for folder in folders if folder not in ancestor.buckets):
            with suppress(OutputError):  # `verify` is for that
                state = ancestor.buckets[folder] = Watcher(folder).state()
                parents = [(Path(parent), root) for parent in state.notes.combined or state.notes.parents]
                waiting += [parent for parent in parents if parent not in seen]
                seen.update(parents)
    try:
        order = list(TopologicalSorter(children).static_order())
    except CycleError:  # an output was made anew from one of its own descendants
        order = list(found)
    return [found[root] for root in order if found[root].buckets or not layout.is_finished(root)]


def _located(path: Path) -> tuple[Path, list[Path]]:
    """The output that a path belongs to, and the buckets that it stands for."""
    folder = Bucket(path).folder if path.is_dir() else path
    if is_bucket(folder):
        return (folder.parent if layout.BUCKET_NAME.fullmatch(folder.name) else folder), [folder]
    with suppress(OutputError):
        if output := Output.find(path):
            return output.root, [folder for folder in output.folders.values() if is_bucket(folder)]
    return (path.parent if layout.BUCKET_NAME.fullmatch(path.name) and not path.exists() else path), []
