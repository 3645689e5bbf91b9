"""A spec to its items by split."""

from __future__ import annotations

import logging
from functools import partial

from ..errors import SpecError
from ..plan import selection
from ..plan.found import Found, Item, weight_of, with_digest
from ..spec import Spec
from ..store.layout import SPLIT_NAME
from .base import Builder, Planning, Reading
from .files import finding
from .items import read_item
from .outputs.spans import inheritance_of
from .registry import SOURCES, source_of

log = logging.getLogger("sis_datasets")
_PIECES_PER_BUCKET = 32  # so that no bucket is more than about 3% above the mean


def _find(planning: Planning) -> Found:
    """With only the wanted splits."""
    spec, split = planning.spec, planning.spec.load_opts.get("split")
    found = next(filter(None, (source.find(planning) for source in SOURCES.values())), None) or finding.find(planning)
    if not found.is_dict and split and {part.name for part in selection.parse(split)} == {"train"}:
        found.splits = {"train": next(iter(found.splits.values()))}  # a lone dataset answers to the default name
    found.splits = {name: found.splits[name] for name in selection.needed(split, list(found.splits), spec.path)}
    return found


def files_now(planning: Planning, source: Builder) -> set[str]:
    """The files that a listing finds, without reading any of them."""
    if not source.lists_items:
        return set(source.manifests(planning))
    items = (item for listed in _find(planning).splits.values() for item in listed)
    return {url for item in items for url in source.files_of(item) or [item.url]}


def resolve(planning: Planning) -> Found:
    spec, found = planning.spec, _find(planning)
    source, split = source_of(found.builder), spec.load_opts.get("split")
    if odd := [name for name in found.splits if not SPLIT_NAME.fullmatch(name)]:
        raise SpecError(f"{odd[0]!r} cannot be a split's name, which becomes a folder's")
    if "revision" in spec.load_opts and not planning.lister.used_hub:
        raise SpecError(f"revision applies to Hub repos only, and {spec.path} names none")
    source.complete(found, planning)
    if spec.max_files:
        found.splits = {name: items[: spec.max_files] for name, items in found.splits.items()}
    planning.lister.check_downloaded(item for items in found.splits.values() for item in items)
    if split:
        selection.select(found, split, partial(_count, found, planning))
    if spec.balance == "even" and spec.buckets > 1:
        for name, items in found.splits.items():
            weight = sum(weight_of(item) or 0 for item in items) // (spec.buckets * _PIECES_PER_BUCKET) + 1
            found.splits[name] = [piece for item in items for piece in source.pieces(item, weight, found, planning)]
    _warn_of_empty_buckets(spec, found)
    if found.of_outputs:
        inherited = {name: inheritance_of(items) for name, items in found.splits.items()}
        found.inherited = {name: each.to_json() for name, each in inherited.items() if each}
    found.inputs = list(map(with_digest, dict.fromkeys([*found.inputs, *planning.lister.looked_at.values()])))
    return found


def _warn_of_empty_buckets(spec: Spec, found: Found) -> None:
    items = max(map(len, found.splits.values()), default=0)
    if 0 < items < spec.buckets and not spec.max_files:
        advice = "These cannot be cut further" if spec.balance == "even" else "balance='even' cuts inside files"
        empty = spec.buckets - items
        log.warning(
            "%d of the %d buckets stay empty, as there are only %d items. %s", empty, spec.buckets, items, advice
        )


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
