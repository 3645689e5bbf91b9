"""lhotse and NeMo."""

import gzip
import json

import numpy as np
import pytest

from sis_datasets import DataError, SisDatasetsError, SourceError, SpecError, prepare
from support import data
from support.speech import jsonl, record, rows_in, same


def recording(name, *sources, **more):
    listed = [{"type": "file", "channels": channels, "source": path} for path, channels in sources]
    return {"id": name, "sources": listed, "sampling_rate": 8000, "num_samples": 16_000, "duration": 2.0, **more}


def supervision(name, start=0.5, duration=0.5, **more):
    return {"id": name, "recording_id": "r", "start": start, "duration": duration, "channel": 0, **more}


def cut(kind, channel, recording, *supervisions, **more):
    times = {"start": 1.0, "duration": 1.0}
    return {"type": kind, "channel": channel, "recording": recording, "supervisions": supervisions, **times, **more}


@pytest.mark.parametrize(
    "saved",
    [
        lambda values: jsonl(*values),
        lambda values: gzip.compress(jsonl(*values).encode()),
        lambda values: "\ufeff" + json.dumps(values, indent=2),
    ],
)
def test_supervisions_find_their_recordings(tmp_path, corpus, saved):
    whole = record(tmp_path / "r.wav", channels=2)
    more = {"text": "hi", "speaker": 7, "gender": "f", "custom": {"score": 1, "start": "x"}}
    aligned = {"word": [["hi", 0.5, 0.25, None]]}
    supervisions = [
        supervision("b", 1, 1.2, channel=1, custom={"score": 0.5}),
        supervision("a", **more, alignment=aligned),
    ]
    rows = corpus("lhotse", {"s.json": saved(supervisions), "r.json": saved([recording("r", ("r.wav", [0, 1]))])})
    names = ["id", "recording", "speaker", "text", "start", "duration", "channel", "gender", "score", "custom_start"]
    assert [[row[name] for name in names] for row in rows] == [
        ["a", "r", "7", "hi", 0.5, 0.5, 0, "f", 1.0, "x"],
        ["b", "r", None, None, 1.0, 1.0, 1, None, 0.5, None],
    ]
    assert rows[0]["alignment"] == {"word": [{"symbol": "hi", "start": 0.5, "duration": 0.25, "score": None}]}
    assert same(rows[0], whole[4000:8000, 0]) and same(rows[1], whole[8000:, 1])


def test_cuts_take_their_channels_from_several_files(tmp_path, corpus):
    pair, third = record(tmp_path / "a.wav", channels=2), record(tmp_path / "b.flac", seed=1)
    both = recording("r", ("a.wav", [0, 1]), ("b.flac", [2]))
    cuts = [
        cut("MonoCut", 2, both, supervision("mono", -0.25, channel=2), custom={"set": "x"}),
        cut("MultiCut", [0, 1, 2], both, supervision("multi", 0.25, channel=[1, 2])),
    ]
    rows = corpus("lhotse", {"cuts.jsonl": jsonl(*cuts)})
    assert [(row["start"], row["channel"], row["set"]) for row in rows] == [(0.75, [2], "x"), (1.25, [1, 2], None)]
    assert same(rows[0], third[6000:10_000]) and same(rows[1], np.c_[pair[:, 1], third][10_000:14_000])


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"type": "MixedCut", "tracks": []}, "line 1: a MixedCut"),
        ({"type": "PaddingCut"}, "a PaddingCut"),
        (cut("MonoCut", 0, recording("r", ("r.wav", [0]), transforms=[{"name": "Speed"}])), "transform Speed"),
        (cut("MonoCut", 0, {"id": "r", "sources": [{"type": "shar"}]}), "'shar'"),
        (supervision("a"), "Add their recordings"),
        (recording("r"), "Add their supervisions"),
        ({"audio_filepath": "a.wav"}, "holds no cuts"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(corpus, value, named):
    with pytest.raises(SpecError, match=named):
        corpus("lhotse", {"cuts.jsonl": jsonl(value)}, skip=True)


def test_a_long_json_list_is_read_in_blocks_and_names_its_lines(tmp_path, corpus):
    record(tmp_path / "r.wav")
    values = [supervision(str(n), text="x" * 400_000) for n in range(7)] + [supervision("z", recording_id="other")]
    text = json.dumps(values, indent=1)
    files = {"r.jsonl": jsonl(recording("r", ("r.wav", [0]))), "s.json": text}
    assert len(corpus("lhotse", files, skip=True)) == 7
    line = text.count("\n", 0, text.rindex("{")) + 1
    assert f"s.json, line {line}: it has no audio" in corpus.bad[0]
    with pytest.raises(DataError, match=f"s.json: line {line + 4}: not valid JSON"):
        corpus("lhotse", files | {"s.json": text[:-20]}, skip=True)


def test_nemo_gives_whole_files_and_segments(tmp_path, corpus):
    a, b = record(tmp_path / "a.flac", 1.234), record(tmp_path / "b.wav")
    lines = jsonl(
        {"audio_filepath": "a.flac", "duration": 1.23, "text": "all", "lang": "en"},
        {"audio_filepath": str(tmp_path / "b.wav"), "offset": 0.5, "duration": 1, "speaker": 3},
        {"audio_filepath": "b.wav", "duration": 1.5, "id": 17},
    )
    rows = sorted(corpus("nemo", {"m.json": lines + '{"text": "alone"}\n{"cut'}, skip=True), key=lambda row: row["id"])
    assert [[value for name, value in row.items() if name != "audio"] for row in rows] == [
        ["17", "b", None, None, 0, 1.5, None],
        ["a", "a", None, "all", 0, 1.234, "en"],
        ["b-00000500", "b", "3", None, 0.5, 1, None],
    ]
    assert all(map(same, rows, [b[:12_000], a, b[4000:12_000]]))
    assert rows[1]["audio"]["bytes"] == (tmp_path / "a.flac").read_bytes()
    assert "line 4: it has no audio" in corpus.bad[0] and "line 5: it is not JSON" in corpus.bad[1]


def test_nemo_spreads_over_the_buckets_and_tells_files_of_one_name_apart(tmp_path, corpus):
    paths = [f"audio/{speaker}/{n}.wav" for speaker in "xy" for n in range(3)]
    for path in paths:
        record(tmp_path / path, 0.1)
    rows = corpus("nemo", {"m.json": jsonl(*({"audio_filepath": path} for path in paths))}, concurrent=3)
    assert [row["id"] for row in rows] == ["x/0", "y/0", "x/1", "y/1", "x/2", "y/2"] and rows == rows_in(corpus.out)


def test_a_field_of_two_types_names_its_line_and_can_be_left_out(tmp_path, corpus):
    record(tmp_path / "a.wav")
    files = {
        "m.json": jsonl(*({"audio_filepath": "a.wav", "offset": n, "age": age} for n, age in enumerate([1, "old"])))
    }
    with pytest.raises(DataError, match="line 2: column 'age' is int64 and also string"):
        corpus("nemo", files)
    assert corpus("nemo", files, opts={"columns": ["id", "duration"]}) == [
        {"id": "a", "duration": 2},
        {"id": "a-00001000", "duration": 1},
    ]


def said(rows):
    return [(row["id"], row["text"]) for row in rows]


def test_nemos_other_fields_count_in_its_order(tmp_path, corpus):
    record(tmp_path / "a.wav")
    lines = [
        {"audio_filename": "a.wav", "text_filepath": "texts/a.txt", "normalized_text": "no", "_skipme": ""},
        {"audio_filepath": "gone.wav", "text": "no", "_skipme": "too noisy"},
        {"audio_filepath": "a.wav", "normalized_text": "three", "_skipme": 0},
        {"audio_filepath": "a.wav", "text": "", "normalized_text": "no"},
    ]
    data.write(tmp_path, {"texts/a.txt": "\ufeffone\r\ntwo\r\n"})
    rows = corpus("nemo", {"m.json": jsonl(*lines)})
    assert said(rows) == [("a", "one two"), ("a+2", "three"), ("a+3", "")] and "_skipme" not in rows[0]
    data.write(tmp_path, {"texts/a.txt": "corrected"})
    with pytest.raises(SourceError, match="texts/a.txt has changed"):
        prepare("nemo", out=corpus.out, load_dataset_opts={"data_files": str(tmp_path / "m.json")})


@pytest.mark.parametrize(
    "lines, words",
    [
        ([{"audio_filepath": "a.wav", "text_filepath": "gone.txt"}], "line 1: it has no text: there is no .*gone.txt"),
        ([{"audio_filepath": "a.wav", "id": "a"}] * 2, "line 2: 'a': its id is repeated"),
        ([{"audio_filepath": "_x_a.wav", "shard_id": 3}], "NeMo's tars.*'webdataset'"),
    ],
)
def test_what_nemo_cannot_give_is_told_with_its_cause(tmp_path, corpus, lines, words):
    record(tmp_path / "a.wav")
    with pytest.raises(SisDatasetsError, match=words):
        corpus("nemo", {"m.json": jsonl(*lines)})


@pytest.mark.parametrize("saved", ["{}\n", "[{}]", "{{\n{}\n"])
def test_a_manifest_is_refused_where_a_json_file_is(tmp_path, corpus, saved):
    record(tmp_path / "a.wav")
    line = '{"audio_filepath": "a.wav", "speaker": "x", "speaker": "y"}'
    for builder in ("nemo", "json"):
        with pytest.raises(DataError, match="'speaker' occurs twice"):
            corpus(builder, {"m.json": saved.format(line[1:] if saved.startswith("{{") else line)})


def test_a_supervision_is_one_row_for_each_channel_however_many_cuts_hold_it(tmp_path, corpus):
    whole, both = record(tmp_path / "r.wav", channels=2), recording("r", ("r.wav", [0, 1]))
    cuts = [
        cut("MonoCut", channel, both, supervision("s", 0.75 - start + jitter, text="hi"), start=start)
        for start, jitter in ((0, 0), (1, 1e-5))
        for channel in (0, 1)
    ]
    rows = corpus("lhotse", {"c.jsonl": jsonl(*cuts)})
    assert said(rows) == [("s", "hi"), ("s-1", "hi")] and all(map(same, rows, whole[6000:10_000].T))
    with pytest.raises(DataError, match="its id is repeated"):
        corpus("lhotse", {"c.jsonl": jsonl(cuts[0], cut("MonoCut", 0, both, supervision("s", text="other")))})


def test_a_row_has_only_channels_that_its_cut_has(tmp_path, corpus):
    whole, three = record(tmp_path / "r.wav", channels=3), recording("r", ("r.wav", [0, 1, 2]))
    supervisions = supervision("all", channel=[2, 1, 0]), supervision("last", channel=2), supervision("unheard")
    rows = corpus("lhotse", {"c.jsonl": jsonl(cut("MultiCut", [1, 2], three, *supervisions))}, skip=True)
    assert all(map(same, rows, [whole[12_000:, 1:], whole[12_000:, 2]])) and len(rows) == 2
    assert rows[0]["channel"] == [1, 2]
    assert "its cut has only [1, 2]" in corpus.bad[0]
