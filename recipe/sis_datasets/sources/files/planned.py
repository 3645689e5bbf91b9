"""Reading a file while planning."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO, cast

from ...columns import conditions
from ...store.layout import NOTES
from ...transport.reader import Download
from ...transport.source import SourceFile, is_remote
from ...transport.stream import RangeFile
from ..base import Planning, Reading
from .base import reuse_memory
from .notes import WORTH_NOTES


def reading_for(file: SourceFile, options: Mapping[str, Any], planning: Planning) -> Reading:
    """The request that a task would make. A remote file is downloaded, and the caller releases it."""
    reuse_memory()
    spec = planning.spec
    reading = Reading(planning.spool.fetch(file).path, file, options, tables=planning.tables, spec=spec)
    columns, filtered = spec.load_opts.get("columns"), conditions.columns_of(options.get("filters"))
    reading.columns = None if columns is None or filtered is None else [*columns, *filtered]
    reading.threads = spec.num_proc or len(os.sched_getaffinity(0))
    if (file.size or 0) >= WORTH_NOTES:
        planning.tables.mkdir(exist_ok=True)
        reading.scratch = planning.tables / NOTES
    return reading


def forget_notes(planning: Planning) -> None:
    shutil.rmtree(planning.tables / NOTES, ignore_errors=True)
    with suppress(OSError):
        planning.tables.rmdir()


def by_ranges(file: SourceFile, planning: Planning) -> BinaryIO:
    """The file for a few small reads, without a download. A remote one must have a size."""
    if not is_remote(file.url):
        return open(file.url, "rb")
    assert file.size is not None
    return cast(BinaryIO, RangeFile(Download(planning.lister.client, file.url, file.size).read, file.size))
