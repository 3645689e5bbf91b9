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

# A job's id holds its module's path, so the private layout must not show.
for _name in __all__:
    globals()[_name].__module__ = __package__
