"""The shards of any dataset, as `verify`, `peek` and `repair` need them. Tells what kind a path or URL holds."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import NotFound, OutputError, SpecError
from ...outputs import Bucket, Output
from ...plan.listing import Lister, join
from ...plan.patterns import spelled_sources
from ...plan.planfile import Plan
from ...redact import public_name
from ...sources.files.builders import builder_of
from ...spec import Access, RetryPolicy
from ...store import layout
from ...store.reader import ShardReader
from ...transport.client import Client
from ...transport.source import is_remote
from .arrow import ArrowShards, open_saved
from .base import ListedShard, ShardSet
from .location import Location
from .mds import SHARD, open_mds
from .own import OwnShards
from .tar import TarShards


@contextmanager
def open_shards(
    path: str | os.PathLike[str], *, thorough: bool, storage_options: Mapping[str, Any] | None = None
) -> Iterator[ShardSet]:
    path = os.fspath(path)
    access = Access(RetryPolicy(give_up_after=60), storage_options=storage_options or {})
    with Client(access, spelled_sources(path, None)) as client:
        lister = Lister(client)
        yield _open(lister, lister.pinned(join(os.getcwd(), path)), thorough)


def _open(lister: Lister, url: str, thorough: bool) -> ShardSet:
    if builder_of(url) == "webdataset" and not os.path.isdir(url):
        return _tars(lister, lister.expand(url))
    if not is_remote(url) and not os.path.exists(url):
        raise NotFound(f"{url}: no such file or folder")
    if url.endswith(".arrow") and not os.path.isdir(url):
        folder, _, name = url.rpartition("/")
        return ArrowShards("Arrow", [ListedShard(Location(lister, folder), name)])
    location = Location(lister, public_name(url).removesuffix("/index.json"))
    if own := _own(location, thorough):
        return own
    names = location.names
    if any(map(SHARD.fullmatch, names)) or '"shards"' in (location.text("index.json") or ""):
        return open_mds(location)
    if (
        any(name.endswith(".arrow") for name in names)
        or location.file(layout.STATE)
        or location.file(layout.DATASET_DICT)
    ):
        return open_saved(location)
    if tars := [location.url(name) for name in names if builder_of(name) == "webdataset"]:
        return _tars(lister, tars)
    raise SpecError(f"{public_name(url)}: found no output of ours, save_to_disk folder, MDS or WebDataset tar")


def _tars(lister: Lister, patterns: list[str]) -> ShardSet:
    urls = []
    for pattern in patterns:
        try:
            urls += [file.url for file in lister.find([pattern])[pattern]] or [public_name(pattern)]
        except NotFound:
            urls.append(public_name(pattern))
    return TarShards(
        "WebDataset", [ListedShard(Location(lister, url.rpartition("/")[0]), url.rpartition("/")[2]) for url in urls]
    )


def _own(location: Location, thorough: bool) -> OwnShards | None:
    found = OwnShards("sis-datasets")
    if not location.remote and os.path.isdir(location.base):
        named = Bucket(Path(os.path.realpath(location.base)))
        if named.only_split:
            found.split, location = named.only_split, Location(location.lister, str(named.folder))
    try:
        output = None if location.remote else Output.find(location.base)
    except OutputError:  # a damaged plan
        output = None
    if output:
        found.plan = Plan(output.root, output.header) if output.header else None
        buckets = {number: Location(location.lister, str(folder)) for number, folder in output.folders.items()}
    else:
        buckets = _by_content(location)
    for number, folder in buckets.items():
        found.add(number, folder, thorough=thorough)
    return found if buckets else None


def _by_content(location: Location) -> dict[int, Location]:
    """A remote output, or a local one that has lost its plan and its manifests."""
    named = layout.BUCKET_NAME.fullmatch(Path(location.base).name)
    if '"notes"' in (location.text(layout.MANIFEST) or "")[:64]:
        return {int(named[1] or 0) if named else 0: location}
    with suppress(ValueError, KeyError):
        concurrent = json.loads((location.text(layout.PLAN) or "").partition("\n")[0])["concurrent"]
        return {i: location.below(layout.bucket_name(i, concurrent)) for i in range(concurrent or 1)}
    for name in [name for name in location.names if re.search(r"(^|/)data-\d+-of-\d+\.arrow$", name)][:3]:
        if (file := location.file(name)) and (trailer := ShardReader(location.open_arrow(file)).trailer):
            if not layout.BUCKET_NAME.fullmatch(name.partition("/")[0]):
                return {trailer["bucket"]: location}
            concurrent = trailer["concurrent"]
            return {i: location.below(layout.bucket_name(i, concurrent)) for i in range(concurrent or 1)}
    return {}
