"""The Sisyphus jobs. Only this package imports Sisyphus."""

from __future__ import annotations

from typing import Any

try:
    from sisyphus import Job, Task  # noqa: F401
    from sisyphus.job import JobSingleton  # noqa: F401
except ImportError as error:
    raise ImportError(
        "sis_datasets.jobs needs Sisyphus from https://github.com/rwth-i6/sisyphus, which is not on PyPI. The PyPI"
        " packages `sisyphus` and `sis` are unrelated: uninstall them if they are there. Without Sisyphus, use"
        f" sis_datasets.prepare() or the sis-datasets command. ({error})"
    ) from error

from ..hf.hub_patch import patch_hf_hub_transient_retries
from .adding import AddColumnsJob
from .export_base import ExportJob
from .export_references import ExportBlissJob, ExportTranscriptsJob
from .export_returnn import BucketFiles, ExportHdfJob, ExportOggZipJob
from .export_shards import ExportParquetJob, ExportWebDatasetJob
from .export_text import ExtractTextFromHuggingFaceDatasetJob
from .preparing import DownloadAndPrepareHuggingFaceDatasetJob, TransformAndMapHuggingFaceDatasetJob
from .reporting import ReportJob
from .selecting import SelectJob
from .views import CombineBucketsJob, VerifyDatasetJob

__all__ = [
    "AddColumnsJob",
    "CombineBucketsJob",
    "DownloadAndPrepareHuggingFaceDatasetJob",
    "ExportBlissJob",
    "ExportHdfJob",
    "ExportJob",
    "ExportOggZipJob",
    "ExportParquetJob",
    "ExportTranscriptsJob",
    "ExportWebDatasetJob",
    "ExtractTextFromHuggingFaceDatasetJob",
    "ReportJob",
    "SelectJob",
    "TransformAndMapHuggingFaceDatasetJob",
    "VerifyDatasetJob",
    "load_hf_dataset",
    "patch_hf_hub_transient_retries",
]

# A job's id holds its module's path, so the private layout must not show.
for _name in __all__:
    if _name.endswith("Job"):
        globals()[_name].__module__ = __name__
BucketFiles.__module__ = __name__  # a training's id holds it, through `returnn_dataset`


def load_hf_dataset(path: Any, **opts: Any) -> Any:
    """`datasets.load_dataset` with patched retries. Under `HF_HUB_OFFLINE` it reads the snapshot in `HF_HOME`."""
    from ..hf.loading import load_hf_dataset

    return load_hf_dataset(path, **opts)
