"""Common Voice: tars of MP3 clips, and a TSV with `path` and `sentence`, to OggZip."""

import os

from sisyphus import tk
from speech.corpora import mp3_name

from sis_datasets import Lookup
from sis_datasets.audio import Transcode
from sis_datasets.jobs import ExportOggZipJob, TransformAndMapHuggingFaceDatasetJob

CORPUS, BUCKETS = tk.Path(os.path.abspath("common_voice"), hash_overwrite="common-voice"), 20

job = TransformAndMapHuggingFaceDatasetJob(
    CORPUS,
    load_dataset_opts={"data_files": "audio/*.tar", "split": "train"},
    map_func=[
        # Quotes are ordinary characters in this TSV.
        Lookup(
            CORPUS.join_right("train.tsv"), key="path", on=mp3_name, columns=["sentence"], table_opts={"quoting": 3}
        ),
        Transcode(
            column="mp3",
            output_column="audio",
            sampling_rate=16_000,
            num_channels=1,
            format="ogg",
            duration_column="seconds",
        ),
    ],
    map_opts={"remove_columns": ["mp3"]},
    concurrent=BUCKETS,
)
job.rqmt = {"cpu": 4, "mem": 4, "time": 8}

tk.register_output("common_voice/zips", ExportOggZipJob(job.out_dirs).out_zips)
tk.register_output("common_voice/stats.json", job.out_stats)
