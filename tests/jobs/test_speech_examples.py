"""The example configs for Bliss and Kaldi as they stand, under the real Sisyphus."""

import ast
import json
import runpy
import shutil
import zipfile
from pathlib import Path

import pytest

from support import data
from support.sis import Setup, needs_sisyphus

EXAMPLES = data.ROOT / "examples"


@needs_sisyphus
def test_bliss_and_kaldi_give_the_same_corpus(tmp_path):
    ignore = shutil.ignore_patterns("work", "output", "corpus", "tones")
    shutil.copytree(EXAMPLES / "sisyphus", tmp_path, dirs_exist_ok=True, ignore=ignore)
    runpy.run_path(str(EXAMPLES / "make_speech_corpus.py"))["make_speech_corpus"](tmp_path / "tones")
    setup = Setup(tmp_path, settings=(tmp_path / "settings.py").read_text())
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
