"""The examples on a real Slurm, through a real time limit. Run by `make test-slurm`."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import data
from support.sis import Setup, needs_sisyphus

pytestmark = pytest.mark.slurm
EXAMPLES = data.ROOT / "examples"
# Slurm checks limits every 30 s, so one minute ends after 60 to 90 s. At this pace a bucket outlasts two limits.
DELAY = 3.7


@pytest.fixture
def corpus(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "make_corpus.py", tmp_path / "corpus"], check=True)
    return tmp_path / "corpus"


def test_the_sbatch_example(tmp_path, corpus):
    options = ["--split", "train", "--map", "support.functions:logged", "--num-proc", "1", "--max-shard-size", "1MB"]
    command = ["sbatch", "--wait", "--time=1", EXAMPLES / "array.sbatch", corpus, tmp_path / "out", *options]
    env = data.environment(
        DELAY=DELAY, CALLS=tmp_path / "calls", PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )
    subprocess.run(command, cwd=tmp_path, env=env, timeout=300)
    assert sum("DUE TO TIME LIMIT" in log.read_text() for log in tmp_path.glob("slurm-*.out")) == 4
    subprocess.run(command, cwd=tmp_path, env={**env, "DELAY": "0"}, timeout=300, check=True)
    data.cli("run", corpus, "--out", tmp_path / "unbroken", "--concurrent", 4, *options)
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "unbroken")
    assert len(data.lines_in(tmp_path / "calls")) <= 200 + 4 * 10


@needs_sisyphus
def test_the_sisyphus_example_passes_time_limits_with_an_unchanged_request(tmp_path, corpus):
    results = []
    for name, env in (("unbroken", {}), ("slurm", {"USE_SLURM": 1, "DELAY": DELAY})):
        folder = shutil.copytree(
            EXAMPLES / "sisyphus", tmp_path / name, ignore=shutil.ignore_patterns("work", "output", "corpus")
        )
        config = (folder / "config/demo.py").read_text().replace('os.path.abspath("corpus")', repr(str(corpus)))
        config = config.replace('"time": 1', '"time": 1 / 60').replace("map_func=", "map_func=[functions.logged] + [")
        config = config.replace(",\n    map_opts", "],\n    map_opts")
        (folder / "config/demo.py").write_text(f"from support import functions\n{config}")
        setup = Setup(folder, settings=(folder / "settings.py").read_text())
        setup.start("config/demo.py", **env)
        setup.wait(900)
        assert setup.output("demo/stats.json").exists()
        results.append(data.shards_of(setup.job() / "output"))
    assert results[0] == results[1]
    submissions = [ast.literal_eval(line) for line in data.lines_in(setup.job() / "submit_log.run")]
    assert {request["time"] for _, request in submissions} == {1 / 60}
    for index in range(1, 5):
        attempts = {
            log.name.removesuffix(".batch") for log in setup.job().glob(f"engine/*.run.*.{index}*") if timed_out(log)
        }
        assert len(attempts) >= 2


def timed_out(log):
    return "DUE TO TIME LIMIT" in log.read_text()


@needs_sisyphus
def test_more_buckets_than_an_array_may_have(tmp_path, corpus):
    config = f"""
        job = TransformAndMapHuggingFaceDatasetJob({str(corpus)!r}, concurrent=1200)
        job.rqmt = {{"cpu": 1, "mem": 1, "time": 1, "sbatch_args": ["--hold"]}}
        tk.register_output("stats", job.out_stats)
    """
    setup = Setup(tmp_path / "setup", config, (EXAMPLES / "sisyphus/settings.py").read_text())
    setup.start(USE_SLURM=1)
    try:
        for array, size in (("run", 1000), ("run_plus_1000", 200)):
            (log,) = data.wait_for(
                lambda a=array: [p for p in tmp_path.glob(f"setup/work/*/*/*/submit_log.{a}") if p.stat().st_size]
            )
            ((indices, slurm_id),) = ast.literal_eval(log.read_text())[1]["engine_info"]
            queued = subprocess.check_output(["squeue", "--noheader", "--array", "--jobs", slurm_id], text=True)
            assert len(indices) == len(queued.splitlines()) == size
            for index in indices:  # running them would take an hour
                log.with_name(f"finished.{array}.{index}").touch()
            subprocess.run(["scancel", slurm_id], check=True)
    finally:
        setup.stop()
