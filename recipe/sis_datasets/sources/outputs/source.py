"""Earlier outputs as the source of another."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...columns.features import Features
from ...columns.rows import Rows
from ...errors import OutputError, SourceError, SpecError
from ...plan import patterns
from ...plan.found import Found, Item
from ...spec import Spec
from ...store import layout
from ...store.manifest import fingerprint_of
from ...store.output import find_output, is_bucket
from ...transport.source import SourceFile
from ..base import Planning, Reading, Source, Stamp
from ..files import saved
from ..files.builders import is_builder
from . import sorting, windows
from .joined import Joined, Part, by_split
from .stored import Stored, buckets_of, is_dict, is_view, outputs_of

BUILDER = "output"


class Span(NamedTuple):
    """Rows of one split of a bucket."""

    folder: str
    split: str
    fingerprint: str
    start: int
    stop: int

    def open(self) -> Part:
        stored = Stored(Path(self.folder), self.split)
        if stored.fingerprint != self.fingerprint:
            raise SourceError(f"{self.folder} has changed since the plan was made. Restart to read it as it is now")
        return Part(stored)


class Layout(NamedTuple):
    """How the plan has cut a split. In `Found.options`, as a list."""

    features: Features
    row_bytes: int
    spans: list[Span]  # whole buckets
    edges: list[int]  # of the items, in the split's rows
    sorted_once: bool  # its rows are small and shuffled, so all tasks share one pass that sorts them


class OutputSource(Source):
    """
    Plain shards are items as they are, which the Arrow reader reads. A view, and anything under ``balance="even"``,
    is cut into one range of rows for each bucket, so that the buckets keep the order.
    """

    same_columns = True

    def find(self, planning: Planning) -> Found | None:
        spec = planning.spec
        named = _listed_views(spec)
        folders = [folder for listed in named.values() for folder in listed] if named else _folders(spec)
        if not folders:
            return None
        if unfinished := [folder for folder in folders if not layout.is_finished(folder)]:
            raise OutputError(f"{unfinished[0]} is not finished, so it cannot be a source yet")
        if named or any(map(is_view, folders)) or spec.balance == "even":
            splits = {name: [Stored(folder, None) for folder in listed] for name, listed in named.items()}
            if not named:
                parts_by_split, _ = by_split([(None, folder) for folder in folders])
                splits = {name: [part.stored for part in parts] for name, parts in parts_by_split.items()}
            found = Found(BUILDER, {}, {"layouts": {}}, is_dict=bool(named) or any(map(is_dict, folders)))
            for name, parts in splits.items():
                found.splits[name], found.options["layouts"][name] = _ranges(name, parts, spec)
            found.duration_column = next(filter(None, (p.find("duration") for ps in splits.values() for p in ps)), None)
        else:
            found = saved.find_several(planning.lister, [os.path.join(os.getcwd(), path) for path in spec.paths])
        found.parents = outputs_of(folders)
        return found

    def complete(self, found: Found, planning: Planning) -> None:
        if unknown := sorted(planning.spec.source_options.keys() - {"filters"}):
            raise SpecError(f"load_dataset_opts: {', '.join(unknown)} does not apply to an earlier output")

    def file_of(self, item: Item) -> SourceFile | None:
        return None

    def stamp(self, item: Item) -> Stamp | None:
        try:
            now = [_fingerprint(span.folder, span.split, _version(span.folder)) for span in _spans(item)]
        except (OutputError, SpecError, FileNotFoundError):
            return None
        # Another fingerprint means other rows for sure, which is what another size says of a file.
        return [item.size, item.stamp] if fingerprint_of(now) == item.stamp else [0, fingerprint_of(now)]

    def read(self, reading: Reading) -> Iterator[Rows]:
        extra, spans = reading.file.extra or {}, _spans(reading.file)
        cut = Layout(*reading.options["layouts"][extra["split"]])
        features = {name: feature for name, feature in cut.features.items() if reading.wants(name)}
        yield Rows.empty(features)
        if not spans:
            return
        rows, offset = Joined([span.open() for span in spans], cut.features), spans[0].start
        cuts = windows.Cuts(cut.row_bytes)
        ranges = [r for r in cuts.windows(offset, offset + extra["samples"]) if r[1] > offset + reading.start]
        if cut.sorted_once and reading.spec and reading.tables.name == layout.TABLES and features:
            shift = extra["range"][0] - offset
            batches = _through_shared_sort(
                rows, list(features), ranges, shift, cut, reading.tables.parent / layout.SHARED
            )
        else:
            batches = windows.in_windows(rows, list(features), ranges, cuts)
        for first, batch in batches:
            places = np.arange(first - offset, first - offset + batch.num_rows)
            if places[-1] >= reading.start:
                yield Rows(pa.Table.from_batches([batch]), features, places)


def locate(item: Item, place: int) -> tuple[Path, str, int]:
    """The bucket, split and row that a place in one of this source's items stands for."""
    for span in _spans(item):
        if place < span.stop - span.start:
            return Path(span.folder), span.split, span.start + place
        place -= span.stop - span.start
    raise OutputError(f"{item.url} has no such row")


def _spans(item: Item) -> list[Span]:
    return [Span(*span) for span in (item.extra or {})["spans"]]


def _version(folder: str) -> tuple[int, ...]:
    """Changes when a bucket is written again."""
    info = os.stat(os.path.join(folder, layout.DATASET_DICT if is_dict(Path(folder)) else layout.STATE))
    return info.st_ino, info.st_mtime_ns


@lru_cache(4096)
def _fingerprint(folder: str, split: str, version: tuple[int, ...]) -> str:
    return Stored(Path(folder), split).fingerprint


def _is_output(path: str) -> bool:
    return os.path.isdir(path) and bool(find_output(path) or layout.is_finished(path) or is_bucket(Path(path).parent))


def _folders(spec: Spec) -> list[Path]:
    """The buckets that `path` names. None, if it is some other source."""
    narrowing = [option for option in ("data_files", "data_dir") if spec.load_opts.get(option)]
    if not spec.more_paths and (narrowing or not _is_ours(spec)):
        return []
    if narrowing or spec.name:
        raise SpecError(f"{spec.path} is a saved dataset, to which {(narrowing or ['name'])[0]} does not apply")
    return list(buckets_of(list(spec.paths)).values())


def _is_ours(spec: Spec) -> bool:
    """A builder's name wins over a folder of that name, and a lone `save_to_disk` folder is read as its files."""
    if is_builder(spec.path) or not _is_output(spec.path):
        return False
    return bool(find_output(spec.path)) or is_bucket(Path(spec.path).absolute().parent) or spec.balance == "even"


def _listed_views(spec: Spec) -> dict[str, list[Path]]:
    """The buckets by split, where `data_files` lists outputs and one of them is a view."""
    given = spec.load_opts.get("data_files")
    if spec.path != "arrow" or not given:
        return {}
    base = os.path.abspath(spec.load_opts.get("data_dir") or ".")
    splits = {name: [os.path.join(base, path) for path in paths] for name, paths in patterns.by_split(given).items()}
    if not all(_is_output(path) for paths in splits.values() for path in paths):
        return {}
    named = {name: list(buckets_of(paths).values()) for name, paths in splits.items()}
    return named if any(is_view(folder) for folders in named.values() for folder in folders) else {}


def _ranges(split: str, parts: list[Stored], spec: Spec) -> tuple[list[Item], list[Any]]:
    rows = Joined([Part(stored) for stored in parts])
    count = max(spec.buckets, len(parts)) if spec.max_files else spec.buckets
    edges = (
        windows.even_edges(rows.rows, count) if any(stored.view for stored in parts) else _edges_by_bytes(parts, count)
    )
    row_bytes, features = rows.resolver.row_bytes(rows.resolver.features), rows.resolver.features
    whole = [Span(str(stored.folder), stored.split, stored.fingerprint, 0, stored.rows) for stored in parts]
    weight = sum(stored.size for stored in parts) // count + 1  # all alike, so that item `i` goes to bucket `i`
    items = []
    for start, stop in zip(edges, edges[1:]):
        spans = [
            span._replace(start=max(start - first, 0), stop=min(stop - first, span.stop))
            for span, first in zip(whole, rows.firsts.tolist())
            if max(start, first) < min(stop, first + span.stop)
        ]
        extra = {"split": split, "range": [start, stop], "samples": stop - start, "spans": list(map(list, spans))}
        stamp = fingerprint_of(span.fingerprint for span in spans)
        items.append(Item((spans or whole)[0].folder, weight, stamp, extra=extra))
    partial = spec.max_files or "[" in (spec.load_opts.get("split") or "")
    shuffled = any(stored.view for stored in parts) and sorting.pays(rows, _windows(edges, row_bytes), row_bytes)
    return items, [features, row_bytes, list(map(list, whole)), edges, shuffled and not partial]


def _edges_by_bytes(parts: list[Stored], count: int) -> list[int]:
    pickers = [stored.resolver.picker(number) for stored in parts for number in range(len(stored.resolver.held))]
    sizes = np.cumsum(np.concatenate([[0], *(picker.sizes for picker in pickers)]))
    rows = np.cumsum(np.concatenate([[0], *(np.diff(picker.firsts) for picker in pickers)]))
    return np.rint(np.interp(np.linspace(0, sizes[-1], count + 1), sizes, rows)).astype(int).tolist()


def _windows(edges: list[int], row_bytes: int) -> list[windows.Range]:
    cuts = windows.Cuts(row_bytes)
    return [window for start, stop in zip(edges, edges[1:]) for window in cuts.windows(start, stop)]


def _through_shared_sort(
    rows: Joined, columns: Sequence[str], ranges: list[windows.Range], shift: int, cut: Layout, shared: Path
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """:param shift: a row's number in the split, less its number in `rows`"""
    everything = _windows(cut.edges, cut.row_bytes)
    numbers = {start: number for number, (start, _) in enumerate(everything)}
    folder = shared / f"sorted-{fingerprint_of([json.dumps([cut, columns])])}"

    def make(draft: Path) -> None:
        split = Joined([Span(*span).open() for span in cut.spans], cut.features)
        sorting.write(split, columns, everything, cut.row_bytes, draft)

    for window in ranges:
        sorting.once(folder, make)
        fragments = list(sorting.read(folder, numbers[window[0] + shift]))
        yield from windows.cut(rows, columns, window, windows.Cuts(cut.row_bytes).batch, fragments)
