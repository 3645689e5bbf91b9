import errno
import json
import os
import signal
import sys

import pytest

from sis_datasets import DataError, FunctionError, SisDatasetsError, open_dataset, report
from sis_datasets.audio import Transcode
from support import codecs, data, functions

SKIP = {"on_error": "skip", "max_bad_rows": 10}


def records(out):
    return [json.loads(line) for line in data.lines_in(out / "dataset" / "bad_rows.jsonl")]


def test_failing_names_the_row_and_skipping_resumes_from_there(tmp_path, run, monkeypatch):
    files, out = data.speech_tars(tmp_path), tmp_path / "out"
    monkeypatch.setenv("PILL", "03_004")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    arguments = {"map_func": functions.logged, "max_shard_size": 20_000}
    with pytest.raises(FunctionError, match=r"bucket 0: .*shard-03.tar, sample 4, key '03_004'.*poison pill"):
        run("webdataset", files, out=out, **arguments)
    run("webdataset", files, out=out, **arguments, **SKIP)
    calls = data.lines_in(tmp_path / "calls")
    assert calls.count("03_004") == 3 and calls.count("01_000") == 1
    (record,) = records(out)
    assert (record["key"], record["position"], record["file"]) == (
        "03_004",
        "sample 4",
        files[3],
    ) and "in logged" in record["traceback"]
    assert "03_004" in data.cli("status", out) and len(open_dataset(out)) == 39
    assert data.shards_of(out) == data.shards_of(run("webdataset", files, **arguments, **SKIP))
    with pytest.raises(DataError, match="1 rows were skipped"):
        run("webdataset", files, out=out, **arguments)


def divide(batch):
    return {"inverse": [1 / (number % 40) for number in batch["id"]]}


@pytest.mark.parametrize(
    "arguments",
    [
        {"map_func": divide, "map_opts": {"batched": True}},
        {"transform": lambda ds: ds.map(divide, batched=True), "transform_scope": "rows"},
        {"map_func": lambda row: {"x": 1 if row["id"] % 40 else object()}},
    ],
)
def test_only_the_guilty_rows_go(tmp_path, run, arguments):
    files = data.numbered_parquet(tmp_path)
    out = run("parquet", files, **arguments, **SKIP)
    assert [record["key"] for record in records(out)] == ["0", "40", "80"]
    assert list(open_dataset(out)["id"]) == [i for i in range(100) if i % 40]
    with pytest.raises(FunctionError, match="part-001.parquet, row 15, key '40'"):
        run("parquet", files[1:2], **arguments)


@pytest.mark.parametrize("batched", [False, True])
def test_a_row_that_crashes_its_worker_is_found(tmp_path, batched):
    arguments = data.parquet_command(data.numbered_parquet(tmp_path), tmp_path / "out")
    arguments += ["--map", "support.functions:segfault_on_3", "--map-opts", json.dumps({"batched": batched})]
    assert "part-000.parquet, row 3, key '3'" in (message := data.cli(*arguments, status=1)) and "SIGSEGV" in message
    data.cli(*arguments, "--on-error", "skip")
    assert [record["kind"] for record in records(tmp_path / "out")] == ["crash"] and len(
        open_dataset(tmp_path / "out")
    ) == 99


def test_a_row_that_fails_once_stays(tmp_path, run):
    def flaky(row):
        if row["id"] == 7 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise RuntimeError

    assert len(open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=flaky, **SKIP))) == 100


@pytest.mark.parametrize(
    "fault", [MemoryError(), ConnectionResetError(), OSError(errno.ENOSPC, "full"), signal.SIGKILL]
)
def test_the_network_the_disk_and_memory_are_never_a_rows_fault(tmp_path, run, fault):
    def fail(row):
        if row["id"] == 7:
            raise fault if isinstance(fault, Exception) else os.kill(os.getpid(), fault)

    with pytest.raises(FunctionError, match="part-000.parquet, row 7"):
        run("parquet", data.numbered_parquet(tmp_path), map_func=fail, **SKIP)


@pytest.mark.parametrize(("budget", "passes"), [(2, False), (3, True), (None, False), (0.03, True)])
def test_past_the_budget_the_bucket_fails(tmp_path, run, budget, passes):
    arguments = {"map_func": lambda row: {"x": 1 / (row["id"] % 40)}, "on_error": "skip", "out": tmp_path / "out"}
    files = data.numbered_parquet(tmp_path)
    if not passes:
        with pytest.raises(DataError, match="3 of 100 rows are bad"):
            run("parquet", files, max_bad_rows=budget, **arguments)
    assert len(records(run("parquet", files, max_bad_rows=budget if passes else 50, **arguments))) == 3


def test_a_damaged_file_is_recorded_with_what_was_read_of_it(tmp_path, run):
    files = data.speech_tars(tmp_path, 2)
    os.truncate(files[0], 3 * 3584 + 1000)
    out = run("webdataset", files, **SKIP)
    assert list(open_dataset(out)["__key__"]) == ["00_000", "00_001", *data.keys_of([1])]
    assert [(r["kind"], r["position"]) for r in records(out)] == [("file", "from sample 2 on")]


def test_lines_that_do_not_parse_are_recorded_by_number(tmp_path, run):
    out = run(
        "json", data.write(tmp_path, {"a.jsonl": b'{"a": "x"}\n{"a": \n\n{"a": "\xff"}\n[1]\n{"a": "y"}\n'}), **SKIP
    )
    assert [record["position"] for record in records(out)] == ["line 2", "line 4", "line 5"]
    assert list(open_dataset(out)["a"]) == ["x", "y"]


def test_a_missing_decoder_is_no_bad_row_and_no_finding(tmp_path, run, monkeypatch):
    m4a = codecs.encoded(data.samples_of(data.clip(1), "int16")[0][:, None], 8000, *codecs.KINDS["m4a"])
    files = data.write(tmp_path, {"a.tar": data.tar_bytes([("a.m4a", m4a), ("a.json", {"duration": 1.0})])})
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SisDatasetsError, match=r"\[av\] extra"):
        run("webdataset", files, map_func=Transcode(column="m4a"), on_error="skip", max_bad_rows=5)
    copy = run("webdataset", files)
    assert report(copy, html=tmp_path / "a.html")["findings"] == []
