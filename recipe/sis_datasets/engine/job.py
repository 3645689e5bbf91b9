"""A whole job: the plan, its buckets, and the last check. Sisyphus runs these steps as tasks, `prepare` in turn."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from .. import files
from ..console import Meter, size_text
from ..errors import OutputError, SpecError
from ..plan import planfile
from ..plan.planfile import Plan
from ..spec import Spec
from ..store import layout, manifest, totals
from . import planning
from .bucket import check_columns, check_sources, disk_errors, run_bucket
from .flow import Workers
from .workers import granted_cpus

SHARED = ".shared"  # what functions such as Lookup build once for all buckets


def make_plan(spec: Spec, root: Path) -> Plan:
    spec.identity  # noqa: B018 - taken before any function can change its own state
    with Meter("listing", counts="files") as meter, disk_errors(root):
        if not (root / layout.PLAN).exists():
            _refuse_foreign(root)
        plan = planning.ensure_plan(spec, root, meter.add)
    if not all(layout.is_finished(plan.folder(bucket)) for bucket in range(spec.buckets)):
        for function in spec.callables:
            if hasattr(function, "_get_ready"):
                function._get_ready(root / SHARED, spec.access)
    return plan


def _buckets_in(root: Path) -> list[Path]:
    return [root / name for name in os.listdir(root) if layout.BUCKET_NAME.fullmatch(name)] if root.is_dir() else []


def _refuse_foreign(root: Path) -> None:
    for folder in _buckets_in(root):
        # Looked at again, since a task that started with us may have planned and begun meanwhile.
        if any(folder.iterdir()) and not (root / layout.PLAN).exists():
            raise OutputError(f"{folder} is not empty, and no {layout.PLAN} says how it was made. Use another folder")


def restart(spec: Spec, root: Path, buckets: list[int] | None) -> None:
    """Discard the work of these buckets, or with None all work and the plan."""
    if not (plan := planfile.read_plan(root)):
        return
    if buckets is None:
        # Planned first, so that a typing error costs nothing.
        with Meter("listing", counts="files") as meter:
            found, retries = planning.find_sources(spec, meter.add, root)
        inside = tuple(f"{path}{os.sep}" for folder in _buckets_in(root) for path in (folder, folder.resolve()))
        if own := next((f.url for listed in found.splits.values() for f in listed if f.url.startswith(inside)), None):
            raise SpecError(f"{own} is a source, and a restart would delete it. Use another output folder")
        lines = planfile.encode(spec, found, retries)
    elif changed := planfile.difference(plan.header.spec, spec.identity):
        raise SpecError(f"{root} was prepared with other options: {changed}. That needs a restart of all buckets")
    (root / layout.STATS).unlink(missing_ok=True)
    for folder in _buckets_in(root) if buckets is None else map(plan.folder, buckets):
        files.discard(folder)
    if buckets is None:
        files.discard(root / SHARED)
        files.replace(root / layout.PLAN, b"".join(lines))


def workers_for(spec: Spec, num_proc: int | None = None, cpus: int | None = None, gpus: int = 0) -> Workers:
    cpus = min(cpus or granted_cpus(), granted_cpus())
    count = num_proc or spec.num_proc or gpus or cpus
    return Workers(count, max(cpus // count, 1))


def run(spec: Spec, plan: Plan, buckets: Iterable[int], workers: Workers) -> None:
    for bucket in buckets:
        was_finished = layout.is_finished(plan.folder(bucket))
        state = run_bucket(spec, plan, bucket, workers)
        if was_finished:
            check_sources(plan, bucket, state)
        sums = totals.of_bucket(state)
        bad = f", {sums['bad_rows']:,} bad rows" if sums["bad_rows"] else ""
        verb = "was done" if was_finished else "done"
        print(
            f"bucket {bucket}: {verb}, {sums['rows']:,} rows, {size_text(sums['bytes'])}{bad}",
            file=sys.stderr,
            flush=True,
        )


def finish(plan: Plan) -> None:
    """Check every bucket's seal, and write the totals."""
    states = {}
    for bucket in range(plan.header.concurrent or 1):
        folder = plan.folder(bucket)
        if not layout.is_finished(folder) or not (state := manifest.read_manifest(folder)):
            raise OutputError(f"bucket {bucket}: {folder} is not finished")
        manifest.check_sizes(folder, state)
        states[bucket] = state
    check_columns(list(states.values()))
    tracks = {
        bucket: {split: totals.of_track(track) for split, track in s.splits.items()} for bucket, s in states.items()
    }
    splits = {}
    for split in dict.fromkeys(split for bucket in tracks.values() for split in bucket):
        parts = {str(bucket): found[split] for bucket, found in tracks.items() if split in found}
        by_bucket = {bucket: totals.with_hours(part) for bucket, part in parts.items()}
        splits[split] = {**totals.with_hours(totals.summed(parts.values())), "buckets": by_bucket}
    total = totals.with_hours(totals.summed(map(totals.of_bucket, states.values())))
    with disk_errors(plan.root):
        files.replace_json(plan.root / layout.STATS, {"format": layout.FORMAT_VERSION, **total, "splits": splits})
        files.discard(plan.root / SHARED)
