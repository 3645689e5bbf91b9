"""Every code block of the README and the tutorial."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support import data
from support.manual import Shell, blocks_of, is_like
from support.miniatures import packed, sound
from support.sis import I6_CORE, Setup, needs_i6_core, needs_sisyphus

pytest.importorskip("torch", reason="needs torch; `make test` runs this in a second environment")
MAKE, CONFIG, MANAGER = blocks_of(data.ROOT / "README.md")


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(data.ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("sisyphus"))
    for name in ("Makefile", "setup.py", "tests"):
        (tmp_path / name).symlink_to(data.ROOT / name)
    return tmp_path


def test_the_tutorial_prints_what_it_shows(clone):
    shell, failures = Shell(clone), []
    for block in blocks_of(data.ROOT / "docs/tutorial.md"):
        assert block.language in ("python", "console")
        if block.language == "python":
            block.save(shell.folder)
        for command, shown in block.commands():
            status, printed = shell.run(command)
            failures += [status] * bool(status)
            assert is_like(shown.split()[0] + "..." if block.varies else shown, printed), f"$ {command}\n{printed}"
    assert failures == [137, 1]  # the kill, and the rerun after the edit


def test_the_readmes_make_commands(clone):
    """This environment stands for the one that they would set up. The tests cannot run themselves, so that is dry."""
    (clone / ".venv").mkdir()
    (clone / ".venv/bin").mkdir()
    for name in ("python", "sis-datasets"):
        (clone / ".venv/bin" / name).write_text(f'#!/bin/sh\nexec {Path(sys.executable).with_name(name)} "$@"\n')
        (clone / ".venv/bin" / name).chmod(0o755)
    (clone / ".venv/.product").touch()
    shell = Shell(clone, VENV=".venv", MAKEFLAGS="")
    demo, test = MAKE.text.splitlines()
    status, printed = shell.run(demo)
    assert not status and "Row 42 of 200" in printed, printed
    for command in (test, *re.findall("`(make .*?)`", test)):
        status, printed = shell.run(f"MAKEFLAGS=n {command}")
        assert not status and "/pytest " in printed, printed
    assert all((clone / path).exists() for path in re.findall(r"tests/\S+", printed))


def librispeech_part():
    """Three speakers, each of whom has the 0.1 hours that the config holds out."""
    files, clip = {}, sound(19, "flac", 8000)
    for speaker in ("19", "26", "84"):
        folder, keys = f"LibriSpeech/dev-clean/{speaker}/1", [f"{speaker}-1-{n:04d}" for n in range(20)]
        files |= {f"{folder}/{key}.flac": clip for key in keys}
        files[f"{folder}/{speaker}-1.trans.txt"] = "".join(f"{key} CHAPTER ONE\n" for key in keys)
    return {"dev-clean.tar.gz": packed("dev-clean.tar.gz", files)}


@needs_sisyphus
@needs_i6_core
def test_the_readmes_config_trains_from_a_download(tmp_path):
    setup = Setup(tmp_path, settings=(data.ROOT / "examples/sisyphus/settings.py").read_text())
    data.write(tmp_path, librispeech_part())
    (tmp_path / "recipe/i6_core").symlink_to(I6_CORE)
    shutil.copytree(data.ROOT / "examples/sisyphus/returnn_root", tmp_path / "returnn")
    CONFIG.save(tmp_path)
    *manager, config = shlex.split(MANAGER.text)
    assert manager == ["sis", "manager", "-r"]
    setup.run(config)
    assert re.search(r"'dev_loss_ctc': \d", setup.output("books/scores").read_text())
    assert setup.jobs_that_wrote(b"OggS") == {"TransformAndMapHuggingFaceDatasetJob"}
