"""Prepares a small speech corpus in four buckets and reads a row back: python demo.py FOLDER"""

import io
import sys
from pathlib import Path

import datasets
import soundfile
from make_corpus import make_corpus

from sis_datasets import open_dataset, prepare
from sis_datasets.audio import Transcode

folder = Path(sys.argv[1])
make_corpus(folder / "corpus")

prepare(
    folder / "corpus",
    out=folder / "prepared",
    load_dataset_opts={"split": "train"},
    map_func=Transcode(
        column="flac", output_column="audio", sampling_rate=16_000, format="ogg", duration_column="seconds"
    ),
    map_opts={"remove_columns": ["flac"]},
    concurrent=4,
)

dataset = open_dataset(folder / "prepared", order="source").cast_column("audio", datasets.Audio(decode=False))
row = dataset[42]
samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]))
print(f"Row 42 of {len(dataset)}: {row['__key__']}, {row['txt']!r}, {len(samples)} samples at {rate} Hz")
