"""Every export of a view with mixed corpora and repeats."""

import ast
import gzip
import re
from pathlib import Path

import h5py
import pyarrow.parquet as pq
import webdataset

from sis_datasets import select
from sis_datasets.choose import Mix, Shuffle
from sis_datasets.exports.text import extract_text
from sis_datasets.spec import make_spec
from support import data
from support.exports import command, speech, stored
from support.training import from_ogg_zip, sequences


def test_a_row_has_one_name_of_its_own_in_every_format(tmp_path):
    rows = speech(range(3), recording=lambda i: "r", start=float)
    corpora = {name: stored(tmp_path / name, rows[:2], rows[2:]) for name in "ab"}
    select(corpora, [Mix({"a": 2, "b": 1}), Shuffle(1)], out=(view := tmp_path / "view"), concurrent=2)
    row_of = {name.format(row["id"]): row for name in ("a/{}", "a/{}~2", "b/{}") for row in rows}
    texts = {name: row["text"] for name, row in row_of.items()}
    for name in ("oggzip", "hdf", "bliss", "parquet", "webdataset"):
        command(f"export-{name}", view, "--out", tmp_path / name)
    for name, *options in (("text_dict",), ("stm",), ("segments", "--corpus-name", "corpus")):
        command("export-transcripts", view, "--format", name, "--out", tmp_path / name, *options)
    listed = ast.literal_eval((tmp_path / "text_dict").read_text())
    zipped = sequences({**from_ogg_zip(list(map(str, tmp_path.glob("oggzip/*")))), "audio": None}, "orth")
    assert listed == {tag: bytes(orth.tolist()).decode() for tag, (orth,) in zipped.items()} == texts
    with h5py.File(tmp_path / "hdf/master.hdf") as file:
        lengths = dict(zip(file["seqTags"].asstr()[...], file["seqLengths"][:, 0]))
    assert lengths == {name: round(row["duration"] * 8000) for name, row in row_of.items()}
    clips = {name: row["audio"]["bytes"] for name, row in row_of.items()}
    assert {row["id"]: row["audio"]["bytes"] for row in pq.read_table(tmp_path / "parquet/data").to_pylist()} == clips
    tars = webdataset.WebDataset(list(map(str, tmp_path.glob("webdataset/*/*.tar"))), shardshuffle=False)
    assert {sample["__key__"]: sample["flac"] for sample in tars} == clips
    assert [line.split()[0] for line in data.lines_in(tmp_path / "stm")[:-1]] == sorted(["a/r", "a/r~2", "b/r"] * 3)
    xml = gzip.decompress((tmp_path / "bliss/corpus.xml.gz").read_bytes()).decode()
    files = {
        f"corpus/{name}/1": Path(audio).read_bytes() for name, audio in re.findall('name="(.*)" audio="(.*)"', xml)
    }
    assert files == dict(zip(data.lines_in(tmp_path / "segments"), map(clips.get, listed)))
    extract_text(make_spec(view, load_dataset_opts={"split": "train", "columns": ["text"]}), tmp_path / "text.gz")
    assert gzip.decompress((tmp_path / "text.gz").read_bytes()).decode().splitlines() == list(listed.values())
