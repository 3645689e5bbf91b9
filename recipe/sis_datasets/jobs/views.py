"""Jobs over finished buckets."""

from __future__ import annotations

import dataclasses
import pathlib
from collections.abc import Iterator
from typing import Any

from sisyphus import Task

from .. import files
from ..errors import OutputError
from ..spec import as_folders
from .arguments import hashable, resolved
from .base import SMALL, BaseJob, OutputJob


class OnBuckets(BaseJob):
    """Its first argument is a job's `out_dirs`, a list of folders or one folder."""

    dirs: list[Any]

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(hashable({**parsed_args, "dirs": as_folders(parsed_args["dirs"])}))


class CombineBucketsJob(OnBuckets, OutputJob):
    """All buckets as one `load_from_disk` folder of links. Only shards of narrower types are rewritten."""

    __sis_hash_exclude__ = {"version": None, "split": None}
    _resumes = False

    split: str | None = None  # for a job that was pickled without it

    def __init__(self, dirs: Any, *, split: str | None = None, version: Any = None) -> None:
        """
        :param dirs: a job's `out_dirs`, or a list of outputs. The rows of a view are copied
        :param split: only this one, as a `Dataset`
        :param version: another value makes a new job
        """
        super().__init__()
        self.dirs = as_folders(dirs)
        self.split = split

        self.rqmt = dict(SMALL)

        self._declare_buckets(None)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt, mini_task=True)

    def run(self) -> None:
        from ..views.combine import combine

        with self._explained():
            combine(resolved(self.dirs), self.out_dir.get_path(), self.split, restart=True)


class VerifyDatasetJob(OnBuckets):
    """Checks datasets as `sis_datasets.verify` does. It writes its report, then fails on any problem."""

    __sis_hash_exclude__ = {"version": None, "deep": False}
    _resumes = False

    def __init__(self, dirs: Any, *, deep: bool = False, version: Any = None) -> None:
        """
        :param dirs: a job's `out_dirs`, or any folders or URLs that `verify` takes
        :param deep: also check hashes, read every row, parse JSON and decode audio
        :param version: another value makes a new job
        """
        super().__init__()
        self.dirs = as_folders(dirs)
        self.deep = deep

        self.rqmt = {"cpu": 4, "mem": 4, "time": 12} if deep else dict(SMALL)

        self.out_report = self.output_path("report.json")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt, mini_task=not self.deep)

    def run(self) -> None:
        from ..diagnose.verify import verify

        with self._explained():
            reports = [verify(folder, deep=self.deep) for folder in resolved(self.dirs)]
            problems = [problem for report in reports for problem in report.problems]
            result = {"ok": not problems, "problems": [dataclasses.asdict(problem) for problem in problems]}
            result |= {key: sum(getattr(report, key) for report in reports) for key in ("shards", "rows")}
            files.replace_json(pathlib.Path(self.out_report.get_path()), result)
            if problems:
                raise OutputError(
                    "\n".join([f"{len(problems)} problems, all in {self.out_report}:", *map(str, problems[:20])])
                )
