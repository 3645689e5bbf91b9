"""Jobs that write what recognition is scored against."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sisyphus import Task

from ..exports import sink_for
from ..exports.options import TRANSCRIPTS
from ..spec import as_folders, check_choice
from .export_base import BaseExportJob

if TYPE_CHECKING:
    from ..exports.driver import Sink

_COLUMNS = ("name_column", "text_column", "speaker_column", "duration_column")


class _ReferenceJob(BaseExportJob):
    """Without audio there is so little to write that one task does it all."""

    audio = False

    def tasks(self) -> Iterator[Task]:
        yield from super().tasks() if self.audio else [Task("run", resume="run", rqmt=self.rqmt)]

    def run(self, bucket: int | None = None) -> None:
        if bucket is not None:
            return super().run(bucket)
        with self._explained():
            self._export().run()


class ExportBlissJob(_ReferenceJob):
    """A Bliss corpus with speakers, genders and texts, as i6_core's corpus jobs take it."""

    __sis_hash_exclude__ = {"version": None, "split": None, **dict.fromkeys((*_COLUMNS, "audio_column"))}

    def __init__(
        self,
        dirs: Any,
        *,
        split: str | None = None,
        name: str = "corpus",
        audio: bool = True,
        name_column: str | None = None,
        text_column: str | None = None,
        speaker_column: str | None = None,
        duration_column: str | None = None,
        audio_column: str | None = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param split: needed if the buckets hold several
        :param name: the corpus's. As `corpus_name` of the other exports, it gives them the same sequence names
        :param audio: write each clip as a file. Without it there is only the XML, with the rows' recordings and times
        :param name_column: by default ``id`` or ``__key__``
        :param text_column: by default ``text``, ``txt`` or ``sentence``
        :param speaker_column: by default ``speaker``, ``speaker_id`` or ``client_id``
        :param duration_column: seconds; by default ``duration`` or ``seconds``, or else the audio is measured
        :param audio_column: by default the audio column
        :param version: another value makes a new job
        """
        super().__init__()
        check_choice("audio", audio, True, False)
        self.dirs = as_folders(dirs)
        self.split = split
        self.name = name
        self.audio = audio
        self.audio_column = audio_column
        self.columns = dict(zip(_COLUMNS, (name_column, text_column, speaker_column, duration_column)))

        self.rqmt = {"cpu": 1, "mem": 8, "time": 8}

        self.out_corpus = self.output_path("corpus.xml.gz")

    def _sink(self) -> Sink:
        options = {"name": self.name, "audio": self.audio, "audio_column": self.audio_column}
        return sink_for("bliss", self._output, **options, **self.columns)


class ExportTranscriptsJob(_ReferenceJob):
    """References or lists as one text file. It reads no audio."""

    __sis_hash_exclude__ = dict.fromkeys(("version", "split", "corpus_name", *_COLUMNS))

    def __init__(
        self,
        dirs: Any,
        *,
        format: str,
        split: str | None = None,
        corpus_name: str | None = None,
        name_column: str | None = None,
        text_column: str | None = None,
        speaker_column: str | None = None,
        duration_column: str | None = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param format: ``"stm"``, ``"stm_as_recorded"``, ``"ctm"``, ``"text_dict"``, ``"segments"``, ``"lengths"`` or
            ``"kaldi"``
        :param split: needed if the buckets hold several
        :param corpus_name: makes the names the full segment names of `ExportBlissJob` with this name
        :param name_column: by default ``id`` or ``__key__``
        :param text_column: by default ``text``, ``txt`` or ``sentence``
        :param speaker_column: by default ``speaker``, ``speaker_id`` or ``client_id``
        :param duration_column: seconds; by default ``duration`` or ``seconds``
        :param version: another value makes a new job
        """
        super().__init__()
        check_choice("format", format, *TRANSCRIPTS)
        self.dirs = as_folders(dirs)
        self.format = format
        self.split = split
        self.corpus_name = corpus_name
        self.columns = dict(zip(_COLUMNS, (name_column, text_column, speaker_column, duration_column)))

        self.rqmt = {"cpu": 1, "mem": 8, "time": 4}

        self.out_file = self.output_path(TRANSCRIPTS[format])

    def _sink(self) -> Sink:
        target = self._output / TRANSCRIPTS[self.format]
        return sink_for(self.format, target, corpus_name=self.corpus_name, **self.columns)
