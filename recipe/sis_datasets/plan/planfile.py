"""The plan on disk: a header line, then a line per bucket, so that a task parses only its own files."""

from __future__ import annotations

import gc
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import xxhash

from .. import files
from ..errors import OutputError, SpecError
from ..sources.resolve import resolve
from ..spec import Spec
from ..store import layout
from ..store.output import read_plan_header
from ..transport.client import Client
from .buckets import assign
from .filelist import Columns, FileList
from .found import Found
from .listing import Lister
from .patterns import spelled_sources

log = logging.getLogger("sis_datasets")
ADOPTED = ".adopted"  # this plan was moved here, and must be checked against the sources once
_FIRST_FILES = 4
_BEAT_SECONDS, _STALE_SECONDS = 2, 30


@dataclass(frozen=True)
class Plan:
    root: Path
    header: dict[str, Any]

    def folder(self, bucket: int) -> Path:
        return self.root / layout.bucket_name(bucket, self.header["concurrent"])

    def files(self, bucket: int) -> dict[str, FileList]:
        with open(self.root / layout.PLAN, "rb") as stream:
            line = next(islice(stream, bucket + 1, None), b"")
        if not line.endswith(b"\n"):
            raise OutputError(f"{self.root / layout.PLAN}: the plan is cut off before bucket {bucket}")
        return {split: FileList(columns) for split, columns in json.loads(line).items()}

    def first_files(self, split: str) -> FileList:
        """From which an empty bucket learns its columns."""
        return FileList(self.header["splits"][split]["first"])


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


def find_sources(spec: Spec, counted: Callable[[int], object], out: Path | None = None) -> tuple[Found, Client]:
    with client_for(spec) as client:
        return resolve(spec, Lister(client, spec.load_opts.get("revision"), counted, str(out) if out else None)), client


def encode(spec: Spec, found: Found, client: Client) -> list[bytes]:
    buckets: list[dict[str, Any]] = [{} for _ in range(spec.buckets)]
    splits = {}
    for split, sources in found.splits.items():
        sizes = [source.size for source in sources]
        for bucket, numbers in zip(buckets, assign(sizes, spec.buckets, spec.balance)):
            bucket[split] = Columns.of(sources, numbers)
        first = Columns.of(sources, range(min(len(sources), _FIRST_FILES)))
        splits[split] = {"files": len(sources), "bytes": sum(filter(None, sizes)), "first": first}
    lines = [json.dumps(bucket, separators=(",", ":")).encode() + b"\n" for bucket in buckets]
    header = {
        "format": layout.FORMAT_VERSION,
        "spec": spec.identity,
        "sources": xxhash.xxh3_128_hexdigest(b"".join(lines)),
        "concurrent": spec.concurrent,
        **{key: getattr(found, key) for key in ("builder", "options", "features", "is_dict", "slices")},
        "splits": splits,
        "buckets": [
            {
                "files": sum(len(c.names) for c in b.values()),
                "bytes": sum(sum(filter(None, c.sizes)) for c in b.values()),
            }
            for b in buckets
        ],
        "retries": client.meter.retries,
    }
    return [json.dumps(header).encode() + b"\n", *lines]


def read_plan(root: Path) -> Plan | None:
    header = read_plan_header(root)
    return Plan(root, header) if header else None


def difference(old: dict[str, str], new: dict[str, str]) -> str | None:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return (
        "; ".join(f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}" for key in changed)
        or None
    )


def ensure_plan(spec: Spec, root: Path, counted: Callable[[int], object]) -> Plan:
    """The folder's plan. Of tasks that start at once, one lists the sources and the others wait for it."""
    root.mkdir(parents=True, exist_ok=True)
    while not (plan := read_plan(root)):
        with _turn_to_plan(root) as ours, _without_collection():
            if ours and not read_plan(root):
                publish(root, encode(spec, *find_sources(spec, counted, root)))
    if changed := difference(plan.header["spec"], spec.identity):
        raise SpecError(f"{root} was prepared with other options: {changed}. Use another folder, or restart")
    if (root / ADOPTED).exists():
        fresh = json.loads(encode(spec, *find_sources(spec, counted, root))[0])
        if fresh["sources"] != plan.header["sources"]:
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
