"""What the export jobs share."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sisyphus import Task

from ..export.journal import work_done
from .arguments import resolved
from .views import OnBuckets

if TYPE_CHECKING:
    from ..export.base import Exporter
    from ..export.driver import Export
    from ..export.shards import ShardExport


def rising(done: int, total: int, folder: pathlib.Path) -> float:
    """Any commit counts, so that Sisyphus does not give up on a task that advances."""
    work = work_done(folder)
    return 0.9 * done / (max(done, total) + 1) + 0.09 * work / (work + 1e7)


class ExportJob(OnBuckets):
    """A task that refuses bad input early, a task for each of `dirs`, and one that joins their parts."""

    rqmt: dict[str, Any]
    split: str | None

    def tasks(self) -> Iterator[Task]:
        yield Task("check", resume="check", rqmt=self.rqmt)
        yield Task("run", resume="run", rqmt=self.rqmt, args=[[bucket] for bucket in range(len(self.dirs))])
        yield Task("finish", resume="finish", rqmt=self.rqmt)

    def completed_fraction(self) -> float:
        return rising(len(list(self._output.glob("bucket_*"))), len(self.dirs), self._output)

    def _buckets(self) -> dict[int, pathlib.Path]:
        from ..sources.outputs.stored import buckets_of

        return buckets_of(resolved(self.dirs))

    def _exporter(self) -> Exporter:
        raise NotImplementedError

    def _export(self) -> Export | ShardExport:
        from ..export.driver import Export

        return Export(self._exporter(), self._buckets(), self._output, self.split)

    def check(self) -> None:
        with self._explained():
            self._export().check()

    def run(self, bucket: int) -> None:
        with self._explained():
            export = self._export()
            for number in list(export.buckets)[bucket :: len(self.dirs)]:  # several, if `dirs` holds whole outputs
                export.write(number)

    def finish(self) -> Any:
        with self._explained():
            return self._export().join()
