"""Jobs that write other formats."""

from .export_references import ExportBlissJob, ExportTranscriptsJob
from .export_returnn import ExportHdfJob, ExportOggZipJob
from .export_shards import ExportParquetJob, ExportWebDatasetJob
from .export_text import ExtractTextFromHuggingFaceDatasetJob

__all__ = [
    "ExportBlissJob",
    "ExportHdfJob",
    "ExportOggZipJob",
    "ExportParquetJob",
    "ExportTranscriptsJob",
    "ExportWebDatasetJob",
    "ExtractTextFromHuggingFaceDatasetJob",
]
