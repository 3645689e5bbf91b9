"""Each published corpus beside lhotse's recipe. The differences are those that docs/corpora.md lists."""

import re
import shutil

import pytest
from lhotse import audio_backend, recipes

from sis_datasets import prepare
from support.miniatures import NAMES, miniature, rows_by_split


def mls(folder, out):
    return recipes.prepare_mls(folder.parent, opus=False)["german"]


def commonvoice(folder, out):
    return recipes.prepare_commonvoice(folder.parent, out)["de"]


def tedlium(folder, out):
    with audio_backend("LibsndfileBackend"):  # or it would call sph2pipe
        return recipes.prepare_tedlium(folder)


def vctk(folder, out):
    return {"train": recipes.prepare_vctk(folder, use_edinburgh_vctk_url=True, mic_id="mic1")}


def voxpopuli(folder, out):
    shutil.copytree(folder / "raw_audios/original", out / "raw_audios/de")
    shutil.copy(folder / "asr_de.tsv.gz", out)  # or it would download that
    return recipes.prepare_voxpopuli(out, out, lang="de")


def fleurs(folder, out):
    """lhotse's downloader lays the files out in its own way."""
    shutil.copytree(folder / "audio", out / "de_de")
    shutil.copytree(folder, out / "metadata/de_de", ignore=shutil.ignore_patterns("audio"))
    return recipes.prepare_fleurs(out, out / "manifests", languages="de_de")["de_de"]


RECIPES = {
    "librispeech": lambda folder, out: recipes.prepare_librispeech(folder),
    "libritts": lambda folder, out: recipes.prepare_libritts(folder, ["dev-clean", "train-other-500"]),
    "ljspeech": lambda folder, out: {"train": recipes.prepare_ljspeech(folder)},
    "gigaspeech": lambda folder, out: recipes.prepare_gigaspeech(folder, out),
    **{recipe.__name__: recipe for recipe in (mls, commonvoice, tedlium, vctk, voxpopuli, fleurs)},
}
THEIR_TEXT = {"ljspeech": "original_text", "gigaspeech": "original_text"}
NO_SPEAKER = {"gigaspeech": "N/A", "voxpopuli": "None", "fleurs": r"\d+_\d+"}
DROPPED_TEXTS = {"gigaspeech": "<MUSIC>", "voxpopuli": ""}


@pytest.mark.parametrize("name", NAMES)
def test_texts_times_and_speakers_are_lhotses(tmp_path, name):
    folder = miniature(name).unpack(tmp_path / "in")
    (tmp_path / "theirs").mkdir()
    prepare(name, out=tmp_path / "out", load_dataset_opts={"data_dir": folder}, num_proc=1)
    ours, theirs = rows_by_split(tmp_path / "out"), RECIPES[name](folder, tmp_path / "theirs")
    assert sorted(ours) == sorted(part.lower().replace("-", "_") for part in theirs)

    for part, manifests in theirs.items():
        rows = sorted(ours[part.lower().replace("-", "_")], key=lambda row: (row["recording"], row["start"]))
        segments = [each for each in manifests["supervisions"] if each.text != DROPPED_TEXTS.get(name)]
        segments.sort(key=lambda segment: (segment.recording_id, segment.start))
        assert len(rows) == len(segments) > 0
        for row, segment in zip(rows, segments):
            is_unknown = name in NO_SPEAKER and re.fullmatch(NO_SPEAKER[name], segment.speaker)
            assert row[THEIR_TEXT.get(name, "text")] == segment.text
            assert row["speaker"] == (None if is_unknown else segment.speaker)
            assert (row["recording"], row["start"]) == (segment.recording_id, segment.start)
            assert row["duration"] == pytest.approx(segment.duration, abs=1e-4)
            assert row["id"] == segment.id or name in ("voxpopuli", "fleurs")
            assert not segment.gender or row["gender"] == segment.gender
