"""What the export jobs share, and the job for an exporter of your own."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from sisyphus import Task

from ..exports import sink_for
from ..exports.journal import work_done
from ..exports.options import check_exporter
from ..extend import Exporter
from ..spec import as_folders
from .arguments import check_importable, resolved
from .views import OnBuckets

if TYPE_CHECKING:
    from ..exports.driver import Export, Sink


def rising(done: int, total: int, folder: pathlib.Path) -> float:
    """Any commit counts, so that Sisyphus does not give up on a task that advances."""
    work = work_done(folder)
    return 0.9 * done / (max(done, total) + 1) + 0.09 * work / (work + 1e7)


class BaseExportJob(OnBuckets):
    """A task that refuses bad input early, a task for each of `dirs`, and one that joins their parts."""

    rqmt: dict[str, Any]
    split: str | None

    def tasks(self) -> Iterator[Task]:
        yield Task("check", resume="check", rqmt=self.rqmt)
        yield Task("run", resume="run", rqmt=self.rqmt, args=[[bucket] for bucket in range(len(self.dirs))])
        yield Task("finish", resume="finish", rqmt=self.rqmt)

    def completed_fraction(self) -> float:
        return rising(len(list(self._output.glob("bucket_*"))), len(self.dirs), self._output)

    def _sink(self) -> Sink:
        raise NotImplementedError

    def _options(self, declared: Any) -> dict[str, Any]:
        """Those of a format's options that the job has as attributes."""
        return {field.name: getattr(self, field.name) for field in fields(declared) if hasattr(self, field.name)}

    def _export(self, only: int | None = None) -> Export:
        """:param only: the one of `dirs` that a task needs"""
        from ..exports.driver import Export
        from ..outputs import Output

        dirs = resolved(self.dirs)
        if only is None or not all(os.path.basename(folder).startswith("dataset_shard_") for folder in dirs):
            return Export(self._sink(), Output.open(dirs), self.split)
        own = Output.open([dirs[only]])  # each is one bucket, so the others need not be looked at
        return Export(self._sink(), Output({only: own.buckets[0]}, own.root), self.split)

    def check(self) -> None:
        with self._explained():
            self._export().check()

    def run(self, bucket: int) -> None:
        with self._explained():
            export = self._export(bucket)
            # Several, if `dirs` holds whole outputs.
            export.write(number for number in export.output.buckets if number % len(self.dirs) == bucket)

    def finish(self) -> Any:
        with self._explained():
            return self._export().join()


class ExportJob(BaseExportJob):
    """Writes one file with an `Exporter` of your own."""

    __sis_hash_exclude__ = {"version": None, "split": None}

    def __init__(self, dirs: Any, exporter: Exporter, *, split: str | None = None, version: Any = None) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param exporter: an instance of a subclass of `sis_datasets.extend.Exporter`, hashed by class and attributes
        :param split: needed if the buckets hold several
        :param version: another value makes a new job
        """
        super().__init__()
        check_exporter(exporter)
        check_importable("exporter", exporter)
        self.dirs = as_folders(dirs)
        self.exporter = exporter
        self.split = split
        self.rqmt = {"cpu": 1, "mem": 4, "time": 8}
        self.out_file = self.output_path(exporter.filename)

    def _sink(self) -> Sink:
        return sink_for(self.exporter, self._output)
