"""Makes an output's plan once, however many tasks start together."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import files, formats
from ..console import Meter
from ..errors import OutputError, SpecError
from ..files.claims import run_once
from ..garbage import without_collection
from ..plan.found import Found
from ..plan.planfile import ADOPTED, Plan, encode, read_plan
from ..sources.registry import source_of
from ..spec import Spec
from ..store import layout
from ..store.header import Header
from ..store.watcher import Watcher
from . import validity
from .listing import find_sources
from .validity import refusals, replanning

log = logging.getLogger("sis_datasets")


def _listed(spec: Spec, root: Path) -> tuple[Found, list[bytes]]:
    with Meter("listing", counts="files") as meter, without_collection():
        found, retries = find_sources(spec, meter.add, root)
        return found, encode(spec, found, retries)


def ensure_plan(spec: Spec, root: Path) -> Plan:
    """The folder's plan. Of tasks that start at once, one lists the sources and the others wait for it."""
    if not (root / layout.PLAN).exists():
        _refuse_foreign(root)
    root.mkdir(parents=True, exist_ok=True)

    def write_plan() -> None:
        with without_collection():
            lines = _listed(spec, root)[1]
        with suppress(FileNotFoundError):  # a rival has finished the output, and swept our draft away
            files.publish_once(root / layout.PLAN, lines, root)

    while not (plan := read_plan(root)):
        run_once(root / layout.CLAIM, (root / layout.PLAN).exists, write_plan)
    validity.check_options(plan, spec)
    if (root / ADOPTED).exists():
        with formats.rules_of(plan.header.format):
            fresh = Header.decode(_listed(spec, root)[1][0], root)
        if _items_of(fresh) != _items_of(plan.header) or (
            fresh.sources != plan.header.sources
            and source_of(fresh.builder).lists_items
            and "metadata" not in fresh.options
        ):
            raise SpecError(
                f"{root}: the sources have changed since the adopted work was done. Clear the job to restart"
            )
        (root / ADOPTED).unlink(missing_ok=True)
    return plan


def current_plan(spec: Spec, plan: Plan, buckets: Sequence[int] | None) -> Plan:
    """A plan that is out of date is made anew while that costs no row, and else refused."""
    if not (reason := validity.why_plan_is_old(spec, plan, buckets)):
        return plan
    if any(map(_has_rows, _buckets_in(plan.root))):
        raise refusals.out_of_date(plan.root, reason)
    log.warning("%s, and no row is committed yet, so the plan is made anew", reason)
    restart(spec, plan.root, None)
    return read_plan(plan.root) or plan


def ensure_secrets(spec: Spec, plan: Plan) -> None:
    """For a bucket that is made again after the last check has removed them, or by another user."""
    if "masked" not in plan.header.options:
        return
    from ..sources.speech import secrets

    is_there = partial(os.access, secrets.file_in(plan.root, plan.header.options["masked"]), os.R_OK)

    def plan_again() -> None:
        if not replanning.plans_alike(spec, plan, keep_secrets=True):
            raise refusals.out_of_date(plan.root, "its manifest no longer gives the plan that was made")

    run_once(plan.root / layout.CLAIM, is_there, plan_again)


def _items_of(header: Header) -> object:
    return [(name, split.files, split.bytes) for name, split in header.splits.items()], header.buckets


def _has_rows(folder: Path) -> bool:
    return any(track.at.rows_in for track in Watcher(folder).state().tracks.values())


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
    elif reason := validity.why_plan_is_old(spec, plan, buckets):
        raise refusals.out_of_date(root, reason)
    (root / layout.STATS).unlink(missing_ok=True)
    for folder in _buckets_in(root) if buckets is None else map(plan.folder, buckets):
        files.discard(folder)
        files.discard(root / layout.OLD_CODE / folder.name)
    if buckets is None:
        files.discard(root / layout.SHARED, root / layout.TOUCHED, root / layout.BLOCK_HASHES, root / layout.HELD)
        (root / layout.CODE).unlink(missing_ok=True)
        files.replace(root / layout.PLAN, b"".join(lines))
