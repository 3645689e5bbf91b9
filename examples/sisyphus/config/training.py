"""
Two corpora, mixed and shuffled, to a trained CTC model and its word error rate. Only the first jobs write audio.

It needs i6_core in recipe/, RETURNN, torch, sentencepiece and sclite. Make the corpora with
`python ../make_speech_corpus.py tones 80`, and the same for `voice`.
"""

import os
import sys
from pathlib import Path

from i6_core.recognition import ScliteJob
from i6_core.returnn import ReturnnConfig, ReturnnForwardJobV2, ReturnnTrainingJob, SearchWordsToCTMJob
from i6_core.text.label.sentencepiece.train import SentencePieceType, TrainSentencePieceJob
from sisyphus import tk

from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut, Mix, Shuffle
from sis_datasets.jobs import (
    ExportBlissJob,
    ExportTranscriptsJob,
    ExtractTextFromHuggingFaceDatasetJob,
    SelectJob,
    TransformAndMapHuggingFaceDatasetJob,
)

PIECES, EPOCHS = 40, 12

corpus_xml = tk.Path(os.path.abspath("tones/corpus.xml"), hash_overwrite="tones-bliss")
recipe = tk.Path(os.path.abspath("voice"), hash_overwrite="voice-kaldi")
ogg = Transcode(sampling_rate=16_000, format="ogg")

own = TransformAndMapHuggingFaceDatasetJob(
    "bliss", load_dataset_opts={"data_files": corpus_xml, "split": "train"}, map_func=ogg, concurrent=2
)
voice = TransformAndMapHuggingFaceDatasetJob(
    "kaldi",
    load_dataset_opts={"data_dir": recipe.join_right("data/train"), "audio_root": recipe, "split": "train"},
    map_func=ogg,
    concurrent=2,
)
parts = SelectJob({"own": own.out_dirs, "voice": voice.out_dirs}, [HoldOut({"dev": 0.02}, by="speaker")])  # hours
mix = SelectJob(parts.out_dir, [Mix({"own": 2}), Shuffle(seed=1)], split="train", concurrent=2)

texts = ExtractTextFromHuggingFaceDatasetJob(parts.out_dir, split="train")
pieces = TrainSentencePieceJob(texts.out_text, vocab_size=PIECES, model_type=SentencePieceType.BPE)
vocab = {"class": "SentencePieces", "model_file": pieces.out_model}

# With one corpus name, a sequence has the same name in RETURNN and in the references.
train = mix.returnn_dataset(targets=vocab, partition_epoch=2, seq_ordering="laplace:.100")
dev = parts.returnn_dataset(split="dev", corpus_name="demo", targets=vocab, seq_ordering="sorted")
bliss = ExportBlissJob(parts.out_dir, split="dev", name="demo", audio=False)
stm = ExportTranscriptsJob(parts.out_dir, split="dev", format="stm")


def config_with(**options: object) -> ReturnnConfig:
    keys = {"data": {"dim": 1}, "classes": {"dim": PIECES, "sparse": True, "vocab": vocab}}
    common = {"backend": "torch", "behavior_version": 21, "extern_data": keys, "batch_size": 8 * 16_000}
    model = Path("recipe/speech/ctc.py").read_text()
    return ReturnnConfig(common | options, python_epilog=model, black_formatting=False)


returnn = {
    "returnn_python_exe": tk.Path(sys.executable, hash_overwrite="python"),
    "returnn_root": tk.Path(os.path.abspath("returnn_root"), hash_overwrite="returnn"),
    "device": "cpu",
    "cpu_rqmt": 1,
}
training = ReturnnTrainingJob(
    config_with(train=train, dev=dev, optimizer={"class": "adam"}, learning_rate=0.003), num_epochs=EPOCHS, **returnn
)
recognition = ReturnnForwardJobV2(
    model_checkpoint=training.out_checkpoints[EPOCHS],
    returnn_config=config_with(forward_data=dev, model_outputs={"scores": {"dim": PIECES + 1}}),
    output_files=["words.py"],
    **returnn,
)
ctm = SearchWordsToCTMJob(recognition.out_files["words.py"], bliss.out_corpus)
scoring = ScliteJob(ref=stm.out_file, hyp=ctm.out_ctm_file)

for job in (own, voice, parts, mix, texts, bliss, stm):
    job.rqmt.update(cpu=1, mem=1, time=1)  # enough for these small corpora

tk.register_output("training/wer", scoring.out_wer)
tk.register_output("training/words", scoring.out_ref_words)
