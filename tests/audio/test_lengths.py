"""Audio with no stated length, or a wrong one, decodes whole or is a bad row."""

import io
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets import DataError, SpecError
from sis_datasets.audio import Transcode, codec, info
from sis_datasets.audio.clip import Clip
from sis_datasets.audio.layout import ogg
from sis_datasets.audio.value import AudioValue
from support import codecs
from support.data import clip, samples_of

RATE, FRAMES = 16_000, 64_000
NOISE = np.random.default_rng(0).integers(-9000, 9000, (FRAMES, 1), np.int16)
LOUD_FIRST = NOISE * (np.arange(FRAMES) < 8000)[:, None]


def written(format, subtype=None, samples=NOISE, rate=RATE):
    soundfile.write(sink := io.BytesIO(), samples, rate, subtype, format=format)
    return sink.getvalue()


def put(data, at, value):
    return data[:at] + value + data[at + len(value) :]


def sized(format, name, size, gap=0, width=4, order="little"):
    data = written(format)
    return put(data, data.index(name) + 4 + gap, size.to_bytes(width, order))


def flac_stating(frames):
    return put(written("FLAC"), 22, frames.to_bytes(4, "big"))


def mp3_stating(factor):
    data = written("MP3")
    at = data.index(b"Xing") + 8
    return put(data, at, int(int.from_bytes(data[at : at + 4], "big") * factor).to_bytes(4, "big"))


def bare_mp3(samples=NOISE, rate=RATE):
    data = written("MP3", samples=samples, rate=rate)
    return data[data.index(data[:2], data.index(b"LAME") + 36) :]


def pages(data):
    starts = [found.start() for found in re.finditer(b"OggS", data)]
    return [data[start:end] for start, end in zip(starts, [*starts[1:], None])]


def ogg_stating(factor, *kind):
    *first, last = pages(written("OGG", *kind))
    position = int(int.from_bytes(last[6:14], "little") * factor)
    data = bytearray(b"".join([*first, put(last, 6, position.to_bytes(8, "little"))]))
    ogg.fix_serial(memoryview(data))
    return bytes(data)


ID3, ID3V1 = b"ID3\3\0\0\0\0\1\0" + bytes(128), b"TAG" + b"x" * 125
# The bytes, and how many times they hold the four seconds.
WHOLE = {
    "wav stating nothing": (lambda: sized("WAV", b"data", 0), 1),
    "wav stating 4 GB": (lambda: sized("WAV", b"data", 2**32 - 1), 1),
    "wav stating half": (lambda: sized("WAV", b"data", FRAMES), 1),
    "wav of a recorder that died": (lambda: put(sized("WAV", b"data", 1000), 4, (1036).to_bytes(4, "little")), 1),
    "wav with a chunk behind": (lambda: written("WAV") + b"LIST" + (600).to_bytes(4, "little") + b"x" * 600, 1),
    "wav with tags behind": (lambda: written("WAV") + ID3 * 3, 1),
    "wav with padding": (lambda: written("WAV") + bytes(900), 1),
    "joined wavs": (lambda: written("WAV") * 2, 2),
    "aiff stating half": (lambda: sized("AIFF", b"SSND", FRAMES, order="big"), 1),
    "au stating half": (lambda: sized("AU", b".snd", FRAMES, 4, order="big"), 1),
    "caf stating half": (lambda: sized("CAF", b"data", FRAMES, 0, 8, "big"), 1),
    "w64 stating half": (lambda: sized("W64", b"data", FRAMES, 12, 8), 1),
    "rf64 stating half": (lambda: sized("RF64", b"ds64", FRAMES, 12, 8), 1),
    "sphere stating half": (lambda: written("NIST").replace(b"64000", b"32000", 1), 1),
    "flac stating nothing": (lambda: flac_stating(0), 1),
    "flac stating half": (lambda: flac_stating(FRAMES // 2), 1),
    "flac stating whole frames too few": (lambda: flac_stating(4096 * 15), 1),
    "flac with tags": (lambda: ID3 + written("FLAC") + ID3V1, 1),
    "joined flacs": (lambda: written("FLAC") * 2, 2),
    "mp3 stating nothing": (lambda: bare_mp3(LOUD_FIRST), 1),
    "mp3 stating nothing, quiet first": (lambda: bare_mp3(LOUD_FIRST[::-1]), 1),
    "mp3 stating zero": (lambda: mp3_stating(0), 1),
    "mp3 stating half": (lambda: mp3_stating(0.5), 1),
    "mp3 in a wav": (lambda: put(written("WAV")[:44], 20, b"\x55") + bare_mp3(LOUD_FIRST), 1),
    "joined mp3s": (lambda: written("MP3") * 3, 3),
    "joined mp3s with tags": (lambda: (ID3 + bare_mp3() + ID3V1) * 2, 2),
    "joined mp3s, one stating nothing": (lambda: written("MP3") + bare_mp3(), 2),
    "chained vorbis": (lambda: written("OGG") + written("OGG"), 2),
    "chained opus with one serial number": (lambda: written("OGG", "OPUS") * 3, 3),
}
BAD = {
    **{
        f"cut {format}": lambda format=format: written(format)[:-1500]
        for format in ("WAV", "AIFF", "AU", "CAF", "W64", "RF64", "NIST", "FLAC", "OGG", "MP3")
    },
    "flac stating twice": lambda: flac_stating(2 * FRAMES),
    "cut flac stating nothing": lambda: flac_stating(0)[:-1500],
    "mp3 stating twice": lambda: mp3_stating(2),
    "mp3 with a gap": lambda: put(bare_mp3(), 5000, bytes(2000)),
    "mp3s of two rates": lambda: bare_mp3() + bare_mp3(rate=22_050),
    "ogg cut between pages": lambda: b"".join(pages(written("OGG"))[:-1]),
    "ogg without a page": lambda: b"".join(page for n, page in enumerate(pages(written("OGG"))) if n != 3),
    "ogg with a flipped byte": lambda: put(written("OGG"), 9000, b"??"),
    "ogg stating half": lambda: ogg_stating(0.5),
    "vorbis of one page stating half": lambda: ogg_stating(0.5, "VORBIS", NOISE // 9000, 44_100),
    "opus of one page stating half": lambda: ogg_stating(0.5, "OPUS", NOISE[:12_000]),
    "opus stating twice": lambda: ogg_stating(2, "OPUS"),
    "ogg stating twice": lambda: ogg_stating(2),
    "chain of two rates": lambda: written("OGG") + written("OGG", rate=8000),
    "cut m4a": lambda: codecs.encoded(NOISE, RATE, *codecs.KINDS["m4a"])[:-9000],
    "cut flac in ogg": lambda: codecs.encoded(NOISE, RATE, "ogg", "flac")[:-9000],
    "cut webm": lambda: codecs.encoded(NOISE, RATE, *codecs.KINDS["webm"])[:-9000],
}


def transcoded(data, **options):
    return Transcode(duration_column="seconds", **options)({"audio": data})


@pytest.mark.parametrize("name", WHOLE)
def test_it_decodes_whole(name):
    data, times = WHOLE[name][0](), WHOLE[name][1]
    frames = len(AudioValue(data, None)["array"])
    assert 0 <= frames - times * FRAMES <= (2000 * times if "mp3" in name else 0)  # the encoder's delay and padding
    assert info.measure(data).frames == info.from_headers(data).frames == frames
    row = transcoded(data)  # also where the format stays, any program must read all of the result
    assert row["seconds"] == frames / RATE and soundfile.info(io.BytesIO(row["audio"]["bytes"])).frames == frames
    if not re.search("mp3|vorbis|opus", name):
        assert (samples_of(row["audio"]["bytes"], "int16")[0] == np.tile(NOISE[:, 0], times)).all()


@pytest.mark.parametrize("name", BAD)
def test_it_is_a_bad_row(name):
    with pytest.raises(DataError, match="the audio"):
        transcoded(BAD[name]())


@pytest.mark.filterwarnings("ignore:Exception ignored from cffi")  # soundfile's, for a seek before the start
@given(
    st.sampled_from(["WAV", "AIFF", "W64", "NIST", "FLAC", "OGG", "MP3"]), st.integers(0, 300), st.binary(max_size=6)
)
def test_any_damage_gives_samples_or_our_error(format, at, junk):
    data = written(format, samples=NOISE[:6000])
    try:
        assert transcoded(put(data, at, junk) if junk else data[:at], format="wav")["seconds"] >= 0
    except DataError as error:
        assert "audio" in str(error) or "cannot be" in str(error)


@pytest.mark.parametrize("kind", codecs.KINDS)
def test_what_soundfile_cannot_read_goes_through_pyav(kind):
    samples = samples_of(clip(2, 48_000, 2), "int16")[0]
    data = codecs.encoded(samples, 48_000, *codecs.KINDS[kind])
    found = samples_of(transcoded(data)["audio"]["bytes"], "int16")[0]
    assert 0 <= len(found) - len(samples) <= 2048 and info.measure(data)[:3] == (len(found), 48_000, 2)
    assert info.from_headers(data) is None
    assert info.measure(data * 2).frames >= 2 * len(found)
    delay = 1024 if kind == "aac" else 0  # raw AAC cannot state it
    assert np.corrcoef(found[delay:][: len(samples), 1], samples[:, 1])[0, 1] > (0.999999 if kind == "alac" else 0.98)


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    data = codecs.encoded(NOISE, RATE, *codecs.KINDS["m4a"])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SpecError, match=r"sis-datasets with its \[av\] extra"):
        transcoded(data)


def test_sphere_is_read_and_shorten_is_refused_by_name():
    for subtype in ("PCM_16", "ULAW"):
        data = written("NIST", subtype)
        assert (samples_of(transcoded(data)["audio"]["bytes"])[0] == samples_of(data)[0]).all()
    with pytest.raises(DataError, match="embedded-shorten"):
        transcoded(written("NIST").replace(b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00"))


@pytest.mark.parametrize("times", [1, 2, 3, 8, 16])
def test_joined_flacs_on_disk_are_noticed(tmp_path, times):
    (tmp_path / "a.flac").write_bytes(written("FLAC", samples=np.tile(NOISE, (6, 1))) * times)
    with open(tmp_path / "a.flac", "rb") as file:
        assert Clip(file).frames == 6 * times * FRAMES


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize("bare", [False, True])
def test_a_leap_into_an_mp3_gives_the_samples_of_a_straight_decode(rate, bare):
    samples = np.r_[np.tile(LOUD_FIRST, (3, 1)), np.tile(NOISE, (5, 1))]
    data = bare_mp3(samples, rate) if bare else written("MP3", samples=samples, rate=rate)
    whole, opened = Clip(data).read(), Clip(data, for_segments=True)
    for start in [*np.random.default_rng(0).integers(0, len(whole), 20).tolist(), len(whole) - 10]:
        assert (opened.read(start, start + 3000) == whole[start : start + 3000]).all()


def test_segments_of_an_mp3_with_broken_frames_do_not_depend_on_what_was_read_before():
    data = bytearray(written("MP3", samples=np.tile(NOISE, (8, 1)), rate=8000))
    for frame in list(re.finditer(rb"\xff\xe3.\xc4", bytes(data)))[20::97]:
        data[frame.end() : frame.end() + 3] = b"\0\x7f\xff"
    starts, one = range(0, 8 * FRAMES, 30_000), Clip(bytes(data), for_segments=True)
    for start in starts:
        fresh = Clip(bytes(data), for_segments=True)
        assert (one.read(start, start + 30_000) == fresh.read(start, start + 30_000)).all()


@pytest.mark.parametrize("format", ["flac", "ogg"])
def test_a_long_clip_gets_the_bytes_of_one_resampled_at_once(format):
    source = clip(14, 44_100, 2, "FLAC")
    at_once = codec.resample(codec.with_channels(samples_of(source)[0], 1), 44_100, 16_000)
    found = transcoded(source, sampling_rate=16_000, num_channels=1, format=format)["audio"]["bytes"]
    assert found == codec.encode(at_once, 16_000, format)


def test_transcoding_an_hour_takes_the_memory_of_six_minutes():
    code = """
import io, re, numpy as np, soundfile
from sis_datasets.audio import Transcode

with soundfile.SoundFile(sink := io.BytesIO(), "w", 48_000, 2, format="FLAC", compression_level=0) as file:
    for _ in range(360):
        file.write(np.zeros((48_000, 2), np.int16))
for times in (1, 10):
    audio = sink.getvalue() * times
    row = Transcode(sampling_rate=12_000, num_channels=1, duration_column="seconds")({"audio": audio})
    print(row["seconds"], re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    (short, first_kb), (long, second_kb) = (map(float, line.split()) for line in output.splitlines())
    assert (short, long) == (360, 3600) and second_kb - first_kb < 20_000


@given(st.integers(1, 2), st.lists(st.tuples(st.integers(0, 50), st.integers(0, 255)), max_size=2), st.integers(0, 3))
def test_a_wavs_header_tells_what_its_decoder_does(channels, edits, cut):
    data = bytearray(clip(channels=channels))
    for at, byte in edits:
        data[at] = byte

    def told(by):
        try:
            return by(bytes(data[: len(data) - cut]))
        except DataError:
            return "unreadable"

    assert told(info.from_headers) in (told(info.measure), None)
