import json
import os
import signal

import pytest

from sis_datasets import DataError, SourceError, SpecError, export, prepare
from sis_datasets.training import returnn_dataset
from support import data
from support.miniatures import NAMES, miniature, packed, rows_by_split, sound
from support.training import sequences


@pytest.fixture
def read(tmp_path):
    def read(path, name=None, *, skip=False, concurrent=None, **options):
        read.out = tmp_path / f"out{len(os.listdir(tmp_path))}"
        skipping = {"on_error": "skip", "max_bad_rows": 9} if skip else {}
        prepare(path, name, out=read.out, load_dataset_opts=options, num_proc=1, concurrent=concurrent, **skipping)
        return read.out

    return read


def ids(out):
    return {split: [row["id"] for row in rows] for split, rows in rows_by_split(out).items()}


def dropped(out):
    entries = (json.loads(line) for path in out.glob("dataset*/dropped.jsonl") for line in data.lines_in(path))
    return {key: entry["step"] for entry in entries for key in entry["keys"]}


@pytest.mark.parametrize("name", NAMES)
def test_a_corpus_is_read_from_its_archives_and_from_its_folder(tmp_path, read, name):
    mini = miniature(name)
    downloads, folder = mini.download(tmp_path / "downloads"), mini.unpack(tmp_path / "unpacked")
    mini.check(read(name, data_files=downloads, concurrent=3))
    mini.check(read(name, data_dir=tmp_path / "downloads"))
    mini.check(read(name, data_dir=folder, concurrent=2))
    mini.download(tmp_path / "unpacked")  # as most downloaders leave it
    mini.check(read(name, data_dir=tmp_path / "unpacked"))


@pytest.mark.parametrize("name", NAMES)
def test_a_bare_folder_or_archive_is_recognised(tmp_path, read, name):
    mini = miniature(name)
    downloads = mini.download(tmp_path / "downloads")
    mini.check(read(downloads[0] if len(downloads) == 1 else tmp_path / "downloads"))
    mini.check(read(mini.unpack(tmp_path / "unpacked")))


@pytest.mark.parametrize("form", ["download", "unpack"])
@pytest.mark.parametrize("name", NAMES)
def test_a_corpus_survives_a_kill_and_goes_on_to_returnn_and_an_stm(tmp_path, name, form):
    mini, out, calls = miniature(name), tmp_path / "out", tmp_path / "calls"
    getattr(mini, form)(tmp_path / "in")
    last = max(row[0] for rows in mini.rows.values() for row in rows)
    command = ["run", name, "--data-dir", tmp_path / "in", "--out", out, "--concurrent", 2, "--num-proc", 1]
    command += ["--map", "support.functions:logged"]  # only so that it waits for the kill
    process = data.start_cli(*command, env={"CALLS": calls, "HOLD": last, "GATE": calls}, start_new_session=True)
    data.wait_for(lambda: last in data.lines_in(calls))
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    data.cli(*command)
    mini.check(out)
    for split, rows in mini.rows.items():
        found = sequences(returnn_dataset(out, split=split), "orth")
        assert {tag: bytes(orth.tolist()).decode() for tag, (orth,) in found.items()} == {r[0]: r[2] for r in rows}
        export(out, "stm", out=tmp_path / f"{split}.stm", split=split)
        said = [line.partition(" <d0> ")[2] for line in data.lines_in(tmp_path / f"{split}.stm") if line[0] != ";"]
        assert sorted(said) == sorted(row[2].replace("[NOISE]", "{ [NOISE] / @ }") for row in rows)


def test_overlapping_parts_come_on_request(tmp_path, read):
    for name in ("commonvoice", "gigaspeech"):
        miniature(name).download(tmp_path / name)
    assert len(ids(read("commonvoice", data_dir=tmp_path / "commonvoice", split="validated"))["train"]) == 4
    assert ids(read("gigaspeech", data_dir=tmp_path / "gigaspeech", split="xs")) == {
        "train": ["POD0000000001_S0000000"]
    }


def test_a_split_that_is_not_there_is_told_with_those_that_are(tmp_path, read):
    miniature("librispeech").download(tmp_path)
    for split in ("train", "dev-clean"):
        with pytest.raises(SpecError, match=rf"no split '{split}', only \['dev_clean', 'test_other'\]"):
            read("librispeech", data_dir=tmp_path, split=split)


def test_a_wrong_split_or_name_and_a_second_copy_are_told_the_way_on(tmp_path, read):
    for name in ("commonvoice", "gigaspeech"):
        miniature(name).unpack(tmp_path / name)
    with pytest.raises(SpecError, match=r"no split 'validation', only \[.*'train'"):
        read("commonvoice", "de", data_dir=tmp_path / "commonvoice", split="validation")
    with pytest.raises(SourceError, match="no 'xs' for name .* chosen with split"):
        read("gigaspeech", "xs", data_dir=tmp_path / "gigaspeech")
    miniature("commonvoice").unpack(tmp_path / "commonvoice/newer")
    with pytest.raises(DataError, match="two copies or releases. Give data_dir one of them"):
        read("commonvoice", data_dir=tmp_path / "commonvoice", skip=True)


def test_archives_of_other_splits_and_corpora_are_not_read(tmp_path, read):
    miniature("librispeech").download(tmp_path / "in")
    others = {f"LibriSpeech/train-clean-360/1/2/1-2-{n:04d}.flac": os.urandom(400_000) for n in range(4)}
    music = {f"musan/{n}.wav": os.urandom(400_000) for n in range(4)}
    cut = {"train-clean-360.tar.gz": packed(".gz", others)[:-9], "musan.tar.gz": packed(".gz", music)[:-9]}
    data.write(tmp_path / "in", cut)
    assert len(ids(read("librispeech", data_dir=tmp_path / "in", split="dev_clean"))["train"]) == 2
    with pytest.raises(DataError, match="train-clean-360.tar.gz: .*cut off.*finish or repeat"):
        read("librispeech", data_dir=tmp_path / "in")


def test_name_chooses_a_language_or_a_microphone(tmp_path, read):
    files = miniature("mls").downloads["mls_german.tar.gz"]
    dutch = {name.replace("german", "dutch").replace("_00000", "_00009"): content for name, content in files.items()}
    dutch = {name: text.replace("_00000", "_00009") if isinstance(text, str) else text for name, text in dutch.items()}
    data.write(tmp_path / "mls", files | dutch)

    def languages(name):
        return [row["language"] for row in rows_by_split(read("mls", name, data_dir=tmp_path / "mls"))["dev"]]

    assert (languages("dutch"), languages(None)) == (["dutch"], ["german", "dutch"])
    with pytest.raises(SourceError, match=r"'polish'.*\['dutch', 'german'\]"):
        languages("polish")
    (archive,) = miniature("vctk").download(tmp_path)
    assert ids(read("vctk", "mic2", data_dir=archive)) == {"train": ["p225_001_mic2", "p362_001_mic2", "s5_001_mic2"]}
    assert "second microphone" in dropped(read.out)["p280_001_mic2"]


def test_the_older_vctk_has_one_microphone(tmp_path, read):
    files = {"txt/p225/p225_001.txt": "Please call.", "wav48/p225/p225_001.wav": sound(0.3, "wav")}
    data.write(
        tmp_path / "in", {**files, "speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION\n225  23  F  English\n"}
    )
    (row,) = rows_by_split(read("vctk", data_dir=tmp_path / "in"))["train"]
    assert (row["id"], row["text"], row["gender"]) == ("p225_001", "Please call.", "F")


def test_known_defects_are_dropped_with_their_reason_and_others_are_bad_rows(tmp_path, read):
    folder = miniature("vctk").unpack(tmp_path / "in")
    reasons = {"p315_001_mic1": "the release lacks the texts of p315"}
    reasons["p362_002_mic1"] = "the release lacks some clips of p362"
    assert dropped(read("vctk", data_dir=folder)) == dropped(read("vctk", data_dir=folder, columns=["id"])) == reasons
    (folder / "txt/s5/s5_001.txt").unlink()
    (folder / "wav48_silence_trimmed/p225/p225_001_mic1.flac").unlink()
    with pytest.raises(DataError, match=r"(?s)p225_001.txt: .*text without audio.*s5_001_mic1.flac: .*without a text"):
        read("vctk", data_dir=folder)
    assert ids(read("vctk", data_dir=folder, skip=True)) == {"train": ["p280_001_mic1", "p362_001_mic1"]}


def test_common_voice_drops_empty_files_and_names_a_clip_that_no_table_has(tmp_path, read):
    folder = miniature("commonvoice").unpack(tmp_path / "in")
    data.write(folder, {"clips/common_voice_de_0.mp3": b""})
    assert dropped(read("commonvoice", data_dir=folder)) == {"common_voice_de_0": "the release's file is empty"}
    data.write(folder, {"clips/common_voice_de_99.mp3": sound(0.2, "mp3")})
    with pytest.raises(DataError, match="common_voice_de_99.*audio without a text"):
        read("commonvoice", data_dir=folder)
    assert ids(read("commonvoice", data_dir=folder, split="dev")) == {"train": ["common_voice_de_2"]}


def test_tedlium_keeps_its_training_set_where_a_copy_has_lost_the_links(tmp_path, read):
    folder = miniature("tedlium").unpack(tmp_path / "in")
    for kind in ("sph", "stm"):
        (folder / "legacy/train" / kind).unlink()
    miniature("tedlium").check(read("tedlium", data_dir=folder))


def test_gigaspeech_is_refused_if_its_document_is_cut_off(tmp_path, read):
    document = miniature("gigaspeech").unpack(tmp_path / "in") / "GigaSpeech.json"
    document.write_text(document.read_text()[:-400])
    with pytest.raises(DataError, match="GigaSpeech.json: it is cut off"):
        read("gigaspeech", data_dir=tmp_path / "in", skip=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_folder_is_told_what_was_looked_for_and_what_is_there(tmp_path, read, name):
    data.write(tmp_path / "in", {"notes/a.wav": b"RIFF", "notes/b.wav": b"RIFF"})
    with pytest.raises(
        SourceError, match=r"found no transcripts. Looked for .+\. Of files there are 2 such as 'notes/a"
    ):
        read(name, data_dir=tmp_path / "in")


def test_half_a_download_is_refused(tmp_path, read):
    miniature("librispeech").download(tmp_path / "in")
    data.write(tmp_path / "in", {"dev-other.tar.gz.part": b"\x1f"})
    with pytest.raises(SourceError, match="dev-other.tar.gz.part is still arriving"):
        read("librispeech", data_dir=tmp_path / "in")


def test_a_webdataset_that_was_made_of_a_corpus_stays_one(tmp_path, read):
    key = "LibriSpeech/dev-clean/19/198/19-198-0000"
    (archive,) = data.write(tmp_path, {"a.tar": packed(".tar", {f"{key}.flac": sound(0.1, "flac"), f"{key}.txt": "A"})})
    assert data.table_of(read(archive, split="train") / "dataset")["__key__"].to_pylist() == [key]


def test_tars_of_audio_alone_stay_a_webdataset_wherever_they_lie(tmp_path, read):
    clips = {"LibriSpeech/dev-clean/19/198/19-198-0000.flac": sound(0.1, "flac")}
    (archive,) = data.write(tmp_path, {"GigaSpeech/a.tar": packed(".tar", clips)})
    assert "flac" in data.table_of(read(archive, split="train") / "dataset").column_names


def test_a_bare_archive_whose_texts_come_late_is_recognised(tmp_path, read):
    files = miniature("ljspeech").downloads["LJSpeech-1.1.tar.bz2"]
    more = {f"LJSpeech-1.1/wavs/LJ002-{n:04d}.wav": sound(0.01, "wav") for n in range(2100)}
    table = files["LJSpeech-1.1/metadata.csv"] + "".join(f"LJ002-{n:04d}|A|a\n" for n in range(2100))
    (archive,) = data.write(tmp_path, {"a.tgz": packed(".tgz", more | files | {"LJSpeech-1.1/metadata.csv": table})})
    assert len(ids(read(archive))["train"]) == 2102


@pytest.mark.parametrize("form, other", [("unpack", "mine/a.wav"), ("download", "mine.zip")])
def test_a_bare_folder_with_other_audio_beside_the_corpus_is_refused(tmp_path, read, form, other):
    getattr(miniature("librispeech"), form)(tmp_path / "in")
    clip = sound(0.1, "wav")
    data.write(tmp_path / "in", {other: packed(other, {"a.wav": clip}) if "zip" in other else clip})
    with pytest.raises(SpecError, match="corpus.* Give .*builder"):
        read(tmp_path / "in")
    miniature("librispeech").check(read("librispeech", data_dir=tmp_path / "in"))


def test_a_corpus_in_a_hub_repo(tmp_path, read, serve):
    miniature("fleurs").download(tmp_path / "repo/data")
    serve(tmp_path / "repo", repo="lab/fleurs")
    miniature("fleurs").check(read("fleurs", "de_de", data_dir="hf://datasets/lab/fleurs/data"))


def test_a_folder_of_a_corpus_s_name_stays_a_folder(tmp_path, read, monkeypatch):
    data.write(tmp_path, {"mls/german/train.jsonl": '{"a": 1}\n'})
    monkeypatch.chdir(tmp_path)
    for options in ({}, {"data_dir": "german"}, {"data_files": "german/*.jsonl"}):
        assert data.table_of(read("mls", split="train", **options) / "dataset").to_pylist() == [{"a": 1}]


def test_plan_shows_the_splits_rows_and_first_texts(tmp_path):
    miniature("libritts").download(tmp_path)
    lines = [line.split() for line in data.cli("plan", "libritts", "--data-dir", tmp_path).splitlines()]
    assert ["dev_clean", "1", "2"] in [line[:3] for line in lines] and ["19_198_000001_000002", "'No.'"] in lines
    assert "1 dropped: the release's file is damaged" in map(" ".join, lines)
    assert sorted(os.listdir(tmp_path)) == ["dev-clean.tar.gz", "train-other-500.tar.gz"]
