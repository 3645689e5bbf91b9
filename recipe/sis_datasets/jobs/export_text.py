"""The job that writes one column as lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sisyphus import Task

from ..hf.hub_patch import patch_hf_hub_transient_retries
from ..spec import check_choice, make_spec
from .arguments import hashable, resolved
from .base import BaseJob
from .export_base import rising


class ExtractTextFromHuggingFaceDatasetJob(BaseJob):
    """A text column as a gzipped file, in which line N is row N. Only that column is read."""

    __sis_hash_exclude__ = {"version": None, "name": None, "revision": None, "line_breaks": "error", "nulls": "error"}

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
        version: Any = None,
    ) -> None:
        """
        :param path: as for `TransformAndMapHuggingFaceDatasetJob`, so also any output
        :param name: the dataset's config
        :param split: the split to read
        :param column_name: the text column
        :param revision: a branch, tag or commit of a Hub repo
        :param line_breaks: for a text that holds one, ``"error"`` or ``"space"``
        :param nulls: for a missing text, ``"error"`` or ``"empty"``
        :param version: another value makes a new job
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
        return rising(int((self._output / "text.txt.gz").exists()), 1, self._output)

    def run(self) -> None:
        from ..exports.text import extract_text

        with self._explained():
            patch_hf_hub_transient_retries()
            options = resolved({"split": self.split, "revision": self.revision, "columns": [self.column_name]})
            spec = make_spec(resolved(self.path), self.name, load_dataset_opts=options)
            target = self._output / "text.txt.gz"
            extract_text(spec, target, line_breaks=self.line_breaks, nulls=self.nulls, cpus=self._granted("cpu"))
