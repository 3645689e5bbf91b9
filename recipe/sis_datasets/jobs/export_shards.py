"""Jobs that write a folder of shards, for publishing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..exports import sink_for
from ..exports.options import OPTIONS, SHARD_SIZE
from ..spec import as_folders, byte_count
from .export_base import BaseExportJob

if TYPE_CHECKING:
    from ..exports.driver import Sink

_FOLDER = "dataset"


class _ShardJob(BaseExportJob):
    _format: str

    def __init__(self, dirs: Any, split: str | None, max_shard_size: int | str) -> None:
        super().__init__()
        self.dirs = as_folders(dirs)
        self.split = split
        self.shard_bytes = byte_count("max_shard_size", max_shard_size)

        self.rqmt = {"cpu": 2, "mem": 4, "time": 8}

        self.out_dir = self.output_path(_FOLDER, directory=True)

    def completed_fraction(self) -> float:
        shards = len(list((self._output / _FOLDER).glob("*/[!.]*")))
        return shards / (shards + len(self.dirs))

    def _sink(self) -> Sink:
        options = self._options(OPTIONS[self._format])
        return sink_for(self._format, self._output / _FOLDER, max_shard_size=self.shard_bytes, **options)


class ExportParquetJob(_ShardJob):
    """Parquet files and a card, as a folder that can be uploaded to the Hub as it is."""

    _format = "parquet"
    __sis_hash_exclude__ = {"version": None, "split": None, "max_shard_size": SHARD_SIZE}

    def __init__(
        self, dirs: Any, *, split: str | None = None, max_shard_size: int | str = SHARD_SIZE, version: Any = None
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param split: only this one; by default all
        :param max_shard_size: about the size of a file's rows
        :param version: another value makes a new job
        """
        super().__init__(dirs, split, max_shard_size)


class ExportWebDatasetJob(_ShardJob):
    """WebDataset tars in a folder for each split, with an index of their row counts."""

    _format = "webdataset"
    __sis_hash_exclude__ = {
        "version": None,
        "max_shard_size": SHARD_SIZE,
        **dict.fromkeys(("split", "audio_column", "text_column", "name_column")),
    }

    def __init__(
        self,
        dirs: Any,
        *,
        split: str | None = None,
        max_shard_size: int | str = SHARD_SIZE,
        audio_column: str | None = None,
        text_column: str | None = None,
        name_column: str | None = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param split: only this one; by default all
        :param max_shard_size: no tar is larger, unless one sample is
        :param audio_column: becomes KEY.flac or the like; by default the audio column
        :param text_column: becomes KEY.txt; by default ``text``, ``txt`` or ``sentence``
        :param name_column: the keys; by default ``id`` or ``__key__``, or else the rows' numbers
        :param version: another value makes a new job
        """
        super().__init__(dirs, split, max_shard_size)
        self.audio_column = audio_column
        self.text_column = text_column
        self.name_column = name_column
