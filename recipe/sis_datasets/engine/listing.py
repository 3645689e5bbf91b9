"""Lists a spec's sources."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..garbage import without_collection
from ..plan.found import Found
from ..plan.listing import Lister
from ..plan.patterns import spelled_sources
from ..sources.base import Planning
from ..sources.resolve import resolve
from ..spec import Spec
from ..store import layout
from ..transport.client import Client
from ..transport.spool import Spool


def client_for(spec: Spec) -> Client:
    return Client(spec.access, spelled_sources(spec.path, *map(spec.load_opts.get, ("data_files", "data_dir"))))


@contextmanager
def planning_for(
    spec: Spec, counted: Callable[[int], object], out: Path | None, *, keep: bool = True
) -> Iterator[Planning]:
    """:param keep: whether the tables go into `out`"""
    with client_for(spec) as client, tempfile.TemporaryDirectory() as scratch, without_collection():
        lister = Lister(client, spec.load_opts.get("revision"), counted, str(out) if out else None)
        home = out if out and keep else Path(scratch)
        yield Planning(spec, lister, Spool(client, Path(scratch)), home / layout.TABLES)


def find_sources(spec: Spec, counted: Callable[[int], object], out: Path | None = None) -> tuple[Found, int]:
    """What is there now, and how many retries the listing took. Without `out`, nothing is kept."""
    with planning_for(spec, counted, out) as planning:
        return resolve(planning), planning.lister.client.meter.retries
