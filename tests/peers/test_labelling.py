"""The example config under the real Sisyphus, with whisper-tiny as its teacher and a Hub on loopback."""

import json
import re

from sis_datasets.speech import ErrorRate
from support import data, models, views
from support.model_hub import ModelHub
from support.models import SENTENCES, WAV2VEC2, WHISPER, encoded, joined, spoken
from support.sis import example_setup, needs_sisyphus

SMALLER = {
    r", 20\n": ", 1\n",
    "whisper-small": "whisper-tiny",
    "DEV_HOURS = 5": "DEV_HOURS = 0.002",
    '"cpu": 4': '"cpu": 1',
}


def edit(config, changes):
    for old, new in changes.items():
        text, count = re.subn(old, new, config.read_text())
        assert count, old
        config.write_text(text)


def jobs(setup, name):
    return set(setup.folder.glob(f"work/sis_datasets/jobs/{name}*"))


def stats_of(job):
    return json.loads((job / "output/stats.json").read_text())


@needs_sisyphus
def test_the_example_resumes_and_then_pays_only_for_a_new_recording(tmp_path):
    setup, config = example_setup(tmp_path), tmp_path / "config/labelling.py"
    edit(config, SMALLER)
    talks = {f"talks/{n}.flac": encoded(joined(map(spoken, SENTENCES[n::3]))[0], "FLAC") for n in range(3)}
    data.write(tmp_path, dict(list(talks.items())[:2]))
    with ModelHub() as hub:
        for model in (WHISPER, WAV2VEC2):
            hub.push(model, models.folder(model))
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home"}

        setup.start("config/labelling.py", **env)
        log = data.wait_for(lambda: next(tmp_path.glob("work/*/*/AddColumns*/output/*/.store/calls/*/0/*"), None))
        data.wait_for(lambda: log.stat().st_size)
        setup.stop()
        (first,), asked = jobs(setup, "AddColumns"), hub.requests
        assert not (first / "output/stats.json").exists()
        edit(config, {r"Transcribe\(JUDGE\)": "Transcribe(JUDGE, seconds=10)"})
        setup.run("config/labelling.py", **env)
        assert stats_of(first)["rows"] == 8 and hub.requests == asked
        assert "seconds" in (first / "info").read_text()

        data.write(tmp_path, dict(list(talks.items())[2:]))
        edit(config, {r'\["first"\]': '["first", "second"]'})
        setup.run("config/labelling.py", **env)
        assert hub.downloads.count("model.safetensors") == 2

    (second,) = jobs(setup, "AddColumns") - {first}
    made = [(stats_of(job)["rows"], stats_of(job).get("reused_rows")) for job in (second, *jobs(setup, "TransformAnd"))]
    assert made[0] == (12, 8) and set(made[1:]) == {(8, None), (12, 8)}
    rows = sorted(views.rows_of(second), key=lambda row: row["id"])
    said = " ".join(text for n in range(3) for text in SENTENCES[n::3])
    assert ErrorRate()({"text": said, "hypothesis": " ".join(row["text"] for row in rows)})["wer"] < 0.1
    kept = json.loads(setup.output("labelling/stats.json").read_text())
    assert kept["rows"] == sum(row["cer"] <= 0.1 for row in rows) >= 10
    assert len(data.lines_in(setup.output("labelling/dev.stm"))) == kept["splits"]["dev"]["rows"] + 1
    assert "Error rates" in setup.output("labelling/report.html").read_text()

    before = jobs(setup, "")
    edit(config, {"MAX_CER = 0.1": "MAX_CER = 0.02"})
    setup.run("config/labelling.py", **env)
    assert {job.name.partition(".")[0] for job in jobs(setup, "") - before} == {"SelectJob", "ExportTranscriptsJob"}
    assert json.loads(setup.output("labelling/stats.json").read_text())["rows"] == sum(r["cer"] <= 0.02 for r in rows)
    assert setup.jobs_that_wrote(b"OggS") <= {"TransformAndMapHuggingFaceDatasetJob"}
