"""Samples lie where a player has them and keep their waveform, or the clip is a bad row."""

import io
import re
import struct

import av
import numpy as np
import pytest
import soundfile

from sis_datasets import DataError
from sis_datasets.audio import Transcode
from sis_datasets.audio.clip import Clip
from sis_datasets.audio.layout import ogg
from support import codecs
from support.data import samples_of
from support.speech import Corpus, jsonl, noise, samples

RATE = 8000
PIECE = noise(4096 / RATE)  # a frame of ALAC
SOUND, LENGTH = PIECE[:, 0] / 32768, len(PIECE)


@pytest.mark.parametrize("container", ["ipod", "matroska"])
def test_a_gap_is_silence(container):
    found = Clip(codecs.timed([(0, PIECE), (2, PIECE)], RATE, container, "alac")).read()[:, 0]
    assert np.array_equal(found, np.concatenate([SOUND, np.zeros(2 * RATE - LENGTH), SOUND]))


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_audio_that_starts_after_the_picture_begins_with_silence(container):
    found = Clip(codecs.timed([(1.5, PIECE)], RATE, container, "alac", picture=True)).read()[:, 0]
    assert np.array_equal(found, np.concatenate([np.zeros(12_000), SOUND]))


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("late.m4a", lambda: codecs.timed([(3, PIECE)], RATE, "ipod", "alac"), "starts at 3.00 s"),
        ("fast.mka", lambda: codecs.timed([(0, PIECE), (0.3, PIECE)], RATE, "matroska", "alac"), "fall behind"),
        ("gap.opus", lambda: codecs.timed([(0, noise(2)), (3, noise(2))], RATE, "ogg", "libopus"), "gap"),
    ],
)
def test_segments_at_unsure_times_are_bad_rows(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(DataError, match=words):
        Corpus(tmp_path)("nemo", {"m.json": jsonl({"audio_filepath": name, "offset": 0.4, "duration": 0.4})})


def test_a_whole_clip_that_starts_late_is_its_samples(tmp_path):
    (tmp_path / "piece.m4a").write_bytes(codecs.timed([(60, PIECE)], RATE, "ipod", "alac"))
    (row,) = Corpus(tmp_path)("nemo", {"m.json": jsonl({"audio_filepath": "piece.m4a"})}, map_func=Transcode())
    assert np.array_equal(samples(row), SOUND)


def pages_of(data):
    starts = [found.start() for found in re.finditer(b"OggS", data)]
    return [bytearray(data[start:stop]) for start, stop in zip(starts, [*starts[1:], None])]


def joined(pages):
    data = bytearray(b"".join(pages))
    ogg.fix_serial(memoryview(data))
    return bytes(data)


def moved(page, frames):
    struct.pack_into("<q", page, 6, struct.unpack_from("<q", page, 6)[0] + frames)


def test_opus_whose_positions_start_later_loses_its_pre_skip_too():
    whole = codecs.encoded(noise(3, rate=48_000), 48_000, "ogg", "libopus")
    pages = pages_of(whole)
    for page in pages[2:]:
        moved(page, 480_000)
    assert np.array_equal(Clip(joined(pages)).read(), Clip(whole).read())


def test_a_piece_from_ffmpeg_needs_no_last_page_but_a_whole_one():
    whole = codecs.encoded(noise(3, rate=48_000), 48_000, "ogg", "libopus")
    piece = b"".join(pages_of(whole)[:4])
    found = Clip(piece).read()
    assert len(found) == len(samples_of(piece)[0]) > 48_000 and np.array_equal(found, Clip(whole).read(0, len(found)))
    for rest in (whole[len(piece) :][:2], whole[len(piece) :][:99]):
        with pytest.raises(DataError, match="cut off"):
            Clip(piece + rest)


@pytest.mark.parametrize("kind", ["begins before 0", "is one late page", "is trimmed with no last page"])
def test_pieces_of_opus_that_libsndfile_refuses_are_whole(kind):
    whole = codecs.encoded(noise(0.5 if "one" in kind else 2.5, rate=48_000), 48_000, "ogg", "libopus")
    pages = pages_of(whole)
    for page in pages[2:]:
        moved(page, {"begins before 0": -24_000, "is one late page": 96_000}.get(kind, 0))
    pages[-1][5] *= "trimmed" not in kind
    wanted = Clip(whole).read()
    assert np.array_equal(Clip(joined(pages)).read()[: len(wanted)], wanted)


def test_opus_in_webm_loses_all_its_pre_skip_at_any_rate():
    sound = np.sin(np.arange(16_000) ** 2 / 30_000)[:, None]
    stored = codecs.encoded((sound * 9000).astype(np.int16), 16_000, "webm", "libopus")
    found = Clip(stored).read()[::3, 0]
    assert np.correlate(found, sound[100:-100, 0]).argmax() == 100


def test_flac_that_ffmpeg_has_cut_or_joined_under_one_header_is_whole():
    first, second = noise(2, seed=1), noise(3, seed=2)
    one, other = (codecs.encoded(samples, RATE, "flac", "flac") for samples in (first, second))
    with av.open(io.BytesIO(other)) as file:
        frames = [bytes(packet) for packet in file.demux() if packet.size]
    assert np.array_equal(Clip(one + b"".join(frames)).read(dtype="int16"), np.concatenate([first, second]))
    piece = Clip(other[: other.index(frames[0])] + b"".join(frames[2:]))
    rest = second[-piece.frames :]
    assert RATE < len(rest) < len(second) and np.array_equal(piece.read(5000, dtype="int16"), rest[5000:])


def test_ogg_with_more_samples_than_time_is_a_bad_row():
    pages = pages_of(codecs.encoded(noise(4, rate=48_000), 48_000, "ogg", "libopus"))
    for page in pages[3:]:
        moved(page, -12_000)
    with pytest.raises(DataError, match="fall behind"):
        Clip(joined(pages))


def test_vorbis_may_state_a_millisecond_more_than_it_has():
    soundfile.write(sink := io.BytesIO(), noise(3), RATE, format="OGG")
    pages = pages_of(sink.getvalue())
    moved(pages[-1], 2 * RATE)
    moved(pages[-1], len(samples_of(joined(pages))[0]) + 8 - 5 * RATE)
    assert len(Clip(joined(pages)).read()) == len(samples_of(joined(pages))[0]) + 8


@pytest.mark.parametrize("format", ["flac", "ogg"])
def test_floats_may_lose_their_peaks_but_not_their_waveform(format):
    tone = np.sin(np.arange(RATE) / 9)
    result = Transcode(format=format)({"audio": {"array": 1.1 * tone, "sampling_rate": RATE}})
    assert np.corrcoef(result["audio"]["array"], tone)[0, 1] > 0.99
    for peak in (2, 20_000):
        soundfile.write(sink := io.BytesIO(), peak * tone, RATE, "FLOAT", format="WAV")
        with pytest.raises(DataError, match=f"reach {peak}.*1/32768"):
            Transcode(format=format)({"audio": sink.getvalue()})
