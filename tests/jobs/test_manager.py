"""Under the real Sisyphus manager."""

import gzip
import json
import os
from contextlib import suppress

import psutil
import pytest

from sis_datasets import open_dataset, verify
from sis_datasets.store import progress
from support import data
from support.sis import EAGER, LOCAL, Setup, needs_sisyphus

pytestmark = needs_sisyphus

MAIN = """
job = TransformAndMapHuggingFaceDatasetJob(
    {source!r}, load_dataset_opts={{"split": "train"}}, map_func=functions.logged,
    concurrent={buckets}, max_shard_size=20_000
)
job.rqmt = {{"cpu": 1, "mem": 1, "time": 1}}
tk.register_output("stats", job.out_stats)
"""


def main_job(tmp_path, buckets, more="", settings=LOCAL):
    return Setup(tmp_path / "setup", MAIN.format(source=str(tmp_path / "tars"), buckets=buckets) + more, settings)


def test_a_chain_of_jobs_from_a_hub_that_drops_connections(tmp_path, serve):
    data.speech_tars(tmp_path / "repo", 9)
    serve(tmp_path / "repo", "drop")
    setup = Setup(
        tmp_path / "setup",
        MAIN.format(source="lab/corpus", buckets=4)
        + """
combined = CombineBucketsJob(job.out_dirs).out_dir
copy = DownloadAndPrepareHuggingFaceDatasetJob("webdataset", data_files={"dev": "hf://datasets/lab/corpus/*0.tar"})
text = ExtractTextFromHuggingFaceDatasetJob(copy.out_dir.join_right("dev"), column_name="txt")
tk.register_output("combined", combined)
tk.register_output("text", text.out_text)
tk.register_output("report", VerifyDatasetJob(job.out_dirs, deep=True).out_report)
""",
    )
    setup.run()
    assert len(data.table_of(setup.output("combined"))) == json.loads(setup.output("report").read_text())["rows"] == 90
    for bucket in range(4):
        keys = data.table_of(setup.job() / f"output/dataset_shard_{bucket}")["__key__"].to_pylist()
        assert keys == data.keys_of(range(bucket, 9, 4))
    assert gzip.decompress(setup.output("text").read_bytes()).decode().splitlines() == [
        f"words of {k}" for k in data.keys_of([0])
    ]


def test_it_runs_when_linked_into_recipe(tmp_path):
    data.speech_tars(tmp_path / "tars", 2)
    setup = main_job(tmp_path, 1)
    os.symlink(data.ROOT / "recipe/sis_datasets", setup.folder / "recipe/sis_datasets")
    config = setup.folder / "config/main.py"
    config.write_text(config.read_text().replace("from sis_datasets", "from recipe.sis_datasets"))
    setup.run()
    assert json.loads(setup.output("stats").read_text())["rows"] == 20


def test_ten_kills_and_then_success(tmp_path, run):
    data.speech_tars(tmp_path / "tars", 2, 50)
    setup, commits = main_job(tmp_path, 1, settings=EAGER), 0
    setup.start(DELAY=0.12)
    try:
        folder = data.wait_for(lambda: list(setup.folder.glob("work/*/*/*/output/dataset_shard_0")))[0]
        for _ in range(10):
            beat = data.wait_for(lambda c=commits: (found := progress.read(folder)).get("commits", 0) > c and found)
            worker = psutil.Process(beat["pid"])
            for process in (worker.parent(), worker):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            data.wait_for(lambda: progress.state_of(folder, progress.read(folder)) == "interrupted")
            commits = progress.read(folder)["commits"]
        logs = setup.wait()
    finally:
        setup.stop()
    assert setup.output("stats").exists() and "retry_error" not in logs and "buckets: 1 " in logs
    assert list(open_dataset(setup.job())["__key__"]) == data.keys_of([0, 1], 50)


def test_resume_after_an_exception_and_repair_after_cleanup_redo_nothing_else(tmp_path):
    data.speech_tars(tmp_path / "tars", 6)
    setup, calls = main_job(tmp_path, 3), tmp_path / "calls"
    setup.run(PILL="04_008")
    job = setup.job()
    assert f"sis-datasets resume {job}" in (log := (job / "log.run.2").read_text()) and "Do not clear the job" in log
    assert "sis-datasets resume" in data.cli("status", job, status=1)
    assert "bucket 1" in data.cli("resume", job) and not list(job.glob("error.*"))
    setup.run(CALLS=calls)
    assert setup.output("stats").exists() and set(data.lines_in(calls)) <= set(data.keys_of([4])[4:])

    original = data.shards_of(job / "output")
    os.system(f"cd {job} && rm -rf work && tar -czf finished.tar.gz --remove-files job.save finished finished.* log.*")
    os.truncate(sorted(job.glob("output/dataset_shard_2/*.arrow"))[0], 99)
    calls.unlink()
    assert "manager" in data.cli("repair", job)
    setup.run(CALLS=calls)
    assert data.shards_of(job / "output") == original and verify(job, deep=True).ok and setup.output("stats").exists()
    assert set(data.lines_in(calls)) <= set(data.keys_of([2]))


@pytest.mark.parametrize("planned_again", [False, True])
def test_a_cleared_job_is_adopted_only_when_asked_and_only_for_the_same_sources(tmp_path, planned_again):
    files = data.speech_tars(tmp_path / "tars", 2)
    setup, calls = main_job(tmp_path, 1), tmp_path / "calls"
    setup.run(PILL="01_008")
    job = setup.job()
    cleared = job.with_name(f"{job.name}.cleared.0001")
    job.rename(cleared)  # all that clearing does
    if planned_again:
        setup.run(PILL="00_000")
        assert len(open_dataset(job, missing="skip")) == 0
    stamp = os.stat(files[0]).st_mtime_ns
    os.utime(files[0], (0, 0))
    assert "sources have changed" in data.cli("resume", job, "--from", cleared, status=1)
    os.utime(files[0], ns=(stamp, stamp))
    assert "buckets [0]" in data.cli("resume", job, "--from", cleared)
    setup.run(CALLS=calls)
    assert json.loads(setup.output("stats").read_text())["rows"] == 20 and len(data.lines_in(calls)) < 5


def test_a_consumer_starts_as_soon_as_its_bucket_is_done(tmp_path):
    data.speech_tars(tmp_path / "tars", 1, 1)
    data.write(tmp_path, {"tars/z.tar": data.tar_bytes([(f"{i}.txt", "slow") for i in range(5000)])})
    consumers = """
for i in (0, 1):
    tk.register_output(f"text{i}", ExtractTextFromHuggingFaceDatasetJob(job.out_dirs[i], column_name="txt").out_text)
"""
    setup = main_job(tmp_path, 2, consumers)
    setup.start(DELAY=0.1)
    try:
        (text,) = data.wait_for(lambda: list(setup.folder.glob("work/*/*/Extract*/output/text.txt.gz")))
        assert not (setup.job() / "output/dataset_shard_1/state.json").exists()
    finally:
        setup.stop()
    assert (
        gzip.decompress(text.read_bytes()) == b"words of 00_000\n" and len(list(text.parents[2].glob("Extract*"))) == 1
    )
