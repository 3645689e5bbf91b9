"""Several connections at once: they fill the link, and every guarantee holds."""

import hashlib
import os
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from sis_datasets import RetryPolicy, SourceError, open_dataset
from sis_datasets.spec import Access
from sis_datasets.store import progress
from sis_datasets.transport import pace, spool, transfer
from sis_datasets.transport.client import Client
from sis_datasets.transport.source import SourceFile, Withdrawn
from sis_datasets.transport.spool import Spool
from sis_datasets.transport.stop import Stop
from support import data
from support.hub import COMMIT, FAULTS, REPO, altered

QUICK = RetryPolicy(max_wait=0.05, give_up_after=20, stall_timeout=1)
PIECE = 1 << 16
CONTENT = np.random.default_rng(0).bytes(16 * PIECE - 123)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(transfer, "SMALLEST_PIECE", PIECE)
    monkeypatch.setattr(spool, "_WORTH_EARLY", PIECE)


@pytest.fixture
def hub(tmp_path, serve, small_pieces):
    data.write(tmp_path, {"repo/a.bin": CONTENT})
    return serve(tmp_path / "repo")


@pytest.fixture
def spool_of(tmp_path):
    with ExitStack() as stack:

        def make(connections=4, retry=None, turn=0):
            client = stack.enter_context(Client(Access(retry or RetryPolicy(), connections=connections)))
            return Spool(client, tmp_path / "spool", turn=turn)

        yield make


def listed(name="a.bin", content=CONTENT, number=0):
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return SourceFile(f"hf://datasets/{REPO}@{COMMIT}/{name}", len(content), checksum, number)


def plain(hub):
    return SourceFile(f"{hub.url}/plain/a.bin", len(CONTENT), '"old"')


def bytes_of(fetched):
    return Path(fetched.path).read_bytes()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sis-datasets")]


@pytest.mark.parametrize("via", ["hub", "http"])
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault not in ("flip", "changed", "api-503")])
def test_a_transient_fault_in_a_later_range_changes_no_byte(hub, spool_of, fault, via):
    hub.scripts["a.bin"] = [None, None, *FAULTS[fault]]
    assert bytes_of(spool_of(retry=QUICK).fetch(listed() if via == "hub" else plain(hub))) == CONTENT
    assert not hub.scripts["a.bin"] and len(hub.asked) >= 16


def test_ranges_of_two_versions_are_never_spliced(hub, spool_of):
    hub.scripts["a.bin"] = [None, None, "cut-and-change"]
    fetched = spool_of(retry=QUICK).fetch(plain(hub))
    assert (bytes_of(fetched), fetched.version) == (altered(CONTENT), '"new"')
    with pytest.raises(SourceError, match="a.bin.*checksum"):
        spool_of(retry=QUICK).fetch(listed())


def test_a_server_without_ranges_sends_the_file_once(hub, spool_of):
    hub.scripts["a.bin"] = ["whole"] * 20
    assert bytes_of(spool_of().fetch(plain(hub))) == CONTENT and len(hub.asked) == 1


@pytest.mark.parametrize("etag", [lambda: None, lambda: f'"{os.urandom(4).hex()}"'])
def test_a_server_whose_ranges_cannot_be_tied_to_a_version_gives_one_reply(hub, spool_of, etag):
    hub.etag = etag
    assert bytes_of(spool_of().fetch(plain(hub))) == CONTENT
    # A range that was given up may reach the server last.
    last = [wanted for _, wanted in hub.asked if wanted.startswith("bytes=0-")][-1]
    assert int(last.removeprefix("bytes=0-")) >= len(CONTENT) - 1


def test_an_empty_file_arrives(tmp_path, serve, spool_of):
    data.write(tmp_path, {"repo/empty.bin": b""})
    url = serve(tmp_path / "repo").plain_urls(".bin")[0]
    assert [bytes_of(spool_of().fetch(file)) for file in (listed("empty.bin", b""), SourceFile(url))] == [b"", b""]


@pytest.mark.parametrize("connections", [1, 5])
def test_a_large_file_takes_all_connections_and_one_redirect(hub, spool_of, connections):
    hub.held_from = 0 if connections == 1 else PIECE
    ((_, wait),) = spool_of(connections).ahead([listed()])
    data.wait_for(lambda: hub.held == connections)
    assert len(hub.asked) <= connections + 1
    hub.released.set()
    assert bytes_of(wait()) == CONTENT and hub.counts["resolve"] == 1 and hub.sent["a.bin"] == len(CONTENT)
    assert not [asked for _, asked in hub.asked if not asked or asked.endswith("-")]


def test_small_files_share_the_connections_and_the_spool_stays_small(tmp_path, serve, spool_of):
    contents = {f"{n}.bin": b"%d" % n for n in range(100)}
    data.write(tmp_path / "repo", contents)
    hub = serve(tmp_path / "repo")
    hub.held_from = 0
    fetching = spool_of(6).ahead(listed(*file, number) for number, file in enumerate(contents.items()))
    first = next(fetching)
    data.wait_for(lambda: hub.held == 6)
    assert len(hub.asked) == 6 and len(os.listdir(tmp_path / "spool")) <= 18
    hub.released.set()
    assert [bytes_of(wait()) for _, wait in [first, *fetching]] == list(contents.values())


def test_a_429_halves_the_connections_and_successes_bring_them_back(monkeypatch):
    def admitted(gate):
        with ExitStack() as stack:
            count = 0
            while gate._busy < gate._limit:
                stack.enter_context(gate.slot("", (0, 0), Stop()))
                count += 1
        return count

    gate = pace.Gate(8)
    for _ in range(8):  # all were under way together
        gate.slow_down(sent_at=1.0, pause=0)
    gate.succeeded()
    assert admitted(gate) == 4
    monkeypatch.setattr(pace, "_SECONDS_TO_RAISE", 0)
    for _ in range(100):
        gate.succeeded()
    assert admitted(gate) == 8


def test_no_request_is_sent_during_the_pause_that_a_429_asks_for(hub, spool_of, monkeypatch):
    slow_down, unaware = pace.Gate.slow_down, []

    def noted(*args, **kwargs):
        slow_down(*args, **kwargs)
        unaware.append(hub.counts["too early"])

    monkeypatch.setattr(pace.Gate, "slow_down", noted)
    hub.scripts["a.bin"] = [None, "retry-after"]
    assert bytes_of(spool_of(2).fetch(listed())) == CONTENT
    assert hub.counts["too early"] <= unaware[0] + 1  # the other connection's may have been on its way


def test_a_file_is_read_while_it_arrives_and_checked_only_at_its_end(hub, spool_of):
    hub.held_from = 15 * PIECE
    with closing(spool_of().ahead([listed()], early=True)) as fetching:
        fetched = next(fetching)[1]()
        assert fetched.arriving.read_at(5, 10 * PIECE) == CONTENT[5 : 5 + 10 * PIECE] and not fetched.arriving.checked
        hub.released.set()
        fetched.arriving.confirm()
        assert fetched.arriving.checked and bytes_of(fetched) == CONTENT
        assert fetched.arriving.read_at(len(CONTENT) - 3, 100) == CONTENT[-3:]


def test_wrong_bytes_that_were_handed_out_are_withdrawn(hub, spool_of):
    hub.scripts["a.bin"], hub.held_from = ["flip"], 15 * PIECE
    with closing(spool_of().ahead([listed()], early=True)) as fetching:
        arriving = next(fetching)[1]().arriving
        assert arriving.read_at(0, 2000) == altered(CONTENT)[:2000]
        hub.released.set()
        for use in (arriving.confirm, lambda: arriving.read_at(0, 1)):
            with pytest.raises(Withdrawn, match="a.bin.*checksum"):
                use()
    assert not arriving.checked and bytes_of(spool_of().fetch(listed())) == CONTENT


def test_an_abandoned_download_leaves_no_thread_and_the_next_goes_on_with_it(tmp_path, hub, serve, spool_of):
    hub.held_from = 8 * PIECE
    with closing(spool_of().ahead([listed(), SourceFile("/local")], early=True)) as fetching:
        next(fetching)[1]().arriving.read_at(0, 8 * PIECE)
        assert our_threads()
    assert not our_threads()
    (part,) = tmp_path.glob("spool/*/*.part")
    with open(part, "r+b") as file:  # as if a crash of the node had lost this block
        file.write(bytes(10))
    hub = serve(tmp_path / "repo")  # the first may still be noting an abandoned request
    assert bytes_of(spool_of(turn=1).fetch(listed())) == CONTENT
    assert len(hub.asked) == 1 + 8 and not list(tmp_path.glob("spool/*/*.part"))


def test_a_download_survives_a_kill(tmp_path, serve):
    content = np.random.default_rng(0).bytes(12 << 20)
    data.write(tmp_path, {"repo/a.tar": data.tar_bytes([("a.bin", content)])})
    hub, arguments = serve(tmp_path / "repo"), ("run", REPO, "--split", "train", "--out", tmp_path / "out")
    hub.held_from = 9 << 20
    process = data.start_cli(*arguments)
    try:
        data.wait_for(lambda: progress.read(tmp_path / "out" / "dataset").get("bytes_fetched", 0) >= 9 << 20)
    finally:
        process.kill()
        process.wait()
    assert progress.fraction_of(tmp_path / "out" / "dataset") > 0
    hub.held_from = None
    data.cli(*arguments)
    assert hub.sent["a.tar"] < 13 << 20 and open_dataset(tmp_path / "out")[0]["bin"] == content


def test_tasks_that_start_together_reach_the_hub_one_after_another(monkeypatch):
    class Recorded(Stop):
        def __init__(self):
            self.wait = waits.append

    waits = []
    for position in range(0, 1000):
        monkeypatch.setattr(pace, "_start", pace._Start())
        pace.stagger(position)
        pace.await_start(Recorded())
    assert len(waits) == 999 and max(np.bincount(np.floor(np.array(waits) + 0.01).astype(int))) <= 20 < max(waits) < 60
