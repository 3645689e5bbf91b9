"""The small corpus of ../make_corpus.py, in four buckets and then as one folder."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.jobs import CombineBucketsJob, TransformAndMapHuggingFaceDatasetJob

job = TransformAndMapHuggingFaceDatasetJob(
    tk.Path(os.path.abspath("corpus"), hash_overwrite="demo-corpus"),
    load_dataset_opts={"split": "train"},
    map_func=Transcode(
        column="flac", output_column="audio", sampling_rate=16_000, format="ogg", duration_column="seconds"
    ),
    map_opts={"remove_columns": ["flac"]},
    concurrent=4,
)
job.rqmt = {"cpu": 1, "mem": 1, "time": 1}

tk.register_output("demo/dataset", CombineBucketsJob(job.out_dirs).out_dir)
tk.register_output("demo/stats.json", job.out_stats)
