"""Bliss corpora and transcripts."""

import ast
import gzip
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest

from sis_datasets import DataError, SpecError, export, open_dataset
from sis_datasets.exports import bliss
from support import data
from support.damage import flip
from support.exports import TEXTS, command, speech, stored
from support.training import from_ogg_zip, sequences

PLACES = [("talk", 10.0, 0), ("b", 0.0, 0), ("talk", 9.0, 0), ("talk", 0.0, 1), (None, None, None)]


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    columns = {name: lambda i, n=n: PLACES[i][n] for n, name in enumerate(("recording", "start", "channel"))}
    return stored(tmp_path_factory.mktemp("timed") / "out", speech([0, 1], **columns), speech([2, 3, 4], **columns))


def text_of(source, tmp_path, format, **options):
    return export(source, format, out=tmp_path / "file", restart=True, **options).read_text()


def segments_in(path):
    """By full name: the recording's element and the segment's."""

    def walk(section, name):
        for recording in section.findall("recording"):
            yield from ((f"{name}/{recording.get('name')}/{s.get('name')}", (recording, s)) for s in recording)
        for inner in section.findall("subcorpus"):
            yield from walk(inner, f"{name}/{inner.get('name')}")

    root = ElementTree.fromstring(gzip.decompress(path.read_bytes()))
    return dict(walk(root, root.get("name")))


def test_an_stm_has_real_speakers_and_times_in_sclites_order(tmp_path, segmented):
    assert text_of(segmented, tmp_path, "stm_as_recorded").splitlines() == [
        f"b 1 speaker_1  0.00  0.20 <d0> {TEXTS[1]}",
        f"talk 1 speaker_2  9.00  9.30 <d0> {TEXTS[2]}",
        "talk 1 speaker_0 10.00 10.10 <d0> plain words",
        f"talk 2 speaker_0  0.00  0.40 <d0> {TEXTS[3]}",
        f"u04 1 speaker_1  0.00  0.50 <d0> {TEXTS[4]}",
        ';; LABEL "d0" "default0" "all other segments of category 0"',
    ]


def test_the_other_transcripts(tmp_path):
    rows = [{"id": "b", "text": " two\nlines ", "duration": 6.25e-05}, {"id": "../ä'", "text": "", "duration": 2.0}]
    out = stored(tmp_path / "out", rows[:1], [], rows[1:])
    assert text_of(out, tmp_path, "text_dict") == "{\n'b': ' two\\nlines ',\n\"../ä'\": '',\n}\n"
    assert text_of(out, tmp_path, "segments") == "b\n../ä'\n"
    assert text_of(out, tmp_path, "lengths") == "{\n'b': 0.0000625,\n\"../ä'\": 2.0,\n}\n"
    command("export-transcripts", out, "--format", "kaldi", "--out", tmp_path / "new/text.gz")
    assert gzip.decompress((tmp_path / "new/text.gz").read_bytes()).decode() == "../ä'\nb two lines\n"


def test_transcripts_read_no_audio(tmp_path):
    rows = speech([299])
    out = stored(tmp_path / "out", rows)
    (shard,) = out.glob("*/data-*.arrow")
    clip = rows[0]["audio"]["bytes"]
    flip(shard, shard.read_bytes().index(clip) + len(clip) // 2)  # its ends share a hashed block with other columns
    assert text_of(out, tmp_path, "stm").startswith("u299 1 speaker_2  0.00 30.00 <d0> ")
    assert list(segments_in(export(out, "bliss", out=tmp_path / "bliss", audio=False))) == ["corpus/u299/1"]
    assert [path.name for path in (tmp_path / "bliss").iterdir()] == ["corpus.xml.gz"]
    with pytest.raises(DataError, match="hash"):
        export(out, "bliss", out=tmp_path / "clips")


def test_what_a_format_cannot_hold_names_the_row(tmp_path):
    good = {"id": "a", "text": "x", "duration": 1.0}
    for number, (format, change, message) in enumerate(
        [
            ("stm", {"id": "b c"}, "one word"),
            ("stm", {"id": ";;b"}, "comment"),
            ("stm", {"text": "\0"}, "control character"),
            ("stm", {"duration": float("nan")}, "duration"),
            ("kaldi", {"id": "b\tc"}, "one word"),
            ("segments", {"id": "b\nc"}, "line breaks"),
            ("text_dict", {"text": None}, "null"),
            ("bliss", {"text": "\x07"}, "XML cannot hold"),
        ]
    ):
        out = stored(tmp_path / f"out{number}", [good, {**good, "id": "b", **change}])
        with pytest.raises(DataError, match=f"dataset_shard_0, row 1, name .*{message}"):
            export(out, "bliss", out=tmp_path, audio=False) if format == "bliss" else text_of(out, tmp_path, format)
    with pytest.raises(SpecError, match=r"needs durations.*\['id', 'text'\]"):
        text_of(stored(tmp_path / "plain", [{"id": "a", "text": "x"}]), tmp_path, "stm")
    assert not (tmp_path / "file").exists() and not list(tmp_path.glob(".*"))


def test_all_formats_give_a_row_the_same_name(tmp_path, segmented):
    names = ["c/talk/u00/1", "c/b/u01/1", "c/talk/u02/1", "c/talk/u03/1", "c/u04/1"]
    assert text_of(segmented, tmp_path, "segments", corpus_name="c").split() == names
    assert list(ast.literal_eval(text_of(segmented, tmp_path, "text_dict", corpus_name="c"))) == names
    zips = export(segmented, "oggzip", out=tmp_path / "zips", corpus_name="c")
    assert list(sequences({**from_ogg_zip(list(map(str, zips))), "audio": None})) == names
    with h5py.File(export(segmented, "hdf", out=tmp_path / "hdf", corpus_name="c")) as file:
        assert file["seqTags"].asstr()[...].tolist() == names
    for audio in (True, False):
        found = segments_in(export(segmented, "bliss", out=tmp_path / str(audio), name="c", audio=audio))
        assert [found[name][1].findtext("orth") for name in names] == TEXTS[:5] and len(found) == 5


def test_each_clip_is_a_recording_with_a_file_of_its_own(tmp_path, segmented, monkeypatch):
    monkeypatch.setattr(bliss, "_FOLDER_FILES", 2)
    corpus = export(segmented, "bliss", out=tmp_path)
    found = {name.split("/")[-2]: pair for name, pair in segments_in(corpus).items()}
    for row in speech(range(5)):
        recording, segment = found[row["id"]]
        assert Path(recording.get("audio")).read_bytes() == row["audio"]["bytes"]
        assert (float(segment.get("start")), float(segment.get("end"))) == (0, row["duration"])
        assert segment.find("speaker").get("name") == row["speaker"]
    assert len({recording.get("name") for recording, _ in found.values()}) == 5
    assert sorted(len(list(folder.iterdir())) for folder in tmp_path.glob("audio/*/*")) == [1, 2, 2]
    described = ElementTree.fromstring(gzip.decompress(corpus.read_bytes())).findall("speaker-description")
    assert [speaker.findtext("gender") for speaker in described] == ["male", "female", "male"]


def test_any_name_stays_text_and_no_clip_leaves_the_folder(tmp_path):
    names = ["../../up", "/abs", 'a"<&\n\t', "x" * 400, "a//b/"]
    out = stored(tmp_path / "out", speech(range(5), id=names.__getitem__, text=lambda i: "two\r\nlines"))
    found = segments_in(export(out, "bliss", out=tmp_path / "bliss", name="<&>"))
    assert sorted(found) == sorted(f"<&>/{name}/1" for name in names)
    for recording, segment in found.values():
        assert tmp_path / "bliss/audio" in Path(recording.get("audio")).resolve().parents
        assert segment.findtext("orth") == "two lines"


@pytest.mark.skipif(not shutil.which("sclite"), reason="needs sclite; `make test` installs it with micromamba")
def test_sclite_scores_words_at_the_times_of_the_corpus_against_the_stm(tmp_path, segmented):
    lines = []
    for recording, segment in segments_in(export(segmented, "bliss", out=tmp_path, audio=False)).values():
        for number, word in enumerate(segment.findtext("orth").split()):
            start = float(segment.get("start")) + 0.01 * (number + 1)
            lines.append(f"{recording.get('name')} 1 {start:.2f} 0.01 {word}\n")
    (tmp_path / "ctm").write_text("".join(lines))
    stm = export(segmented, "stm", out=tmp_path / "stm")
    call = ["sclite", "-r", stm, "stm", "-h", tmp_path / "ctm", "ctm", "-o", "rsum", "stdout"]
    (total,) = [line for line in subprocess.check_output(call, text=True).splitlines() if "| Sum " in line]
    assert total.replace("|", " ").split()[1:] == ["5", *[str(len(lines))] * 2, *"00000"]


def test_a_corpus_reads_back_as_the_same_rows(tmp_path, run):
    def rows_of(corpus):
        table = open_dataset(run("bliss", str(corpus))).with_format("arrow")[:]
        return [{**row, "audio": row["audio"]["bytes"]} for row in table.to_pylist()]

    first = rows_of(
        export(stored(tmp_path / "made", speech(range(3)), speech(range(3, 6))), "bliss", out=tmp_path / "a")
    )
    assert [[row[key] for key in ("recording", "speaker", "text", "duration", "audio")] for row in first] == [
        [row["id"], row["speaker"], row["text"], row["duration"], row["audio"]["bytes"]] for row in speech(range(6))
    ]
    assert rows_of(export(tmp_path / "out0", "bliss", out=tmp_path / "b")) == first


def test_a_bliss_corpus_keeps_its_recordings_and_times(tmp_path, run):
    xml = """<corpus name="c"><subcorpus name="s"><recording name="r" audio="r.wav"><speaker name="116"/>
    <segment start="0.5" end="1"><orth> B </orth></segment><segment start="0" end="0.25"><orth>A   a</orth></segment>
    </recording></subcorpus></corpus>"""
    out = run("bliss", data.write(tmp_path, {"c.xml": xml, "r.wav": data.clip(1)})[0])
    assert text_of(out, tmp_path, "stm").startswith("r 1 116  0.00  0.25 <d0> A a\nr 1 116  0.50  1.00 <d0> B\n")
    found = segments_in(export(out, "bliss", out=tmp_path / "bliss", name="c", audio=False))
    assert {name: float(segment.get("start")) for name, (_, segment) in found.items()} == {"c/s/r/1": 0.5, "c/s/r/2": 0}
