"""A Kaldi data folder, such as that of ../make_speech_corpus.py, to one dataset of FLAC."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.jobs import CombineBucketsJob, TransformAndMapHuggingFaceDatasetJob

recipe = tk.Path(os.path.abspath("tones"), hash_overwrite="tones-kaldi")

job = TransformAndMapHuggingFaceDatasetJob(
    "kaldi",
    # The paths in wav.scp start at the recipe's folder. For commands there, add "allow_commands": True.
    load_dataset_opts={"data_dir": recipe.join_right("data/train"), "audio_root": recipe, "split": "train"},
    map_func=Transcode(sampling_rate=16_000, format="flac"),
    concurrent=2,
)
job.rqmt = {"cpu": 1, "mem": 1, "time": 1}

tk.register_output("kaldi/dataset", CombineBucketsJob(job.out_dirs).out_dir)
tk.register_output("kaldi/stats.json", job.out_stats)
