"""Lists a spec's sources, one process at a time."""

from __future__ import annotations

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files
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

_BEAT_SECONDS, _STALE_SECONDS = 2, 30


def client_for(spec: Spec) -> Client:
    return Client(spec.access, spelled_sources(spec.path, spec.load_opts.get("data_files")))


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


@contextmanager
def turn_to_list(root: Path, is_done: Callable[[], bool]) -> Iterator[bool]:
    """True for the one who is to list. The others wait for that. It only saves requests, and is no lock."""
    claim = root / layout.CLAIM
    try:
        ours = files.publish_once(claim, [json.dumps(files.this_process()).encode()], root)
    except FileNotFoundError:  # the output was finished and swept meanwhile
        if not is_done():
            raise
        ours = False
    if not ours:
        _wait_for_lister(claim, is_done)
        yield False
        return
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(claim)

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield True
    finally:
        done.set()
        beating.join()
        claim.unlink(missing_ok=True)


def _wait_for_lister(claim: Path, is_done: Callable[[], bool]) -> None:
    stamp, since = None, time.monotonic()  # by our own clock, since those of two nodes may differ
    with suppress(FileNotFoundError):
        while not is_done():
            lister = json.loads(claim.read_bytes())
            if stamp != (stamp := claim.stat().st_mtime_ns):
                since = time.monotonic()
            if files.known_dead(lister) or time.monotonic() - since > _STALE_SECONDS:
                return claim.unlink()
            time.sleep(0.2)
