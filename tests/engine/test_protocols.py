from sis_datasets import open_dataset
from sis_datasets.store import progress
from support import data


def test_a_toy_source_and_step_resume_after_a_kill_with_no_code_for_that(tmp_path):
    assert all(len(data.lines_in(data.ROOT / f"tests/support/toy_{part}.py")) < 50 for part in ("source", "step"))
    command = "run", "count:40", "--map", "support.toy_step:twice", "--max-shard-size", 2000, "--out"
    process = data.start_cli(*command, tmp_path / "out", env={"DELAY": 0.1})
    data.wait_for(lambda: progress.read(tmp_path / "out/dataset").get("rows"))
    process.kill()
    process.wait()
    data.cli(*command, tmp_path / "out", env={"CALLS": tmp_path / "calls"})
    data.cli(*command, tmp_path / "unbroken")
    assert list(open_dataset(tmp_path / "out", "train")["id"]) == [number // 2 for number in range(240)]
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "unbroken")
    assert "0" not in data.lines_in(tmp_path / "calls")
