"""`ReportJob`."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from sisyphus import Task

from .. import files
from ..spec import as_folders
from .arguments import hashable, resolved
from .base import BaseJob

_COLUMNS = ("name_column", "text_column", "speaker_column", "duration_column", "audio_column")


def _corpora(dirs: Any) -> Any:
    """Sorted, since Sisyphus does not hash the order of a dict."""
    if isinstance(dirs, Mapping) and dirs and all(isinstance(key, str) for key in dirs):
        return {corpus: as_folders(dirs[corpus]) for corpus in sorted(dirs)}
    return as_folders(dirs)


class ReportJob(BaseJob):
    """Describes an output as `sis_datasets.report` does. Findings do not make it fail."""

    _resumes = False
    __sis_hash_exclude__ = {"version": None, "deep": False, **dict.fromkeys(_COLUMNS)}

    def __init__(
        self,
        dirs: Any,
        *,
        deep: bool = False,
        name_column: str | None = None,
        text_column: str | None = None,
        speaker_column: str | None = None,
        duration_column: str | None = None,
        audio_column: str | None = None,
        version: Any = None,
    ) -> None:
        """
        The `*_column` options override the usual names.

        :param dirs: any output, or a dict of them by corpus
        :param deep: also decode the audio, to find silent and clipped clips
        :param version: another value makes a new job
        """
        super().__init__()
        self.dirs = _corpora(dirs)
        self.deep = deep
        self.columns = dict(zip(_COLUMNS, (name_column, text_column, speaker_column, duration_column, audio_column)))

        self.rqmt = {"cpu": 8, "mem": 8, "time": 24} if deep else {"cpu": 2, "mem": 8, "time": 8}

        self.out_html = self.output_path("report.html")
        self.out_json = self.output_path("report.json")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(hashable({**parsed_args, "dirs": _corpora(parsed_args["dirs"])}))

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from ..diagnose.report import report

        with self._explained():
            result = report(resolved(self.dirs), deep=self.deep, html=self.out_html.get_path(), **self.columns)
            files.replace_json(pathlib.Path(self.out_json.get_path()), result)
