"""Jobs that write RETURNN's datasets."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sisyphus.delayed_ops import DelayedBase
from sisyphus.job_path import Variable

from ..errors import SpecError
from ..exports import sink_for
from ..exports.options import HdfOptions, OggZipOptions
from ..spec import as_folders
from .export_base import BaseExportJob

if TYPE_CHECKING:
    from ..exports.driver import Sink


class BucketFiles(DelayedBase):
    """The buckets' files beside a master. Which buckets have rows is known only once the job has run."""

    def get(self) -> list[str]:
        found = pathlib.Path(self.a.get_path()).parent.glob("bucket_*.hdf")
        return sorted(map(str, found), key=lambda path: (len(path), path))


class FilesBeside(Variable):
    """A list of files in the variable's own folder, wherever that is today."""

    def get(self) -> Any:
        stored, folder = super().get(), os.path.dirname(self.get_path())
        return [os.path.join(folder, os.path.basename(path)) for path in stored] if isinstance(stored, list) else stored


class MonoZips(FilesBeside):
    """The same variable, for options with which RETURNN takes one channel, and ends in a bare assertion on more."""

    def get(self) -> Any:
        from ..exports.oggzip import first_channels

        zips = super().get()
        for path in zips if isinstance(zips, list) else ():
            if (channels := first_channels(path)) > 1:
                raise SpecError(
                    f"{path} has clips of {channels} channels. Mix them down with Transcode(num_channels=1), or give"
                    f" returnn_dataset audio={{'features': 'raw', 'num_channels': {channels}}} for (time, channel, 1)"
                )
        return zips


class ExportHdfJob(BaseExportJob):
    """An audio or array column for RETURNN's `HDFDataset`: a file per bucket, and a master over all of them."""

    __sis_hash_exclude__ = dict.fromkeys(
        ("version", "column", "tag_column", "split", "dim", "targets", "target_dims", "corpus_name")
    )
    # For a job that release 0.1.0 has pickled.
    targets: Mapping[str, str] | None = None
    target_dims: Mapping[str, int] | None = None
    corpus_name: str | None = None

    def __init__(
        self,
        dirs: Any,
        *,
        column: str | None = None,
        tag_column: str | None = None,
        split: str | None = None,
        dim: int | None = None,
        targets: Mapping[str, str] | None = None,
        target_dims: Mapping[str, int] | None = None,
        corpus_name: str | None = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param column: audio, or numbers with up to two axes; by default the audio column
        :param tag_column: the sequence tags; by default ``id`` or ``__key__``
        :param split: needed if the buckets hold several
        :param dim: the number of classes, for a column of integer labels
        :param targets: RETURNN's data keys, each with its column of labels or features
        :param target_dims: the number of classes of such a key; by default one more than its largest label
        :param corpus_name: makes the tags the full segment names of `ExportBlissJob` with this name
        :param version: another value makes a new job
        """
        super().__init__()
        HdfOptions(dim=dim, targets=targets, target_dims=target_dims)  # which checks them
        self.dirs = as_folders(dirs)
        self.column = column
        self.tag_column = tag_column
        self.split = split
        self.dim = dim
        self.targets = targets
        self.target_dims = target_dims
        self.corpus_name = corpus_name

        self.rqmt = {"cpu": 1, "mem": 4, "time": 8}

        self.out_hdfs = {i: self.output_path(f"bucket_{i}.hdf") for i in range(len(self.dirs))}
        self.out_hdf = self.output_path("master.hdf")

    def returnn_dataset(self, **options: Any) -> dict[str, Any]:
        """The dict for a `ReturnnConfig`. It lists the buckets' own files, which a file cache may copy."""
        return {"class": "HDFDataset", "files": BucketFiles(self.out_hdf), **options}

    def _sink(self) -> Sink:
        return sink_for("hdf", self._output, **self._options(HdfOptions))


class ExportOggZipJob(BaseExportJob):
    """A zip per bucket for RETURNN's `OggZipDataset`. `out_zips` is the list to hand to it, without empty buckets."""

    __sis_hash_exclude__ = dict.fromkeys(
        ("version", "audio_column", "text_column", "name_column", "split", "corpus_name")
    )
    corpus_name: str | None = None  # for a job that release 0.1.0 has pickled

    def __init__(
        self,
        dirs: Any,
        *,
        audio_column: str | None = None,
        text_column: str | None = None,
        name_column: str | None = None,
        split: str | None = None,
        corpus_name: str | None = None,
        version: Any = None,
    ) -> None:
        """
        :param dirs: any output, such as a job's `out_dirs`
        :param audio_column: by default the audio column. Ogg is copied, and other formats become Ogg Vorbis
        :param text_column: by default ``text``, ``txt`` or ``sentence``
        :param name_column: the sequence names; by default ``id`` or ``__key__``
        :param split: needed if the buckets hold several
        :param corpus_name: makes the tags the full segment names of `ExportBlissJob` with this name
        :param version: another value makes a new job
        """
        super().__init__()
        self.dirs = as_folders(dirs)
        self.audio_column = audio_column
        self.text_column = text_column
        self.name_column = name_column
        self.split = split
        self.corpus_name = corpus_name

        self.rqmt = {"cpu": 2, "mem": 4, "time": 8}

        self.out_zips = self.output_var("zips")
        self.out_zips.__class__ = FilesBeside  # Sisyphus has registered this very object as the output

    def returnn_dataset(self, **options: Any) -> dict[str, Any]:
        """The dict for a `ReturnnConfig`: raw samples and no labels, unless `options` give `audio` and `targets`."""
        options = {"audio": {"features": "raw"}, "targets": None, **options}
        zips, audio = self.out_zips, options["audio"]
        if isinstance(audio, dict) and not audio.keys() & {"num_channels", "pre_process"}:
            zips = object.__new__(MonoZips)  # a copy would lose its creator
            zips.__dict__ = dict(vars(self.out_zips))
        return {"class": "OggZipDataset", "path": zips, **options}

    def _sink(self) -> Sink:
        from ..exports.file_sink import FileSink
        from ..exports.oggzip import OggZip

        form = OggZip(**self._options(OggZipOptions))
        form.threads = self._granted("cpu") or 1
        return FileSink(form, self._output)

    def finish(self) -> None:
        self.out_zips.set(list(map(os.path.realpath, super().finish())))
