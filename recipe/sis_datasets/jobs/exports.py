"""Jobs that write other formats."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator
from typing import Any

from sisyphus import Task

from ..export.journal import work_done
from ..hf.hub_patch import patch_hf_hub_transient_retries
from ..spec import check_choice, check_count, make_spec
from .arguments import as_buckets, hashable, resolved
from .base import SMALL, BaseJob
from .views import OnBuckets


def _rising(done: int, total: int, folder: pathlib.Path) -> float:
    """Any commit counts, so that Sisyphus does not give up on a task that advances."""
    work = work_done(folder) if done < total else 0
    return (done + 0.99 * work / (work + 1e7)) / total


class ExtractTextFromHuggingFaceDatasetJob(BaseJob):
    """A text column as a gzipped file, in which line N is row N. Only that column is read."""

    __sis_hash_exclude__ = {"name": None, "revision": None, "line_breaks": "error", "nulls": "error"}

    def __init__(
        self,
        path: Any,
        name: str | None = None,
        *,
        split: str | None = "train",
        column_name: str = "text",
        revision: str | None = None,
        line_breaks: str = "error",
        nulls: str = "error",
    ) -> None:
        """
        :param path: as for `TransformAndMapHuggingFaceDatasetJob`, so also any output
        :param name: the dataset's config
        :param split: the split to read
        :param column_name: the text column
        :param revision: a branch, tag or commit of a Hub repo
        :param line_breaks: for a text that holds one, ``"error"`` or ``"space"``
        :param nulls: for a missing text, ``"error"`` or ``"empty"``
        """
        super().__init__()
        check_choice("line_breaks", line_breaks, "error", "space")
        check_choice("nulls", nulls, "error", "empty")
        self.path = path
        self.name = name
        self.split = split
        self.column_name = column_name
        self.revision = revision
        self.line_breaks = line_breaks
        self.nulls = nulls

        self.rqmt = {"cpu": 4, "mem": 8, "time": 10}

        self.out_text = self.output_path("text.txt.gz")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(hashable(parsed_args))

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def completed_fraction(self) -> float:
        return _rising(int((self._output / "text.txt.gz").exists()), 1, self._output)

    def run(self) -> None:
        from ..export.text import extract_text

        with self._explained():
            patch_hf_hub_transient_retries()
            options = resolved({"split": self.split, "revision": self.revision, "columns": [self.column_name]})
            spec = make_spec(resolved(self.path), self.name, load_dataset_opts=options)
            target = self._output / "text.txt.gz"
            extract_text(spec, target, line_breaks=self.line_breaks, nulls=self.nulls, cpus=self._granted("cpu"))


class _ExportJob(OnBuckets):
    rqmt: dict[str, Any]
    split: str | None

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt, args=[[bucket] for bucket in range(len(self.dirs))])
        yield Task("finish", resume="finish", rqmt=SMALL, mini_task=True)

    def completed_fraction(self) -> float:
        return _rising(len(list(self._output.glob("bucket_*"))), len(self.dirs), self._output)

    def _export(self, exporter: Any) -> Any:
        from ..export.driver import Export
        from ..sources.outputs.stored import buckets_of

        return Export(exporter, buckets_of(resolved(self.dirs)), self._output, self.split)

    def _exporter(self) -> Any:
        raise NotImplementedError

    def run(self, bucket: int) -> None:
        with self._explained():
            self._export(self._exporter()).write(bucket)

    def finish(self) -> list[pathlib.Path]:
        with self._explained():
            return self._export(self._exporter()).join()


class ExportHdfJob(_ExportJob):
    """An audio or array column for RETURNN's `HDFDataset`: a file per bucket, and a master over all of them."""

    __sis_hash_exclude__ = {"column": None, "tag_column": None, "split": None, "dim": None}

    def __init__(
        self,
        dirs: Any,
        *,
        column: str | None = None,
        tag_column: str | None = None,
        split: str | None = None,
        dim: int | None = None,
    ) -> None:
        """
        :param dirs: a job's `out_dirs` or `out_dir`
        :param column: audio, or numbers with one or two axes; by default the audio column
        :param tag_column: the sequence tags; by default ``id`` or ``__key__``
        :param split: needed if the buckets hold several
        :param dim: the number of classes, for a column of integer labels
        """
        super().__init__()
        check_count("dim", dim)
        self.dirs = as_buckets(dirs)
        self.column = column
        self.tag_column = tag_column
        self.split = split
        self.dim = dim

        self.rqmt = {"cpu": 1, "mem": 4, "time": 8}

        self.out_hdfs = {i: self.output_path(f"bucket_{i}.hdf") for i in range(len(self.dirs))}
        self.out_hdf = self.output_path("master.hdf")

    def _exporter(self) -> Any:
        from ..export.hdf import Hdf

        return Hdf(self.column, self.tag_column, self.dim)


class ExportOggZipJob(_ExportJob):
    """A zip per bucket for RETURNN's `OggZipDataset`. `out_zips` is the list to hand to it, without empty buckets."""

    __sis_hash_exclude__ = {"audio_column": None, "text_column": None, "name_column": None, "split": None}

    def __init__(
        self,
        dirs: Any,
        *,
        audio_column: str | None = None,
        text_column: str | None = None,
        name_column: str | None = None,
        split: str | None = None,
    ) -> None:
        """
        :param dirs: a job's `out_dirs` or `out_dir`
        :param audio_column: by default the audio column. Ogg is copied, and other formats become Ogg Vorbis
        :param text_column: by default ``text``, ``txt`` or ``sentence``
        :param name_column: the sequence names; by default ``id`` or ``__key__``
        :param split: needed if the buckets hold several
        """
        super().__init__()
        self.dirs = as_buckets(dirs)
        self.audio_column = audio_column
        self.text_column = text_column
        self.name_column = name_column
        self.split = split

        self.rqmt = {"cpu": 2, "mem": 4, "time": 8}

        self.out_zips = self.output_var("zips")

    def _exporter(self) -> Any:
        from ..export.oggzip import OggZip

        return OggZip(self.audio_column, self.text_column, self.name_column, self._granted("cpu") or 1)

    def finish(self) -> Any:
        self.out_zips.set(list(map(str, super().finish())))
