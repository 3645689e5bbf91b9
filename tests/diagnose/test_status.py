import json
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from sis_datasets import FunctionError, console
from support import data, functions

MARKUP = "<img src=x onerror=alert(1)></td><script>"


def picky(row):
    if row["__key__"] == "00_001":
        raise ValueError(MARKUP)


def test_a_row_per_bucket_says_what_is_wrong(tmp_path, run, monkeypatch):
    monkeypatch.setenv("PILL", "01_005")
    with pytest.raises(FunctionError):
        run(
            "webdataset",
            data.speech_tars(tmp_path),
            out=tmp_path / "out",
            concurrent=3,
            map_func=[functions.logged, functions.to_ogg],
        )
    done, failed, waiting = json.loads(data.cli("status", tmp_path / "out", "--json", status=1))["buckets"]
    assert (done["state"], done["files_done"], done["rows"], done["hours"]) == ("done", 2, 20, pytest.approx(2 / 3600))
    assert (failed["state"], waiting["state"]) == ("failed", "waiting") and "key '01_005'" in failed["error"]
    assert "poison pill" in data.cli("status", tmp_path / "out", status=1).splitlines()[2]


def test_the_page_is_self_contained_and_shows_markup_as_text(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path), map_func=picky, on_error="skip", max_bad_rows=1, concurrent=2)
    data.cli("status", out, "--watch", "--html", tmp_path / "page.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert tags.count("svg") == 2 and not {"img", "script", "link"} & set(tags)
    assert MARKUP in "".join(texts) and "A sample of 39 clips" in "".join(texts)


def test_a_log_gets_plain_lines(tmp_path, run, monkeypatch, capsys):
    monkeypatch.setattr(console, "LINE_SECONDS", 0.2)
    monkeypatch.setenv("DELAY", "0.02")
    run("parquet", data.numbered_parquet(tmp_path), map_func=functions.logged)
    printed = capsys.readouterr().err
    assert "%, writing train" in printed and "\r" not in printed


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "120", "rows", "24"], stdin=theirs, check=True)
    command = [
        sys.executable,
        "-m",
        "sis_datasets",
        "run",
        *data.numbered_parquet(tmp_path, 1),
        "--out",
        tmp_path / "out",
    ]
    subprocess.run(command, stderr=theirs, check=True)
    assert "\rbucket 0:   0%|" in os.read(ours, 1 << 16).decode()
