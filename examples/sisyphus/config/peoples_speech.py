"""People's Speech from its Parquet files, which hold id, audio, duration_ms and text."""

from sisyphus import tk
from speech.corpora import drop_long_clips

from sis_datasets.audio import Transcode
from sis_datasets.jobs import CombineBucketsJob, TransformAndMapHuggingFaceDatasetJob

REPO, BUCKETS = "MLCommons/peoples_speech", 100

job = TransformAndMapHuggingFaceDatasetJob(
    REPO,
    "clean",
    load_dataset_opts={"split": "train"},
    transform=drop_long_clips,
    transform_scope="rows",
    map_func=Transcode(sampling_rate=16_000, format="ogg", duration_column="seconds"),
    concurrent=BUCKETS,
    on_error="skip",
)
job.rqmt = {"cpu": 4, "mem": 8, "time": 12}

tk.register_output("peoples_speech/dataset", CombineBucketsJob(job.out_dirs).out_dir)
tk.register_output("peoples_speech/stats.json", job.out_stats)
