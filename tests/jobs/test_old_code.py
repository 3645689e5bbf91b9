"""A function that is corrected between two starts of the real Sisyphus manager."""

import json

from sis_datasets import open_dataset
from sis_datasets.cli import main
from support import data
from support.sis import Setup, needs_sisyphus

pytestmark = needs_sisyphus

CONFIG = """
from mine.labels import label
options = dict(split="train")
job = TransformAndMapHuggingFaceDatasetJob({source!r}, load_dataset_opts=options, map_func=label, concurrent=2)
job.rqmt = dict(cpu=1, mem=1, time=1)
tk.register_output("stats", job.out_stats)
"""
FUNCTION = """
from support.functions import logged

def label(row):
    logged(row)
    return dict(version={version!r})
"""


def test_rows_from_old_code_are_counted_and_redone_on_request(tmp_path, capsys):
    def said(*words):
        capsys.readouterr()
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    def edit(text):
        data.write(setup.folder, {"recipe/mine/__init__.py": "", "recipe/mine/labels.py": text})

    def run_version(version, **env):
        edit(FUNCTION.format(version=version))
        setup.run(**env)

    data.speech_tars(tmp_path / "tars", 2)
    setup = Setup(tmp_path / "setup", CONFIG.format(source=str(tmp_path / "tars")))
    run_version("old", PILL="01_000")
    job = setup.job()
    counts, sentence = {"rows": 10, "buckets": {"0": 10}}, "10 rows came from other code: 10 in bucket 0."
    assert "other code" not in said("resume", job)
    edit("def label(:")
    assert f"since they last ran, {sentence}" in said("resume", job)
    edit(FUNCTION.format(version="corrected"))
    assert said("resume", job).startswith(sentence)

    run_version("corrected")
    assert json.loads(setup.output("stats").read_text())["old_code"] == counts
    assert json.loads(said("status", job, "--json"))["old_code"] == counts
    assert sentence in said("status", job, "--html", tmp_path / "page") and sentence in (tmp_path / "page").read_text()
    assert said("resume", job).startswith(sentence)

    said("resume", job, "--redo-old-code")
    run_version("corrected", CALLS=tmp_path / "calls")
    assert sorted(data.lines_in(tmp_path / "calls")) == data.keys_of([0])
    assert list(open_dataset(job)["version"]) == ["corrected"] * 20
    assert "old_code" not in json.loads(setup.output("stats").read_text()) and "other code" not in said("status", job)
