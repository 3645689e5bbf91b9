import io
import time

import numpy as np
import pytest
import soundfile

from sis_datasets import DataError, SpecError, open_dataset
from sis_datasets.audio import Transcode, codec
from sis_datasets.audio.value import AudioValue
from sis_datasets.diagnose.peek import peek
from support import data
from support.data import clip, samples_of

SHIPPED = [
    ("WAV", "PCM_U8"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAV", "ULAW"),
    ("FLAC", "PCM_16"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", None),
]


def transcoded(source, **options):
    return Transcode(**options)({"audio": {"bytes": source, "path": "a.b.x"}})["audio"]


@pytest.mark.parametrize(("format", "subtype"), SHIPPED)
@pytest.mark.parametrize("target", ["wav", "flac", "ogg", "opus"])
def test_what_corpora_ship_becomes_the_wanted_form(format, subtype, target):
    source = clip(0.5, 48_000, 2, format, subtype)
    audio = transcoded(source, sampling_rate=16_000, num_channels=1, format=target)
    (samples, rate), original = samples_of(audio["bytes"]), samples_of(source)[0].mean(axis=1)
    assert (samples.shape, rate, audio["path"]) == ((8000,), 16_000, f"a.b.{target}")
    assert np.corrcoef(samples, original[::3])[0, 1] > 0.97


def test_the_bytes_are_the_same_on_every_call():
    source = clip(0.3, subtype="FLOAT")
    first = [transcoded(source, format=f, sampling_rate=16_000)["bytes"] for f in ("wav", "ogg", "opus")]
    time.sleep(1.1)  # a float WAV is stamped with the second
    assert [transcoded(source, format=f, sampling_rate=16_000)["bytes"] for f in ("wav", "ogg", "opus")] == first


def test_a_clip_of_a_thousand_seconds():
    assert soundfile.info(io.BytesIO(transcoded(clip(1000, 16_000), format="ogg")["bytes"])).duration == 1000


def test_a_loud_clip_does_not_wrap_around():
    square = np.repeat(np.tile([1.0, -1.0], 20), 480)
    soundfile.write(sink := io.BytesIO(), square, 48_000, format="WAV")
    samples = samples_of(transcoded(sink.getvalue(), sampling_rate=16_000)["bytes"])[0]
    assert (samples.reshape(40, 160)[:, 2:-2] * np.tile([1, -1], 20)[:, None]).min() > 0.5


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_lossless_stays_lossless_and_the_wanted_form_stays_untouched(subtype):
    source = clip(subtype=subtype, channels=2)
    flac = transcoded(source, format="flac")["bytes"]
    assert (samples_of(flac, "int32")[0] == samples_of(source, "int32")[0]).all()
    assert transcoded(flac, format="flac", sampling_rate=8000, num_channels=2)["bytes"] is flac


def test_quality_changes_the_size():
    low, high = (len(transcoded(clip(3), format="ogg", quality=q)["bytes"]) for q in (0.1, 0.9))
    assert low < high


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_half_a_clip_is_a_bad_row(format):
    source = clip(4, 16_000, format=format)
    with pytest.raises(DataError, match="cut off|cannot be decoded"):
        transcoded(source[: len(source) * 2 // 3])


@pytest.mark.parametrize(
    "options", [{"format": "mp3"}, {"quality": 0.5}, {"format": "opus", "sampling_rate": 44_100}, {"num_channels": 0}]
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(SpecError):
        Transcode(**options)


@pytest.mark.parametrize(
    ("format", "cast", "tolerance"),
    [("FLAC", {}, 0), ("MP3", {}, 0), ("OGG", {"num_channels": 2}, 0), ("FLAC", {"sampling_rate": 16_000}, 1e-4)],
)
def test_a_segment_equals_a_slice_of_the_whole(format, cast, tolerance):
    source, feature = clip(5, 44_100, 2, format), {"_type": "Audio", **cast}
    whole, audio = AudioValue(source, None, feature)["array"], AudioValue(source, None, feature)
    for start, end in [(3.1, 4.25), (0, 0.5), (4.5, 9)]:
        part = whole[..., round(start * audio["sampling_rate"]) : round(end * audio["sampling_rate"])]
        np.testing.assert_allclose(audio.read(start, end), part, atol=tolerance, rtol=0)


def test_a_segment_decodes_only_itself(monkeypatch):
    lengths, read = [], codec.read
    monkeypatch.setattr(codec, "read", lambda *args: lengths.append(len(found := read(*args))) or found)
    AudioValue(clip(60, format="FLAC"), None).read(30, 31)
    assert lengths == [8000]


def segments(batch):
    parts = [(key, audio, n) for key, audio in zip(batch["__key__"], batch["wav"]) for n in range(int(key[-1]))]
    return {
        "id": [f"{key}/{n}" for key, _, n in parts],
        "wav": [
            {"array": audio.read(n / 10, (n + 1) / 10), "sampling_rate": audio["sampling_rate"]}
            for _, audio, n in parts
        ],
    }


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_one_row_to_many_keeps_samples_order_and_lineage(tmp_path, run, batch_size):
    files = data.speech_tars(tmp_path, 3, 4, seconds=0.4)
    options = {"batched": True, "batch_size": batch_size, "remove_columns": ["txt", "__key__", "__url__"]}
    out = run("webdataset", files, map_func=segments, map_opts=options, concurrent=2, max_shard_size=12_000)
    rows = open_dataset(out, order="source").with_format("arrow")[:].to_pylist()
    assert [row["id"] for row in rows] == [
        f"{key}/{n}" for key in data.keys_of(range(3), 4) for n in range(int(key[-1]))
    ]
    assert (samples_of(rows[-1]["wav"]["bytes"])[0] == samples_of(clip(0.4, seed=2003))[0][1600:2400]).all()
    source = peek(out, key="01_002/1")[0].source
    assert source == f"{files[1]}, " + (
        "sample 2, members 01_002.*" if batch_size == 1 else "one of sample 0 to 3: a batched function hides which"
    )
