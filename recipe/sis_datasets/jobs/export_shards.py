"""Jobs that write a folder of shards, for publishing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..export.options import SHARD_SIZE
from ..spec import byte_count
from .arguments import as_buckets
from .export_base import ExportJob

if TYPE_CHECKING:
    from ..export.shards import ShardExport, ShardExporter

_FOLDER = "dataset"


class _ShardJob(ExportJob):
    def __init__(self, dirs: Any, split: str | None, max_shard_size: int | str) -> None:
        super().__init__()
        self.dirs = as_buckets(dirs)
        self.split = split
        self.shard_bytes = byte_count("max_shard_size", max_shard_size)

        self.rqmt = {"cpu": 2, "mem": 4, "time": 8}

        self.out_dir = self.output_path(_FOLDER, directory=True)

    def completed_fraction(self) -> float:
        shards = len(list((self._output / _FOLDER).glob("*/[!.]*")))
        return shards / (shards + len(self.dirs))

    def _format(self) -> ShardExporter:
        raise NotImplementedError

    def _export(self) -> ShardExport:
        from ..export.places import Folder
        from ..export.shards import ShardExport

        return ShardExport(self._format(), self._buckets(), Folder(self._output / _FOLDER), self.split)


class ExportParquetJob(_ShardJob):
    """Parquet files and a card, as a folder that can be uploaded to the Hub as it is."""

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

    def _format(self) -> ShardExporter:
        from ..export.parquet import Parquet

        return Parquet(self.shard_bytes)


class ExportWebDatasetJob(_ShardJob):
    """WebDataset tars in a folder for each split, with an index of their row counts."""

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

    def _format(self) -> ShardExporter:
        from ..export.webdataset import WebDataset

        return WebDataset(self.shard_bytes, self.audio_column, self.text_column, self.name_column)
