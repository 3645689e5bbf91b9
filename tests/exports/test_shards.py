"""Parquet and WebDataset, as their real readers and our own sources take them."""

import datetime
import json
import os
import socket
import subprocess
import tarfile
from contextlib import suppress
from urllib.parse import unquote

import datasets
import pyarrow.parquet as pq
import pytest
import webdataset
import yaml

from sis_datasets import DataError, OutputError, export, open_dataset, prepare
from sis_datasets.columns.features import declared
from sis_datasets.exports import parquet, sink_for
from sis_datasets.exports.card import card_fields
from sis_datasets.exports.driver import Export
from sis_datasets.exports.places import CloudFolder
from sis_datasets.outputs import Output
from support import data
from support.exports import calls_of, command, speech, stored, tree

KEYS = ["a.b.c", "a.b.d", "../up", "/abs/", "dir/x", "__meta__/x", "100%2E", "ü" * 90, "two\nlines"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    first, second = {"train": speech(range(5)), "dev": []}, {"train": speech(range(5, 8)), "dev": speech([8])}
    return stored(tmp_path_factory.mktemp("shards") / "out", first, second, max_shard_size=9000)


def rows_of(dataset):
    return dataset.with_format("arrow")[:].to_pylist()


def test_load_dataset_and_our_source_read_the_parquet_folder(tmp_path, corpus):
    hub = export(corpus, "parquet", out=tmp_path / "hub", max_shard_size="15kB")
    names = sorted(os.listdir(tmp_path / "hub/data"))
    count = len(names) - 1
    assert count > 2 and names == ["dev-00000-of-00001.parquet"] + [
        f"train-{number:05d}-of-{count:05d}.parquet" for number in range(count)
    ]
    loaded = datasets.load_dataset(hub, cache_dir=str(tmp_path / "cache"), verification_mode="all_checks")
    prepare(hub, out=tmp_path / "back", num_proc=1)
    for split, rows in (("train", speech(range(8))), ("dev", speech([8]))):
        assert rows_of(loaded[split]) == rows_of(open_dataset(tmp_path / "back", split)) == rows
    assert loaded["dev"].features == open_dataset(corpus, "dev").features
    info = yaml.safe_load((tmp_path / "hub/README.md").read_text().split("---\n")[1])["dataset_info"]
    assert {split["name"]: split["num_examples"] for split in info["splits"]} == {"train": 8, "dev": 1}


def test_the_cards_features_are_as_datasets_writes_them():
    text, d = datasets.Value("string"), datasets
    features = d.Features(
        a=d.Audio(sampling_rate=16_000),
        b=d.List(d.List(d.Value("float32"), length=2)),
        c=d.ClassLabel(names=["no", "1"]),
        d=d.Array2D((None, 3), "int8"),
        e={"x": text, "y": d.LargeList({"z": d.Image()})},
        f=d.Translation(["de", "en"]),
        g=d.List(d.ClassLabel(names=["a"])),
    )
    assert card_fields(declared(features)) == features._to_yaml_list()


def test_buckets_of_other_types_are_widened_and_row_groups_stay_small(tmp_path, monkeypatch):
    clips = [{"audio": {"bytes": b"x", "path": None}, "n": n} for n in range(250)]
    out = stored(tmp_path / "out", {"dev-other": clips, "x": []}, {"dev-other": [{**clips[0], "n": 0.5}], "x": []})
    loaded = datasets.load_dataset(export(out, "parquet", out=tmp_path / "hub"), cache_dir=str(tmp_path / "cache"))
    assert [row["n"] for row in rows_of(loaded["dev_other"])] == [*range(250), 0.5]
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 4000)
    export(stored(tmp_path / "texts", [{"text": "x" * 996}] * 10), "parquet", out=tmp_path / "small")
    for folder, expected in (("hub", [100, 100, 50]), ("small", [4, 4, 2])):
        metadata = pq.read_metadata(min(tmp_path.glob(f"{folder}/data/*")))
        assert [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)] == expected


def test_tars_keep_to_their_size_and_the_index_counts_their_rows(tmp_path, corpus):
    export(corpus, "webdataset", out=tmp_path, max_shard_size=25_000)
    index, samples = json.loads((tmp_path / "train/shardindex.json").read_text())["shardlist"], []
    for entry in index:
        found = list(webdataset.WebDataset(str(tmp_path / "train" / entry["url"]), shardshuffle=False))
        assert (len(found), (tmp_path / "train" / entry["url"]).stat().st_size) == (
            entry["nsamples"],
            entry["filesize"],
        )
        samples += found
    assert len(index) > 2 and 12_500 < max(entry["filesize"] for entry in index) <= 25_000
    assert [{**json.loads(s["json"]), "text": s["txt"].decode(), "audio": s["flac"]} for s in samples] == [
        {**row, "audio": row["audio"]["bytes"]} for row in speech(range(8))
    ]


def test_no_key_splits_a_sample_or_leaves_the_folder(tmp_path):
    more = {"id": KEYS.__getitem__, "blob": lambda i: bytes([i]), "day": lambda i: datetime.date(2020, 1, 2)}
    rows = speech(range(len(KEYS)), **more)
    export(stored(tmp_path / "out", rows), "webdataset", out=tmp_path / "tars")
    (tar,) = tmp_path.glob("tars/train/*.tar")
    samples = list(webdataset.WebDataset(str(tar), shardshuffle=False))
    assert [(unquote(s["__key__"]), s["blob"]) for s in samples] == [(r["id"], r["blob"]) for r in rows]
    with tarfile.open(tar) as archive:
        assert not any(part in ("", "..") for name in archive.getnames() for part in name.split("/"))
    prepare(str(tmp_path / "tars"), out=tmp_path / "back", num_proc=1)
    back = rows_of(open_dataset(tmp_path / "back", "train"))
    assert [(r["json"]["id"], r["json"]["day"], r["txt"], r["flac"]["bytes"]) for r in back] == [
        (r["id"], "2020-01-02", r["text"], r["audio"]["bytes"]) for r in rows
    ]


def test_tars_come_out_as_they_went_in(tmp_path, run):
    members = {"a.wav": data.clip(), "a.txt": b"x", "a.jpg": b"\xff\xd8\xff", "a.json": b'{"speaker": 1}'}
    out = run("webdataset", data.write(tmp_path, {"in.tar": data.tar_bytes(members.items())}))
    export(out, "webdataset", out=tmp_path / "tars")
    with tarfile.open(tmp_path / "tars/train/train-00000-00000.tar") as archive:
        assert {member.name: archive.extractfile(member).read() for member in archive} == members


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_a_lost_shard_is_written_again_and_a_strangers_files_stay(tmp_path, corpus, format):
    export(corpus, format, out=tmp_path / "x")
    whole = tree(tmp_path / "x")
    (tmp_path / "x" / max(whole)).unlink()
    export(corpus, format, out=tmp_path / "x")
    assert tree(tmp_path / "x") == whole
    for name in ("README.md", max(whole)):
        data.write(theirs := tmp_path / name[:4], {name: "mine"})
        with pytest.raises(OutputError, match="Use another folder"):
            export(corpus, format, out=theirs)
        assert tree(theirs) == {name: b"mine"}
    with pytest.raises(DataError, match="no rows"):
        export(corpus / "dataset_shard_0", format, out=tmp_path / "none", split="dev")


@pytest.fixture
def s3(tmp_path):
    """The options that reach a loopback server, whose bucket ``b`` is the folder ``s3/b``."""
    with suppress(FileNotFoundError):
        if "s3" in subprocess.run(["rclone", "serve", "--help"], capture_output=True, text=True).stdout.split():
            (tmp_path / "s3/b").mkdir(parents=True)
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = "{}:{}".format(*probe.getsockname())
            serving = [
                "rclone",
                "serve",
                "s3",
                "--addr",
                address,
                "--auth-key",
                "tester,opensesame",
                "--config",
                os.devnull,
            ]
            with subprocess.Popen([*serving, tmp_path / "s3"]) as server:
                yield json.dumps({"key": "tester", "secret": "opensesame", "endpoint_url": f"http://{address}"})
                server.kill()
            return
    pytest.skip("needs rclone 1.65 or later")


@pytest.mark.parametrize("name", ["parquet", "webdataset"])
def test_an_export_to_s3_goes_on_and_equals_the_local_one(tmp_path, corpus, s3, monkeypatch, name):
    words = [f"export-{name}", corpus, "--max-shard-size", "20kB", "--out"]
    command(*words, tmp_path / "local")
    local, real = tree(tmp_path / "local"), CloudFolder.write_once

    def interrupted(self, name, content):
        real(self, name, content)
        if name.endswith("train-0-0.json"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CloudFolder, "write_once", interrupted)
        command(*words, "s3://b/x", "--storage-options", s3, status=130)
    (there,) = [name for name in tree(tmp_path / "s3/b/x") if not name.startswith(".")]
    uploads = calls_of(monkeypatch, CloudFolder, "writing")
    command(*words, "s3://b/x/", "--storage-options", s3)
    assert tree(tmp_path / "s3/b/x") == local and uploads and there not in [name for _, name in uploads]
    command(*words, "s3://b/x", "--storage-options", s3, "--split", "dev", status=1)


def test_load_dataset_gives_members_that_the_first_samples_lack(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.Audio, "encode_example", lambda self, value: value)  # which only imports torchcodec
    late = {"text": "late", "day": datetime.date(2021, 3, 4), "tags": ["a"], "blob": b"\0", "score": 0.5}
    rows = speech(range(7), **{name: lambda i, value=value: value if i == 6 else None for name, value in late.items()})
    rows[6]["audio"] = {"bytes": data.clip(0.7), "path": "6.wav"}
    out = stored(tmp_path / "out", {"ALL": rows, "dev": rows[6:]})
    tars = export(out, "webdataset", out=tmp_path / "tars", max_shard_size=30_000)
    prepare(tars, out=tmp_path / "back", num_proc=1)
    loaded = datasets.load_dataset(tars, cache_dir=str(tmp_path / "cache"))
    for found in map(rows_of, (loaded["ALL_rows"], open_dataset(tmp_path / "back", "ALL_rows"))):
        assert [(row["flac"] or row["wav"])["bytes"] for row in found] == [row["audio"]["bytes"] for row in rows]
        values = {**found[6]["json"], "text": found[6]["txt"], "blob": found[6]["blob"]}
        assert {name: values[name] for name in late} == {**late, "day": "2021-03-04"}


def test_tars_that_were_begun_without_their_fields_get_the_same_card(tmp_path, corpus):
    begun = Export(sink_for("webdataset", tmp_path / "old", max_shard_size=25_000), Output.open(corpus))
    begun.check()
    begun.write([0])
    for path in (tmp_path / "old/.export").iterdir():  # as release 0.2.0 wrote them
        noted = json.loads(path.read_text())
        path.write_text(json.dumps([noted[0], {}, noted[2]] if path.name == "layout.json" else noted[:-1]))
    for name in ("old", "new"):
        export(corpus, "webdataset", out=tmp_path / name, max_shard_size=25_000)
    assert tree(tmp_path / "old") == tree(tmp_path / "new")
