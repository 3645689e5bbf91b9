"""The examples on a real Slurm, through a real time limit. Run by `make test-slurm`."""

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
# Slurm checks limits every 30 s, so one minute ends after 60 to 90 s. At this pace a bucket takes 100 s.
DELAY = 2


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
def test_the_sisyphus_example(tmp_path, corpus):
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
        setup.wait(420)
        assert setup.output("demo/stats.json").exists()
        results.append(data.shards_of(setup.job() / "output"))
    assert results[0] == results[1]
    assert any("DUE TO TIME LIMIT" in log.read_text() for log in setup.job().glob("engine/*"))
