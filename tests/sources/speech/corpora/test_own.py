import gzip
import json
import os
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from praatio import textgrid

from sis_datasets import DataError, SisDatasetsError, SourceError, SpecError, export, prepare
from support import data
from support.miniatures import packed, rows_by_split, sound
from support.speech import RATE, record, samples


def wav(tenths):
    return sound(tenths / 10, "wav")


TALK = {"talk.flac": sound(10, "flac")}


@pytest.fixture
def read(tmp_path):
    """Writes the files into a new folder, and returns these columns of its rows. `read.splits` has all of them."""

    def read(files, *columns, skip=False, builder="transcripts", **options):
        number = len(os.listdir(tmp_path))
        data.write(folder := tmp_path / f"in{number}", files)
        read.out = tmp_path / f"out{number}"
        skipping = {"on_error": "skip", "max_bad_rows": 9} if skip else {}
        options = {"data_dir": folder, **options} if builder else options
        prepare(builder or folder, out=read.out, load_dataset_opts=options, num_proc=1, **skipping)
        read.splits = rows_by_split(read.out)
        return [tuple(row[name] for name in columns) for rows in read.splits.values() for row in rows]

    return read


# Which text belongs to which audio


@pytest.mark.parametrize(
    "files",
    [
        {"a/1.wav": wav(1), "a/1.txt": "\ufeffone\r\n", "b/1.WAV": wav(2), "b/1.LAB": "two\nlines\n\n"},
        {"wav/a/1.wav": wav(1), "txt/a/1.txt": "one", "wav/b/1.wav": wav(2), "txt/b/1.txt": "two lines"},
        {"a/wav/1.wav": wav(1), "a/txt/1.txt": "one", "b/wav/1.wav": wav(2), "b/txt/1.txt": "two lines"},
        {"a.wav": wav(1), "b.wav": wav(2), "texts/A.txt": "one", "texts/b.txt": "two lines", "README.txt": "Hello"},
        {"a.b.wav": wav(1), "a.b.en.txt": "one", "a.c.wav": wav(2), "a.c.wav.txt": "two lines"},
        {"ä.wav": wav(1), unicodedata.normalize("NFD", "ä.txt"): "one", "ö.wav": wav(2), "ö.txt": "two lines"},
        {"a.zip": packed(".zip", {"1.wav": wav(1), "1.txt": "one", "__MACOSX/._1.wav": "x"})}
        | {"b.zip": packed(".zip", {"1.wav": wav(2), "1.txt": "two lines"})},
    ],
)
@pytest.mark.parametrize("builder", ["transcripts", None])
def test_a_clip_gets_the_text_of_its_name(read, files, builder):
    assert sorted(read(files, "text", "seconds", builder=builder)) == [("one", 0.1), ("two lines", 0.2)]


@pytest.mark.parametrize(
    "files, options",
    [
        ({"a/1.txt": "lost", "a/2.txt": "two", "b/1.txt": "one"}, {}),
        ({"a/l.csv": "id,text\n1,lost\n2,two\n", "b/l.csv": "id,text\n1,one\n"}, {"texts": "*/l.csv"}),
    ],
)
def test_a_missing_clip_is_not_replaced_by_its_namesake(read, files, options):
    files = {"a/2.wav": wav(2), "b/1.wav": wav(1), **files}
    assert sorted(read(files, "text", "seconds", skip=True, **options)) == [("one", 0.1), ("two", 0.2)]


@pytest.mark.parametrize(
    "files",
    [
        {"train/l.txt": "1 lost", "test/1.wav": wav(1)},
        {"train.txt": "1 lost", "train/2.wav": wav(1), "test/1.wav": wav(1)},
        {"ann/l.txt": "1 lost", "bob/1.wav": wav(1), "bob/2.wav": wav(1), "bob/l.txt": "2 found"},
    ],
)
def test_a_list_takes_no_clip_of_another_split_or_speaker(read, files):
    with pytest.raises(DataError, match="line 1: '1': it is a text without audio"):
        read(files, texts="**/*.txt")


@pytest.mark.parametrize(
    "audio, text",
    [
        ("ann/1.wav", "bob/1.txt"),
        ("recording1/1.wav", "recording2/1.txt"),
        ("train/1.wav", "test/1.txt"),
        ("train_wav/1.wav", "test_txt/1.txt"),
        ("wav/ann/1.wav", "txt/bob/1.txt"),
        ("ch.wav", "ch.1.txt"),
        ("rec.wav", "rec.notes.txt"),
        ("take.wav", "take.old.txt"),
    ],
)
def test_a_text_of_a_like_name_is_not_taken_for_a_clip_s(read, audio, text):
    with pytest.raises(DataError, match=rf"(?s)(?=.*{text}: [^\n]*without audio).*{audio}: .*without a text"):
        read({audio: wav(1), text: "another's"})


def test_names_that_begin_with_a_dot_count_and_litter_does_not(tmp_path, read):
    stems, litter = ["...and then", ".net talk", "__b/x"], ["._x", ".git/x", "__MACOSX/x", ".#x"]
    files = {f"{stem}.{end}": content for stem in stems + litter for end, content in (("wav", wav(1)), ("txt", stem))}
    for form in (files, {"a.zip": packed(".zip", files)}):
        assert sorted(read(form, "text")) == [(stem,) for stem in stems]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
@pytest.mark.parametrize("folder", ["", "a/", "elsewhere/"])
def test_an_archive_that_lies_unpacked_counts_once_and_half_of_it_is_refused(read, name, folder):
    files = {"1.wav": wav(1), "1.txt": "one", "2.wav": wav(2), "2.txt": "two"}
    archive, unpacked = {name: packed(name, files)}, {folder + member: content for member, content in files.items()}
    assert read(archive | unpacked | {f"{folder}2.txt": "mended"}, "text") == [("one",), ("mended",)]
    for kept, lost in ("12", "21"):
        with pytest.raises(DataError, match=f"{name} lies unpacked in .*, but {lost}.wav is missing"):
            read(archive | {member: content for member, content in unpacked.items() if f"{kept}." in member}, skip=True)
    other = {f"{folder}1.wav": wav(1)[:-2] + b"\1\1", f"{folder}1.txt": "of the same size"}
    assert len(read(archive | other)) == 3


def test_a_text_in_another_encoding_is_one_bad_row_and_no_option_garbles_the_others(read):
    files = {"a.wav": wav(1), "a.txt": "grüße".encode("cp1252"), "b.wav": wav(2)}
    assert read({**files, "b.txt": "grüße"}, "id", "text", skip=True) == [("b", "grüße")]
    assert read({**files, "b.txt": "plain"}, "text", encoding="cp1252") == [("grüße",), ("plain",)]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        with pytest.raises(DataError, match="b.txt is in Unicode, and not in cp1252"):
            read({**files, "b.txt": "grüße".encode(encoding)}, encoding="cp1252", skip=True)


def test_timit_s_texts_lose_their_sample_numbers(read):
    files = {"SA1.WAV": sound(0.2, "sph"), "SA1.TXT": "0 3200 She had it.\n", "SA1.PHN": "0 3200 h#\n"}
    assert read(files, "text") == [("She had it.",)]


@pytest.mark.parametrize(
    "files, options, message",
    [
        ({"a.txt": "A", "b.txt": "B", "c.wav": wav(1)}, {}, r"(?s)b.txt: .*without audio.*c.wav: .*without a text"),
        ({"a.txt": " \n"}, {}, "a.txt: its text is empty"),
        ({"a.en.txt": "A", "a.de.lab": "A"}, {}, r'two transcripts.*texts="\*\*/\*.de.lab" or texts="\*\*/\*.en.txt"'),
        ({"a.txt": "[00:00:00.000 --> 00:00:02.000] hello"}, {}, "a.txt: its lines have times"),
        ({"a.txt": "Ann\t00:00:00.500\t0.5\thello"}, {}, "a.txt: its lines have times"),
        ({"a.txt": "[00:01] hello\n[00:05] there"}, {}, "a.txt: its lines have times"),
        ({"a.lab": "#\n0.2 125 pau\n0.5 125 ao"}, {}, "a.lab: its lines have times"),
        ({"l.csv": "file,from,to,text\na,0,1,A\n"}, {"texts": "l.csv"}, "is the start"),
        (dict.fromkeys(["all.csv", "test.csv"], "id,text\na,A\n"), {"texts": "*.csv"}, "two transcripts.* only one"),
        (dict.fromkeys(["train.stm", "test.stm"], "a 1 s 0 0.1 A\n"), {}, "two transcripts.* only one"),
        (dict.fromkeys(["b.zip", "b (1).zip"], packed(".zip", {"b.wav": wav(2)})), {}, "hold the same files"),
        ({"b.tgz": packed(".tgz", {"texts.tar.gz": "x"})}, {}, "unpack the outer one"),
        ({"a.txt": "0 32000 She had"}, {}, "a.txt: its lines have times"),
        ({"l.csv": "id,file,Von,Bis,text\nu,a,0,1,A\nv,a,1,2,B\n"}, {"texts": "l.csv"}, "line 3: .* has several rows"),
        ({"l.csv": "file,start_frame,end_frame,text\na,0,1,A\n"}, {"texts": "l.csv"}, "is the start"),
        ({"a.tsv": "start\tend\ttext\n0\t2000\tA\n"}, {"texts": "a.tsv"}, "may be milliseconds. Set time_unit"),
        ({"a.txt": "A", "a.flac": wav(1)}, {}, "may be .*a.flac or .*a.wav. Choose as in audio="),
        ({"a.txt": "ä".encode("cp1252")}, {}, "a.txt: line 1: .* Set encoding="),
        ({"a.txt": "A".encode("utf-16")}, {}, "a.txt: line 1: .* Set encoding="),
        ({"a.lab": "0 2500000 sil\n2500000 4000000 a\n"}, {}, "a.lab: its lines have times"),
        ({"l.csv": "id,text\na,A\n"}, {}, "found no transcripts. Looked for audio, each with .* 1 such as 'l.csv'"),
        ({"a.txt": "A"}, {"texts": "*.stm"}, r"Looked for audio and texts=\['\*.stm'\]"),
        ({"l.csv": "id,Wort\na,A\n"}, {"texts": "l.csv"}, r"which of its columns \['id', 'Wort'\] is the text"),
        ({"l.csv": "id,start,text\na,1,A\n"}, {"texts": "l.csv"}, "is the end"),
        ({"l.txt": "a A\na B\n"}, {"texts": "l.txt"}, "line 2: 'a': its id is repeated from .*line 1"),
        ({"l.csv": "id,text\na,A\n"}, {"texts": "l.csv", "fields": {"text": "Wort"}}, r"fields names \['Wort'\]"),
        ({"l.csv": "id,text\na,A\n"}, {"texts": "l.csv", "fields": {"Wort": "text"}}, "'Wort' is no role"),
        ({"l.csv": "id,text\na,A\n"}, {"texts": "l.csv", "audio": "{clip}.wav"}, "cannot be filled in: 'clip'"),
        ({"l.txt": "a\tann\tA\n"}, {"texts": "l.txt"}, "line 1: .*more cells than a name and a text"),
        ({"l.csv": "id,start,end,text\na,0,0.1,A\na,,,B\n"}, {"texts": "l.csv"}, "line 3: its 'start' is empty"),
        ({"l.xlsx": "PK"}, {"texts": "l.xlsx"}, "Save it as CSV"),
        (
            {"t/l.txt": "1 A", "x/1.wav": wav(1), "y/1.wav": wav(1)},
            {"texts": "t/*"},
            "'1' may be .*x/1.wav or .*y/1.wav",
        ),
        ({"l.txt": "../../../etc/a A"}, {"texts": "l.txt", "audio": "{id}.wav"}, "text without audio"),
        ({"a.txt": "A"}, {"text": "a.txt"}, "has no option text. Its own are texts"),
    ],
)
def test_what_is_missing_or_unclear_is_refused_with_its_place(read, files, options, message):
    with pytest.raises(SisDatasetsError, match=message):
        read({"a.wav": wav(1), **files}, **options)


def test_texts_and_audio_choose_among_several(read):
    files = {"a.wav": wav(1), "a.mp3": sound(0.3, "mp3"), "a.txt": "one", "a.lab": "other"}
    assert read(files, "text", "seconds", texts="*.TXT", audio="{recording}.wav") == [("one", 0.1)]


def test_an_archive_gives_the_rows_of_the_folder_that_it_unpacks_to(tmp_path, read):
    files = {"ref/all.stm": "talk 1 ann 1 2 one\n", "sound/talk.flac": TALK["talk.flac"]}
    options = {"texts": "ref/*.stm", "audio": "sound/{recording}.flac"}
    wanted = read(files, "id", "text", "audio", **options)
    for name in ("c.zip", "c.tar", "c.tar.gz"):
        (archive,) = data.write(
            tmp_path, {name: packed(name, {f"corpus/{n}": content for n, content in files.items()})}
        )
        assert read({}, "id", "text", "audio", data_dir=archive, **options) == wanted


def test_ids_follow_from_the_paths_and_suit_every_export(tmp_path, read):
    stems = ["a/1", "a-1", "A_1/x", "Dr. Who (1963); $x", "हिन्दी", "long/" * 50 + "b", "b", "B"]
    files = {f"{stem}.{end}": content for stem in stems for end, content in (("wav", wav(1)), ("txt", "said"))}
    keys = [key for (key,) in read(files, "id")]
    assert {"A_1-x", "Dr__Who__1963____x", "हिन्दी"} < set(keys) and len({key.lower() for key in keys}) == len(stems)
    for format in ("stm", "kaldi", "bliss", "oggzip", "webdataset"):
        export(read.out, format, out=tmp_path / format)
    assert [line.split()[0] for line in data.lines_in(tmp_path / "kaldi")] == sorted(keys)


@pytest.mark.parametrize(
    "stems, wanted",
    [
        (["train/a", "dev/a", "more/a"], {"train": 2, "validation": 1}),
        (["train_1", "test_1"], {"train": 1, "test": 1}),
        (["talk", "test 1", "test"], {"train": 3}),
        (["lecture/a", "driving-test/a", "web dev/a"], {"train": 3}),
        (["TrainSet/a", "TestSet/a"], {"train": 1, "test": 1}),
        (["asr_train/a", "asr_test/a"], {"train": 1, "test": 1}),
    ],
)
def test_splits_follow_from_the_paths_and_lose_no_row(read, stems, wanted):
    read({f"{stem}.{end}": content for stem in stems for end, content in (("wav", wav(1)), ("txt", "said"))})
    assert {split: len(rows) for split, rows in read.splits.items()} == wanted


@pytest.mark.parametrize(
    "texts",
    [
        {"train.csv": "id,text\na,A\n", "test.csv": "id,text\nb,B\n", "extra.csv": "id,text\nc,C\n"},
        {"metadata.csv": "id,text\na,A\nc,C\n", "metadata_test.csv": "id,text\nb,B\n"},
        {"all.csv": "id,text,Split\na,A,train\nb,B,TEST\nc,C,train\n"},
    ],
)
def test_a_table_tells_its_splits(read, texts):
    read({f"{name}.wav": wav(1) for name in "abc"} | texts, texts="*.csv")
    assert {s: [row["text"] for row in rows] for s, rows in read.splits.items()} == {"train": ["A", "C"], "test": ["B"]}


def test_the_folders_and_archives_of_the_audio_tell_splits_too(read):
    read({"train/a.wav": wav(1), "test/b.wav": wav(1), "all.csv": "id,text\na,A\nb,B\n"}, texts="*.csv")
    assert [(split, row["text"]) for split, (row,) in read.splits.items()] == [("train", "A"), ("test", "B")]
    read({"1.wav": wav(1), "1.txt": "A", "test.zip": packed(".zip", {"1.wav": wav(2), "1.txt": "B"})})
    assert [(split, row["text"]) for split, (row,) in read.splits.items()] == [("train", "A"), ("test", "B")]


def test_each_split_s_table_finds_its_own_of_two_clips_of_one_name(read):
    files = {"train/1.wav": wav(1), "test/1.wav": wav(2), "train.txt": "1.wav one", "test.txt": "1.wav two"}
    assert read(files, "text", "seconds", texts="*.txt") == [("one", 0.1), ("two", 0.2)]
    assert read(files, "seconds", texts="test.txt", audio="test/{recording}.wav") == [(0.2,)]


def test_data_files_may_name_the_splits(tmp_path, read):
    archives = {f"{n}.zip": packed(".zip", {"1.wav": wav(n), "1.txt": f"clip {n}"}) for n in (1, 2)}
    files = dict(zip(("train", "dev"), data.write(tmp_path, archives)))
    assert read({}, "text", "seconds", data_dir=None, data_files=files) == [("clip 1", 0.1), ("clip 2", 0.2)]
    assert list(read.splits) == ["train", "dev"]


# The formats

CUES = [(0.5, 2.5, "hello there"), (4, 5, "at 10:30:00,5 or 11:00:00,5 12")]
SRT = (
    "1\n00:00:00,500 --> 00:00:03,000\n{\\an8}<i>hello</i> <font color='red'>there</font>\n\n"
    "2\n00:00:03,000 --> 00:00:03,500\n\n3\n00:00:04,000 --> 00:00:09,000 X1:5\nat 10:30:00,5 or 11:00:00,5\n12\n"
)
VTT = (
    "WEBVTT - a title\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nintro\n00:00.500 --> 00:03.000 line:0\n"
    "<v.loud Ann>hello <c.red>there</c></v>\n\nNOTE check\nthis\n\nlast\n00:00:04.000 --> 00:00:09.000\n"
    "at 10:30:00,5 <00:00:05.000>or&nbsp;<00:00:06.000>11:00:00,5\n12\n"
)
ROLLING = (
    "WEBVTT\n\n00:00:00.500 --> 00:00:03.000\n \nhello<00:00:01.000><c> there</c>\n\n"
    "00:00:03.000 --> 00:00:03.010\nhello there\n \n\n"
    "00:00:04.000 --> 00:00:09.000\nhello there\nat 10:30:00,5 or<00:00:05.000><c> 11:00:00,5 12</c>\n"
)


@pytest.mark.parametrize(
    "name, content",
    [
        ("talk.srt", SRT),
        ("talk.srt", "\ufeff" + SRT.replace("\n", "\r\n")),
        ("talk.srt", SRT.replace("\n12", " 12").replace("\n", "\r\r\n")),
        ("talk.SRT", SRT.replace("\n\n", "\n").replace(" --> ", "->")),
        ("talk.de.srt", "A title\n\n" + SRT.replace(",500", ".5").replace("00:00:0", "0:00:0")),
        ("talk.srt.gz", gzip.compress(SRT.encode())),
        ("talk.transcript.vtt", VTT),
        ("talk.en.vtt", ROLLING),
    ],
)
def test_each_cue_with_a_text_is_a_row(read, name, content):
    assert read({**TALK, name: content}, "start", "duration", "text") == CUES


def test_a_cue_keeps_its_speaker_and_what_is_no_style(read):
    cue = "WEBVTT\n\n00:01.000 --> 00:02.000\n<v Ann Lee>R&amp;D <unk> {laughs} a < b > c\n"
    assert read({**TALK, "talk.vtt": cue}, "speaker", "text") == [("Ann Lee", "R&D <unk> {laughs} a < b > c")]


@pytest.mark.parametrize(
    "times",
    ["00:00:04 --> 00:00:09", "00:00:04,000 – 00:00:09,000", "-00:00:04,000 --> 00:00:09,000", "00:00:04,000 -->", "x"],
)
@pytest.mark.parametrize("name, head", [("talk.srt", "1\n"), ("talk.vtt", "WEBVTT\n\n")])
def test_a_cue_with_damaged_times_is_a_bad_row_and_no_part_of_its_neighbour(read, times, name, head):
    files = {**TALK, name: f"{head}00:00:01.000 --> 00:00:02.000\none\n\n2\n{times}\ntwo\n"}
    with pytest.raises(DataError, match=rf"{name}, line [5-7]: .*times"):
        read(files)
    assert read(files, "text", skip=True) == [("one",)]


@pytest.mark.parametrize("left, right", ["12", "AB", "01"])
def test_an_stm_chooses_channels_and_keeps_its_words(tmp_path, read, left, right):
    both = record(tmp_path / "stereo.wav", 4, channels=2)
    lines = f";; a comment\ncall {left} ann 0.5 1 <o,f0,male> one\ncall {right} bob 0.5 2 <unk> two\n"
    lines += (
        f"call {left} inter_segment_gap 1 2\ncall {left} ann 2 3 IGNORE_TIME_SEGMENT_IN_SCORING\ncall {left} ann 3 4\n"
    )
    files = {"phone 1.wav": (tmp_path / "stereo.wav").read_bytes(), "phone 1.stm": lines}
    assert read(files, "id", "speaker", "text", "stm_label") == [
        ("phone_1-00000500", "ann", "one", "o,f0,male"),
        ("phone_1-00000500+2", "bob", "<unk> two", None),
        ("phone_1-00003000", "ann", "", None),
    ]
    assert np.array_equal(samples(read.splits["train"][1]), both[RATE // 2 : 2 * RATE, 1])


def test_an_stm_counts_each_recording_s_channels_by_itself_and_keeps_a_leading_noise(read):
    files = {name: data.clip(1, channels=2) for name in ("a.wav", "b.wav")}
    found = read({**files, "all.stm": "a 1 s 0 1 <laugh> hi\nb 0 s 0 1 there\n"}, "channel", "text")
    assert found == [(0, "<laugh> hi"), (0, "there")]


def test_an_stm_finds_a_file_for_each_channel(read):
    files = {"sw-A.wav": wav(5), "sw-B.wav": wav(6), "all.stm": "sw A s 0 0.5 one\nsw B t 0 0.6 two\n"}
    assert read(files, "text", "seconds", audio="{recording}-{channel}.wav") == [("one", 0.5), ("two", 0.6)]


def test_an_stm_of_several_recordings_puts_no_text_on_its_namesake(read):
    files = {**TALK, "talk.stm": "lost 1 ann 1 2 other\ntalk 1 ann 2 3 own\n"}
    assert read(files, "text", skip=True) == [("own",)]


def grid(tmp_path, form="long_textgrid", **tiers):
    made = textgrid.Textgrid()
    for name, intervals in tiers.items():
        made.addTier(textgrid.IntervalTier(name, intervals, 0, 10))
    made.addTier(textgrid.PointTier("bell", [(1, "ding")], 0, 10))
    made.save(tmp_path / "grid", form, includeBlankSpaces=True)
    return (tmp_path / "grid").read_text()


@pytest.mark.parametrize("form, encoding", [("long_textgrid", "utf-16"), ("short_textgrid", "utf-8")])
def test_each_tier_of_a_textgrid_is_a_speaker(tmp_path, read, form, encoding):
    content = grid(tmp_path, form, ann=[(1, 3, 'grüß "Gott"')], bob=[(2.5, 5, "two\nlines")])
    wanted = [("ann", 1, 2, 'grüß "Gott"'), ("bob", 2.5, 2.5, "two lines")]
    assert read({**TALK, "talk.TextGrid": content.encode(encoding)}, "speaker", "start", "duration", "text") == wanted


def test_tiers_that_describe_the_same_speech_must_be_chosen(tmp_path, read):
    files = {**TALK, "talk.TextGrid": grid(tmp_path, words=[(1, 3, "hi")], phones=[(1, 2, "h"), (2, 3, "aI")])}
    with pytest.raises(DataError, match=r"cover the same times.*tiers=\['words'\]"):
        read(files, skip=True)
    assert read(files, "speaker", "tier", "text", tiers="words") == [(None, "words", "hi")]
    with pytest.raises(DataError, match="the tier 'comments' may be no speaker"):
        read({**TALK, "talk.TextGrid": grid(tmp_path, ann=[(1, 3, "hi")], comments=[(5, 6, "a door")])})


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_that_is_cut_off_is_refused(tmp_path, read, form):
    content = grid(tmp_path, form, ann=[(1, 2, "one"), (3, 4, "two")], bob=[(5, 6, "three")])
    lines = content[: content.index('"three"')].splitlines(keepends=True)
    for count in range(1, len(lines)):
        with pytest.raises(DataError, match="talk.TextGrid: "):
            read({**TALK, "talk.TextGrid": "".join(lines[:count])})


SAID = {"text": "Grüß Gott", "Ort": "Wien"}
BY_TEMPLATE = {"audio": "sound/00{D}.flac", "fields": {"start": "von", "end": "Bis"}}


@pytest.mark.parametrize(
    "name, content, options",
    [
        ("l.csv", "Recording,Start,End,Text,Ort\n007,0.5,2,Grüß Gott,Wien\n", {}),
        ("l.csv", "Meine Liste;;;;\n\nFile Name;Begin;End;Text;Ort\nsound\\007.FLAC;0,5;2;Grüß Gott;Wien\n;;;;\n", {}),
        ("l.tsv", "path\tstart\tend\ttext\tOrt\nC:/old/sound/007.flac\t00:00:00,500\t0:02\tGrüß Gott\tWien\n", {}),
        ("l.csv", 'file,start,end,text,Ort\n007,0.5,2," Gru\u0308ß\xa0\nGott",Wien\n', {}),
        ("l [1].csv", "file,Start (s),end_sec,text,Ort\n007,0.5,2,Grüß Gott,Wien\n", {}),
        ("l.csv", "file,start_ms,End [ms],text,Ort\n007,500,2000,Grüß Gott,Wien\n", {}),
        ("007.tsv", "start\tend\ttext\tOrt\n500\t2000\tGrüß Gott\tWien\n", {"time_unit": "ms"}),
        ("007.json", json.dumps({"segments": [{"id": 0, "start": 0.5, "end": 2, **SAID}]}), {"field": "segments"}),
        ("007.csv", "id,start,end,text,Ort\n1,0.5,2,Grüß Gott,Wien\n", {}),
        ("l.txt", "007|0.5|2|Grüß Gott|Wien\n", {"fields": ["recording", "start", "end", "text", "Ort"]}),
        ("l.csv", "D,Von,Bis,text,Ort\n7,0.5,2,Grüß Gott,Wien\n", BY_TEMPLATE),
        ("l.csv", "audio,start,end,text,Ort\n007,0.5,2,Grüß Gott,Wien\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("l.jsonl", json.dumps({"audio_filepath": "sound/007.flac", "offset": 0.5, "duration": 1.5, **SAID}), {}),
        ("l.parquet", data.parquet_bytes(pa.Table.from_pylist([{"id": "007", "start": 0.5, "end": 2, **SAID}])), {}),
    ],
)
def test_a_table_gives_the_same_row_however_it_is_written(read, name, content, options):
    files = {"sound/007.flac": TALK["talk.flac"], name: content}
    (row,) = read(files, "recording", "start", "duration", "text", "Ort", texts=name, **options)
    assert (row[0].removeprefix("sound-"), *row[1:]) == ("007", 0.5, 1.5, "Grüß Gott", "Wien")


def test_a_table_keeps_its_ids_and_its_numbers_as_text(read):
    files = {"a.wav": wav(1), "b.wav": wav(2), "l.csv": "id,file,name,speaker,text\n01,a,Ann,007,1.50\nx 2,b,Ann,8,2\n"}
    found = read(files, "id", "custom_id", "name", "speaker", "text", texts="l.csv")
    assert found == [("01", None, "Ann", "007", "1.50"), ("x_2", "x 2", "Ann", "8", "2")]


def test_fields_may_say_that_a_table_has_no_times(read):
    files = {"a.wav": wav(3), "l.csv": "id,file,start,end,text\nde,a,7,8,eins\nen,a,7,8,one\n"}
    found = read(files, "text", "seconds", "end", texts="l.csv", fields={"start": None})
    assert found == [("eins", 0.3, 8), ("one", 0.3, 8)]


def test_lines_of_an_id_and_a_text(read):
    files = {"wavs/a.1.wav": wav(1), "wavs/b.wav": wav(2), "text": "; a comment\na.1  one two\n\nb.wav:\tthree\n"}
    assert read(files, "id", "text", "seconds", texts="text") == [("a_1", "one two", 0.1), ("b", "three", 0.2)]


# Without the builder's name


def test_audiofolder_reads_the_audio_alone_and_says_who_reads_the_rest(tmp_path, run, caplog):
    data.write(tmp_path / "in", {**TALK, "talk.srt": SRT})
    assert data.table_of(run("audiofolder", opts={"data_dir": tmp_path / "in"}) / "dataset").column_names == ["audio"]
    assert 'talk.srt are not read. The builder "transcripts"' in caplog.text


@pytest.mark.parametrize(
    "files, columns",
    [
        ({"a.wav": wav(1), "b.wav": wav(1), "README.txt": "Hello"}, ["audio"]),
        ({"a.wav": wav(1), "a.txt": "old", "metadata.csv": "file_name,said\na.wav,new\n"}, ["audio", "said"]),
        ({"a.tar": packed(".tar", {"a.wav": wav(1), "a.txt": "one"})}, ["__key__", "__url__", "txt", "wav"]),
    ],
)
def test_other_folders_are_read_as_they_were(tmp_path, run, files, columns):
    data.write(tmp_path / "in", files)
    assert sorted(data.table_of(run(tmp_path / "in") / "dataset").column_names) == columns


def test_a_bare_folder_ignores_no_subtitles(read):
    with pytest.raises(DataError, match="other.srt.*text without audio"):
        read({**TALK, "other.srt": SRT}, builder=None)


def test_texts_names_the_builder_too(tmp_path, run):
    data.write(tmp_path / "in", {"a.wav": wav(1), "l.csv": "id,text\na,one\n"})
    assert data.table_of(run(tmp_path / "in", opts={"texts": "l.csv"}) / "dataset")["text"].to_pylist() == ["one"]


def test_the_builder_needs_a_place(tmp_path):
    with pytest.raises(SpecError, match="needs data_dir"):
        prepare("transcripts", out=tmp_path / "out")
    with pytest.raises(SourceError, match="nowhere: no such file"):
        prepare("transcripts", out=tmp_path / "out", load_dataset_opts={"data_dir": tmp_path / "nowhere"})
