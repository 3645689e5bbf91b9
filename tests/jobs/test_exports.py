"""The export jobs, under the real Sisyphus."""

import ast
import gzip
import json
import runpy
import shutil

from support import data
from support.exports import speech, stored
from support.sis import Setup, needs_sisyphus
from support.training import sequences

pytestmark = needs_sisyphus
HEAD = """
import json, pickle, sys
from sisyphus import tk
from sisyphus.delayed_ops import DelayedBase
from sisyphus.hash import short_hash
from sisyphus.tools import extract_paths
from sis_datasets.jobs import *
from sis_datasets.jobs import ExportBlissJob, ExportParquetJob, ExportTranscriptsJob, ExportWebDatasetJob
"""
PINNED = [
    "ExportHdfJob.6eYUTcMfIGWn",
    "ExportOggZipJob.vXGAbjTbpYIp",
    "ExportBlissJob.wOGUtVcZ4fR6",
    "ExportTranscriptsJob.whZJoY3M3gZn",
    "ExportParquetJob.vSjKhzv5fHqA",
    "ExportWebDatasetJob.vSjKhzv5fHqA",
    "ExtractTextFromHuggingFaceDatasetJob.PnbLpta3EKFN",
    "ExportJob.gNvVr69632Dl",
    "Lm91hpmOWU5R",
]


def test_ids_are_pinned_and_a_dataset_depends_on_its_job(tmp_path):
    code = """
from dialogues import Table
from sis_datasets.jobs import ExportJob
dirs = TransformAndMapHuggingFaceDatasetJob("lab/corpus", concurrent=2).out_dirs
hdf, zips = ExportHdfJob(dirs, targets={"classes": "bpe"}), ExportOggZipJob(dirs, corpus_name="c")
jobs = [hdf, zips, ExportBlissJob(dirs), ExportTranscriptsJob(dirs, format="stm"), ExportParquetJob(dirs),
        ExportWebDatasetJob(dirs), ExtractTextFromHuggingFaceDatasetJob(dirs), ExportJob(dirs, Table())]
assert all({path.creator for path in extract_paths(job.returnn_dataset())} == {job} for job in (hdf, zips))
assert not {"numpy", "pyarrow"} & set(sys.modules)
ids = [job.job_id().removeprefix("sis_datasets/jobs/") for job in jobs]
print(json.dumps([*ids, short_hash(hdf.returnn_dataset())]))
pickle.loads(pickle.dumps(jobs))  # last, since it makes the jobs' paths absolute
"""
    shutil.copy(data.ROOT / "examples/sisyphus/recipe/speech/dialogues.py", tmp_path)
    assert json.loads(Setup(tmp_path).python(HEAD + code).splitlines()[0]) == PINNED


def test_every_job_takes_a_whole_output_and_returnn_reads_the_datasets(tmp_path):
    rows = speech(range(4), labels=lambda i: [i])
    out = stored(tmp_path / "out", rows[:2], [], rows[2:])
    code = f"""
out = tk.Path({str(out)!r})
hdf, zips = ExportHdfJob(out, targets={{"classes": "labels"}}), ExportOggZipJob(out)
others = [ExportBlissJob(out), ExportParquetJob(out), ExportWebDatasetJob(out)]
others.append(ExportTranscriptsJob(out, format="kaldi"))
others.append(ExtractTextFromHuggingFaceDatasetJob({{i: out.join_right(f"dataset_shard_{{i}}") for i in range(3)}}))
sys.modules["sisyphus"].toolkit._sis_running_in_worker = True
for job in (hdf, zips, *others):
    job._output.mkdir(parents=True)
    for task in job._sis_tasks():
        assert 0 <= job.completed_fraction() < 1
        for arguments in task._args:
            getattr(job, task._start)(*arguments)
filled = lambda job: {{k: v.get() if isinstance(v, DelayedBase) else v for k, v in job.returnn_dataset().items()}}
made = [str(path) for job in others for name, path in vars(job).items() if name.startswith("out_")]
print(json.dumps([filled(hdf), filled(zips), made]))
"""
    printed = Setup(tmp_path).python(HEAD + code).splitlines()[0]
    hdf, zips, (bliss, parquet, tars, kaldi, text) = json.loads(printed)
    assert {tag: found[0].tolist() for tag, found in sequences(hdf, "classes").items()} == {
        row["id"]: row["labels"] for row in rows
    }
    assert list(sequences(zips, "data")) == [line.split()[0] for line in data.lines_in(kaldi)]
    assert gzip.open(bliss).read().count(b"<segment ") == 4
    assert gzip.open(text, "rt").read().splitlines() == [row["text"] for row in rows]
    assert [len(list((tmp_path / folder).glob("*/train-*"))) for folder in (parquet, tars)] == [2, 2]


def test_the_exports_example_gives_datasets_and_references_with_the_same_names(tmp_path):
    examples = data.ROOT / "examples"
    runpy.run_path(str(examples / "make_corpus.py"))["make_corpus"](tmp_path / "corpus", tars=2, clips=10)
    setup = Setup(tmp_path, settings=(examples / "sisyphus/settings.py").read_text())
    shutil.copy(examples / "sisyphus/config/exports.py", tmp_path / "config")
    setup.run("config/exports.py")
    texts = ast.literal_eval(setup.output("exports/dev.py").read_text())
    datasets = {}
    for path in tmp_path.glob("work/sis_datasets/jobs/ExportOggZipJob.*/output/zips"):
        options = {"class": "OggZipDataset", "audio": None, "targets": {"class": "Utf8ByteTargets"}}
        found = sequences({**options, "path": ast.literal_eval(path.read_text())}, "classes")
        datasets[len(found)] = {tag: bytes(labels.tolist()).decode() for tag, (labels,) in found.items()}
    assert datasets[len(texts)] == texts and sum(datasets) == 20
    lines = [line.split(maxsplit=6) for line in data.lines_in(setup.output("exports/dev.stm"))[:-1]]
    assert {f"demo/{line[0]}/1": line[6] for line in lines} == texts
    assert gzip.open(setup.output("exports/dev.xml.gz")).read().count(b"<segment ") == len(texts)


def test_a_damaged_shard_is_the_last_error_and_zips_are_found_in_a_renamed_setup(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path, 1))
    setup = Setup(tmp_path / "old")
    code = f"""
        import os
        from sisyphus import tk
        from sis_datasets import DataError
        from sis_datasets.jobs import ExportOggZipJob, ExportTranscriptsJob
        rows = tk.Path({str(out)!r})
        zips, texts = ExportOggZipJob(rows), ExportTranscriptsJob(rows, format="kaldi")
    """
    setup.python(code + "\n        zips._sis_setup_directory(), zips.run(0), zips.finish()")
    renamed = Setup(setup.folder.rename(tmp_path / "new"))
    found = renamed.python(code + "\n        print([*map(os.path.exists, zips.returnn_dataset()['path'].get())])")
    assert found.startswith("[True]")
    shard = next(out.glob("dataset/*.arrow"))
    shard.write_bytes(shard.read_bytes().replace(b"00_003", b"00_993"))
    failing = "\n        try: texts.run()\n        except DataError as error: print(error)"
    assert "does not match its hash" in renamed.python(code + failing)


def test_stereo_zips_are_refused_unless_their_channels_are_stated(tmp_path):
    rows = speech([0], audio=lambda i: {"bytes": data.clip(channels=2), "path": "a.wav"})
    code = f"""
job = ExportOggZipJob(tk.Path({str(stored(tmp_path / "out", rows))!r}))
sys.modules["sisyphus"].toolkit._sis_running_in_worker = True
job._output.mkdir(parents=True)
job.check(), job.run(0), job.finish()
stated = job.returnn_dataset(audio={{"features": "raw", "num_channels": 2}})
print(json.dumps({{**stated, "path": stated["path"].get()}}))
assert short_hash(job.returnn_dataset()["path"]) == short_hash(job.out_zips)
try:
    pickle.loads(pickle.dumps(job.returnn_dataset()))["path"].get()
except ValueError as error:
    print(error)
"""
    options, refusal, *_ = Setup(tmp_path).python(HEAD + code).splitlines()
    assert sequences(json.loads(options), "data")["u00"][0].shape == (800, 2, 1)
    assert "2 channels" in refusal and "Transcode(num_channels=1)" in refusal
