"""Rows are made while their tar arrives, and committed only once its checksum has passed."""

import numpy as np
import pytest

from sis_datasets import open_dataset
from support import data
from support.hub import REPO

CLIPS = [np.random.default_rng(number).bytes(100_000) for number in range(240)]
KEYS = [f"{number:03d}" for number in range(len(CLIPS))]


@pytest.fixture
def hub(tmp_path, serve):
    data.write(tmp_path, {"repo/a.tar": data.tar_bytes([(f"{key}.bin", clip) for key, clip in zip(KEYS, CLIPS)])})
    hub = serve(tmp_path / "repo")
    hub.held_from = 22 << 20
    return hub


def start(tmp_path, **env):
    """Returns when the function has got rows of a tar whose end the server holds back."""
    command = ["run", REPO, "--split", "train", "--out", tmp_path / "out", "--map", "support.functions:logged"]
    process = data.start_cli(*command, "--max-shard-size", "1MB", env={"CALLS": tmp_path / "calls", **env})
    try:
        data.wait_for(lambda: data.lines_in(tmp_path / "calls"), 30)
    except BaseException:
        process.kill()
        raise
    return process


def is_right(out):
    return list(open_dataset(out)["bin"]) == CLIPS


@pytest.mark.parametrize("killed", [False, True])
def test_rows_that_were_made_of_a_flipped_byte_are_never_committed(tmp_path, hub, killed):
    hub.scripts["a.tar"] = ["flip"]
    process = start(tmp_path)
    assert not list(tmp_path.glob("out/dataset/data-*.arrow"))
    if killed:
        process.kill()
        process.wait()
        (tmp_path / "calls").unlink()
        process = start(tmp_path)
    hub.released.set()
    assert process.wait(60) == 0 and is_right(tmp_path / "out")
