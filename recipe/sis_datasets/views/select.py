"""`select`: a view of some rows of finished outputs, in some order."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..errors import SpecError
from ..garbage import without_collection
from ..spec import check_choice, check_count
from .choosing import corpora_of, steps_of


def select(
    dirs: Any,
    choose: Any,
    *,
    out: str | os.PathLike[str],
    split: str | None = None,
    concurrent: int | None = None,
    balance: str = "rows",
    restart: bool = False,
) -> dict[int, Path]:
    """
    Filter, split, subset, mix or shuffle the rows of all buckets. The result is a view, which copies no row.

    :param dirs: any output, a list of them, or a dict of them by corpus, whose rows get the column ``corpus``
    :param choose: a list of steps: those of `sis_datasets.choose`, `Filter`, and functions from a `datasets.Dataset`
        without the bulky columns to a `Dataset` or `DatasetDict`
    :param out: the output folder, laid out as a job's ``output/``
    :param split: one split of the input, or ``a+b`` for the rows of both; without it the steps apply to each
    :param concurrent: the number of buckets, each a consecutive part of each split. With None there is one
    :param balance: ``"rows"`` for buckets of equally many rows, or ``"hours"`` for like amounts of audio
    :param restart: replace another selection in `out`
    :return: each bucket's folder
    """
    steps = steps_of(choose)
    check_count("concurrent", concurrent)
    check_choice("balance", balance, "rows", "hours")
    if split is not None and not isinstance(split, str):
        raise SpecError(f"split must name one split, not {split!r}")

    with without_collection():
        from ..engine.usable import check_usable
        from ..files.folders import draft_in
        from ..outputs import Output
        from . import publishing
        from .pool import pools_of
        from .selection import Selection

    root, output = Path(os.path.realpath(os.path.expanduser(out))), Output.of_corpora(corpora_of(dirs))
    output.require_finished()
    publishing.check_place(root, list(output.folders.values()))
    check_usable(output.folders.values())
    with draft_in(root, "select") as draft:
        rows = {name: pool.everything() for name, pool in pools_of(output, split, draft).items()}
        selection = Selection(rows, split is None and output.is_dict, output.roots)
        selection.apply(steps, draft)
        return publishing.publish(selection, concurrent, balance, draft, root, restart)
