"""People's Speech from its tars, with the transcripts in train/clean.json beside them, to OggZip."""

from sisyphus import tk
from speech.corpora import flac_name, row_per_clip

from sis_datasets import Lookup
from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportOggZipJob, TransformAndMapHuggingFaceDatasetJob

REPO, BUCKETS = "MLCommons/peoples_speech", 100

transcripts = TransformAndMapHuggingFaceDatasetJob(
    REPO,
    load_dataset_opts={"data_files": "train/clean.json", "split": "train", "columns": ["training_data"]},
    map_func=row_per_clip,
    map_opts={"batched": True, "remove_columns": ["training_data"]},
)
job = TransformAndMapHuggingFaceDatasetJob(
    REPO,
    load_dataset_opts={"data_files": "train/clean/*.tar", "split": "train"},
    map_func=[
        Lookup(transcripts.out_dir, key="name", on=flac_name),
        Transcode(column="flac", output_column="audio", sampling_rate=16_000, format="ogg", duration_column="seconds"),
    ],
    map_opts={"remove_columns": ["flac"]},
    concurrent=BUCKETS,
    on_error="skip",
)
transcripts.rqmt = job.rqmt = {"cpu": 4, "mem": 8, "time": 12}

tk.register_output("peoples_speech/zips", ExportOggZipJob(job.out_dirs).out_zips)
tk.register_output("peoples_speech/stats.json", job.out_stats)
