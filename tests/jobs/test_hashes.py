"""Job ids must never change. If one of these fails, fix the code and not the test."""

import json
import os
import subprocess
import sys

import pytest

from support import data
from support.sis import Setup, needs_sisyphus

HEAD = """
import json, pathlib, pickle, sys, functools
from sisyphus import tk
from {package} import Lookup, RetryPolicy, SpecError
from {package}.audio import Transcode
from {package}.jobs import *
from support import functions as f
Job = TransformAndMapHuggingFaceDatasetJob
assert not {{"datasets", "pyarrow", "torch"}} & set(sys.modules)
"""
JOBS = """
import datasets
full = Job(
    "MLCommons/peoples_speech", "clean",
    load_dataset_opts={"split": "train", "features": f.some_features(), "data_files": [tk.Path("/a.tar")]},
    transform=f.even_ids, transform_scope="rows", map_opts={"remove_columns": "flac"},
    map_func=[Lookup(tk.Path("/t.tsv"), key="path"), Transcode(sampling_rate=16_000, format="ogg")],
    max_shard_size="1GB", concurrent=100, balance="size", max_files=3, retry=RetryPolicy(),
)
jobs = [Job("lab/corpus"), full, DownloadAndPrepareHuggingFaceDatasetJob("lab/corpus", "clean", split="dev"),
        ExtractTextFromHuggingFaceDatasetJob("lab/corpus")]
jobs += [kind(full.out_dirs) for kind in (CombineBucketsJob, VerifyDatasetJob, ExportHdfJob, ExportOggZipJob)]
pickle.dumps(jobs)
print(json.dumps([job.job_id() for job in jobs]))
"""
PINNED = [
    "TransformAndMapHuggingFaceDatasetJob.7qjoj3T9qtkU",
    "TransformAndMapHuggingFaceDatasetJob.MM40g1tFOoyA",
    "DownloadAndPrepareHuggingFaceDatasetJob.Wb6QEOumsIm9",
    "ExtractTextFromHuggingFaceDatasetJob.JsF47aBvHRTe",
    "CombineBucketsJob.z8I41WLg14bs",
    "VerifyDatasetJob.z8I41WLg14bs",
    "ExportHdfJob.z8I41WLg14bs",
    "ExportOggZipJob.z8I41WLg14bs",
]


def evaluated(tmp_path, code, package="sis_datasets"):
    return Setup(tmp_path).python(HEAD.format(package=package) + code)


@needs_sisyphus
@pytest.mark.parametrize("package", ["sis_datasets", "recipe.sis_datasets"])
def test_ids_are_pinned_whether_installed_or_linked_into_recipe(tmp_path, package):
    if package.startswith("recipe"):
        (tmp_path / "recipe").mkdir()
        os.symlink(data.ROOT / "recipe/sis_datasets", tmp_path / "recipe/sis_datasets")
    ids = json.loads(evaluated(tmp_path, JOBS, package).splitlines()[0])
    assert ids == [f"sis_datasets/jobs/{name}" for name in PINNED]


@needs_sisyphus
def test_equal_meanings_hash_alike_and_others_do_not(tmp_path):
    warnings = evaluated(
        tmp_path,
        """
import datasets
plain = Job("a/b")
assert Job("a/b", concurrent=None, max_shard_size="500MB", map_opts={}, transform=[], transform_scope="rows") is plain
assert Job("a/b", transform=f.even_ids) is Job("a/b", transform=f.even_ids, transform_scope="bucket")
assert Job("a/b", on_error="skip", source_cache="/c", non_hashed_map_opts={"num_proc": 3}) is plain
assert Job("a/b", load_dataset_opts={"token": "hf_x", "revision": None}) is plain is not Job("a/b", concurrent=1)
assert Job("a/b", map_func=f.logged) is Job("a/b", map_func=[f.logged]) is Job("a/b", map_func=(f.logged,))
files = [Job("json", load_dataset_opts={"data_files": v}) for v in ("x", ["x"], (pathlib.Path("x"),), {"train": "x"})]
assert len(set(files)) == 1
assert Job("a/b", map_func=Transcode()) is Job("a/b", map_func=Transcode(column="audio", output_column="audio"))
columns = list(f.some_features().items())
orders = [Job("a/b", load_dataset_opts={"features": datasets.Features(dict(c))}) for c in (columns, columns[::-1])]
assert orders[0] is not orders[1]
assert not hasattr(Job("a/b", concurrent=2), "out_dir") and list(Job("a/b", concurrent=2).out_dirs) == [0, 1]
table = tk.Path("/t.tsv")
assert table in Job("a/b", map_func=functools.partial(f.logged, x=Lookup(table, key="k")))._sis_inputs
""",
    )
    assert "with another non_hashed_map_opts, on_error, source_cache" in warnings
    assert "token or signed URL becomes readable" in warnings


@needs_sisyphus
def test_every_job_has_a_version_that_counts_unless_it_is_none(tmp_path):
    code = """
import sis_datasets.jobs as jobs
more = {"AddColumnsJob": {"map_func": f.logged}, "SelectJob": {"choose": []}, "ExportTranscriptsJob": {"format": "stm"}}
from support.toy_export import Letters
more["ExportJob"] = {"exporter": Letters()}
for name in (name for name in jobs.__all__ if name.endswith("Job")):
    make = functools.partial(getattr(jobs, name), tk.Path("/rows"), **more.get(name, {}))
    ids = [job.job_id() for job in (make(), make(version=None), make(version=2), make(version="b"), make(version=0))]
    print(name, ids[0] == ids[1], len(set(ids)))
"""
    lines = evaluated(tmp_path, code).splitlines()
    assert len(lines) == 15 and all(line.endswith(" True 4") for line in lines), lines


@needs_sisyphus
def test_mistakes_are_caught_when_the_config_is_read(tmp_path):
    messages = evaluated(
        tmp_path,
        """
for wrong in [dict(concurrent=0), dict(map_func=lambda row: row), dict(num_shards=2, max_shard_size="1GB"),
              dict(load_dataset_opts={"features": lambda: None}), dict(map_opts={"cache_file_name": "x"})]:
    try:
        Job("a/b", **wrong)
    except SpecError as error:
        print(error)
""",
    ).splitlines()
    words = ["concurrent", "lambda", "not both", "lambda", "cache_file_name"]
    assert [word in message for word, message in zip(words, messages, strict=True)] == [True] * 5


@pytest.mark.parametrize("stranger", ["raise ModuleNotFoundError", ""])
def test_without_the_real_sisyphus_the_import_says_where_it_is(tmp_path, stranger):
    data.write(tmp_path, {"sisyphus/__init__.py": stranger})
    result = subprocess.run(
        [sys.executable, "-c", "import sis_datasets.jobs"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "ImportError" in result.stderr and "https://github.com/rwth-i6/sisyphus" in result.stderr


@needs_sisyphus
def test_the_documented_way_to_keep_a_finished_output_keeps_its_hash(tmp_path):
    evaluated(
        tmp_path,
        """
old = Job("a/b")
kept = tk.Path("/anywhere/dataset", hash_overwrite=(f"{old.job_id()}/output", "dataset"))
assert CombineBucketsJob(kept) is CombineBucketsJob(old.out_dir)
""",
    )
