import json
import logging
import os
import shutil
import socket
import subprocess
import threading
import time

import numpy as np
import pytest

from sis_datasets import RetryPolicy, SourceError, open_dataset, open_stream
from sis_datasets.diagnose.status import status
from sis_datasets.redact import redact
from sis_datasets.spec import Access
from sis_datasets.transport.client import Client
from sis_datasets.transport.source import SourceFile
from sis_datasets.transport.spool import Spool
from support import data
from support.hub import COMMIT, FAULTS, REPO, altered

QUICK = RetryPolicy(max_wait=0.05, give_up_after=20, stall_timeout=1)
TRANSIENT = [fault for fault in FAULTS if fault not in ("flip", "changed")]


@pytest.fixture
def repo(tmp_path):
    data.speech_tars(tmp_path / "repo", 2, 20)
    return tmp_path / "repo"


def rows_of(out):
    return data.table_of(out / "dataset").drop_columns("__url__").to_pylist()


def everything_in(out):
    return b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize("via", ["hub", "http"])
@pytest.mark.parametrize("fault", TRANSIENT)
def test_a_transient_fault_changes_no_row(repo, serve, run, fault, via):
    hub = serve(repo, fault, page=1)
    out = run(REPO, retry=QUICK) if via == "hub" else run("webdataset", hub.plain_urls(), retry=QUICK)
    assert rows_of(out) == rows_of(run(repo))
    assert not any(hub.scripts.values()) and not hub.counts["too early"]
    if fault == "drop":
        assert sum(hub.sent.values()) == sum(entry["size"] for entry in hub.entries.values())
        assert hub.counts["resolve"] <= 3
        assert status(out)["buckets"][0]["retries"] == 10 and status(out)["total"]["seconds_lost"] > 0


def test_a_flipped_byte_is_caught_by_the_listed_checksum(repo, serve, run):
    data.write(repo, {"plain.jsonl": json.dumps({"a": "x" * 2000})})
    serve(repo, "flip")
    assert rows_of(run(REPO, "*.tar")) == rows_of(run(repo, "*.tar"))
    assert open_dataset(run(REPO, "plain.jsonl"))[0] == {"a": "x" * 2000}


def test_two_versions_are_never_spliced(tmp_path, repo, serve, run):
    serve(repo, "changed")
    with pytest.raises(SourceError, match="shard-00.tar.*checksum"):
        run(REPO, retry=QUICK)
    newer = data.write(tmp_path / "new", {path.name: altered(path.read_bytes()) for path in sorted(repo.iterdir())})
    assert rows_of(run("webdataset", serve(repo, "changed").plain_urls(), retry=QUICK)) == rows_of(
        run("webdataset", newer)
    )


def test_permanent_errors_are_not_retried_and_say_what_to_do(repo, serve, run, caplog):
    serve(repo, token="hf_sesame")
    with pytest.raises(SourceError, match="shard-00.tar.*401.*gated.*HF_TOKEN.*Sisyphus cleans"):
        run(REPO, on_error="skip")
    with pytest.raises(SourceError, match="private or does not exist"):
        run("lab/typo")
    serve(repo, "404")
    with pytest.raises(SourceError, match="shard-00.tar.*404"):
        run(REPO, on_error="skip")
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize("how", ["option", "environment"])
def test_tokens_and_signatures_reach_neither_the_cdn_nor_logs_nor_outputs(repo, serve, run, caplog, monkeypatch, how):
    hub = serve(repo, "expired-url", token="hf_sesame")
    caplog.set_level(logging.DEBUG)
    if how == "environment":
        monkeypatch.setenv("HF_TOKEN", "hf_sesame")
    outs = [run(REPO, opts={"token": "hf_sesame" if how == "option" else None}, retry=QUICK)]
    outs.append(run("webdataset", f"{hub.cdn}/cdn/shard-00.tar?Signature=s3cr3t1"))
    outs.append(run(repo, map_func=lambda row, token: None, map_opts={"fn_kwargs": {"token": "hf_sesame"}}))
    written = caplog.text.encode() + b"".join(map(everything_in, outs))
    assert b"sesame" not in written and b"s3cr3t" not in written and not hub.counts["token at cdn"]


def test_redaction_keeps_sources_apart():
    assert (
        redact("https://me:pw@host/a?id=1&X-Amz-Signature=x")
        == redact("https://host/a?id=1&X-Amz-Signature=y")
        != redact("https://host/a?id=2")
    )
    assert (
        redact("pipe:curl -u me:pw -H 'Authorization:Bearer abc' http://h/a")
        == "pipe:curl -u *** -H 'Authorization:Bearer ***' http://h/a"
    )


def test_the_budget_ends_an_outage_but_starts_again_when_bytes_arrive(repo, serve, run):
    hub = serve(repo)
    hub.scripts["shard-00.tar"] = ["503", "cut"] * 8
    policy = RetryPolicy(max_wait=0.1, give_up_after=0.6)
    assert len(open_dataset(run(REPO, retry=policy))) == 40
    hub.scripts["shard-00.tar"] = ["503"] * 1000
    with pytest.raises(SourceError, match="shard-00.tar: gave up.*503"):
        run(REPO, retry=policy)


def test_a_writer_that_was_replaced_spares_its_successors_download(tmp_path, repo, serve):
    hub = serve(repo)
    url, hub.held_from = hub.plain_urls()[0], 0
    with Client(Access()) as client:
        successor, replaced = (Spool(client, tmp_path / "spool", turn=turn) for turn in (2, 1))
        ((_, wait),) = successor.ahead([SourceFile(url)])
        data.wait_for(lambda: hub.held)
        hub.held_from = None
        fetched = replaced.fetch(SourceFile(url))
        hub.released.set()
        assert wait() == fetched


@pytest.mark.parametrize("via", ["hub", "http"])
def test_a_second_run_with_source_cache_fetches_no_body(tmp_path, repo, serve, run, via):
    hub = serve(repo)
    source = (REPO, None) if via == "hub" else ("webdataset", hub.plain_urls())
    first = run(*source, source_cache=tmp_path / "cache")
    hub.sent.clear()
    assert data.shards_of(run(*source, source_cache=tmp_path / "cache")) == data.shards_of(first) and not hub.sent
    damaged, evicted = (tmp_path / "cache").glob("*.data")
    damaged.write_bytes(altered(damaged.read_bytes()))
    evicted.unlink()
    assert data.shards_of(run(*source, source_cache=tmp_path / "cache")) == data.shards_of(first) and len(hub.sent) == 2


def test_the_cache_evicts_what_was_used_longest_ago(tmp_path, serve, run):
    size = os.path.getsize(data.speech_tars(tmp_path / "repo", 3)[0])
    hub = serve(tmp_path / "repo")
    for number in (0, 1, 0, 2, 0, 1):
        run(REPO, f"shard-0{number}.tar", source_cache=tmp_path / "cache", source_cache_size=2 * size)
    assert [hub.sent[f"shard-0{number}.tar"] // size for number in range(3)] == [1, 2, 1]
    assert len(list((tmp_path / "cache").glob("*.data"))) == 2


def test_offline_nodes_work_from_source_cache_or_hf_home(tmp_path, repo, serve, run, monkeypatch):
    hub = serve(repo)
    expected = data.shards_of(run(REPO, source_cache=tmp_path / "cache"))
    hub.counts.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    with pytest.raises(SourceError, match="HF_HUB_OFFLINE"):
        run(REPO)
    assert data.shards_of(run(REPO, source_cache=tmp_path / "cache")) == expected
    shutil.copytree(repo, tmp_path / "home/hub/datasets--lab--corpus/snapshots" / COMMIT)
    data.write(tmp_path, {"home/hub/datasets--lab--corpus/refs/main": COMMIT})
    assert data.shards_of(run(REPO)) == expected and not hub.counts


@pytest.mark.parametrize(
    "dies", ["head -c 9000 {0}; exit 3", "echo an error page; exit 22", "head -c 9000 {0}; sleep 60"]
)
def test_a_command_that_dies_mid_file_is_run_again(tmp_path, repo, run, dies):
    file, mark = repo / "shard-00.tar", tmp_path / "died"
    command = f"pipe:if test -e {mark}; then cat {file}; else touch {mark}; {dies.format(file)}; fi"
    assert rows_of(run("webdataset", command, retry=QUICK)) == rows_of(run("webdataset", str(file))) and mark.exists()


def test_a_failing_command_is_reported_with_its_stderr_and_status(repo, run):
    with pytest.raises(SourceError, match="exit status 7.*no route"):
        run("webdataset", "pipe:(echo no route >&2; exit 7) | cat", retry=RetryPolicy(max_wait=0.01, give_up_after=0.1))
    with pytest.raises(SourceError, match="shard-02.tar.*No such file"):
        run("webdataset", f"pipe:cat {repo}/shard-{{00..02}}.tar")


def test_a_file_name_is_never_run(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write(tmp_path, {"in/pipe:touch pwned;.tar": data.tar_bytes([("a.txt", "x")])})
    assert len(open_dataset(run(tmp_path / "in"))) == 1 and not (tmp_path / "pwned").exists()


@pytest.mark.parametrize("fault", ["drop", "ignore-range", "short-clean", "expired-url"])
def test_open_stream_feeds_webdataset(repo, serve, fault):
    import webdataset

    serve(repo, fault)
    webdataset.gopen_schemes["hf"] = lambda url, mode="rb", bufsize=8192, **kw: open_stream(url, retry=QUICK)
    samples = webdataset.WebDataset(f"hf://datasets/{REPO}/shard-{{00..01}}.tar", shardshuffle=False)
    assert [sample["__key__"] for sample in samples] == data.keys_of([0, 1], 20)


@pytest.mark.parametrize("fault", ["flip", "changed"])
def test_open_stream_raises_rather_than_end_on_wrong_bytes(repo, serve, fault):
    serve(repo, fault)
    with (
        pytest.raises(SourceError, match="shard-00.tar"),
        open_stream(f"hf://datasets/{REPO}/shard-00.tar", retry=QUICK) as stream,
    ):
        stream.read()


def has_s3_server():
    return (
        shutil.which("rclone")
        and "s3" in subprocess.run(["rclone", "serve", "--help"], capture_output=True, text=True).stdout.split()
    )


@pytest.mark.skipif(not has_s3_server(), reason="needs rclone 1.65 or later; `make test` installs it with micromamba")
def test_s3_survives_a_server_that_is_restarted_mid_read(tmp_path, run):
    content = np.random.default_rng(0).bytes(20 << 20)
    data.write(tmp_path, {"s3/bucket/data/a.tar": data.tar_bytes([("a.bin", content)])})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        "rclone",
        "serve",
        "s3",
        "--addr",
        f"127.0.0.1:{port}",
        "--auth-key",
        "tester,opensesame",
        "--config",
        os.devnull,
        tmp_path / "s3",
    ]
    servers, out = [subprocess.Popen([*command, "--bwlimit", "6M"])], tmp_path / "out"

    def restart():
        data.wait_for(lambda: any(part.stat().st_size for part in out.rglob("*.part")), 30)
        servers[0].kill()
        time.sleep(1)
        servers.append(subprocess.Popen(command))

    options = {"storage_options": {"key": "tester", "secret": "opensesame", "endpoint_url": f"http://127.0.0.1:{port}"}}
    (restarter := threading.Thread(target=restart)).start()
    try:
        run("webdataset", "s3://bucket/data/*.tar", out=out, opts=options, retry=RetryPolicy(max_wait=0.3))
        with pytest.raises(SourceError, match="b.tar: no such file"):
            run("webdataset", "s3://bucket/data/b.tar", opts=options)
    finally:
        restarter.join()
        for server in servers:
            server.kill()
            server.wait()
    assert open_dataset(out)[0]["bin"] == content and b"sesame" not in everything_in(out)
    assert status(out)["buckets"][0]["retries"] > 0
