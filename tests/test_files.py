import errno
import os
import subprocess
from pathlib import Path

import pytest

from sis_datasets import files
from sis_datasets.files import append_log
from sis_datasets.files.claims import run_once
from sis_datasets.threads import in_order


def test_publishing_links_only_within_a_folder_and_needs_the_writers_own(tmp_path, monkeypatch):
    def link(source, target, usual=os.link):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EPERM, "as on AFS")
        usual(source, target)

    monkeypatch.setattr(os, "link", link)
    log, own = tmp_path / "log", tmp_path / "own"
    log.mkdir()
    own.mkdir()
    assert [files.publish_once(log / "1", [text], own) for text in (b"first", b"second")] == [True, False]
    own.rmdir()
    with pytest.raises(FileNotFoundError):
        files.publish_once(log / "2", [b"late"], own)
    assert {path.name: path.read_bytes() for path in log.iterdir()} == {"1": b"first"}


def test_a_draft_gets_its_name_only_if_it_is_finished(tmp_path):
    with pytest.raises(ZeroDivisionError), files.drafted(tmp_path / "a") as draft:
        draft.write_text(str(1 / 0))
    for text, replace in (("first", True), ("second", True), ("third", False)):
        with files.drafted(tmp_path / "b", replace=replace) as draft:
            draft.write_text(text)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "second"}


def test_a_log_goes_on_after_a_line_that_was_cut(tmp_path):
    append_log.append(tmp_path / "log", [1], durable=False)
    with open(tmp_path / "log", "ab") as log:
        log.write(b'\n{"cut": ')
    append_log.append(tmp_path / "log", [2], durable=True)
    assert list(append_log.records(tmp_path / "log")) == [[1], [2]]


def test_of_many_who_need_some_work_one_does_it_also_after_a_dead_ones_claim(tmp_path):
    dead = subprocess.Popen(["true"])
    dead.wait()
    files.replace_json(tmp_path / "claim", {**files.this_process(), "pid": dead.pid})
    runs = []
    run_once(tmp_path / "claim", lambda: runs, lambda: runs.append("after the dead one"))
    list(in_order(lambda n: run_once(tmp_path / "claim", lambda: runs[1:], lambda: runs.append(n)), range(8), 8))
    assert len(runs) == 2 and not list(tmp_path.iterdir())
