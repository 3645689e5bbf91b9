"""`Segment` with the real detector, on speech that a model speaks."""

import json
import os
import signal

import numpy as np
import pytest
import soxr

from sis_datasets import Batched, DataError, Filter, SpecError, add_columns, export, prepare, report, select, verify
from sis_datasets.audio import Transcode
from sis_datasets.speech import ErrorRate, Segment, Transcribe
from sis_datasets.speech.detector import Detector
from support import data, models, views
from support.models import RATE, SENTENCES, encoded, joined, spoken


@pytest.fixture(scope="module")
def talk():
    return joined(map(spoken, SENTENCES))


@pytest.fixture(scope="module")
def long_talk(talk):
    """Three minutes, which go on in several pieces."""
    return encoded(np.tile(talk[0], 4))


def cut(tmp_path, files, *steps, out="out", **arguments):
    data.write(tmp_path / "talks", files)
    options = {"data_dir": str(tmp_path / "talks"), "split": "train", "drop_labels": True}
    arguments = {"map_func": list(steps or [Segment()]), "num_proc": 2, **arguments}
    prepare("audiofolder", out=tmp_path / out, load_dataset_opts=options, **arguments)
    return views.rows_of(tmp_path / out, order="source")


def stats_of(out):
    return json.loads((out / "stats.json").read_text())


def test_the_detector_gives_the_higher_of_two_of_sileros_own_runs(talk):
    import silero_vad

    samples, detector = soxr.resample(talk[0], RATE, 16_000)[: 512 * 700 - 9], Detector()
    samples[(np.arange(len(samples)) + 64) % (32 * 512) < 64] = 0  # the context that Silero's own runs begin with
    parts = [*map(detector.add, np.split(samples, [1, 700, 701, 100_000])), detector.finish()]
    theirs, model = np.zeros(700), silero_vad.load_silero_vad(sequence=True)
    for first in range(0, 700, 32):
        run, skipped = model.audio_forward(samples[512 * first : 512 * (first + 64)]), 16 * bool(first)
        theirs[first + skipped : first + 64] = np.maximum(theirs[first + skipped : first + 64], run[skipped:])
    assert np.allclose(np.concatenate(parts), theirs, atol=1e-5)


def test_short_words_are_found_all_through_a_recording(tmp_path):
    words = [
        soxr.resample(spoken(word), RATE, 8000) / 8
        for word in ["one", "two", "three", "four", "five", "six", "eight", "nine"]
    ]
    samples, spans = joined(words * 20, 0.1, 8000)
    cuts = [(row["start"], row["duration"]) for row in cut(tmp_path, {"a.wav": encoded(samples, rate=8000)})]
    assert all(any(start < (a + b) / 2 < start + length for start, length in cuts) for a, b in spans)


@pytest.mark.parametrize(("format", "channels"), [("WAV", 1), ("FLAC", 2), ("MP3", 1), ("OGG", 1)])
def test_each_sentence_is_a_row_with_its_own_samples(tmp_path, talk, format, channels):
    file = encoded(np.stack([talk[0], talk[0] / 2][:channels], axis=1), format)
    rows, whole = cut(tmp_path, {f"talk.{format.lower()}": file}), data.samples_of(file)[0]
    assert len(rows) == len(SENTENCES)
    for row, (start, end) in zip(rows, talk[1]):
        assert -0.35 < row["start"] - start < 0.02 and -0.2 < row["start"] + row["duration"] - end < 0.45
        samples, first = data.samples_of(row["audio"]["bytes"])[0], round(row["start"] * RATE)
        assert np.allclose(samples, whole[first : first + round(row["duration"] * RATE)], atol=1e-6)
        assert (row["id"], row["recording"], row["text"]) == (f"talk-{row['start'] * 1000:08.0f}", "talk", None)
    assert stats_of(tmp_path / "out")["hours"] == pytest.approx(sum(row["duration"] for row in rows) / 3600)


@pytest.mark.parametrize("longest", [1, 5])
def test_speech_without_pauses_is_cut_and_none_is_lost(tmp_path, longest):
    samples = np.concatenate([spoken(" and ".join(SENTENCES[:6]))] * 2)
    rows = cut(tmp_path, {"a.wav": encoded(samples)}, Segment(max_seconds=longest))
    assert all(0.5 <= row["duration"] <= longest for row in rows)
    assert sum(row["duration"] for row in rows) > 0.97 * len(samples) / RATE


def said(row):
    return {"text": "some words"}


def test_recordings_are_named_by_their_paths_and_their_rows_serve_an_stm(tmp_path):
    file = encoded(joined(map(spoken, SENTENCES[:2]))[0])
    files = {"2026/day 1.wav": file, "2027/day 1.wav": file, "a.wav": file, "A.wav": file}
    rows = cut(tmp_path, {**files, "silence.wav": encoded(np.zeros(RATE)), "empty.wav": encoded(np.zeros(0))})
    names = sorted({row["recording"] for row in rows})
    assert names[:2] == ["2026-day_1", "2027-day_1"] and len({name.lower() for name in names}) == 4
    assert (stats_of(tmp_path / "out")["rows_in"], stats_of(tmp_path / "out")["dropped"]) == (6, 2)
    add_columns(tmp_path / "out", out=tmp_path / "said", map_func=said)
    lines = [line.split() for line in data.lines_in(export(tmp_path / "said", "stm", out=tmp_path / "stm"))[:-1]]
    wanted = [(row["recording"], f"{row['start']:.2f}", f"{row['start'] + row['duration']:.2f}") for row in rows]
    assert sorted((line[0], line[3], line[4]) for line in lines) == sorted(wanted)


def test_segments_of_a_manifest_are_cut_again_within_their_recording(tmp_path, run, talk):
    line = {"audio_filepath": "talk.wav", "offset": talk[1][2][0] - 0.5, "duration": 7.5, "text": "all", "speaker": "s"}
    files = data.write(tmp_path, {"talk.wav": encoded(talk[0]), "all.json": json.dumps(line)})
    steps = [Transcode(duration_column="seconds"), Segment(), Filter([("duration", ">", 0.1)])]
    rows = views.rows_of(run("nemo", files[1:], map_func=steps))
    assert [row["start"] for row in rows[:2]] == pytest.approx([start for start, _ in talk[1][2:4]], abs=0.35)
    assert {(row["recording"], row["speaker"], row["text"], row["seconds"] - row["duration"]) for row in rows} == {
        ("talk", "s", None, 0)
    }


def test_a_tars_recordings_of_any_format_leave_nothing_of_the_whole_in_their_segments(tmp_path, run, talk):
    members = [("t.flac", encoded(talk[0], "FLAC")), ("t.txt", "all"), ("u.wav", encoded(talk[0])), ("v.txt", "none")]
    tar = data.write(tmp_path, {"a.tar": data.tar_bytes(members)})
    rows = views.rows_of(out := run("webdataset", tar, map_func=[lambda row: {"cer": 0.5, "end": 99}, Segment()]))
    assert [row["recording"] for row in rows] == ["t"] * 12 + ["u"] * 12 and not rows[0].keys() & {"flac", "wav"}
    assert all((row["txt"], row["cer"], row["end"]) == (None, None, row["start"] + row["duration"]) for row in rows)
    losses = {loss["step"]: (loss["rows"], loss["hours"]) for loss in report(out)["funnel"][0]["losses"]}
    pauses = pytest.approx(2 * len(talk[0]) / RATE / 3600 - stats_of(out)["hours"])
    assert losses == {"Segment left out pauses": (0, pauses), "Segment found no audio": (1, None)}


def test_without_any_speech_the_columns_are_there_and_the_recording_is_named(tmp_path):
    assert cut(tmp_path, {"still.wav": encoded(np.zeros(RATE))}) == []
    assert "Segment found no speech" in data.cli("peek", tmp_path / "out", "--key", "still", status=1)
    steps = [Transcribe(models.folder(models.WAV2VEC2)), ErrorRate()]
    add_columns(tmp_path / "out", out=tmp_path / "heard", map_func=steps)
    select(
        tmp_path / "heard",
        [Filter([("cer", "<", 1), ("hypothesis", "!=", ""), ("text", "!=", "")])],
        out=tmp_path / "a",
    )
    assert stats_of(tmp_path / "a")["rows"] == 0


def lengths(batch):
    return {"frames": [len(audio["array"]) for audio in batch["audio"]]}


def test_long_recordings_give_the_same_bytes_with_any_workers_and_after_a_repair(tmp_path, long_talk):
    steps = [Segment(), Transcode(sampling_rate=8000, format="flac"), Filter([("duration", ">", 1.6)])]
    files, options = {"a.wav": long_talk, "b.wav": long_talk}, {"max_shard_size": "600kB"}
    rows = cut(tmp_path, files, *steps, **options)
    assert cut(tmp_path, {}, *steps, out="alone", num_proc=1, **options) == rows and len(rows) > 60
    whole = data.shards_of(tmp_path / "out")
    assert whole == data.shards_of(tmp_path / "alone") and len(whole) > 3 and verify(tmp_path / "out", deep=True).ok
    os.truncate(tmp_path / "out" / list(whole)[1], 1000)
    data.cli("repair", tmp_path / "out")
    assert cut(tmp_path, {}, *steps, **options) == rows and data.shards_of(tmp_path / "out") == whole
    found = cut(tmp_path, {}, *steps, Batched(lengths, seconds=20), out="batched")
    assert [row["frames"] for row in found] == [round(row["duration"] * 8000) for row in rows]


def test_a_kill_within_a_recording_costs_that_recording(tmp_path, long_talk):
    data.write(tmp_path / "talks", {"a.wav": long_talk, "b.wav": long_talk, "gate": ""})
    data.write(tmp_path, {"steps.py": "from sis_datasets.speech import Segment\nsegment = Segment()"})
    command = ["run", "talks", "--map", "steps:segment", "support.functions:logged", "--num-proc", 2, "--out"]
    env = {"CALLS": tmp_path / "calls", "HOLD": "b-00150", "GATE": tmp_path / "talks/gate"}
    task = data.start_cli(*command, "out", env=env, cwd=tmp_path, start_new_session=True)
    data.wait_for(lambda: any(key >= "b-00150" for key in data.lines_in(tmp_path / "calls")))
    data.wait_for(lambda: json.loads(data.cli("status", "out", "--json", cwd=tmp_path))["total"]["rows"])
    os.killpg(task.pid, signal.SIGKILL)
    task.wait()
    data.cli(*command, "out", env={"CALLS": tmp_path / "later"}, cwd=tmp_path)
    data.cli(*command, "straight", cwd=tmp_path)
    assert {key[0] for key in data.lines_in(tmp_path / "later")} == {"b"}
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "straight")
    assert stats_of(tmp_path / "out") == stats_of(tmp_path / "straight")


def holds_the_first(row):
    """Until the two after it have passed, which are long enough to keep both cutting threads waiting."""
    passed = os.environ["CALLS"]
    if row["recording"] == "a":
        data.wait_for(lambda: len(data.lines_in(passed)) == 2)
    with open(passed, "a") as file:
        file.write("passed\n")


def test_recordings_that_overtake_the_first_do_not_stop_it(tmp_path, long_talk, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    longer = encoded(np.tile(data.samples_of(long_talk)[0], 2))
    rows = cut(tmp_path, {"a.wav": long_talk, "b.wav": longer, "c.wav": longer}, holds_the_first, Segment())
    assert len(rows) == 20 * len(SENTENCES)


def test_reuse_cuts_only_the_new_recording(tmp_path, long_talk, talk):
    first = cut(tmp_path, {"old/a.wav": long_talk})
    second = cut(tmp_path, {"new/a.wav": encoded(talk[0])}, out="second", reuse=tmp_path / "out", concurrent=2)
    assert second == cut(tmp_path, {}, out="fresh") and stats_of(tmp_path / "second")["reused_rows"] == len(first)


def test_a_damaged_recording_is_named_or_a_bad_row(tmp_path, talk, long_talk):
    files = {"a.wav": encoded(talk[0]), "b.wav": long_talk[:-9000], "c.wav": b"no audio"}
    with pytest.raises(DataError, match="b.wav.*cut off"):
        cut(tmp_path, files)
    rows = cut(tmp_path, {}, on_error="skip", max_bad_rows=2)
    assert {row["recording"] for row in rows} == {"a"} and stats_of(tmp_path / "out")["bad_rows"] == 2


def test_memory_holds_the_file_and_not_its_samples(tmp_path):
    sentence, peaks = soxr.resample(joined([spoken(SENTENCES[0])], 0.4)[0], RATE, 16_000), []
    for count in (60, 600):
        (path,) = data.write(tmp_path / str(count), {"a.wav": encoded(np.tile(sentence, count), rate=16_000)})
        code = f"""import resource as r, sis_datasets.speech as s, sis_datasets as d
d.prepare({path!r}, out={f"{tmp_path}/out{count}"!r}, map_func=s.Segment(), num_proc=1)
status = dict(line.split(":") for line in open("/proc/self/status"))
print(max(int(status["VmHWM"].split()[0]), r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss))"""
        peaks.append(int(models.python(code)) * 1000)
        assert stats_of(tmp_path / f"out{count}")["rows"] == count
    assert peaks[1] < os.path.getsize(path) + 1.2 * peaks[0]


def test_what_it_cannot_do_is_refused(tmp_path):
    with pytest.raises(SpecError, match="twice min_seconds"):
        Segment(max_seconds=5, min_seconds=3)
    with pytest.raises(SpecError, match="may have one Segment"):
        prepare("x", out=tmp_path, map_func=[Segment(), Segment(max_seconds=5)])
    texts = views.prepared(tmp_path / "texts", data.numbered_parquet(tmp_path))
    with pytest.raises(SpecError, match="no audio among"):
        prepare(str(texts), out=tmp_path / "a", map_func=Segment())
    with pytest.raises(SpecError, match="main job"):
        add_columns(texts, out=tmp_path / "b", map_func=Segment())
