"""The job that makes a view by choosing rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sisyphus import Task

from ..errors import SpecError
from ..spec import as_folders, check_choice, check_count
from ..steps.filter import Filter
from ..store import layout
from ..views.choosing import corpora_of, steps_of
from .arguments import check_importable, hashable, resolved
from .base import OutputJob


class SelectJob(OutputJob):
    """Filters, splits, subsets, mixes or shuffles the rows of all buckets into a view, which copies no row."""

    __sis_hash_exclude__ = {"version": None, "split": None, "concurrent": None, "balance": "rows"}
    _resumes = False

    balance = "rows"  # for a job that was pickled without it

    def __init__(
        self,
        dirs: Any,
        choose: Any,
        *,
        split: str | None = None,
        concurrent: int | None = None,
        balance: str = "rows",
        version: Any = None,
    ) -> None:
        """
        :param dirs: a job's `out_dirs` or `out_dir`, a list of these, or a dict of them by corpus
        :param choose: a list of steps: those of `sis_datasets.choose`, `Filter`, and functions from a
            `datasets.Dataset` without the bulky columns to a `Dataset` or `DatasetDict`
        :param split: one split of the input; without it the steps apply to each
        :param concurrent: the number of buckets, each a consecutive part of each split. With None there is one, in
            `out_dir`
        :param balance: ``"rows"`` for buckets of equally many rows, or ``"hours"`` for like amounts of audio
        :param version: another value makes a new job
        """
        super().__init__()
        check_count("concurrent", concurrent)
        check_choice("balance", balance, "rows", "hours")
        if split is not None and not isinstance(split, str):
            raise SpecError(f"split must name one split, not {split!r}")
        self.dirs = _by_corpus(dirs)
        self.choose = steps_of(choose)
        self.split = split
        self.concurrent = concurrent
        self.balance = balance

        self.rqmt = {"cpu": 2, "mem": 8, "time": 4}

        self._declare_buckets(concurrent)
        self.out_stats = self.output_path(layout.STATS)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from ..views.select import select

        with self._explained():
            # Nobody has used an earlier try's buckets, and a function may choose other rows this time.
            options: dict[str, Any] = {"split": self.split, "concurrent": self.concurrent, "balance": self.balance}
            select(resolved(self.dirs), self.choose, out=self._output, restart=True, **options)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        dirs, steps = _by_corpus(parsed_args["dirs"]), steps_of(parsed_args["choose"])
        for function in (step.keep if isinstance(step, Filter) else step for step in steps):
            if callable(function):
                check_importable("a step of choose", function)
        # The order of the corpora is that of the rows, and Sisyphus does not hash the order of a dict.
        listed = list(dirs.items()) if isinstance(dirs, Mapping) else dirs
        return super().hash(hashable({**parsed_args, "dirs": listed, "choose": steps}))


def _by_corpus(dirs: Any) -> Any:
    corpora = {name: as_folders(each) for name, each in corpora_of(dirs).items()}
    return corpora.get(None, corpora)
