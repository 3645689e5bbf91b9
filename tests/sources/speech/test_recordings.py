"""What holds for every manifest: finding, cutting and loading its recordings."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from sis_datasets import DataError, SourceError, SpecError, prepare
from sis_datasets.audio import Transcode, codec, decoders
from sis_datasets.audio.segments import Samples, SegmentValue
from sis_datasets.audio.value import AudioValue
from sis_datasets.engine.planning import find_sources
from sis_datasets.sources.files import blocks
from sis_datasets.sources.speech import collect, table
from sis_datasets.sources.speech.kaldi import split as kaldi_split
from sis_datasets.spec import make_spec
from support import codecs, data
from support.speech import RATE, jsonl, noise, record, rows_in, same, samples


def spans(path, starts, duration=1.5):
    return jsonl(*({"audio_filepath": str(path), "offset": start, "duration": duration} for start in starts))


def part(whole, row, rate=RATE):
    return whole[round(row["start"] * rate) :][: round(row["duration"] * rate)]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", "PCM_24"), ("a.wav", "FLOAT"), ("a.flac", "PCM_24"), ("a.sph", "PCM_16"), ("a.ogg", "VORBIS"),
     ("a.opus", "OPUS"), ("a.mp3", "MPEG_LAYER_III"), ("a.m4a", None), ("a.webm", None)],
)  # fmt: skip
def test_segments_are_slices_of_a_straight_decode(tmp_path, corpus, name, subtype):
    rate = 48_000 if name == "a.webm" else RATE
    if subtype:
        whole = record(tmp_path / name, 40, subtype=subtype)
    else:
        data.write(tmp_path, {name: codecs.encoded(noise(40, rate=rate), rate, *codecs.KINDS[name[2:]])})
        whole = AudioValue(None, tmp_path / name)["array"]
    starts = [38.9, 0, *range(1, 12), 11.25, *range(25, 38)]
    rows = corpus("nemo", {"m.json": spans(name, starts)}, num_proc=2, max_shard_size=400_000)
    assert [row["start"] for row in rows] == sorted(starts) and rows[-1]["duration"] == pytest.approx(1.1, abs=0.15)
    assert all(same(row, part(whole, row, rate)) for row in rows)


@pytest.mark.parametrize("name", ["a.ogg", "a.mp3"])
def test_all_workers_together_decode_once_and_encode_once(tmp_path, corpus, monkeypatch, name):
    def logging(function, log):
        def logged(*args):
            result = function(*args)
            with open(tmp_path / log, "a") as file:
                print(len(result), file=file)
            return result

        return logged

    whole = record(tmp_path / name, 240)
    monkeypatch.setattr(decoders.Sndfile, "_decode", logging(decoders.Sndfile._decode, "decoded"))
    monkeypatch.setattr(codec, "encode_blocks", logging(codec.encode_blocks, "encoded"))
    files = {"m.json": spans(name, range(0, 234, 6), 7)}
    rows = corpus("nemo", files, map_func=Transcode(format="flac"), num_proc=3)
    assert sum(map(int, data.lines_in(tmp_path / "decoded"))) < 1.5 * len(whole)
    assert len(data.lines_in(tmp_path / "encoded")) == len(rows) == 39
    np.testing.assert_allclose(samples(rows[-1]), part(whole, rows[-1]), atol=2**-15)


def test_kills_change_no_byte(tmp_path):
    for name in ("a.opus", "b.mp3"):
        record(tmp_path / name, 60)
    (manifest,) = data.write(tmp_path, {"m.json": spans("a.opus", range(59)) + spans("b.mp3", range(59))})
    command = [
        "run",
        "nemo",
        "--data-files",
        manifest,
        "--max-shard-size",
        "400kB",
        "--map",
        "support.functions:logged",
    ]
    data.cli(*command, "--out", tmp_path / "unbroken", "--num-proc", 1)
    calls, out = tmp_path / "calls", tmp_path / "killed"
    for count in (40, 110):
        env = {"CALLS": calls, "DELAY": 0.02}
        process = data.start_cli(*command, "--out", out, "--num-proc", 2, env=env, start_new_session=True)
        data.wait_for(lambda count=count: len(data.lines_in(calls)) >= count)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.path.exists(manifest) and os.remove(manifest)  # no task reads it again
    data.cli(*command, "--out", out, "--num-proc", 3)
    assert data.shards_of(out) == data.shards_of(tmp_path / "unbroken") and len(rows_in(out)) == 118


def test_a_recording_of_ten_times_the_length_takes_no_more_memory(tmp_path):
    code = """
import resource, sys, sis_datasets
from sis_datasets.audio import Transcode
sis_datasets.prepare("nemo", out=sys.argv[1] + ".out", load_dataset_opts={"data_files": sys.argv[1]}, num_proc=1)
own = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""
    record(tmp_path / "minute.mp3", 60, rate=16_000)
    peaks = []
    for minutes in (6, 60):
        files = {f"{minutes}.json": spans(f"{minutes}.mp3", range(0, minutes * 60, minutes))}
        files[f"{minutes}.mp3"] = (tmp_path / "minute.mp3").read_bytes() * minutes
        peaks.append(int(subprocess.check_output([sys.executable, "-c", code, data.write(tmp_path, files)[0]])))
    assert peaks[1] - peaks[0] < 30_000  # kB, of the 230,000 that the samples have


@pytest.mark.parametrize("recordings", [1, 100])
def test_planning_holds_no_text_in_memory(tmp_path, monkeypatch, recordings):
    monkeypatch.setattr(kaldi_split, "WINDOW_ROWS", 100)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200_000)
    record(tmp_path / "a.wav")
    ids = range(4000)
    files = {
        "wav.scp": "".join(f"r{n} a.wav\n" for n in range(100)),
        "segments": "".join(f"u{n} r{n % recordings} 0 1\n" for n in ids),
        "text": "".join(f"u{n} {'word ' * 2000}\n" for n in ids),
    }
    data.write(tmp_path, files)
    tracemalloc.start()
    found, _ = find_sources(make_spec(tmp_path), lambda count: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [item.extra["samples"] for item in found.splits["train"]] == [4000 // recordings] * recordings
    assert peak < len(files["text"]) / 4


def test_even_buckets_share_one_long_recording(tmp_path, corpus):
    record(tmp_path / "a.ogg", 50)
    files = {"m.json": spans("a.ogg", range(48))}
    whole, shared = corpus("nemo", files), corpus("nemo", files, concurrent=4, balance="even")
    assert sorted(shared, key=lambda row: row["start"]) == whole
    assert [len(data.table_of(bucket / "train")) for bucket in corpus.out.glob("dataset_shard_*")] == [12] * 4


def test_reuse_takes_the_recordings_whose_lines_and_files_are_unchanged(tmp_path, corpus):
    for seed, name in enumerate("abcd"):
        record(tmp_path / f"{name}.wav", 20, seed=seed)
    options = {"map_func": Transcode(format="flac"), "max_shard_size": 200_000}
    corpus("nemo", {"m.json": "".join(spans(f"{name}.wav", range(8)) for name in "abc")}, **options)
    old = corpus.out
    record(tmp_path / "b.wav", 20, seed=9)
    files = {"m.json": "".join(spans(f"{name}.wav", range(8), 1 if name == "c" else 1.5) for name in "dabc")}
    corpus("nemo", files, **options)
    fresh = data.shards_of(corpus.out)
    corpus("nemo", files, reuse=old, **options)
    assert data.shards_of(corpus.out) == fresh
    assert json.loads((corpus.out / "stats.json").read_text())["reused_items"] == 1


def test_past_the_limit_of_items_each_holds_several_recordings(tmp_path, corpus, monkeypatch):
    wholes = [record(tmp_path / f"{n}.wav", seed=n) for n in range(7)]
    monkeypatch.setattr(table, "MAX_ITEMS", 3)
    monkeypatch.setattr(collect, "WINDOW_ROWS", 4)
    rows = corpus("nemo", {"m.json": "".join(spans(f"{n}.wav", [0.5, 0.25, 0]) for n in range(7))}, concurrent=2)
    assert "".join(row["recording"] for row in rows[::3]) == "0126345"
    assert len(rows) == 21 and all(same(row, part(wholes[int(row["recording"])], row)) for row in rows)


def test_relative_paths_start_at_audio_root_or_the_manifest_or_the_working_folder(tmp_path, corpus, monkeypatch):
    for path, seconds in {"lists/a.wav": 1, "a.wav": 2, "b.wav": 3, "root/a.wav": 4, "root/b.wav": 5}.items():
        record(tmp_path / path, seconds)
    monkeypatch.chdir(tmp_path)
    files = {"lists/m.json": jsonl({"audio_filepath": "a.wav"}, {"audio_filepath": "b.wav"})}
    assert [row["duration"] for row in corpus("nemo", files)] == [1, 3]
    assert [row["duration"] for row in corpus("nemo", files, opts={"audio_root": "root"})] == [4, 5]


def test_missing_recordings_are_told_together_at_planning(tmp_path, corpus, caplog):
    record(tmp_path / "b.wav")
    files = {"m.json": "".join(spans(f"{name}.wav", [0, 0.5]) for name in "abc")}
    with pytest.raises(SourceError, match=r"(?s)2 of the recordings are missing.*line 1.*a\.wav.*line 5.*c\.wav"):
        corpus("nemo", files)
    assert not [path for path in corpus.out.rglob("*") if path.is_file()]
    assert len(corpus("nemo", files, skip=True)) == 2 and len(corpus.bad) == 4 and "missing" in caplog.text


def test_recordings_and_manifests_may_be_urls(tmp_path, corpus, serve):
    whole = record(tmp_path / "served/a.ogg", 50)
    data.write(tmp_path / "served", {"m.json": spans("a.ogg", range(48))})
    hub = serve(tmp_path / "served")
    rows = corpus("nemo", opts={"data_files": f"{hub.url}/plain/m.json"}, num_proc=2)
    assert len(rows) == 48 and all(same(row, part(whole, row)) for row in rows)
    assert hub.sent["a.ogg"] < 1.1 * (tmp_path / "served/a.ogg").stat().st_size
    for url in (f"{hub.url}/plain/a.ogg?token=secret", "hf://datasets/lab/corpus/a.ogg"):
        assert corpus("nemo", {"m.json": spans(url, [3])}) == rows[3:4]
        assert "secret" not in (corpus.out / "plan.jsonl").read_text()
    with pytest.raises(SourceError, match="1 of the recordings are missing"):
        corpus("nemo", {"m.json": spans(f"{hub.url}/plain/b.ogg", [0])})
    with pytest.raises(SpecError, match="allow_commands"):
        corpus("nemo", {"m.json": spans("pipe:true", [0])})


def test_a_damaged_recording_costs_only_its_own_segments(tmp_path, corpus):
    record(tmp_path / "a.flac")
    data.write(tmp_path, {"b.flac": (tmp_path / "a.flac").read_bytes()[:9000]})
    files = {"m.json": spans("b.flac", [0, 0.5]) + spans("a.flac", [0])}
    with pytest.raises(DataError, match="m.json, line 1: the audio is cut off"):
        corpus("nemo", files)
    assert [row["id"] for row in corpus("nemo", files, skip=True)] == ["a"] and len(corpus.bad) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"audio_dir": "."}, "no option audio_dir"), ({"allow_commands": "no"}, "True or False"),
     ({"columns": ["txt"]}, "'text'"), ({"data_files": None}, "needs data_files"), ({"split": "dev"}, "no split")],
)  # fmt: skip
def test_wrong_options_are_refused(tmp_path, options, message):
    files = data.write(tmp_path, {"m.json": spans("a.wav", [0])})
    with pytest.raises(SpecError, match=message):
        prepare("nemo", out=tmp_path / "out", load_dataset_opts={"data_files": files, **options})


def test_a_function_sees_a_segment_as_any_other_audio():
    def segment():
        return SegmentValue(Samples(noise(0.1), RATE, "WAV", "PCM_16"), "a")

    plain = AudioValue(codec.encode(noise(0.1), RATE, "wav"), "a.wav")
    for way in (
        dict,
        lambda audio: {**audio},
        lambda audio: audio.copy(),
        lambda audio: pickle.loads(pickle.dumps(audio)),
    ):
        assert way(segment()) == plain
    assert segment() == plain and segment().get("bytes") == segment().data() == plain["bytes"]
    assert (segment()["array"] == plain["array"]).all() and (segment().read(0.05) == plain.read(0.05)).all()
    changed = segment()
    changed["bytes"] = data.clip(0.2)
    assert len(changed["array"]) == 1600 and Transcode()({"audio": changed})["audio"]["bytes"] == data.clip(0.2)
