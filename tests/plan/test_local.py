import os

import pytest

from sis_datasets import SourceError
from sis_datasets.plan import local
from support import data


@pytest.fixture
def paths(tmp_path):
    return data.write(tmp_path, {f"{n % 3}/{n:04d}.txt": "x" * (n % 7) for n in range(2500)})


@pytest.mark.parametrize("odd", ["0/é ? #.txt", os.fsdecode(b"0/\xff.txt")])
def test_many_files_are_listed_as_each_is_described(tmp_path, paths, odd):
    (tmp_path / odd).symlink_to(paths[5])
    os.rename(tmp_path / "0", tmp_path / "0 %20")
    os.utime(paths[1], ns=(0, -1))
    expected = sorted(map(local.describe, map(str, tmp_path.glob("*/*.txt"))))
    assert local.find(f"{tmp_path}/*/*.txt", lambda count: None, None) == expected and len(expected) == 2501


def test_a_broken_link_among_many_files_is_named(tmp_path, paths):
    (tmp_path / "0/0001.txt").symlink_to("gone")
    with pytest.raises(SourceError, match="0/0001.txt: cannot be listed: No such file"):
        local.find(str(tmp_path), lambda count: None, None)
