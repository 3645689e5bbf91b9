"""The exports, and all outputs, as the real RETURNN reads them."""

import gzip
import os
import resource
import shutil
import threading
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest

from sis_datasets import DataError, OutputError, SpecError, export, open_dataset, verify
from sis_datasets.cli import main
from sis_datasets.exports import journal
from sis_datasets.exports.text import extract_text
from sis_datasets.spec import make_spec
from support import data, functions
from support.damage import flip
from support.exports import command, killed
from support.training import from_distributed, from_hdf, from_hugging_face, from_ogg_zip, sequences

NASTY = [
    "plain",
    'it\'s "quoted"\\',
    "two\nlines\t\r",
    "ünï 語 🎤 \u200b\x7f\xa0",
    "'}, __import__('os')]",
    "../../etc/passwd",
    "",
]


SHAPE = {"x": {"dtype": "float32", "shape": [None, 3]}}


def features(row):
    return {
        "id": f"seq-{row['id']}",
        "x": np.full((row["id"] % 5 + 1, 3), row["id"], np.float32),
        "labels": [row["id"]] * 2,
    }


def assert_features(found, ids):
    assert sorted(found) == sorted(f"seq-{i}" for i in ids)
    for i in ids:
        np.testing.assert_array_equal(found[f"seq-{i}"][0], np.full((i % 5 + 1, 3), i))


@pytest.fixture
def prepared(tmp_path, run):
    import datasets

    types = datasets.Features(
        id=datasets.Value("string"),
        x=datasets.Array2D((None, 3), "float32"),
        labels=datasets.List(datasets.Value("int32")),
    )
    options = {"remove_columns": "text", "features": types}
    return run(
        "parquet",
        data.numbered_parquet(tmp_path, 3, 20),
        map_func=features,
        map_opts=options,
        concurrent=4,
        max_shard_size=4000,
    )


def test_returnn_reads_buckets_the_combined_folder_and_the_master(tmp_path, prepared):
    command("combine", prepared, "--out", tmp_path / "all")
    command("export-hdf", prepared, "--out", tmp_path / "made", "--column", "x")
    hdf = shutil.move(tmp_path / "made", tmp_path / "moved")
    with h5py.File(f"{hdf}/master.hdf") as file, pytest.raises(OSError):
        file["inputs"][0]
    assert "Export again" in str(verify(hdf).problems[0])
    command("export-hdf", prepared, "--out", hdf, "--column", "x")
    assert verify(hdf).ok
    for folder, ids in ((tmp_path / "all", range(60)), (prepared / "dataset_shard_1", range(20, 40))):
        assert_features(sequences(from_hugging_face(str(folder), SHAPE), "x"), ids)
        assert_features(sequences(from_distributed(str(folder), SHAPE, 1), "x"), ids)
    assert_features(sequences(from_hdf([f"{hdf}/master.hdf"]), "data"), range(60))
    files = {"files": [f"{hdf}/bucket_{i}.hdf" for i in range(3)], "get_sub_epoch_dataset": from_hdf}
    assert_features(sequences({**from_distributed(str(folder), SHAPE, 1), **files}, "data"), range(60))


def test_labels_and_audio_as_hdf(tmp_path, prepared, run):
    command("export-hdf", prepared, "--out", tmp_path / "labels", "--column", "labels")
    assert sequences(from_hdf([f"{tmp_path}/labels/master.hdf"]), "data")["seq-59"][0].tolist() == [59, 59]
    command("export-hdf", run("webdataset", data.speech_tars(tmp_path), concurrent=2), "--out", tmp_path / "audio")
    found = sequences(from_hdf([f"{tmp_path}/audio/master.hdf"]), "data")
    np.testing.assert_array_equal(found["03_007"][0][:, 0], data.samples_of(data.clip(seed=3007))[0])
    command("export-hdf", prepared, "--out", tmp_path / "labels", "--column", "x", status=1)


@pytest.mark.parametrize("name", ["inputs", "targets/data/classes"])
def test_a_master_gives_true_values_or_fails(tmp_path, prepared, name):
    master = export(prepared, "hdf", out=tmp_path / "hdf", column="x", targets={"classes": "labels"})
    with h5py.File(tmp_path / "hdf/bucket_0.hdf") as file:
        first = file[name][...]
    with h5py.File(shutil.copy(master, tmp_path)) as file:
        np.testing.assert_array_equal(file[name][: len(first)], first)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with h5py.File(master) as file:
        values = file[name]
        np.testing.assert_array_equal(values[: len(first)], first)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            with pytest.raises(OSError, match="read data"):
                values[-1]
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    (tmp_path / "hdf/bucket_2.hdf").unlink()
    with h5py.File(master) as file, pytest.raises(OSError):
        file[name][-1]


def test_verify_finds_what_the_master_cannot_read(tmp_path, prepared):
    unfinished = shutil.copytree(prepared, tmp_path / "unfinished")
    shutil.rmtree(unfinished / "dataset_shard_0")
    command("export-hdf", unfinished, "--out", tmp_path / "hdf", "--column", "x", status=1)
    (tmp_path / "hdf/bucket_1.hdf").unlink()
    flip(tmp_path / "hdf/bucket_2.hdf", (1 << 16) + 5)
    problems = verify(tmp_path / "hdf", deep=True).problems
    assert [(p.cause, p.indices) for p in problems] == [
        ("missing", (0, 19)),
        ("changed bytes", (20, 39)),
        ("unfinished", None),
    ]


def test_readers_of_the_master_see_whole_buckets_while_writers_are_killed(tmp_path, run):
    out = run(
        "parquet",
        data.numbered_parquet(tmp_path, 6, 17_000),
        map_func=lambda b: {"x": [[i + 1] for i in b["id"]]},
        map_opts={"batched": True},
        concurrent=6,
    )
    master, sizes, failures = tmp_path / "hdf/master.hdf", set(), []

    def read():
        while 102_000 not in sizes and not failures:
            try:
                with h5py.File(data.wait_for(lambda: master.exists() and master), "r") as file:
                    ids = file["seqTags"][...].astype(int)
                    assert (
                        (file["inputs"][...] == ids + 1).all() and len(set(ids)) == len(ids) and len(ids) % 17_000 == 0
                    )
                sizes.add(len(ids))
            except BaseException as error:
                failures.append(error)

    readers = [threading.Thread(target=read, daemon=True) for _ in range(2)]
    for reader in readers:
        reader.start()
    for buckets in ((0, 1, 2), (3, 4, 5)):
        commands = [
            ("export-hdf", out, "--out", master.parent, "--column", "x", "--bucket", bucket) for bucket in buckets
        ]
        victim = data.start_cli(*commands[0])
        data.wait_for(lambda v=victim: list(master.parent.glob(".*.part")) or v.poll() is not None)
        victim.kill()
        assert [writer.wait(100) for writer in [data.start_cli(*arguments) for arguments in commands]] == [0] * 3
        victim.wait()
    for reader in readers:
        reader.join(60)
    assert not failures and sizes == {102_000}


def test_oggzip_keeps_any_text_copies_ogg_and_leaves_out_empty_buckets(tmp_path, run, capsys):
    def name(row, index):
        return {"id": f"{NASTY[index // 3]}{index}", "txt": NASTY[index // 3], **functions.to_ogg(row)}

    out = run(
        "webdataset", data.speech_tars(tmp_path, 2, 7), map_func=name, map_opts={"with_indices": True}, concurrent=3
    )
    command("export-oggzip", out, "--out", tmp_path / "zips")
    zips, rows = capsys.readouterr().out.split(), open_dataset(out).with_format("arrow")[:].to_pylist()
    found = sequences(from_ogg_zip(zips), "orth", "data")
    assert len(zips) == 2 and len(found) == 14
    for row in rows:
        assert bytes(found[row["id"]][0].tolist()).decode() == row["txt"]
        np.testing.assert_allclose(found[row["id"]][1][:, 0], data.samples_of(row["wav"]["bytes"])[0], atol=1e-6)
    with zipfile.ZipFile(zips[0]) as archive:
        assert archive.read(archive.namelist()[0]) == rows[0]["wav"]["bytes"] and not any(
            ".." in n for n in archive.namelist()
        )


def interrupted(monkeypatch, action, after):
    """Runs `action` with a commit at each step, and stops it after some. Returns the steps of the next run."""
    steps, step = [], journal.Journal.step

    def counted(self, *note):
        if len(steps) == after:
            steps.append(None)
            self.file.write(b"what a kill leaves behind" * 10_000)
            raise KeyboardInterrupt
        steps.append(step(self, *note))

    monkeypatch.setattr(journal, "FIRST_COMMIT_SECONDS", 0)
    monkeypatch.setattr(journal.Journal, "step", counted)
    with suppress(KeyboardInterrupt):
        action()
    action()
    return len(steps) - after - 1


@pytest.mark.parametrize(("export", "name"), [("export-oggzip", "bucket_0.zip"), ("export-hdf", "bucket_0.hdf")])
def test_an_export_resumes_to_the_same_bytes(tmp_path, run, monkeypatch, export, name):
    out = run("webdataset", data.speech_tars(tmp_path, 2, 5), max_shard_size=8000)
    command(export, out, "--out", tmp_path / "unbroken")
    assert interrupted(monkeypatch, lambda: main([export, str(out), "--out", f"{tmp_path}/resumed"]), 4) == 6
    assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert not list((tmp_path / "resumed").glob(".*"))


def text_spec(files, column="text"):
    return make_spec("parquet", load_dataset_opts={"data_files": files, "columns": [column]}, max_shard_size=2000)


def test_text_resumes_and_has_a_line_per_row(tmp_path, monkeypatch):
    spec = text_spec(data.numbered_parquet(tmp_path / "in"))
    assert interrupted(monkeypatch, lambda: extract_text(spec, tmp_path / "text.gz"), 3) > 0
    assert gzip.decompress((tmp_path / "text.gz").read_bytes()).decode() == "".join(
        f"row {i} " * 3 + "\n" for i in range(100)
    )
    assert sorted(os.listdir(tmp_path)) == ["in", "text.gz"]


def test_a_line_break_or_a_null_never_shifts_lines(tmp_path):
    files = data.write(tmp_path, {"a.parquet": data.parquet_bytes({"text": ["", "ä\rb\nc", None, "d"], "n": [1] * 4})})
    for column, options, message in [
        ("text", {}, "row 2: text is null"),
        ("text", {"nulls": "empty"}, "row 1: text holds a line break"),
        ("n", {}, "not text"),
        ("typo", {}, "no column 'typo'"),
    ]:
        with pytest.raises((DataError, SpecError, OutputError), match=f"a.parquet.*{message}"):
            extract_text(text_spec(files, column), tmp_path / f"{column}.gz", **options)
    extract_text(text_spec(files), tmp_path / "text.gz", nulls="empty", line_breaks="space")
    assert gzip.decompress((tmp_path / "text.gz").read_bytes()).decode() == "\nä b c\n\nd\n"


def test_text_after_a_kill_is_of_the_files_and_the_column_as_they_are_now(tmp_path):
    files, target = data.numbered_parquet(tmp_path / "in"), tmp_path / "text.gz"
    for column in ("text", "other"):
        killed(lambda: extract_text(text_spec(files), target), 2)
        for number, file in enumerate(files):
            data.write(
                tmp_path / "in", {file: data.parquet_bytes({"text": [f"{column} {number}"] * 90, "other": ["o"] * 90})}
            )
        extract_text(text_spec(files, column), target)
        expected = [f"text {n}" if column == "text" else "o" for n in range(4) for _ in range(90)]
        assert gzip.decompress(target.read_bytes()).decode().splitlines() == expected
        assert sorted(os.listdir(tmp_path)) == ["in", "text.gz"]
