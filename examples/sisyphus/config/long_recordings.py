"""Tars of long FLAC recordings, cut by a CSV of recording, start, end and text, to OggZip and HDF5."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportHdfJob, ExportOggZipJob, TransformAndMapHuggingFaceDatasetJob

CORPUS, BUCKETS = tk.Path(os.path.abspath("recordings"), hash_overwrite="recordings"), 20

job = TransformAndMapHuggingFaceDatasetJob(
    "transcripts",
    load_dataset_opts={"data_dir": CORPUS, "texts": "segments.csv"},
    map_func=Transcode(sampling_rate=16_000, format="ogg"),
    concurrent=BUCKETS,
)
job.rqmt = {"cpu": 4, "mem": 8, "time": 8}

tk.register_output("recordings/zips", ExportOggZipJob(job.out_dirs).out_zips)
tk.register_output("recordings/master.hdf", ExportHdfJob(job.out_dirs).out_hdf)
tk.register_output("recordings/stats.json", job.out_stats)
