"""Earlier outputs as the source of another."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import formats
from ...columns.features import Features
from ...columns.rows import Rows
from ...columns.widen import widen_all
from ...errors import NotFound, OutputError, SpecError, TypeConflict
from ...outputs import BucketSplit, Output, Split
from ...outputs.bucket import DEFAULT_SPLIT, Learned
from ...outputs.reading import sorting, windows
from ...outputs.reading.picking import Picker
from ...plan import patterns, selection
from ...plan.found import Found, Item
from ...spec import Spec
from ...store import layout
from ...store.layout import is_bucket
from ...store.manifest import fingerprint_of
from ...transport.source import ItemFacts, SourceFile
from ..base import Builder, Planning, Reading, Stamp
from ..files import saved
from ..files.builders import is_builder
from .spans import Span, part_at, spans_of

BUILDER = "output"


class RangeCuts(NamedTuple):
    """How the plan has cut a split. In `Found.options`, as a list."""

    features: Features
    row_bytes: int
    spans: list[Span]  # whole buckets
    edges: list[int]  # of the items, in the split's rows
    sorted_once: bool  # its rows are small and shuffled, so all tasks share one pass that sorts them


class OutputSource(Builder):
    """
    Plain shards are items as they are, which the Arrow reader reads. A view, outputs with different columns, and
    anything under ``balance="even"`` are cut into one range of rows for each bucket. The buckets then keep the order,
    and all have the same columns.
    """

    same_columns = True

    def find(self, planning: Planning) -> Found | None:
        spec = planning.spec
        if listed := _listed_views(spec):
            outputs = list(listed.values())
            splits = {name: [b.split() for b in _finished(each).buckets.values()] for name, each in listed.items()}
            found = _in_ranges(splits, spec, is_dict=True)
        elif output := _named_output(spec):
            outputs = [_finished(output)]
            found = _find_in(output, planning)
        else:
            return None
        found.parents = list(dict.fromkeys(root for each in outputs for root in each.roots))
        return found

    def complete(self, found: Found, planning: Planning) -> None:
        if unknown := sorted(planning.spec.source_options.keys() - {"filters"}):
            raise SpecError(f"load_dataset_opts: {', '.join(unknown)} does not apply to an earlier output")

    def file_of(self, item: Item) -> SourceFile | None:
        return None

    def stamp(self, item: Item) -> Stamp | None:
        try:
            now = [_fingerprint(span.folder, _version(span.folder)) for span in spans_of(item)]
        except (OutputError, SpecError, FileNotFoundError):
            return None
        # Another fingerprint means other rows for sure, which is what another size says of a file.
        return [item.size, item.stamp] if fingerprint_of(now) == item.stamp else [0, fingerprint_of(now)]

    def read(self, reading: Reading) -> Iterator[Rows]:
        extra, spans = reading.file.facts, spans_of(reading.file)
        cut = RangeCuts(*reading.options["layouts"][extra["split"]])
        features = {name: feature for name, feature in cut.features.items() if reading.wants(name)}
        yield Rows.empty(features)
        if not spans:
            return
        learned = Learned(reading.shared.setdefault(Picker, {}))
        rows, offset = Split([span.open(learned) for span in spans], cut.features), spans[0].start
        cuts = windows.Cuts(cut.row_bytes)
        # From the window that holds the first wanted row.
        start = offset + reading.start - reading.start % cuts.window
        edges = cuts.edges(min(start, offset + extra["samples"]), offset + extra["samples"])
        if cut.sorted_once and reading.spec and reading.tables.name == layout.TABLES and features:
            shared = reading.tables.parent / layout.SHARED
            batches = _through_shared_sort(rows, list(features), edges, extra["range"][0] - offset, cut, shared)
        else:
            batches = windows.batches_between(rows, list(features), edges, cut.row_bytes)
        for first, batch in batches:
            places = np.arange(first - offset, first - offset + batch.num_rows)
            if places[-1] >= reading.start:
                yield Rows(pa.Table.from_batches([batch]), features, places)


def _version(folder: str) -> tuple[int, ...]:
    """Changes when a bucket is written again, also if the inode is reused and a copy has kept the file's time."""
    info = os.stat(os.path.join(folder, layout.STATE))
    return info.st_ino, info.st_mtime_ns, info.st_ctime_ns


@lru_cache(4096)
def _fingerprint(folder: str, version: tuple[int, ...]) -> str:
    return part_at(folder).fingerprint


# Which outputs are meant


def _is_output(path: str) -> bool:
    return os.path.isdir(path) and bool(Output.find(path) or layout.is_finished(path) or is_bucket(Path(path).parent))


def _named_output(spec: Spec) -> Output | None:
    """What `path` names. None, if it is some other source."""
    narrowing = [option for option in ("data_files", "data_dir") if spec.load_opts.get(option)]
    if not spec.more_paths and (narrowing or not _is_ours(spec)):
        return None
    if narrowing or spec.name:
        raise SpecError(f"{spec.path} is a saved dataset, to which {(narrowing or ['name'])[0]} does not apply")
    return Output.open(list(spec.paths))


def _is_ours(spec: Spec) -> bool:
    """A builder's name wins over a folder of that name, and a lone `save_to_disk` folder is read as its files."""
    if is_builder(spec.path) or not _is_output(spec.path):
        return False
    return bool(Output.find(spec.path)) or is_bucket(Path(spec.path).absolute().parent) or spec.balance == "even"


def _listed_views(spec: Spec) -> dict[str, Output]:
    """The outputs by split, where `data_files` lists outputs and one of them is a view."""
    given = spec.load_opts.get("data_files")
    if spec.path != "arrow" or not given:
        return {}
    base = os.path.abspath(spec.load_opts.get("data_dir") or ".")
    splits = {name: [os.path.join(base, path) for path in paths] for name, paths in patterns.by_split(given).items()}
    if not all(_is_output(path) for paths in splits.values() for path in paths):
        return {}
    named = {name: Output.open(paths) for name, paths in splits.items()}
    return named if any(map(_has_views, named.values())) else {}


def _has_views(output: Output) -> bool:
    return any(bucket.is_ours and bucket.state.notes.view for bucket in output.buckets.values())


def _finished(output: Output) -> Output:
    if unfinished := [bucket for bucket in output.buckets.values() if not bucket.is_finished]:
        raise OutputError(f"{unfinished[0].path} is not finished, so it cannot be a source yet")
    return output


def _can_be_widened(parts: list[BucketSplit]) -> bool:
    """Whether their columns differ, and one set holds them all. A conflict is left for a function to remove."""
    each = [part.features for part in parts if part.rows]
    with suppress(TypeConflict):
        return any(features != each[0] for features in each) and bool(reduce(widen_all, each))
    return False


def _find_in(output: Output, planning: Planning) -> Found:
    spec = planning.spec
    names = _names_of_splits(output, spec)
    is_dict = len(set(names.values())) > 1 or any(bucket.is_dict for bucket in output.buckets.values())
    splits: dict[str, list[BucketSplit]] = {}
    for bucket in output.buckets.values():
        for split in bucket.splits:
            splits.setdefault(names[split], []).append(bucket.split(split))
    must_widen = not spec.max_files and not formats.follows_0_2() and any(map(_can_be_widened, splits.values()))
    if _has_views(output) or spec.balance == "even" or must_widen:
        return _in_ranges(splits, spec, is_dict)
    found = Found("arrow", {}, is_dict=is_dict, of_outputs=True)
    for path in (os.path.join(os.getcwd(), path) for path in spec.paths):
        if not (own := saved.find_saved(planning.lister, planning.lister.pinned(path))):
            raise NotFound(f"{path}: no output of sis-datasets and no save_to_disk folder is here")
        stated = list(own.splits) if own.is_dict or formats.follows_0_2() else Output.open(path).split_names
        for split, files in zip(stated, own.splits.values()):
            found.splits.setdefault(names.get(split, split), []).extend(files)
    return found


def _names_of_splits(output: Output, spec: Spec) -> dict[str, str]:
    """The name that each stored split gets here. It is its own, unless it answers to the one that is asked for."""
    names = {name: name for name in output.split_names}
    if formats.follows_0_2():
        is_merged = len(names) > 1 and not any(bucket.is_dict for bucket in output.buckets.values())
        return dict.fromkeys(names, DEFAULT_SPLIT) if is_merged else names
    asked = list(dict.fromkeys(part.name for part in selection.parse(spec.load_opts.get("split") or "all")))
    if len(names) > 1 and asked != ["all"]:  # also refuses an output that would be left out as a whole
        names |= {part.name: asked[0] for part in output.split("+".join(asked)).parts if part.name not in asked}
    return names


# Ranges of rows


def _in_ranges(splits: dict[str, list[BucketSplit]], spec: Spec, is_dict: bool) -> Found:
    found = Found(BUILDER, {}, {"layouts": {}}, is_dict=is_dict, of_outputs=True)
    for name, parts in splits.items():
        found.splits[name], found.options["layouts"][name] = _ranges(name, Split(parts), spec)
    return found


def _ranges(name: str, split: Split, spec: Spec) -> tuple[list[Item], list[Any]]:
    count = max(spec.buckets, len(split.parts)) if spec.max_files else spec.buckets
    has_views = any(part.view for part in split.parts)
    edges = windows.even_edges(split.rows, count) if has_views else _edges_by_bytes(split.parts, count)
    row_bytes = split.resolver.row_bytes(split.features)
    whole = list(map(Span.of, split.parts))
    weight = sum(part.size for part in split.parts) // count + 1  # all alike, so that item `i` goes to bucket `i`
    items = []
    for start, stop in zip(edges, edges[1:]):
        pieces = split.pieces(start, stop) if start < stop else ()
        spans = [whole[number]._replace(start=begin, stop=end) for number, begin, end in pieces]
        extra: ItemFacts = {
            "split": name,
            "range": [start, stop],
            "samples": stop - start,
            "spans": list(map(list, spans)),
        }
        stamp = fingerprint_of(span.fingerprint for span in spans)
        items.append(Item((spans or whole)[0].folder, weight, stamp, extra=extra))
    is_partial = spec.max_files or "[" in (spec.load_opts.get("split") or "")
    is_sorted = has_views and not is_partial and sorting.pays(split, _windows(edges, row_bytes), row_bytes)
    return items, [split.features, row_bytes, list(map(list, whole)), edges, is_sorted]


def _edges_by_bytes(parts: list[BucketSplit], count: int) -> list[int]:
    pickers = [part.resolver.picker(number) for part in parts for number in range(len(part.track.shards))]
    sizes = np.cumsum(np.concatenate([[0], *(picker.sizes for picker in pickers)]))
    rows = np.cumsum(np.concatenate([[0], *(np.diff(picker.firsts) for picker in pickers)]))
    return np.rint(np.interp(np.linspace(0, sizes[-1], count + 1), sizes, rows)).astype(int).tolist()


def _windows(edges: list[int], row_bytes: int) -> list[windows.Range]:
    """Those of all items."""
    step = windows.Cuts(row_bytes).window
    return [(at, min(at + step, stop)) for start, stop in zip(edges, edges[1:]) for at in range(start, stop, step)]


def _through_shared_sort(
    rows: Split, columns: Sequence[str], edges: np.ndarray, shift: int, cut: RangeCuts, shared: Path
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """:param shift: a row's number in the split, less its number in `rows`"""
    everything = _windows(cut.edges, cut.row_bytes)
    numbers = {start: number for number, (start, _) in enumerate(everything)}
    folder = shared / f"sorted-{fingerprint_of([json.dumps([cut, columns])])}"

    def make(draft: Path) -> None:
        split = Split([Span(*span).open() for span in cut.spans], cut.features)
        sorting.write(split, columns, everything, cut.row_bytes, draft)

    for window in windows.Cuts(cut.row_bytes).windows(edges):
        sorting.once(folder, make)
        yield from windows.cut(rows, columns, window, list(sorting.read(folder, numbers[int(window[0]) + shift])))
