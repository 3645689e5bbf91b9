"""These run on the oldest supported Hub library too. Each runs in a process of its own, since the patch is global."""

import subprocess
import sys
import textwrap

import pytest

from support import data
from support.hub import REPO


def patched(code):
    head = """
        import datasets, huggingface_hub
        from huggingface_hub.utils import _http
        from sis_datasets import patch_hf_hub_transient_retries

        datasets.config.USE_PARQUET_EXPORT = False
        patch_hf_hub_transient_retries(max_retries=3, max_wait_time=0.01)
    """
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(head) + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("fault", ["drop-twice", "ignore-range", "short-clean", "no-status", "changed"])
def test_streaming_is_right_or_fails_clearly(tmp_path, serve, fault):
    tars = {f"{n}.tar": data.tar_bytes([(f"{n}_{i}.txt", f"{n} {i} " * 400) for i in range(30)]) for n in range(2)}
    data.write(tmp_path, tars)
    hub = serve(tmp_path)
    hub.fault = fault
    result = patched(f"""
        files = "hf://datasets/{REPO}/*.tar"
        rows = datasets.load_dataset("webdataset", data_files=files, split="train", streaming=True)
        assert [row["txt"] for row in rows] == [f"{{n}} {{i}} " * 400 for n in range(2) for i in range(30)]
    """)
    assert result.returncode == 0 if fault != "changed" else "changed while it was read" in result.stderr, result.stderr
    assert not hub.scripts["0.tar"]


@pytest.mark.parametrize("block_size", [0, 5000])
def test_a_read_after_a_failed_one_goes_on_at_the_same_byte(tmp_path, serve, block_size):
    (path,) = data.write(tmp_path, {"a.bin": bytes(range(256)) * 300})
    serve(tmp_path).scripts["a.bin"] = ["cut", *["cut-at-once"] * 4, "whole", "short"]
    result = patched(f"""
        file = huggingface_hub.HfFileSystem().open("datasets/{REPO}/a.bin", block_size={block_size})
        got, failures = b"", 0
        while True:
            try:
                chunk = file.read(7000)
            except OSError:
                failures += 1
                continue
            if not chunk:
                break
            got += chunk
        assert got == open({path!r}, "rb").read() and failures == 1, failures
    """)
    assert result.returncode == 0, result.stderr


def test_it_is_idempotent_and_logs_what_it_cannot_patch():
    result = patched("""
        read = huggingface_hub.hf_file_system.HfFileSystemStreamFile.read
        kinds = _http._DEFAULT_RETRY_ON_EXCEPTIONS
        for function in (_http._http_backoff_base, _http.http_backoff, _http.http_stream_backoff.__wrapped__):
            assert "RemoteProtocolError" in repr(function.__kwdefaults__["retry_on_exceptions"])
        del _http.http_backoff
        patch_hf_hub_transient_retries()
        assert read is huggingface_hub.hf_file_system.HfFileSystemStreamFile.read
        assert kinds == _http._DEFAULT_RETRY_ON_EXCEPTIONS and "RemoteProtocolError" in repr(kinds)
    """)
    assert result.returncode == 0 and result.stderr.count("could not patch") == 1 and "http_backoff" in result.stderr


def test_load_hf_dataset_reads_hf_home_when_offline(tmp_path, serve, monkeypatch):
    data.numbered_parquet(tmp_path / "hub/datasets--lab--corpus/snapshots" / ("0" * 40), 1)
    data.write(tmp_path, {"hub/datasets--lab--corpus/refs/main": "0" * 40})
    result = patched(f"""
        import os
        from sis_datasets.hf.loading import load_hf_dataset

        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME={str(tmp_path)!r})
        assert len(load_hf_dataset("{REPO}", split="train")) == 25
    """)
    assert result.returncode == 0, result.stderr
