import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SourceError, SpecError
from sis_datasets.sources.files.blocks import Block, Mark
from sis_datasets.sources.speech.kaldi.lines import SplitLines
from sis_datasets.sources.speech.kaldi.segments import SegmentTimes
from support import data
from support.speech import record, same

FOLDER = {
    "wav.scp": "call call.sph\ntalk my talk.flac\n",
    "segments": "b-1 call 1.0 -1 1\na-1 call 0.25 0.75 0\nc-1 talk 0.5 2.3\nc-2 talk 0 2\n",
    "text": "a-1 one  two\nb-1 naïve\u00a0word\nc-1\n",
    "utt2spk": "a-1 a\nb-1 b\nc-1 c\n",
    "spk2gender": "a f\nb m\n",
}


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")])
def test_a_folder_gives_its_utterances(tmp_path, corpus, saved):
    call, talk = record(tmp_path / "call.sph", channels=2, subtype="ULAW"), record(tmp_path / "my talk.flac")
    rows = corpus.kaldi({name: saved(text) for name, text in FOLDER.items()})
    assert list(rows[0]) == ["id", "recording", "speaker", "text", "start", "duration", "audio", "channel", "gender"]
    assert [[value for name, value in row.items() if name != "audio"] for row in rows] == [
        ["a-1", "call", "a", "one  two", 0.25, 0.5, 0, "f"],
        ["b-1", "call", "b", "naïve\u00a0word", 1.0, 1.0, 1, "m"],
        ["c-2", "talk", None, None, 0.0, 2.0, None, None],
        ["c-1", "talk", "c", "", 0.5, 1.5, None, None],
    ]
    assert all(map(same, rows, [call[2000:6000, 0], call[8000:, 1], talk, talk[4000:]]))
    assert rows[2]["audio"] == {"bytes": (tmp_path / "my talk.flac").read_bytes(), "path": "my talk.flac"}


def test_without_segments_each_recording_is_an_utterance_and_folders_are_splits(tmp_path, corpus):
    for split in ("train", "dev"):
        record(tmp_path / split / "a.mp3", 1)
        data.write(tmp_path / split, {"wav.scp": f"{split}-a a.mp3", "text": f"{split}-a hello"})
    rows = corpus("kaldi", opts={"data_files": {split: tmp_path / split for split in ("train", "dev")}})
    assert [(row["id"], row["text"], row["duration"]) for row in rows] == [
        (f"{s}-a", "hello", 1) for s in ("dev", "train")
    ]
    assert rows[0]["audio"]["bytes"] == (tmp_path / "dev/a.mp3").read_bytes()
    assert corpus("kaldi", opts={"data_dir": tmp_path / "dev"}) == rows[:1]


def test_each_bad_entry_names_its_line(tmp_path, corpus):
    record(tmp_path / "a.wav")
    lines = ["good a 0 1", "long a 1 2.6", "back a 1 0.5", "good a 1 2", "lost b 0 1", "odd a 0,5 1", "two a 0 1 1"]
    files = {"wav.scp": "a a.wav", "segments": "\n".join([*lines, "late a 2.1 2.2"]), "text": "good x\nalone y\ngood z"}
    with pytest.raises(DataError, match=r"(?s)6 of the manifest's entries.*segments, line 4: 'good': its id is repeat"):
        corpus.kaldi(files)
    assert [(row["id"], row["text"], row["start"]) for row in corpus.kaldi(files, skip=True)] == [("good", "x", 0)]
    causes = [
        "segments, line 2: it ends at 2.600 s, over 0.5 s after",
        "segments, line 3: it ends at 0.5 s, at or before its own start",
        "segments, line 4: its id is repeated",
        "segments, line 5: it has no audio",
        "segments, line 6: its start is '0,5'",
        "segments, line 7: it names channel 1",
        "segments, line 8: it has no samples",
        "text, line 2: it is a text without audio",
        "text, line 3: its id is repeated",
    ]
    assert len(corpus.bad) == len(causes) and all(cause in bad for cause, bad in zip(causes, sorted(corpus.bad)))


def test_a_command_runs_only_if_allowed_and_then_once(tmp_path, corpus):
    whole = record(tmp_path / "a.wav", 100)
    files = {
        "wav.scp": "a echo a >> calls; cat a.wav |\nb echo b >> calls; cat a.wav|\n",
        "segments": "".join(f"a{n:02d} a {n} {n + 1}\n" for n in range(100)) + "b b 1 2",
    }
    with pytest.raises(SpecError, match="line 1: .*allow_commands=True"):
        corpus.kaldi(files, opts={"audio_root": tmp_path}, skip=True)
    assert not (tmp_path / "calls").exists()
    options = {"audio_root": tmp_path, "allow_commands": True}
    rows = corpus.kaldi(files, opts=options, num_proc=2, concurrent=2, balance="even", max_shard_size=300_000)
    assert sorted(data.lines_in(tmp_path / "calls")) == ["a", "b"]
    assert len(rows) == 101 and all(same(row, whole[int(row["start"]) * 8000 :][:8000]) for row in rows)


def test_a_failing_command_is_a_bad_row_and_a_missing_program_is_not(tmp_path, corpus):
    record(tmp_path / "a.wav")
    options = {"audio_root": tmp_path, "allow_commands": True}
    assert len(corpus.kaldi({"wav.scp": "a cat a.wav |\nb cat a.wav b.wav | cat |"}, opts=options, skip=True)) == 1
    assert "line 2" in corpus.bad[0] and "b.wav: No such file" in corpus.bad[0]
    with pytest.raises(SourceError, match="no-such-program"):
        corpus.kaldi({"wav.scp": "a no-such-program a.wav |"}, opts=options, skip=True)


def test_audio_in_an_archive_is_refused_by_name(corpus):
    with pytest.raises(SpecError, match="Kaldi archive"):
        corpus.kaldi({"wav.scp": "a wav.ark:17"})


def test_lines_may_end_in_a_carriage_return_alone(tmp_path, corpus):
    record(tmp_path / "r.wav")
    files = {"wav.scp": "r r.wav\r", "segments": "a r 0 1\rb r 1 2\r", "text": "a Å one\rb two\r"}
    assert [row["text"] for row in corpus.kaldi(files)] == ["Å one", "two"]


@pytest.mark.parametrize("endless", ["cat r.wav /dev/zero", "(trap '' PIPE; cat r.wav /dev/zero)"])
def test_a_program_may_end_because_the_next_has_read_enough(tmp_path, corpus, endless):
    whole, opts = record(tmp_path / "r.wav"), {"allow_commands": True, "audio_root": str(tmp_path)}
    head = f"head -c {(tmp_path / 'r.wav').stat().st_size}"
    assert same(corpus.kaldi({"wav.scp": f"r {endless} | {head} |\n"}, opts=opts)[0], whole)
    for failing in (f"{endless} | ({head}; false)", f"cat r.wav gone.wav | {head}"):
        with pytest.raises(DataError, match="exit status 1"):
            corpus.kaldi({"wav.scp": f"r {failing} |\n"}, opts=opts)


def test_unsorted_files_in_several_folders_are_joined_by_their_keys(tmp_path, corpus):
    record(tmp_path / "a.wav", 5)
    scp = f"r {tmp_path}/a.wav\n"
    data.write(tmp_path / "1", {"wav.scp": scp, "segments": "z r 3 4\nb r 0 1\n", "text": "b first\nz last\n"})
    data.write(tmp_path / "2", {"wav.scp": scp, "segments": "m r 1 2\n", "utt2lang": "x de\nm en\n"})
    rows = corpus("kaldi", opts={"data_files": [tmp_path / "1", tmp_path / "2"]})
    assert [(row["id"], row["text"], row["language"]) for row in rows] == [
        ("b", "first", None),
        ("m", None, "en"),
        ("z", "last", None),
    ]


word = st.sampled_from(["0", "1.5", "-1", "+2", "1e3", ".5", "5.", "nan", "inf", "1_0", "0x10", "1,5", "-0", "000001"])


@settings(max_examples=300)
@given(st.lists(st.lists(word, min_size=1, max_size=4), min_size=1, max_size=3))
def test_arrow_reads_the_times_that_python_reads(lines):
    def times(text):
        block = Block(text.encode(), Mark(), text.count("\n"), (0, 0), "strict")
        found = SegmentTimes.of(SplitLines.of(block, None))
        rows = zip(range(1, len(lines) + 1), found.starts, found.ends, found.channels)
        return [found.problems.get(line, fields) for line, *fields in rows]

    text = "".join(f"u r {' '.join(words)}\n" for words in lines)
    assert times(text) == times(f"{text}u r no number\n")


def test_the_files_beside_wav_scp_may_be_compressed(tmp_path, corpus):
    record(tmp_path / "a.wav", 5)
    packed = {"segments.gz": gzip.compress(b"u r 1 2\n"), "text.xz": lzma.compress(b"u hello\n")}
    (row,) = corpus.kaldi({"wav.scp": "r a.wav\n", **packed})
    assert (row["id"], row["text"], row["duration"]) == ("u", "hello", 1)
