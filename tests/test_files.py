import errno
import os
from pathlib import Path

import pytest

from sis_datasets import files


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
