"""Rebuilds indexes from shards, and has the next run redo our damaged shards. Nothing is deleted."""

from __future__ import annotations

import os

from ...errors import SpecError
from ...transport.source import is_remote
from ..shards import open_shards
from ..shards.mds import MdsShards
from ..shards.own import OwnShards
from .mds import plan_mds
from .own import plan_own
from .steps import Repair


def repair(out: str | os.PathLike[str], *, dry_run: bool = False) -> Repair:
    if is_remote(os.fspath(out)):
        raise SpecError("repair works on local folders only")
    plan = Repair()
    with open_shards(out, thorough=True) as shards:
        if isinstance(shards, OwnShards):
            plan_own(plan, shards)
        elif isinstance(shards, MdsShards):
            plan_mds(plan, shards)
        else:
            raise SpecError(f"repair mends our own outputs and MDS, and this is {shards.kind}")
    for _, action in () if dry_run else plan.steps:
        action()
    return plan
