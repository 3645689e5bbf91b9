"""Makes an output's plan once, however many tasks start together."""

from __future__ import annotations

import gc
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files
from ..errors import SpecError
from ..plan.found import Found
from ..plan.listing import Lister
from ..plan.patterns import spelled_sources
from ..plan.planfile import ADOPTED, Plan, difference, encode, read_plan
from ..sources.base import Planning
from ..sources.resolve import resolve
from ..spec import Spec
from ..store import layout
from ..transport.client import Client
from ..transport.spool import Spool

_BEAT_SECONDS, _STALE_SECONDS = 2, 30


@contextmanager
def _without_collection() -> Iterator[None]:
    """The garbage collector would scan the growing list of files again and again, which doubles the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def client_for(spec: Spec) -> Client:
    return Client(spec.access, spelled_sources(spec.path, spec.load_opts.get("data_files")))


def find_sources(spec: Spec, counted: Callable[[int], object], out: Path | None = None) -> tuple[Found, int]:
    """What is there now, and how many retries the listing took. Without `out`, nothing is kept."""
    with client_for(spec) as client, tempfile.TemporaryDirectory() as scratch, _without_collection():
        lister = Lister(client, spec.load_opts.get("revision"), counted, str(out) if out else None)
        tables = (out or Path(scratch)) / layout.TABLES
        return resolve(Planning(spec, lister, Spool(client, Path(scratch)), tables)), client.meter.retries


def ensure_plan(spec: Spec, root: Path, counted: Callable[[int], object]) -> Plan:
    """The folder's plan. Of tasks that start at once, one lists the sources and the others wait for it."""
    root.mkdir(parents=True, exist_ok=True)
    while not (plan := read_plan(root)):
        with _turn_to_plan(root) as ours, _without_collection():
            if ours and not read_plan(root):
                publish(root, encode(spec, *find_sources(spec, counted, root)))
    if changed := difference(plan.header.spec, spec.identity):
        raise SpecError(f"{root} was prepared with other options: {changed}. Use another folder, or restart")
    if (root / ADOPTED).exists():
        fresh = json.loads(encode(spec, *find_sources(spec, counted, root))[0])
        if fresh["sources"] != plan.header.sources:
            raise SpecError(
                f"{root}: the sources have changed since the adopted work was done. Clear the job to restart"
            )
        (root / ADOPTED).unlink(missing_ok=True)
    return plan


def publish(root: Path, lines: list[bytes]) -> None:
    files.publish_once(root / layout.PLAN, lines, root)


@contextmanager
def _turn_to_plan(root: Path) -> Iterator[bool]:
    """Only saves requests. If two plan at once, the first to publish wins."""
    claim = root / ".planning"
    if not files.publish_once(claim, [json.dumps(files.this_process()).encode()], root):
        _wait_for_planner(claim)
        yield False
        return
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(claim)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield True
    finally:
        done.set()
        claim.unlink(missing_ok=True)


def _wait_for_planner(claim: Path) -> None:
    stamp, since = None, time.monotonic()  # by our own clock, since those of two nodes may differ
    with suppress(FileNotFoundError):
        while not (claim.parent / layout.PLAN).exists():
            planner = json.loads(claim.read_bytes())
            if stamp != (stamp := claim.stat().st_mtime_ns):
                since = time.monotonic()
            if files.known_dead(planner) or time.monotonic() - since > _STALE_SECONDS:
                return claim.unlink()
            time.sleep(0.2)
