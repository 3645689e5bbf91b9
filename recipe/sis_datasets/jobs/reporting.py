"""`ReportJob`."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from sisyphus import Task

from .. import files
from ..spec import as_folders
from .arguments import hashable, resolved
from .base import SMALL, BaseJob
from .export_base import rising

_CLIP_LOGS = ".clips"
_COLUMNS = ("name_column", "text_column", "speaker_column", "duration_column", "audio_column")


def _corpora(dirs: Any) -> Any:
    """Sorted, since Sisyphus does not hash the order of a dict."""
    if isinstance(dirs, Mapping) and dirs and all(isinstance(key, str) for key in dirs):
        return {corpus: as_folders(dirs[corpus]) for corpus in sorted(dirs)}
    return as_folders(dirs)


class ReportJob(BaseJob):
    """
    Describes an output as `sis_datasets.report` does. Findings do not make it fail.

    A resumable task for each bucket measures its clips. The last task reads the other columns, and writes the page.
    """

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
        yield Task("check", resume="check", rqmt=SMALL)
        yield Task("measure", resume="measure", rqmt=self.rqmt, args=[[number] for number in range(len(self._folders))])
        yield Task("run", resume="run", rqmt=self.rqmt)

    def _keeps_time(self, task: Task) -> bool:
        return task.name() == "measure"

    def completed_fraction(self) -> float:
        return rising(0, 1, self._output / _CLIP_LOGS)

    @property
    def _folders(self) -> list[Any]:
        return list(chain.from_iterable(self.dirs.values())) if isinstance(self.dirs, Mapping) else self.dirs

    @property
    def _given(self) -> dict[str, str | None]:
        return {option.removesuffix("_column"): name for option, name in self.columns.items()}

    def check(self) -> None:
        """Refuses a wrong column before any clip is read."""
        from ..diagnose.report import output_of
        from ..diagnose.report.parts import Parts

        with self._explained():
            Parts(output_of(resolved(self.dirs)), self._given)

    def measure(self, number: int) -> None:
        from ..diagnose.report import output_of
        from ..diagnose.report.clip_log import measure_clips

        with self._explained():
            output = output_of([resolved(self._folders[number])])
            measure_clips(output, self._given, self.deep, self._output / _CLIP_LOGS)

    def run(self) -> None:
        from ..diagnose.report import described, output_of

        with self._explained():
            page, logs = pathlib.Path(self.out_html.get_path()), self._output / _CLIP_LOGS
            result = described(output_of(resolved(self.dirs)), self._given, self.deep, page, logs)
            files.replace_json(pathlib.Path(self.out_json.get_path()), result)
            files.discard(logs)
