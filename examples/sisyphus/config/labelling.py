"""A folder of long recordings without texts, to a training set of the segments on which two models agree."""

import os

from sisyphus import tk

from sis_datasets import Filter
from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut, Shuffle
from sis_datasets.jobs import (
    AddColumnsJob,
    ExportTranscriptsJob,
    ReportJob,
    SelectJob,
    TransformAndMapHuggingFaceDatasetJob,
)
from sis_datasets.speech import ErrorRate, Segment, Transcribe

TALKS, BUCKETS = tk.Path(os.path.abspath("talks"), hash_overwrite="talks"), 20
TEACHER, JUDGE = "openai/whisper-small", "facebook/wav2vec2-base-960h"
VERSIONS = ["first"]  # add one whenever recordings were added
MAX_CER = 0.1
DEV_HOURS = 5
GPUS = 0  # of each task that runs the models

segments = heard = None
for version in VERSIONS:
    segments = TransformAndMapHuggingFaceDatasetJob(
        "audiofolder",
        load_dataset_opts={"data_dir": TALKS, "drop_labels": True, "split": "train"},
        map_func=[Segment(max_seconds=20), Transcode(sampling_rate=16_000, num_channels=1, format="ogg")],
        concurrent=BUCKETS,
        balance="size",
        version=version,
        reuse=segments and segments.out_dirs,
    )
    segments.rqmt = {"cpu": 4, "mem": 8, "time": 8}
    heard = AddColumnsJob(
        segments.out_dirs,
        map_func=[Transcribe(TEACHER, language="en", output_column="text"), Transcribe(JUDGE), ErrorRate()],
        reuse=heard and heard.out_dirs,
    )
    heard.rqmt = {"cpu": 4, "mem": 16, "gpu": GPUS, "time": 24}

agreed = Filter([("cer", "<=", MAX_CER), ("text", "!=", "")])
parts = SelectJob(heard.out_dirs, [agreed, HoldOut({"dev": DEV_HOURS}, by="recording"), Shuffle(1)], concurrent=BUCKETS)

tk.register_output("labelling/report.html", ReportJob(heard.out_dirs).out_html)
tk.register_output("labelling/stats.json", parts.out_stats)
tk.register_output("labelling/dev.stm", ExportTranscriptsJob(parts.out_dirs, split="dev", format="stm").out_file)
