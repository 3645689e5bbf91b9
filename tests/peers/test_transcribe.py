"""`Transcribe` with the real wav2vec2 and whisper-tiny. Small random models stand in where no text is looked at."""

import json
import shutil

import numpy as np
import pytest
import soxr

from sis_datasets import OutputError, SourceError, SpecError, add_columns, prepare
from sis_datasets.speech import ErrorRate, Transcribe
from support import data, models, views
from support.exports import stored
from support.model_hub import ModelHub
from support.models import RATE, SENTENCES, WAV2VEC2, WHISPER, encoded, joined, spoken


def row(name, audio, text=""):
    return {"id": name, "text": text, "audio": audio and {"bytes": audio, "path": None}}


def cer(said, heard):
    return ErrorRate()({"text": said, "hypothesis": heard})["cer"]


def heard(source, out, *steps, **options):
    add_columns(source, out=out, map_func=list(steps), **{"num_proc": 1, **options})
    return {each["id"]: each["hypothesis"] for each in views.stored_rows(out)}


@pytest.mark.parametrize("model", [WAV2VEC2, WHISPER])
def test_real_models_hear_any_clip_whatever_its_neighbours(tmp_path, model):
    stereo = soxr.resample(np.stack([spoken(SENTENCES[2])] * 2, axis=1), RATE, 44_100)
    long = np.concatenate([joined(map(spoken, SENTENCES[:8]))[0], np.zeros(62 * RATE), spoken(SENTENCES[8])])
    rows = [
        row("wav", encoded(spoken(SENTENCES[0])), SENTENCES[0]),
        row("8 kHz", encoded(soxr.resample(spoken(SENTENCES[1]), RATE, 8000), "FLAC", 8000), SENTENCES[1]),
        row("stereo", encoded(stereo, "OGG", 44_100), SENTENCES[2]),
        row("long", encoded(long, "FLAC"), " ".join(SENTENCES[:9])),
        *(row(name, audio) for name, audio in {"none": None, "empty": encoded(np.zeros(0))}.items()),
        row("tiny", encoded(np.zeros(3))),
    ]
    step = Transcribe(models.folder(model), seconds=600)
    texts = heard(stored(tmp_path / "in", rows), tmp_path / "out", step)
    assert all(cer(each["text"], texts[each["id"]]) <= 0.12 for each in rows[:4]), texts
    assert (texts["none"], texts["empty"]) == (None, "")
    alone = heard(stored(tmp_path / "few", rows[:3]), tmp_path / "alone", Transcribe(step.model, seconds=1))
    assert alone.items() <= texts.items()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Folders of random CTC models: two plain ones, and one with a layer norm and an adapter for each language."""
    root = tmp_path_factory.mktemp("small")
    models.python(f"from support import models; models.make_small({str(root)!r})")
    return root


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    rows = [row(f"u{n}", data.clip(0.2 + n / 7, seed=n)) for n in range(6)]
    return stored(tmp_path_factory.mktemp("clips") / "in", rows[:3], rows[3:])


def test_only_models_that_ignore_padding_get_it(small):
    import torch

    from sis_datasets.speech.recognizers import Ctc

    torch.set_num_threads(1)
    plain, masked = Ctc(small / "one", "cpu", None), Ctc(small / "adapters", "cpu", "deu")
    windows = [masked.features(spoken(text)) for text in SENTENCES[:4]]
    assert (plain.ignores_padding, masked.ignores_padding) == (False, True)
    for model in (plain, masked):
        alone, model.pads = model.texts(windows), True  # as on a GPU
        assert all(alone) and (model.texts(windows) == alone) == model.ignores_padding


def test_a_language_chooses_the_adapter_and_its_letters(small, clips, tmp_path):
    german, greek = (heard(clips, tmp_path / c, Transcribe(small / "adapters", language=c)) for c in ("deu", "ell"))
    assert set("".join(german.values())) <= set("abcde ") and set("".join(greek.values())) <= set("αβγδε ")
    assert all(german.values()) and all(greek.values())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ModelHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield hub


def test_an_output_keeps_the_commit_that_it_was_planned_with(hub, small, clips, tmp_path):
    first = hub.push("lab/model", small / "one")
    add_columns(clips, out=tmp_path / "out", map_func=Transcribe("lab/model"), only_buckets=[0], num_proc=1)
    second = hub.push("lab/model", small / "two")
    with pytest.raises(OutputError, match=r"code has changed \(the model model"):
        heard(clips, tmp_path / "out", Transcribe(f"lab/model@{second}"))
    asked = hub.requests
    old = heard(clips, tmp_path / "out", Transcribe("lab/model"))
    assert hub.requests == asked and hub.downloads.count("model.safetensors") == 1
    assert old == heard(clips, tmp_path / "one", Transcribe(small / "one"))

    with pytest.raises(SpecError, match="code has changed.*the model"):
        heard(clips, tmp_path / "new", Transcribe("lab/model"), reuse=tmp_path / "out")
    assert heard(clips, tmp_path / "pinned", Transcribe(f"lab/model@{first}"), reuse=tmp_path / "out") == old
    assert json.loads((tmp_path / "pinned/stats.json").read_text())["reused_rows"] == 6
    assert heard(clips, tmp_path / "out", Transcribe(f"lab/model@{second}"), redo_old_code=True) != old


def test_offline_a_downloaded_model_is_found_and_another_is_named(hub, small, clips, tmp_path, monkeypatch):
    hub.push("lab/model", small / "one")
    online = heard(clips, tmp_path / "online", Transcribe("lab/model"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    asked = hub.requests
    assert heard(clips, tmp_path / "offline", Transcribe("lab/model")) == online and hub.requests == asked
    with pytest.raises(SourceError, match="lab/other@main is no folder here, and cannot be fetched"):
        heard(clips, tmp_path / "other", Transcribe("lab/other"))


def test_new_weights_in_a_folder_are_changed_code(small, clips, tmp_path):
    folder = shutil.copytree(small / "one", tmp_path / "model")
    old = heard(clips, tmp_path / "out", Transcribe(folder))
    data.write(folder, {"trainer_state.json": "{}", "optimizer.pt": ""})
    shutil.copyfile(small / "one/model.safetensors", folder / "model.safetensors")
    assert heard(clips, tmp_path / "out", Transcribe(folder, seconds=3, device="cpu")) == old
    shutil.copyfile(small / "two/model.safetensors", folder / "model.safetensors")
    assert "Out of date" in data.cli("status", tmp_path / "out")
    with pytest.raises(OutputError, match="code has changed.*the model"):
        heard(clips, tmp_path / "out", Transcribe(folder))


def test_the_task_itself_never_imports_torch(small, clips, tmp_path):
    code = f"""import sys, sis_datasets.speech as s, sis_datasets as d
d.add_columns({str(clips)!r}, out={str(tmp_path)!r}, map_func=s.Transcribe({str(small / "one")!r}), num_proc=1)
print(sorted({{"torch", "transformers"}} & set(sys.modules)))"""
    assert models.python(code) == "[]"


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("no-head", {}, "takes CTC and Whisper models, and this is Wav2Vec2Model"),
        ("lost-head", {}, "lacks weights such as lm_head"),
        ("one", {"language": "de"}, "no choice of languages"),
        ("absent", {}, "absent is no folder with a config.json"),
        (models.folder(WHISPER), {"language": "klingon"}, "does not know the language 'klingon'"),
    ],
)
def test_a_wrong_model_is_never_a_bad_row(small, clips, tmp_path, model, options, cause):
    with pytest.raises(SpecError, match=cause):
        prepare(str(clips), out=tmp_path, map_func=Transcribe(small / model, **options), on_error="skip", num_proc=1)


def test_a_tar_may_hold_clips_of_several_formats(small, tmp_path, run):
    members = [("a.wav", data.clip(1)), ("b.flac", data.clip(1, format="FLAC"))]
    tar = data.write(tmp_path, {"a.tar": data.tar_bytes(members)})
    first, second = views.rows_of(run("webdataset", tar, map_func=Transcribe(small / "one")))
    assert first["hypothesis"] and second["hypothesis"]
