"""A function or a transcript that is corrected between two starts of the real Sisyphus manager."""

import json

from sis_datasets import open_dataset
from sis_datasets.cli import main
from support import data
from support.sis import EAGER, Setup, needs_sisyphus

pytestmark = needs_sisyphus

CONFIG = """
from mine.labels import label
options = dict(split="train")
job = TransformAndMapHuggingFaceDatasetJob({source!r}, load_dataset_opts=options, map_func=label, concurrent=2)
job.rqmt = dict(cpu=1, mem=1, time=1)
tk.register_output("stats", job.out_stats)
"""
CONSUMER = """
from mine.labels import Reader
tk.register_output("seen", Reader(job.out_dirs[0]).out)
"""
FUNCTION = """
from sisyphus import Job, Task
from support.functions import logged

class Reader(Job):
    def __init__(self, folder):
        self.folder, self.out = folder, self.output_var("seen")

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        from support.data import table_of

        self.out.set(table_of(self.folder.get_path())["version"].unique().to_pylist())

def label(row):
    logged(row)
    return dict(version={version!r})
"""


def said(capsys, *words, status=0):
    capsys.readouterr()
    assert main(list(map(str, words))) == status
    return "".join(capsys.readouterr())


def test_rows_from_old_code_are_refused_and_kept_or_redone_on_request(tmp_path, capsys):
    def edit(text):
        data.write(setup.folder, {"recipe/mine/__init__.py": "", "recipe/mine/labels.py": text})

    data.speech_tars(tmp_path / "tars", 2)
    setup = Setup(tmp_path / "setup", CONFIG.format(source=str(tmp_path / "tars")), EAGER)
    edit(FUNCTION.format(version="old"))
    setup.run(PILL="01_000")
    job = setup.job()
    counts, sentence = {"rows": 10, "buckets": {"0": 10}}, "10 rows came from other code: 10 in bucket 0."
    edit("def label(:")
    assert f"since they last ran, {sentence}" in said(capsys, "resume", job)
    edit(FUNCTION.format(version="corrected"))
    assert said(capsys, "resume", job).startswith(sentence)
    setup.run()
    log = (job / "log.run.2").read_text()
    assert "the code has changed (mine.labels.label)" in log and "--keep-old-code" in log and "TypeError" not in log

    said(capsys, "resume", job, "--keep-old-code")
    setup.run()
    assert json.loads(setup.output("stats").read_text())["old_code"] == counts
    report = json.loads(said(capsys, "status", job, "--json", "--html", tmp_path / "page"))
    assert (report["old_code"], report["out_of_date"]) == (counts, []) and sentence in (tmp_path / "page").read_text()

    said(capsys, "resume", job, "--redo-old-code")
    assert [(job / f"output/dataset_shard_{i}/state.json").exists() for i in (0, 1)] == [False, True]
    with open(setup.folder / "config/main.py", "a") as config:
        config.write(CONSUMER)
    setup.run(CALLS=tmp_path / "calls")
    assert sorted(data.lines_in(tmp_path / "calls")) == data.keys_of([0])
    assert setup.output("seen").read_text() == "['corrected']\n"
    assert "old_code" not in json.loads(setup.output("stats").read_text())

    edit(FUNCTION.format(version="newest"))
    assert "Out of date: the code has changed (label in" in said(capsys, "status", job)
    refusal = said(capsys, "resume", job, "--redo-old-code", status=1)
    assert "/Reader." in refusal and "`version`" in refusal
    assert list(open_dataset(job)["version"]) == ["corrected"] * 20


SPEECH = """
from mine.labels import label
def corpus(**more):
    job = TransformAndMapHuggingFaceDatasetJob({source!r}, map_func=label, concurrent=2, **more)
    job.rqmt = dict(cpu=1, mem=1, time=1)
    return job
job = corpus()
{more}
job.add_alias("corpus")
tk.register_output("text", ExportTranscriptsJob(job.out_dirs, format="kaldi").out_file)
"""


def test_another_version_with_reuse_makes_only_the_corrected_recording_again(tmp_path, capsys):
    names = [f"u{number}" for number in range(4)]
    clips = {f"{name}.wav": data.clip(seed=seed) for seed, name in enumerate(names)}
    text, scp = ("".join(line.format(name) for name in names) for line in ("{0} said {0}\n", "{0} {0}.wav\n"))
    data.write(tmp_path / "data", {**clips, "text": text, "wav.scp": scp})
    setup = Setup(tmp_path / "setup", SPEECH.format(source=str(tmp_path / "data"), more=""), EAGER)
    data.write(setup.folder, {"recipe/mine/__init__.py": "", "recipe/mine/labels.py": FUNCTION.format(version=1)})
    setup.run()
    assert "Out of date" not in said(capsys, "status", setup.folder / "alias/corpus")
    data.write(tmp_path / "data", {"text": text.replace("said u2", "sang u2")})
    assert "data/text has changed" in said(capsys, "status", setup.folder / "alias/corpus")
    assert "data/text has changed" in said(capsys, "status", setup.job("ExportTranscripts"))
    more = "job = corpus(version=2, reuse=job.out_dirs)"
    Setup(setup.folder, SPEECH.format(source=str(tmp_path / "data"), more=more), EAGER)
    setup.run(CALLS=tmp_path / "calls")
    assert data.lines_in(tmp_path / "calls") == ["u2"]
    assert setup.output("text").read_text() == text.replace("said u2", "sang u2")
