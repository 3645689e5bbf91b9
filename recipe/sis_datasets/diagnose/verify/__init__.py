"""Finds every problem of a sharded dataset, each with its rows and its likely cause."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...console import Meter
from ...engine.workers import granted_cpus
from ...threads import in_order
from .. import hdf_master
from ..findings import NEWER, UNCHECKED, Problem, Report
from ..shards import open_shards
from ..shards.base import ShardSet


def verify(
    out: str | os.PathLike[str], *, deep: bool = False, storage_options: Mapping[str, Any] | None = None
) -> Report:
    """
    Check an output of ours, a `save_to_disk` folder, MDS, WebDataset tars or an HDF5 master, local or remote.

    :param deep: also check hashes, read every row, parse JSON and decode audio
    :return: a report with ``ok``, ``problems`` and ``hints``
    """
    if master := hdf_master.find(Path(out)):
        return hdf_master.verify(master, deep)
    with open_shards(out, thorough=True, storage_options=storage_options) as shards:
        return report_on(shards, deep)


def report_on(shards: ShardSet, deep: bool) -> Report:
    found: list[list[Problem]] = []
    with Meter("verifying", counts="shards") as meter:
        for problems in in_order(lambda entry: shards.check(entry, deep), shards.entries, max(granted_cpus(), 2)):
            found.append(problems)
            meter.add(1)
    report = Report(shards.kind, shards=len(shards.entries))
    for problem in shards.problems:
        (report.hints if problem.cause == UNCHECKED else report.problems).append(problem)
    firsts: dict[str, int | None] = {}
    for entry, problems in zip(shards.entries, found):
        first = None if entry.after_gap else firsts.get(entry.split, 0)
        for problem in problems:
            if first is not None and problem.rows:
                problem.indices = first + problem.rows[0], first + problem.rows[1]
            (report.hints if problem.cause in (NEWER, UNCHECKED) else report.problems).append(problem)
        firsts[entry.split] = None if first is None or entry.rows is None else first + entry.rows
        report.rows += entry.rows or 0
    if held := shards.beneath(deep):
        report.problems += report_on(held, deep).problems
        report.shards += len(held.entries)
    return report
