"""Makes an output's plan once, however many tasks start together."""

from __future__ import annotations

import json
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files
from ..console import Meter
from ..errors import OutputError, SisDatasetsError, SpecError
from ..garbage import without_collection
from ..plan.found import Found
from ..plan.listing import Lister
from ..plan.patterns import spelled_sources
from ..plan.planfile import ADOPTED, Plan, encode, read_plan
from ..sources.base import Planning
from ..sources.registry import source_of
from ..sources.resolve import files_now, resolve
from ..spec import Spec
from ..store import layout
from ..store.header import Header
from ..store.output import Watcher
from ..transport.client import Client
from ..transport.source import is_remote
from ..transport.spool import Spool
from . import validity

log = logging.getLogger("sis_datasets")
_BEAT_SECONDS, _STALE_SECONDS = 2, 30


def client_for(spec: Spec) -> Client:
    return Client(spec.access, spelled_sources(spec.path, spec.load_opts.get("data_files")))


@contextmanager
def _planning(spec: Spec, counted: Callable[[int], object], out: Path | None) -> Iterator[Planning]:
    with client_for(spec) as client, tempfile.TemporaryDirectory() as scratch, without_collection():
        lister = Lister(client, spec.load_opts.get("revision"), counted, str(out) if out else None)
        yield Planning(spec, lister, Spool(client, Path(scratch)), (out or Path(scratch)) / layout.TABLES)


def find_sources(spec: Spec, counted: Callable[[int], object], out: Path | None = None) -> tuple[Found, int]:
    """What is there now, and how many retries the listing took. Without `out`, nothing is kept."""
    with _planning(spec, counted, out) as planning:
        return resolve(planning), planning.lister.client.meter.retries


def _listed(spec: Spec, root: Path) -> tuple[Found, list[bytes]]:
    with Meter("listing", counts="files") as meter, without_collection():
        found, retries = find_sources(spec, meter.add, root)
        return found, encode(spec, found, retries)


def ensure_plan(spec: Spec, root: Path) -> Plan:
    """The folder's plan. Of tasks that start at once, one lists the sources and the others wait for it."""
    if not (root / layout.PLAN).exists():
        _refuse_foreign(root)
    root.mkdir(parents=True, exist_ok=True)
    while not (plan := read_plan(root)):
        with _turn_to_plan(root) as ours, without_collection():
            if ours and not read_plan(root):
                files.publish_once(root / layout.PLAN, _listed(spec, root)[1], root)
    validity.check_options(plan, spec)
    if (root / ADOPTED).exists():
        fresh = Header.decode(_listed(spec, root)[1][0], root)
        if _items_of(fresh) != _items_of(plan.header) or (fresh.sources != plan.header.sources and not fresh.inputs):
            raise SpecError(
                f"{root}: the sources have changed since the adopted work was done. Clear the job to restart"
            )
        (root / ADOPTED).unlink(missing_ok=True)
    changed = validity.changed_manifests(plan)
    if changed and not any(map(_has_rows, _buckets_in(root))):
        log.warning("%s has changed, and no row is committed yet, so the plan is made anew", changed[0])
        restart(spec, root, None)
        return read_plan(root) or plan
    for url in changed:
        log.warning("%s has changed since the plan was made. The rows follow it as it was then; restart to use it", url)
    return plan


def _items_of(header: Header) -> object:
    return [(name, split.files, split.bytes) for name, split in header.splits.items()], header.buckets


def _has_rows(folder: Path) -> bool:
    return any(track.at.rows_in for track in Watcher(folder).state().tracks.values())


def tell_of_new_files(spec: Spec, plan: Plan) -> None:
    """For a rerun. Only local patterns are listed again, since that is cheap."""
    header = plan.header
    firsts = [item.url for split in header.splits for item in plan.first_files(split)]
    if not source_of(header.builder).relists or spec.max_files or header.slices or any(map(is_remote, firsts)):
        return
    try:
        with _planning(spec, lambda count: None, plan.root) as planning:
            now = files_now(planning)
    except SisDatasetsError:  # the sources may be gone, which matters only to a bucket that needs them
        return
    planned = {item.url for bucket in range(spec.buckets) for items in plan.files(bucket).values() for item in items}
    # Planning leaves some files out on purpose, so only those count that have come since.
    since = (plan.root / layout.PLAN).stat().st_mtime_ns
    new = [url for url in now if url not in planned and _arrived_after(url, since)]
    if new:
        log.warning(
            "%d new files are not in the plan and stay left out, such as %s. Restart to include them, or prepare"
            " into a new folder with reuse=%s (--reuse), which takes the other files' rows from here",
            len(new),
            new[0],
            plan.root,
        )


def _arrived_after(path: str, time_ns: int) -> bool:
    with suppress(OSError):
        return max(os.lstat(each).st_ctime_ns for each in (path, os.path.dirname(path))) >= time_ns
    return False


def _buckets_in(root: Path) -> list[Path]:
    return [root / name for name in os.listdir(root) if layout.BUCKET_NAME.fullmatch(name)] if root.is_dir() else []


def _refuse_foreign(root: Path) -> None:
    for folder in _buckets_in(root):
        # Looked at again, since a task that started with us may have planned and begun meanwhile.
        if any(folder.iterdir()) and not (root / layout.PLAN).exists():
            raise OutputError(f"{folder} is not empty, and no {layout.PLAN} says how it was made. Use another folder")


def restart(spec: Spec, root: Path, buckets: list[int] | None) -> None:
    """Discard the work of these buckets, or with None all work and the plan."""
    plan = read_plan(root)
    if not plan:
        return
    if buckets is None:
        found, lines = _listed(spec, root)  # first, so that a typing error costs nothing
        inside = tuple(f"{path}{os.sep}" for folder in _buckets_in(root) for path in (folder, folder.resolve()))
        urls = (f"{item.url}{os.sep}" for items in found.splits.values() for item in items)
        if own := next((url for url in urls if url.startswith(inside)), None):
            raise SpecError(f"{own[:-1]} is a source, and a restart would delete it. Use another output folder")
    elif changed := validity.changed_options(plan.header, spec):
        raise SpecError(f"{root} was prepared with other options: {changed}. That needs a restart of all buckets")
    (root / layout.STATS).unlink(missing_ok=True)
    for folder in _buckets_in(root) if buckets is None else map(plan.folder, buckets):
        files.discard(folder)
        files.discard(root / layout.OLD_CODE / folder.name)
    if buckets is None:
        files.discard(root / layout.SHARED)
        (root / layout.CODE).unlink(missing_ok=True)
        files.replace(root / layout.PLAN, b"".join(lines))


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

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield True
    finally:
        done.set()
        beating.join()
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
