"""The example configs for speech manifests as they stand, under the real Sisyphus."""

import ast
import json
import re
import zipfile
from pathlib import Path

import pytest

from sis_datasets import open_dataset
from sis_datasets.training import returnn_dataset
from support import data
from support.sis import example_setup, needs_sisyphus
from support.training import sequences


@needs_sisyphus
def test_bliss_and_kaldi_give_the_same_corpus(tmp_path):
    setup = example_setup(tmp_path, "tones")
    setup.run("config/kaldi.py", "config/bliss.py")
    rows = data.table_of(setup.output("kaldi/dataset")).to_pylist()
    assert {(len(samples), rate) for samples, rate in (data.samples_of(r["audio"]["bytes"]) for r in rows)} == {
        (16_000, 16_000)
    }
    entries = []
    for path in ast.literal_eval(setup.output("bliss/zips").read_text()):
        entries += ast.literal_eval(zipfile.ZipFile(path).read(f"{Path(path).stem}.txt").decode())
    assert {entry["seq_name"]: entry["text"] for entry in entries} == {
        f"tones/{row['recording']}/{row['start']:.0f}": row["text"] for row in rows
    }
    for name in ("bliss", "kaldi"):
        assert json.loads(setup.output(f"{name}/stats.json").read_text())["hours"] == pytest.approx(24 / 3600)


@needs_sisyphus
def test_two_corpora_become_a_training_set_and_references_with_the_audio_written_once(tmp_path):
    setup = example_setup(tmp_path, "tones", "voice")
    setup.run("config/two_corpora.py")
    parts = open_dataset(setup.job("AddColumns")).remove_columns("audio")
    assert {split: len(rows) for split, rows in parts.items()} == {"train": 32, "dev": 8, "test": 8}
    speakers = [set(rows["speaker"]) for rows in parts.values()]
    assert sum(map(len, speakers)) == len(set.union(*speakers)) == 6
    train = parts["train"].to_list()
    assert all(row["bpe"].replace("@@ ", "") == row["text"] == row["text"].lower() for row in train)
    assert {"one", "th@@ ree"} <= {word for row in train for word in re.split("(?<!@@) ", row["bpe"])}

    found = sequences(returnn_dataset(setup.job("AddColumns"), split="train", text_column="bpe"), "orth")
    texts = {tag: bytes(labels.tolist()).decode() for tag, (labels,) in found.items()}
    assert texts == {f"{row['corpus']}/{row['id']}": row["bpe"] for row in train}
    lines = [line.split(maxsplit=6) for line in data.lines_in(setup.output("two/dev.stm")) if line[0] != ";"]
    assert sorted((line[2], line[6]) for line in lines) == sorted(zip(parts["dev"]["speaker"], parts["dev"]["text"]))
    assert setup.jobs_that_wrote(b"OggS") == {"TransformAndMapHuggingFaceDatasetJob"}
