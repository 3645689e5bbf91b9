import os
import signal

import pytest

from sis_datasets import DataError, open_dataset, prepare
from support import data


def prepared(files, out, workers):
    prepare(
        "parquet", out=out, load_dataset_opts={"data_files": files, "split": "train"}, concurrent=20, num_proc=workers
    )
    return data.shards_of(out)


def test_side_by_side_they_have_the_same_bytes_and_are_told_in_order(tmp_path, capfd):
    files = data.numbered_parquet(tmp_path, files=18)
    assert prepared(files, tmp_path / "two", 2) == prepared(files, tmp_path / "one", 1)
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("bucket")]
    assert len(lines) == 40 and lines[:20] == lines[20:]


def test_the_first_failing_one_is_named(tmp_path):
    files = data.numbered_parquet(tmp_path, files=20)
    for number in (5, 6):
        os.truncate(files[number], 100)
    with pytest.raises(DataError, match=f"^bucket 5: {files[5]}"):
        prepared(files, tmp_path / "out", 2)


def test_a_killed_run_resumes(tmp_path):
    files, out = data.numbered_parquet(tmp_path, files=200), tmp_path / "out"
    command = *data.parquet_command(files, out), "--concurrent", 200, "--num-proc", 2
    process = data.start_cli(*command)
    data.wait_for(lambda: (out / "dataset_shard_3/state.json").exists())
    process.send_signal(signal.SIGKILL)
    process.wait()
    data.cli(*command)
    assert len(set(open_dataset(out)["id"])) == 200 * 25


def test_a_caller_may_ignore_its_children(tmp_path, capfd):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert len(prepared(data.numbered_parquet(tmp_path, files=20), tmp_path / "out", 2)) == 20
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert "Traceback" not in capfd.readouterr().err
