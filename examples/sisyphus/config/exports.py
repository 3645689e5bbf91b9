"""From the small corpus of ../make_corpus.py to zips for a RETURNN without this package, and references."""

import os

from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut
from sis_datasets.jobs import (
    ExportBlissJob,
    ExportOggZipJob,
    ExportTranscriptsJob,
    SelectJob,
    TransformAndMapHuggingFaceDatasetJob,
)

prepared = TransformAndMapHuggingFaceDatasetJob(
    tk.Path(os.path.abspath("corpus"), hash_overwrite="demo-corpus"),
    load_dataset_opts={"split": "train"},
    map_func=Transcode(column="flac", sampling_rate=16_000, format="ogg", duration_column="duration"),
    concurrent=2,
)
prepared.rqmt = {"cpu": 1, "mem": 1, "time": 1}
parts = SelectJob(prepared.out_dirs, [HoldOut({"dev": 0.002})], concurrent=2).out_dirs

# With one corpus name, a sequence has one name in every format.
zips = {split: ExportOggZipJob(parts, split=split, corpus_name="demo") for split in ("train", "dev")}
bliss = ExportBlissJob(parts, split="dev", name="demo", audio=False)
stm = ExportTranscriptsJob(parts, split="dev", format="stm")
texts = ExportTranscriptsJob(parts, split="dev", format="text_dict", corpus_name="demo")

# For i6_core: ReturnnTrainingJob(ReturnnConfig({**datasets, ...})), which then waits for the zips.
labels = {"class": "Utf8ByteTargets"}
datasets = {
    "train": zips["train"].returnn_dataset(targets=labels, seq_ordering="laplace:.1000"),
    "dev": zips["dev"].returnn_dataset(targets=labels, seq_ordering="sorted"),
}

tk.register_report("exports/datasets", datasets)
tk.register_output("exports/dev.xml.gz", bliss.out_corpus)
tk.register_output("exports/dev.stm", stm.out_file)
tk.register_output("exports/dev.py", texts.out_file)
