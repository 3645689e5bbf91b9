"""Tars of long FLAC recordings, cut by a CSV of recording, start, end and text, to OggZip and HDF5."""

import os
from functools import partial

from sisyphus import tk
from speech.corpora import cut_segments, row_per_recording

from sis_datasets import Lookup
from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportHdfJob, ExportOggZipJob, TransformAndMapHuggingFaceDatasetJob

CORPUS, BUCKETS = tk.Path(os.path.abspath("recordings"), hash_overwrite="recordings"), 20

segments = TransformAndMapHuggingFaceDatasetJob(
    CORPUS.join_right("segments.csv"), load_dataset_opts={"split": "train"}, transform=row_per_recording
)
job = TransformAndMapHuggingFaceDatasetJob(
    CORPUS,
    load_dataset_opts={"data_files": "*.tar", "split": "train"},
    map_func=partial(
        cut_segments,
        lookup=Lookup(segments.out_dir, key="recording"),
        transcode=Transcode(sampling_rate=16_000, format="ogg", duration_column="seconds"),
    ),
    # With one recording a call, each segment's lineage names its recording.
    map_opts={"batched": True, "batch_size": 1, "remove_columns": ["flac", "__key__", "__url__"]},
    concurrent=BUCKETS,
)
segments.rqmt = job.rqmt = {"cpu": 4, "mem": 8, "time": 8}

tk.register_output("recordings/zips", ExportOggZipJob(job.out_dirs).out_zips)
tk.register_output("recordings/master.hdf", ExportHdfJob(job.out_dirs).out_hdf)
tk.register_output("recordings/stats.json", job.out_stats)
