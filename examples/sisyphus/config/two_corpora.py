"""Two corpora of ../make_speech_corpus.py, `tones` and `voice`, to a training set and references."""

import os

from sisyphus import tk
from speech.labels import ApplyBpe, normalise

from sis_datasets import Filter
from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut, Shuffle, Unique
from sis_datasets.jobs import (
    AddColumnsJob,
    ExportTranscriptsJob,
    ReportJob,
    SelectJob,
    TransformAndMapHuggingFaceDatasetJob,
)

corpus_xml = tk.Path(os.path.abspath("tones/corpus.xml"), hash_overwrite="tones-bliss")
codes = tk.Path(os.path.abspath("tones/bpe.codes"), hash_overwrite="tones-codes")
recipe = tk.Path(os.path.abspath("voice"), hash_overwrite="voice-kaldi")
steps = [Transcode(sampling_rate=16_000, format="ogg"), Filter([("duration", "<=", 20)]), normalise]

raw = TransformAndMapHuggingFaceDatasetJob(
    "bliss", load_dataset_opts={"data_files": corpus_xml, "split": "train"}, map_func=steps, concurrent=2
)
voice = TransformAndMapHuggingFaceDatasetJob(
    "kaldi",
    load_dataset_opts={"data_dir": recipe.join_right("data/train"), "audio_root": recipe, "split": "train"},
    map_func=steps,
    concurrent=2,
)
parts = SelectJob(
    {"own": raw.out_dirs, "voice": voice.out_dirs},
    [Unique("text"), HoldOut({"dev": 0.002, "test": 0.002}, by="speaker"), Shuffle(seed=1)],  # hours
    split="train",
    concurrent=2,
)
labelled = AddColumnsJob(parts.out_dirs, map_func=ApplyBpe(codes))
train = labelled.returnn_dataset(split="train", text_column="bpe")  # for a ReturnnConfig, as in training.py
references = ExportTranscriptsJob(parts.out_dirs, split="dev", format="stm")
report = ReportJob(parts.out_dirs)

for job in (raw, voice, parts, labelled, references, report):
    job.rqmt.update(cpu=1, mem=1, time=1)  # enough for these small corpora

tk.register_report("two/train", train)
tk.register_output("two/dev.stm", references.out_file)
tk.register_output("two/report.html", report.out_html)
