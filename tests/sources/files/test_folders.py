import io
import os
import zipfile

import datasets
import pytest

from sis_datasets import DataError, SisDatasetsError, open_dataset, prepare
from sis_datasets.sources import small_files
from support import data


def zipped(members):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def rows_of(out):
    rows = open_dataset(out, order="source").with_format("arrow")[:].to_pylist()
    return [(row.pop("audio")["bytes"], *row.values()) for row in rows]


def test_edited_metadata_never_puts_a_text_on_another_clip(tmp_path, run):
    lines = [f"{n}.wav,says {n}\n" for n in range(4)]
    data.write(tmp_path / "in", {"metadata.csv": "file_name,text\n" + "".join(lines)})
    data.write(tmp_path / "in", {f"{n}.wav": b"%d" % n for n in range(4)})
    out = run(tmp_path / "in", concurrent=2, only_buckets=[0])
    data.write(tmp_path / "in", {"metadata.csv": "file_name,text\n" + "".join(reversed(lines))})
    try:
        run(tmp_path / "in", out=out, concurrent=2)
    except SisDatasetsError as error:
        assert "metadata.csv" in str(error)
    else:
        assert rows_of(out) == [(b"%d" % n, f"says {n}") for n in range(4)]


ZIPS = {
    "one name twice": ({"a.zip": zipped({"x/0.wav": "1"}), "b.zip": zipped({"x/0.wav": "2"})}, [(b"1",), (b"2",)]),
    "labels": ({"a.zip": zipped({"no/0.wav": "1", "yes/0.m4a": "2", "__MACOSX/._0.wav": ""})}, [(b"1", 0), (b"2", 1)]),
    "metadata beside": (
        {"a.zip": zipped({"0.wav": "1", "1.wav": "2"}), "metadata.csv": "file_name,text\n1.wav,b\na/0.wav,a\n"},
        [(b"2", "b"), (b"1", "a")],
    ),
    "metadata inside": (
        {"a.zip": zipped({"x/0.wav": "1", "metadata.jsonl": '{"file_name": "x/0.wav", "text": "a"}'})},
        [(b"1", "a")],
    ),
}


@pytest.mark.parametrize("case", ZIPS)
def test_zips_of_clips_are_an_audio_folder(tmp_path, run, case):
    data.write(tmp_path / "in", ZIPS[case][0])
    assert rows_of(run(tmp_path / "in", concurrent=2, balance="even")) == ZIPS[case][1]


def test_a_name_that_two_zips_hold_is_refused_and_a_cut_zip_is_named(tmp_path, run):
    data.write(tmp_path / "in", {**ZIPS["one name twice"][0], "metadata.csv": "file_name,text\nx/0.wav,a\n"})
    with pytest.raises(DataError, match="may be .*a.zip.* or .*b.zip"):
        run(tmp_path / "in")
    data.write(tmp_path / "cut", {"a.zip": zipped({"0.wav": "1"}), "b.zip": zipped({"0.wav": "1"})[:-30]})
    with pytest.raises(DataError, match="b.zip"):
        run(tmp_path / "cut")


def test_split_folders_are_no_labels_and_a_label_has_one_number_in_all_splits(tmp_path):
    data.write(tmp_path, {"a/train/0.mp4": "1", "a/dev-clean/0.sph": "2"})
    prepare("audiofolder", out=tmp_path / "o", load_dataset_opts={"data_dir": tmp_path / "a"})
    assert [split.features for split in open_dataset(tmp_path / "o").values()] == [{"audio": datasets.Audio()}] * 2
    data.write(tmp_path, {"b/train/no/0.wav": "1", "b/train/yes/0.wav": "2", "b/test/yes/0.wav": "3"})
    prepare(tmp_path / "b", out=tmp_path / "p", load_dataset_opts={"split": "test"})
    assert rows_of(tmp_path / "p") == [(b"3", 1)]


def test_the_bytes_are_the_same_however_the_small_files_were_read(tmp_path, run, monkeypatch):
    lines = "".join(f"{n}.wav,{n % 3 or ''}\n" for n in range(300))
    data.write(
        tmp_path / "in", {f"{n}.wav": os.urandom(n) for n in range(300)} | {"metadata.csv": "file_name,n\n" + lines}
    )
    together = data.shards_of(run(tmp_path / "in", max_shard_size=20_000))
    for name in ("_SLOW_SECONDS", "SMALL_BYTES"):  # in threads, then one by one
        monkeypatch.setattr(small_files, name, -1)
        assert data.shards_of(run(tmp_path / "in", max_shard_size=20_000)) == together
