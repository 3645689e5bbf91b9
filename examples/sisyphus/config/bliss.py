"""A Bliss corpus, such as that of ../make_speech_corpus.py, to OggZip."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportOggZipJob, TransformAndMapHuggingFaceDatasetJob

corpus = tk.Path(os.path.abspath("tones/corpus.xml"), hash_overwrite="tones-bliss")

job = TransformAndMapHuggingFaceDatasetJob(
    "bliss",
    load_dataset_opts={"data_files": corpus, "split": "train"},
    map_func=Transcode(sampling_rate=16_000, format="ogg"),
    concurrent=2,
)
job.rqmt = {"cpu": 1, "mem": 1, "time": 1}

tk.register_output("bliss/zips", ExportOggZipJob(job.out_dirs).out_zips)
tk.register_output("bliss/stats.json", job.out_stats)
