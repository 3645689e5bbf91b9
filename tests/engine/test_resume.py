import itertools
import json
import os
import pickle
import resource
import signal
import subprocess

import psutil
import pytest

from sis_datasets import DataError, FunctionError, OutputError, SourceError, SpecError, open_dataset, prepare, verify
from sis_datasets.store import progress
from sis_datasets.store.watcher import Watcher
from support import data, functions


def stopped_at(step, action):
    """Run in a child that dies, without any cleanup, just before its nth durable step. False if it got through."""
    if not (pid := os.fork()):
        counter, parent = itertools.count(), os.getpid()

        def fatal(original):
            def call(*args, **kwargs):
                if os.getpid() == parent and "progress.json" not in str(args) and next(counter) == step:
                    os._exit(9)
                return original(*args, **kwargs)

            return call

        for name in ("fsync", "link", "replace", "rename"):
            setattr(os, name, fatal(getattr(os, name)))
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, 9)
    return status == 9


def widening_files(folder):
    rows = [{"id": i, "x": None if i < 20 else i if i < 45 else i / 2, "text": "t" * 60} for i in range(60)]
    return data.write(folder, {f"{n}.jsonl": "\n".join(map(json.dumps, rows[n : n + 15])) for n in range(0, 60, 15)})


@pytest.mark.parametrize("kind", ["ogg", "widening", "staged"])
def test_a_stop_at_every_commit_step_gives_the_same_bytes(tmp_path, run, kind):
    if kind == "ogg":
        source, arguments = (
            ("webdataset", data.speech_tars(tmp_path, 2, 4)),
            {"map_func": functions.to_ogg, "max_shard_size": 16_000},
        )
    elif kind == "widening":
        source, arguments = ("json", widening_files(tmp_path)), {"max_shard_size": 5000}
    else:
        source = "parquet", data.numbered_parquet(tmp_path, 2, 10)
        arguments = {"transform": functions.even_ids, "map_func": functions.logged, "num_shards": 2}
    expected = data.shards_of(run(*source, **arguments))
    assert len(expected) > 1
    for step in itertools.count():
        out = tmp_path / f"stopped{step}"
        if not stopped_at(step, lambda out=out: run(*source, out=out, **arguments)):
            break
        if (out / "dataset" / "state.json").exists():
            assert data.shards_of(out) == expected
        assert data.shards_of(run(*source, out=out, **arguments)) == expected, step
        assert not (out / "dataset" / ".store").exists()
    assert step > 20


def command(files, out, *more):
    return "run", "webdataset", "--data-files", *files, "--split", "train", "--out", out, "--num-proc", 2, *more


def commits(out, name="dataset"):
    return progress.read(out / name).get("commits", 0)


def held_at(key, tmp_path, arguments, **options):
    """A run whose workers wait from that key on. Returns once it has committed, and one of them waits."""
    calls, before = tmp_path / "calls", commits(tmp_path / "out")
    (tmp_path / "gate").touch()
    calls.write_text("")
    process = data.start_cli(*arguments, env={"CALLS": calls, "HOLD": key, "GATE": tmp_path / "gate"}, **options)
    data.wait_for(lambda: max(data.lines_in(calls), default="") >= key and commits(tmp_path / "out") > before)
    return process


def test_kill_9_repeats_only_the_work_in_flight_and_takes_the_workers_along(tmp_path):
    files, calls = data.speech_tars(tmp_path, 2, 100), tmp_path / "calls"
    maps = "--map", "support.functions:logged", "support.functions:to_ogg"
    data.cli(*command(files, tmp_path / "unbroken", *maps))
    # All 200 rows are one unit, so only the checkpoints of its slices can save work.
    arguments, keys, saved = command(files, tmp_path / "out", *maps), set(data.keys_of([0, 1], 100)), set()
    for key in ("00_050", "01_000", "01_050"):
        process = held_at(key, tmp_path, arguments)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        data.wait_for(lambda workers=workers: not any(w.is_running() and w.status() != "zombie" for w in workers))
        assert workers and not saved & set(data.lines_in(calls))
        saved = set(sorted(keys)[: checkpointed_rows(tmp_path / "out")])
    calls.write_text("")
    data.cli(*arguments, env={"CALLS": calls})
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "unbroken")
    assert saved and set(data.lines_in(calls)) <= keys - saved


def checkpointed_rows(out):
    """How many of the first rows the committed checkpoint covers without a gap."""
    file = out / "dataset" / Watcher(out / "dataset").state().notes.partial
    (((slices,),), rows) = pickle.loads(file.read_bytes())[2].values(), 0
    while rows in slices:
        rows = slices[rows].stop
    return rows


def test_a_time_limit_is_an_interruption_and_not_an_error(tmp_path):
    arguments = command(data.speech_tars(tmp_path), tmp_path / "out", "--map", "support.functions:logged")
    process = held_at("02", tmp_path, arguments, start_new_session=True)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM
    assert json.loads(data.cli("status", tmp_path / "out", "--json"))["buckets"][0]["state"] == "interrupted"


def test_eight_processes_on_one_folder_with_two_on_one_bucket(tmp_path, serve):
    data.speech_tars(tmp_path / "repo", 14)
    hub, more = (
        serve(tmp_path / "repo"),
        ("--split", "train", "--concurrent", 7, "--max-shard-size", "20kB", "--num-proc", 1),
    )
    arguments = "run", "lab/corpus", "--map", "support.functions:logged", *more, "--out"
    processes = [
        data.start_cli(*arguments, tmp_path / "out", "--bucket", bucket, env={"DELAY": 0.1})
        for bucket in (0, 0, 1, 2, 3, 4, 5, 6)
    ]
    assert [process.wait(200) for process in processes] == [0] * 8
    assert hub.counts["api"] == 3  # the commit, the files beside the card and the listing, each asked for once
    assert (tmp_path / "out" / "stats.json").exists()
    data.cli(*arguments, tmp_path / "alone")
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "alone")


@pytest.mark.parametrize("woken", ["meanwhile", "afterwards"])
def test_a_writer_that_is_stopped_replaced_and_woken_does_no_harm(tmp_path, woken):
    files, out = data.speech_tars(tmp_path, 4, 20), tmp_path / "out"
    more = "--map", "support.functions:logged", "--max-shard-size", "30kB"
    sleeper = held_at("02", tmp_path, command(files, out, *more))
    sleeper.send_signal(signal.SIGSTOP)
    try:
        if woken == "meanwhile":
            successor = held_at("03", tmp_path, command(files, out, *more))
            data.wait_for(lambda: progress.read(out / "dataset").get("pid") == successor.pid)
        else:
            (successor := data.start_cli(*command(files, out, *more))).wait(100)
    finally:
        sleeper.send_signal(signal.SIGCONT)
        (tmp_path / "gate").unlink()
    assert (sleeper.wait(100), successor.wait(100)) == (0, 0)
    data.cli(*command(files, tmp_path / "alone", *more))
    assert data.shards_of(out) == data.shards_of(tmp_path / "alone") and verify(out, deep=True).ok
    assert not (out / "dataset" / ".store").exists()


def test_an_unseeded_shuffle_neither_loses_nor_repeats_a_row(tmp_path, run):
    files, out, calls = data.numbered_parquet(tmp_path), tmp_path / "out", tmp_path / "calls"

    def failing_once(row):
        with open(calls, "a") as file:
            file.write("\n")
        if len(data.lines_in(calls)) == 80:  # wherever the shuffle has put its rows
            raise ValueError

    arguments = {"transform": functions.shuffled, "map_func": failing_once, "max_shard_size": 1500, "num_proc": 1}
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, **arguments)
    before = list(open_dataset(out, missing="skip")["id"])
    ids = list(open_dataset(run("parquet", files, out=out, **arguments))["id"])
    assert sorted(ids) == list(range(100)) != ids and before and ids[: len(before)] == before


def test_another_spec_is_refused_by_name_until_a_restart(tmp_path, run):
    files = data.numbered_parquet(tmp_path)
    out = run("parquet", files, concurrent=2)
    with pytest.raises(SpecError, match="concurrent was 2 and is now 3"):
        run("parquet", files, out=out, concurrent=3)
    with pytest.raises(SourceError, match="nothing"):
        run("parquet", str(tmp_path / "nothing*"), out=out, restart=True)
    assert len(open_dataset(out)) == 100
    run("parquet", files[:1], out=out, restart=True)
    assert sorted(os.listdir(out)) == ["dataset", "plan.jsonl", "stats.json"] and len(open_dataset(out)) == 25


def test_a_restart_never_deletes_its_own_source_or_a_strangers_folder(tmp_path, run):
    out = run("parquet", data.numbered_parquet(tmp_path))
    with pytest.raises(SpecError, match="restart would delete"):
        run(out / "dataset", out=out, restart=True)
    data.write(tmp_path, {"theirs/dataset/precious": "x"})
    with pytest.raises(OutputError, match="not empty"):
        run(out / "dataset", out=tmp_path / "theirs", restart=True)


def test_kept_code_leaves_what_is_committed_and_records_both_versions(tmp_path):
    files, out = data.numbered_parquet(tmp_path), tmp_path / "out"
    arguments = [*data.parquet_command(files, out), "--map", "mine:f", "--max-shard-size", 3000]
    (tmp_path / "mine.py").write_text("def f(row):\n    return {'v': 1 // (row['id'] < 60)}")
    data.cli(*arguments, status=1, cwd=tmp_path)
    (tmp_path / "mine.py").write_text("def f(row):\n    return {'v': 2}")
    assert "the code has changed (mine.f)" in data.cli(*arguments, status=1, cwd=tmp_path)
    data.cli(*arguments, "--keep-old-code", cwd=tmp_path)
    values, code = (
        list(open_dataset(out)["v"]),
        json.loads((out / "dataset" / "manifest.json").read_text())["notes"]["code"],
    )
    assert len(code) == 2 and 0 < values.count(1) == code[1]["from_row"]["train"] and len(values) == 100


def test_a_cut_file_that_is_replaced_is_read_again_and_earlier_shards_stay(tmp_path, run, monkeypatch):
    files, out = data.speech_tars(tmp_path), tmp_path / "out"
    whole = (tmp_path / "shard-03.tar").read_bytes()
    data.write(tmp_path, {"shard-03.tar": whole[:28_000]})
    arguments = {"map_func": functions.logged, "max_shard_size": 12_000}
    with pytest.raises(DataError, match="shard-03.tar.*cut off"):
        run("webdataset", files, out=out, **arguments)
    data.write(tmp_path, {"shard-03.tar": whole})
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    run("webdataset", files, out=out, **arguments)
    assert len(data.lines_in(tmp_path / "calls")) < 20
    assert data.shards_of(out) == data.shards_of(run("webdataset", files, **arguments))


def test_a_finished_output_does_not_pass_for_a_changed_source(tmp_path, run):
    files = data.numbered_parquet(tmp_path)
    out = run("parquet", files)
    data.numbered_parquet(tmp_path, 1, 30)
    with pytest.raises(SourceError, match="part-000.parquet has changed"):
        run("parquet", files, out=out)


def test_a_full_disk_ends_with_its_place_and_keeps_finished_shards(tmp_path):
    files, out = (
        data.speech_tars(tmp_path, 1, 10)
        + data.write(tmp_path, {"z.tar": data.tar_bytes([("big.wav", data.clip(9))])}),
        tmp_path / "out",
    )
    arguments = command(files, out, "--max-shard-size", "12kB")
    process = data.start_cli(
        *arguments,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    message = process.communicate()[1]
    assert process.returncode == 1 and all(
        word in message for word in ("bucket 0", "z.tar, sample 0", "disk or the quota is full")
    )
    assert len(open_dataset(out, missing="skip")) > 0
    data.cli(*arguments)
    assert len(open_dataset(out)) == 11


def test_one_bucket_can_be_restarted_alone(tmp_path, monkeypatch):
    arguments = {
        "load_dataset_opts": {"data_files": data.numbered_parquet(tmp_path)},
        "concurrent": 2,
        "map_func": functions.logged,
    }
    prepare("parquet", out=tmp_path / "out", **arguments)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    prepare("parquet", out=tmp_path / "out", only_buckets=[1], restart=True, **arguments)
    assert len(data.lines_in(tmp_path / "calls")) == 50 and len(open_dataset(tmp_path / "out", "train")) == 100
