"""A spec to its items by split."""

from __future__ import annotations

from functools import partial

from ..errors import SpecError
from ..plan import selection
from ..plan.found import Found, Item, weight_of
from ..store.layout import SPLIT_NAME
from .base import Planning, Reading
from .files import finding
from .items import read_item
from .registry import SOURCES, source_of

_PIECES_PER_BUCKET = 32  # so that no bucket is more than about 3% above the mean


def resolve(planning: Planning) -> Found:
    spec = planning.spec
    found = next(filter(None, (source.find(planning) for source in SOURCES.values())), None) or finding.find(planning)
    source, split = source_of(found.builder), spec.load_opts.get("split")
    if not found.is_dict and split and {part.name for part in selection.parse(split)} == {"train"}:
        found.splits = {"train": next(iter(found.splits.values()))}  # a lone dataset answers to the default name
    found.splits = {name: found.splits[name] for name in selection.needed(split, list(found.splits), spec.path)}
    if odd := [name for name in found.splits if not SPLIT_NAME.fullmatch(name)]:
        raise SpecError(f"{odd[0]!r} cannot be a split's name, which becomes a folder's")
    if "revision" in spec.load_opts and not planning.lister.used_hub:
        raise SpecError(f"revision applies to Hub repos only, and {spec.path} names none")
    source.complete(found, planning)
    found.splits = {name: items[: spec.max_files] for name, items in found.splits.items()}
    if split:
        selection.select(found, split, partial(_count, found, planning))
    if spec.balance == "even" and spec.buckets > 1:
        for name, items in found.splits.items():
            weight = sum(weight_of(item) or 0 for item in items) // (spec.buckets * _PIECES_PER_BUCKET) + 1
            found.splits[name] = [piece for item in items for piece in source.pieces(item, weight, found, planning)]
    return found


def _count(found: Found, planning: Planning, item: Item, must: bool) -> int | None:
    source, options = source_of(found.builder), {**found.options, **planning.spec.source_options}
    rows = None if "filters" in options else source.count(item, found, planning)
    if rows is not None or not must:
        return rows
    file = source.file_of(item)
    path = planning.spool.fetch(file).path if file else ""
    reading = Reading(path, item, options, tables=planning.tables, spec=planning.spec)
    reading.fetch = lambda other: planning.spool.fetch(other).path
    rows = sum(map(len, read_item(source, reading)))
    planning.spool.release(item)
    return rows
