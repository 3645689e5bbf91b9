import importlib
import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from sis_datasets import FunctionError, Lookup, OutputError, SpecError, open_dataset
from sis_datasets.cli import main
from sis_datasets.diagnose.status import status
from sis_datasets.store import progress
from support import data, functions


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes mine.py, and imports it anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source):
        (tmp_path / "mine.py").write_text(source)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        return importlib.import_module("mine")

    yield load
    sys.modules.pop("mine", None)


def old_code(out):
    return json.loads((out / "stats.json").read_text()).get("old_code")


VERSIONS = {
    "code": "def f(row):\n    return {'v': %d}",
    "default": "def f(row, v=%d):\n    return {'v': v}",
    "keyword default": "def f(row, *, v=[%d]):\n    return {'v': v[0]}",
    "constant": "V = %d\ndef f(row):\n    return {'v': V}",
    "helper": "def helper():\n    return %d\ndef f(row):\n    return {'v': helper()}",
    "closure": "def make():\n    v = {'v': %d}\n    def g(row):\n        return dict(v)\n    return g\nf = make()",
    "method": "class F:\n    def v(self):\n        return %d\n    def __call__(self, row):\n        return {'v': self.v()}\nf = F()",  # noqa: E501
}


@pytest.mark.parametrize("source", VERSIONS.values(), ids=VERSIONS)
def test_rows_of_other_code_are_refused_and_kept_or_redone_on_request(tmp_path, run, module, source):
    files, out = data.numbered_parquet(tmp_path, 3), tmp_path / "out"
    arguments = {"out": out, "concurrent": 2, "num_proc": 1}
    run("parquet", files, map_func=module(source % 1).f, only_buckets=[0], **arguments)
    with pytest.raises(OutputError, match="(?s)mine.*50 rows in bucket 0.*--redo-old-code.*--keep-old-code.*version"):
        run("parquet", files, map_func=module(source % 2).f, only_buckets=[1], **arguments)
    assert not (out / "dataset_shard_1").exists()
    run("parquet", files, map_func=module(source % 2).f, keep_old_code=True, **arguments)
    assert old_code(out) == {"rows": 50, "buckets": {"0": 50}}
    untouched = os.stat(out / "dataset_shard_1/manifest.json").st_ino
    run("parquet", files, map_func=module(source % 2).f, redo_old_code=True, **arguments)
    assert list(open_dataset(out)["v"]) == [2] * 75 and old_code(out) is None
    assert os.stat(out / "dataset_shard_1/manifest.json").st_ino == untouched


def test_kept_code_holds_until_the_next_edit(tmp_path, run, module):
    files, out = data.numbered_parquet(tmp_path, 3), tmp_path / "out"

    def run_version(version, **arguments):
        return run("parquet", files, out=out, map_func=module(VERSIONS["code"] % version).f, concurrent=3, **arguments)

    run_version(1, only_buckets=[0])
    run_version(2, only_buckets=[1], keep_old_code=True)
    assert old_code(run_version(2))["rows"] == 25
    for version in (3, 1):
        with pytest.raises(OutputError, match="the code has changed"):
            run_version(version)
    assert list(open_dataset(run_version(2))["v"]) == [1] * 25 + [2] * 50


def test_nothing_takes_rows_from_an_output_that_is_half_redone(tmp_path, run, module, capsys):
    files, out = data.numbered_parquet(tmp_path, 2), tmp_path / "out"
    run("parquet", files, out=out, map_func=module(VERSIONS["code"] % 1).f, concurrent=2)
    arguments = {"out": out, "map_func": module(VERSIONS["code"] % 2).f, "concurrent": 2, "redo_old_code": True}
    with pytest.raises(OutputError, match="25 rows in bucket 1"):
        run("parquet", files, only_buckets=[0], restart=True, **{**arguments, "redo_old_code": False})
    assert len(open_dataset(out)) == 50
    assert not (run("parquet", files, only_buckets=[0], **arguments) / "stats.json").exists()
    for words in (["select"], ["combine"], ["run"], ["export-parquet"], ["export-transcripts", "--format", "kaldi"]):
        assert main([*words, str(out), "--out", str(tmp_path / words[0])]) == 1
        assert "25 rows in bucket 1 came from other code" in capsys.readouterr().err
    assert list(open_dataset(run("parquet", files, **arguments))["v"]) == [2] * 50


LOADERS = {
    "at import": "LEX = json.load(open(PATH))\ndef f(row):\n    return {'v': LEX.setdefault('k', 0)}",
    "with the node's values": "C = {'n': os.cpu_count(), **json.load(open(PATH))}\nf = lambda row: {'v': C['k']}",
    "into a library's object": "D = collections.UserDict(json.load(open(PATH)))\nf = lambda row: {'v': D['k']}",
    "on first use": "@functools.cache\ndef lex():\n    return json.load(open(PATH))\nf = lambda row: {'v': lex()['k']}",
    "in a later import": "def f(row):\n    import mine_lexicon\n    return {'v': mine_lexicon.LEX['k']}",
}


@pytest.mark.parametrize("source", LOADERS.values(), ids=LOADERS)
def test_a_file_that_the_code_names_and_reads_counts_as_code(tmp_path, run, module, source):
    head = (
        "import collections, functools, json, os\nPATH = os.path.join(os.path.dirname(__file__), 'data', 'lex.json')\n"
    )
    data.write(tmp_path, {"data/lex.json": '{"k": 1}', "mine_lexicon.py": head + "LEX = json.load(open(PATH))"})
    again = partial(run, "parquet", data.numbered_parquet(tmp_path, 1), out=tmp_path / "out")
    again(map_func=module(head + source).f)
    os.utime(tmp_path / "data/lex.json", (1, 1))
    again(map_func=module(head + source).f)
    data.write(tmp_path, {"data/lex.json": '{"k": 2}'})
    assert "lex.json" in status(tmp_path / "out")["out_of_date"][0]
    with pytest.raises(OutputError, match="the file lex.json"):
        again(map_func=module(head + source).f)
    assert set(open_dataset(again(map_func=module(head + source).f, redo_old_code=True))["v"]) == {2}


OBJECT = """
import random, time
class F:
    def __init__(self, words, seed=0):
        self.began = time.time()
        self.words = list(set(words))
        self.model = None
        self.noise = random.Random(seed).random()
    def __call__(self, row):
        self.model = self.model or {"loaded": True}
        with open(__file__ + ".txt", "a") as calls:
            calls.write("call")
"""


def test_an_objects_cache_clock_and_log_are_no_change_but_its_arguments_are(tmp_path, run, module):
    again, kind = partial(run, "parquet", data.numbered_parquet(tmp_path, 1), out=tmp_path / "out"), module(OBJECT).F
    again(map_func=kind("abc"))
    used = kind("abc")
    used({})
    used.words.reverse()
    again(map_func=used)
    for other in (kind("abd"), kind("abc", seed=1)):
        with pytest.raises(SpecError, match="other options"):
            again(map_func=other)


def test_a_file_that_is_edited_after_its_import_is_not_taken_for_what_runs(tmp_path, run, module):
    files, loaded = data.numbered_parquet(tmp_path, 1), module(VERSIONS["helper"] % 1).f
    edited = module(VERSIONS["helper"] % 2).f
    with pytest.raises(OutputError, match="mine.helper"):
        run("parquet", files, out=run("parquet", files, map_func=loaded), map_func=edited)


FAILING = "from support.functions import logged\ndef f(row):\n    logged(row)\n    return {'%s': 1 // (row['id'] < %d)}"


def test_only_the_old_rows_of_a_bucket_are_redone(tmp_path, run, module, monkeypatch):
    files, out, size = data.numbered_parquet(tmp_path), tmp_path / "out", {"max_shard_size": 3000}
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, map_func=module(FAILING % ("typo", 60)).f, **size)
    fixed = module(FAILING % ("v", 100)).f
    old = old_code(run("parquet", files, out=out, map_func=fixed, keep_old_code=True, **size))["rows"]
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    run("parquet", files, out=out, map_func=fixed, redo_old_code=True, **size)
    assert 0 < old <= 60 and sorted(map(int, data.lines_in(tmp_path / "calls"))) == list(range(old))
    assert data.shards_of(out) == data.shards_of(run("parquet", files, map_func=fixed, **size))
    assert sorted(os.listdir(out)) == ["dataset", "functions.json", "plan.jsonl", "stats.json"]


def test_an_unfinished_bucket_can_be_redone_too(tmp_path, run, module):
    files, out, size = data.numbered_parquet(tmp_path), tmp_path / "out", {"max_shard_size": 3000}
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, map_func=module(FAILING % ("typo", 60)).f, **size)
    run("parquet", files, out=out, map_func=module(FAILING % ("v", 100)).f, redo_old_code=True, **size)
    assert open_dataset(out).column_names == ["id", "text", "v"] and old_code(out) is None


def test_a_filter_that_dropped_every_row_counts_as_old_code(tmp_path, run, module):
    source = "from sis_datasets import Filter\ndef keep(row):\n    return row['id'] < %d\nf = Filter(keep)"
    files = data.numbered_parquet(tmp_path)
    out = run("parquet", files, map_func=module(source % 0).f)
    with pytest.raises(OutputError, match="0 rows in bucket 0"):
        run("parquet", files, out=out, map_func=module(source % 7).f)
    assert len(open_dataset(run("parquet", files, out=out, map_func=module(source % 7).f, redo_old_code=True))) == 7


def test_a_changed_lookup_table_counts_as_other_code(tmp_path, run):
    files, out, table = data.numbered_parquet(tmp_path, 2, 1), tmp_path / "out", tmp_path / "t.csv"
    arguments = {"out": out, "map_func": Lookup(table, key="k", on="id"), "concurrent": 2}
    table.write_text("k,v\n0,old\n1,old\n")
    run("parquet", files, only_buckets=[0], **arguments)
    table.write_text("k,v\n0,new\n1,new\n")
    with pytest.raises(OutputError, match=r"Lookup 1 \(t.csv\)"):
        run("parquet", files, **arguments)
    assert list(open_dataset(run("parquet", files, keep_old_code=True, **arguments))["v"]) == ["old", "new"]
    table.unlink()
    assert old_code(run("parquet", files, **arguments))["buckets"] == {"0": 1}


def test_a_nested_function_with_another_default_is_another_spec(tmp_path, run):
    files = data.numbered_parquet(tmp_path, 1)
    first, second = (lambda row, k=k: {"m": k} for k in (2, 3))
    with pytest.raises(SpecError, match=r"default arguments .* was \[2\] and is now \[3\]"):
        run("parquet", files, out=run("parquet", files, map_func=first), map_func=second)


@pytest.mark.parametrize(
    "arguments", [{}, {"transform_scope": "rows", "map_opts": {"batched": True, "batch_size": None}}]
)
def test_staged_rows_of_a_corrected_transform_are_made_again(tmp_path, run, module, arguments):
    source = (
        "import numpy\ndef scale(ds):\n    return ds.map(lambda row: {'by': %d})\n"
        "def divide(row):\n    assert numpy.all(row['by'])\n    return {'q': row['by']}"
    )
    files, out, mine = data.numbered_parquet(tmp_path, 1), tmp_path / "out", module(source % 0)
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, transform=mine.scale, map_func=mine.divide, **arguments)
    mine = module(source % 2)
    run("parquet", files, out=out, transform=mine.scale, map_func=mine.divide, **arguments)
    assert list(open_dataset(out)["q"]) == [2] * 25 and old_code(out) is None


def test_an_empty_bucket_gets_its_siblings_columns_whenever_it_ran(tmp_path, run, module):
    files, out = data.numbered_parquet(tmp_path, 1), tmp_path / "out"
    run("parquet", files, out=out, map_func=module(FAILING % ("typo", 99)).f, concurrent=2, only_buckets=[1])
    run("parquet", files, out=out, map_func=module(FAILING % ("v", 99)).f, concurrent=2)
    assert [data.table_of(out / f"dataset_shard_{i}").column_names for i in (0, 1)] == [["id", "text", "v"]] * 2
    assert old_code(out) is None and "ok" in data.cli("verify", out, "--deep")


def test_a_process_that_outlives_a_restart_writes_nothing_more(tmp_path, run):
    files, out = data.numbered_parquet(tmp_path), tmp_path / "out"
    command = *data.parquet_command(files, out), "--concurrent", 2, "--map", "support.functions:logged"
    older = data.start_cli(*command, env={"DELAY": 0.1}, stderr=subprocess.PIPE)
    data.wait_for(lambda: progress.read(out / "dataset_shard_0").get("commits"))
    older.send_signal(signal.SIGSTOP)
    arguments = {"out": out, "concurrent": 2, "map_func": functions.logged}
    run("parquet", files[:2], restart=True, **arguments)
    older.send_signal(signal.SIGCONT)
    assert "restarted with another plan" in older.communicate()[1] and older.returncode == 1
    assert list(open_dataset(run("parquet", files[:2], **arguments))["id"]) == list(range(50))
