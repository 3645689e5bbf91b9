"""Each example config as it stands, on a small corpus of its shape, with fewer buckets."""

import ast
import json
import re
import subprocess
import sys

import datasets
import pytest

from sis_datasets.training import returnn_dataset
from support import data
from support.miniatures import miniature
from support.sis import example_setup, needs_sisyphus
from support.training import from_hdf, from_ogg_zip, sequences

EXAMPLES = data.ROOT / "examples"


def run_example(tmp_path, name):
    setup, config = example_setup(tmp_path), tmp_path / f"config/{name}.py"
    config.write_text(re.sub(r"(BUCKETS = .*), \d+\n", r"\1, 2\n", config.read_text()))
    setup.run(f"config/{name}.py")
    return setup


def transcripts(setup, name):
    found = sequences(from_ogg_zip(ast.literal_eval(setup.output(f"{name}/zips").read_text())), "orth", "data")
    return {tag: (bytes(orth.tolist()).decode(), len(samples)) for tag, (orth, samples) in found.items()}


def test_the_demo_ends_by_reading_a_row_back(tmp_path):
    result = subprocess.run([sys.executable, EXAMPLES / "demo.py", tmp_path], capture_output=True, text=True)
    assert re.fullmatch(r"Row 42 of 200: 001_017, '[a-z ]+', \d+ samples at 16000 Hz\n", result.stdout), result.stderr


@needs_sisyphus
def test_the_demo_setup(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "make_corpus.py", tmp_path / "corpus"], check=True)
    assert len(data.table_of(run_example(tmp_path, "demo").output("demo/dataset"))) == 200


@needs_sisyphus
def test_peoples_speech(tmp_path, serve):
    card = "---\nconfigs:\n- config_name: clean\n  data_files: [{split: train, path: clean/train-*}]\n---\n"
    rows = {
        "id": ["a", "b"],
        "audio": [{"bytes": data.clip(format="FLAC"), "path": "a.flac"}] * 2,
        "duration_ms": [100, 25_000],
        "text": ["x", "y"],
    }
    table = datasets.Dataset.from_dict(rows).cast_column("audio", datasets.Audio()).data.table
    data.write(
        tmp_path / "repo",
        {"README.md": card, **{f"clean/train-{i}.parquet": data.parquet_bytes(table) for i in range(3)}},
    )
    serve(tmp_path / "repo", repo="MLCommons/peoples_speech")
    rows = data.table_of(run_example(tmp_path, "peoples_speech").output("peoples_speech/dataset")).to_pylist()
    assert [(row["id"], row["audio"]["bytes"][:4]) for row in rows] == [("a", b"OggS")] * 3


@needs_sisyphus
def test_peoples_speech_from_its_tars(tmp_path, serve):
    recordings = {
        name: [f"{name}/{name}_{i:05d}.flac" for i in range(2)] for name in ("talk", "gov_DOT_uscourts", "radio")
    }
    lines = [
        {
            "identifier": r,
            "training_data": {"name": names, "label": [n.upper() for n in names], "duration_ms": [100] * 2},
        }
        for r, names in recordings.items()
    ]
    tars = {
        f"train/clean/clean_{i:06d}.tar": data.tar_bytes([(n, data.clip(format="FLAC")) for n in names])
        for i, names in enumerate(recordings.values())
    }
    data.write(tmp_path / "repo", {**tars, "train/clean.json": "\n".join(map(json.dumps, lines))})
    serve(tmp_path / "repo", repo="MLCommons/peoples_speech")
    found = transcripts(run_example(tmp_path, "peoples_speech_tars"), "peoples_speech")
    assert found == {
        name.removesuffix(".flac"): (name.upper(), 1600) for names in recordings.values() for name in names
    }


@needs_sisyphus
def test_common_voice(tmp_path):
    miniature("commonvoice").download(tmp_path)
    setup = run_example(tmp_path, "common_voice")
    found = sequences(returnn_dataset(setup.job(), split="train"), "orth", "data")
    assert {tag: (bytes(orth.tolist()).decode(), len(samples)) for tag, (orth, samples) in found.items()} == {
        "common_voice_de_0": ('"Herein, rief sie.', 4800),
        "common_voice_de_1": ('"Gut."', 6400),
    }
    assert data.lines_in(setup.output("common_voice/test.stm"))[0].endswith(" <d0> NA")


@needs_sisyphus
def test_long_recordings(tmp_path):
    files = {f"{name}.tar": data.tar_bytes([(f"{name}.flac", data.clip(5, format="FLAC"))]) for name in "ab"}
    data.write(
        tmp_path / "recordings",
        {**files, "segments.csv": "recording,start,end,text\na,0,1.5,one\nb,2,3,two\na,4,4.5,three\n"},
    )
    setup = run_example(tmp_path, "long_recordings")
    assert transcripts(setup, "recordings") == {
        "a-00000000": ("one", 24_000),
        "a-00004000": ("three", 8000),
        "b-00002000": ("two", 16_000),
    }
    assert json.loads(setup.output("recordings/stats.json").read_text())["hours"] == pytest.approx(3 / 3600)
    assert sequences(from_hdf([str(setup.output("recordings/master.hdf"))]), "data")["b-00002000"][0].any()
