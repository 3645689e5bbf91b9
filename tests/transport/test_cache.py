"""`source_cache` for streams, and among colleagues."""

import os
import stat
import tarfile

import numpy as np
import pytest

from sis_datasets import SourceError, open_stream
from support import data
from support.hub import REPO, altered

URL = f"hf://datasets/{REPO}/a.tar"
TAR = data.tar_bytes([(f"{n}.bin", np.random.default_rng(n).bytes(100_000)) for n in range(9)])


@pytest.fixture
def hub(tmp_path, serve):
    data.write(tmp_path, {"repo/a.tar": TAR})
    return serve(tmp_path / "repo")


def epoch(url, cache):
    """As a training reads it: up to the tar's end mark, and no further."""
    with open_stream(url, source_cache=cache) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        return [archive.extractfile(member).read() for member in archive]


@pytest.mark.parametrize("via", ["hub", "http"])
def test_a_second_epoch_and_a_job_fetch_no_body(tmp_path, hub, run, via):
    url, cache = URL if via == "hub" else hub.plain_urls()[0], tmp_path / "cache"
    assert epoch(url, cache) == epoch(url, cache)
    run("webdataset", url, source_cache=cache)
    assert hub.sent["a.tar"] == len(TAR)


def test_an_epoch_needs_no_hub_once_the_cache_is_filled(tmp_path, hub, monkeypatch):
    first = epoch(URL, tmp_path / "cache")
    hub.counts.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert epoch(URL, tmp_path / "cache") == first and not hub.counts


def test_a_stream_never_gets_stale_damaged_or_partial_bytes_from_the_cache(tmp_path, hub):
    url, cache = hub.plain_urls()[0], tmp_path / "cache"
    open_stream(url, source_cache=cache).close()
    hub.scripts["a.tar"] = ["flip"]
    with pytest.raises(SourceError, match="checksum"):
        open_stream(URL, source_cache=cache).read()
    assert not [*cache.glob("*.data"), *cache.glob("*.draft")]
    epoch(url, cache)
    next(cache.glob("*.data")).write_bytes(TAR[::-1])
    assert open_stream(url, source_cache=cache).read() == TAR
    hub.changed.add("a.tar")
    assert open_stream(url, source_cache=cache).read() == altered(TAR)


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, hub, caplog):
    (blocked,) = data.write(tmp_path, {"file": ""})
    assert open_stream(URL, source_cache=blocked).read() == TAR and "not kept in source_cache" in caplog.text


@pytest.mark.parametrize(
    "umask, folder, mode", [(0o007, None, 0o660), (0o022, None, 0o644), (0o077, 0o755, 0o600), (0o077, 0o2775, 0o660)]
)
def test_entries_follow_the_umask_and_a_shared_folder(tmp_path, hub, run, umask, folder, mode):
    cache, before = tmp_path / "cache", os.umask(umask)
    try:
        if folder:
            cache.mkdir()
            cache.chmod(folder)
        out = run(REPO, source_cache=cache)
        epoch(hub.plain_urls()[0], cache)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.iterdir()} == {mode}
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.rglob("*") if path.is_file()} == {0o666 & ~umask}
