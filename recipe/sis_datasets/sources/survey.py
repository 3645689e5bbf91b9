"""Looks through a plan's items for columns, without running any function."""

from __future__ import annotations

import time
from collections.abc import Collection, Generator
from contextlib import closing
from pathlib import Path
from typing import cast

from .. import files
from ..columns.rows import Rows
from ..plan.planfile import Plan
from ..transport.client import Client
from ..transport.source import is_remote
from ..transport.spool import Spool
from .base import LOAD, WEIGHT, Reading
from .items import read_item
from .shaping import Shape

_SECONDS = 20
_DOWNLOAD_BYTES = 64 << 20


def survey(shape: Shape, plan: Plan, client: Client, folder: Path, wanted: Collection[str]) -> tuple[list[str], bool]:
    """The columns that were met until all that are wanted were among them, and whether no item can have others."""
    source, spool, found = shape.source, Spool(client, folder), dict[str, None]()
    deadline, downloaded, shared = time.monotonic() + _SECONDS, 0, dict[object, object]()
    options = {key: value for key, value in shape.options.items() if key != "filters"}
    buckets = (plan.files(bucket) for bucket in range(len(plan.header.buckets)))
    try:
        for item in (item for bucket in buckets for items in bucket.values() for item in items):
            file = source.file_of(item)
            downloaded += (file.size or _DOWNLOAD_BYTES) if file and is_remote(file.url) else 0
            if found and downloaded > _DOWNLOAD_BYTES:
                return list(found), False
            reading = Reading(spool.fetch(file).path if file else "", item, options, spec=shape.spec, shared=shared)
            reading.fetch, reading.tables, reading.scratch = lambda other: spool.fetch(other).path, shape.tables, folder
            with closing(cast(Generator[Rows, None, None], read_item(source, reading))) as pieces:
                for rows in pieces:
                    found |= {name: None for name in rows.features if name not in (WEIGHT, LOAD)}
                    if found.keys() >= set(wanted) or time.monotonic() > deadline:
                        return list(found), False
                    if source.same_columns and len(rows):
                        break
    finally:
        spool.close()
        files.discard(folder)
    return list(found), True
