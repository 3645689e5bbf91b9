"""Common Voice as it is downloaded, to a training set and the references of its test set."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportTranscriptsJob, TransformAndMapHuggingFaceDatasetJob

DOWNLOAD, BUCKETS = tk.Path(os.path.abspath("cv-corpus-17.0-2024-03-15-de.tar.gz"), hash_overwrite="cv-17-de"), 20

job = TransformAndMapHuggingFaceDatasetJob(
    "commonvoice",
    load_dataset_opts={"data_dir": DOWNLOAD},
    map_func=Transcode(sampling_rate=16_000, num_channels=1, format="ogg"),
    concurrent=BUCKETS,
)
job.rqmt = {"cpu": 4, "mem": 4, "time": 8}

tk.register_report("common_voice/train", job.returnn_dataset(split="train"))  # for a ReturnnConfig, as in training.py
tk.register_output("common_voice/test.stm", ExportTranscriptsJob(job.out_dirs, split="test", format="stm").out_file)
tk.register_output("common_voice/stats.json", job.out_stats)
