"""What a rerun does when a corpus's files have changed."""

import json
import os

import pytest

from sis_datasets import SourceError, prepare
from support import data
from support.miniatures import miniature, packed, rows_by_split, sound


def clips(count, start=0):
    sounds = {f"{n:03d}.wav": sound(0.1 + n % 7 / 100, "wav") for n in range(start, start + count)}
    return sounds | {name.replace("wav", "txt"): f"clip {name}" for name in sounds}


def put(folder, files, archive):
    """Into the folder, in place of all that it has."""
    wanted = {archive: packed(archive, files)} if archive else files
    for path in folder.glob("*"):
        path.name in wanted or path.unlink()
    for name, content in wanted.items():
        content = content.encode() if isinstance(content, str) else content
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            data.write(folder, {name: content})


def run(folder, out, builder="transcripts", split=None, **arguments):
    options = {"data_dir": folder, "split": split}
    prepare(builder, out=out, load_dataset_opts=options, **{"concurrent": 2, "num_proc": 1, **arguments})
    return rows_by_split(out)


def other_samples(files):
    return {**files, "001.wav": files["001.wav"][:-2] + b"\1\1"}


CHANGES = {
    "text": lambda files: {**files, "001.txt": "clip 001.WAV"},
    "samples": other_samples,
    "more": lambda files: files | clips(1, 500),
    "fewer": lambda files: {name: content for name, content in files.items() if not name.startswith("001")},
}


@pytest.mark.parametrize("archive, count", [(None, 4), (None, 120), ("a.zip", 4), ("a.tar", 4), ("a.tar.gz", 4)])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_refused_and_reuse_gives_the_rows_of_a_fresh_run(tmp_path, archive, count, change):
    folder, files = tmp_path / "in", clips(count)
    put(folder, files, archive)
    before = run(folder, tmp_path / "out")
    put(folder, CHANGES[change](files), archive)
    with pytest.raises(SourceError, match=f"out of date: .*{archive or '(001|500)'}.*--reuse"):
        run(folder, tmp_path / "out")
    assert "out of date" in data.cli("status", tmp_path / "out").lower()
    assert run(folder, tmp_path / "next", reuse=tmp_path / "out") == run(folder, tmp_path / "fresh") != before
    if not archive:
        assert json.loads((tmp_path / "next/stats.json").read_text())["reused_rows"] == count - (change != "more")


@pytest.mark.parametrize("archive", [None, "a.zip", "a.tar", "a.tar.gz"])
def test_new_times_alone_stop_nobody(tmp_path, archive):
    put(folder := tmp_path / "in", clips(6), archive)
    prepare("transcripts", out=tmp_path / "out", load_dataset_opts={"data_dir": folder}, concurrent=2, only_buckets=[1])
    for seconds in (1, 2):
        for path in folder.iterdir():
            os.utime(path, (seconds, seconds))
        assert len(run(folder, tmp_path / "out")["train"]) == 6


@pytest.mark.parametrize("archive", [None, "a.zip", "a.tar", "a.tar.gz"])
def test_a_text_that_changes_under_a_run_lets_it_not_succeed(tmp_path, archive):
    put(folder := tmp_path / "in", files := clips(120), archive)
    arguments = {"out": tmp_path / "out", "load_dataset_opts": {"data_dir": folder}, "concurrent": 2, "num_proc": 1}
    prepare("transcripts", **arguments, only_buckets=[0])
    put(folder, CHANGES["text"](files), archive)
    with pytest.raises(SourceError, match="out of date"):
        prepare("transcripts", **arguments, only_buckets=[1])
    assert not (tmp_path / "out/stats.json").exists()


def test_reuse_takes_over_the_archives_that_were_there(tmp_path):
    data.write(
        folder := tmp_path / "in", {"a.tar.gz": packed(".gz", clips(200)), "b.zip": packed(".zip", clips(9, 200))}
    )
    run(folder, tmp_path / "out")
    data.write(folder, {"0.tar": packed(".tar", clips(3, 300))})
    assert run(folder, tmp_path / "next", reuse=tmp_path / "out", concurrent=3) == run(folder, tmp_path / "fresh")
    assert json.loads((tmp_path / "next/stats.json").read_text())["reused_rows"] == 209


def test_the_archive_of_another_split_may_come_and_spent_sources_may_go(tmp_path):
    wanted, other = miniature("librispeech").download(folder := tmp_path / "in")
    os.rename(other, tmp_path / "later")
    rows = run(folder, tmp_path / "out", "librispeech", "dev_clean")
    os.rename(tmp_path / "later", other)
    assert run(folder, tmp_path / "out", "librispeech", "dev_clean") == rows
    os.remove(wanted), os.remove(other)
    assert run(folder, tmp_path / "out", "librispeech", "dev_clean") == rows
