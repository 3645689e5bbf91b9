"""Small corpora for the exports, and ways to run and break those."""

import json
import os
import signal
from pathlib import Path

import pyarrow as pa

from sis_datasets import prepare
from sis_datasets.cli import main
from sis_datasets.exports import journal

from . import data

AUDIO = {"huggingface": json.dumps({"info": {"features": {"audio": {"_type": "Audio"}}}})}
TEXTS = ["plain words", '<b> & "it\'s" \\ </orth>', "ünï 語 🎤", "'}, __import__('os')]", "../../etc/passwd", ""]


def command(*args, status=0):
    assert main(list(map(str, args))) == status


def stored(out, *buckets, split="train", **options):
    """An output with a bucket for each list of rows. With a dict of such lists for each, it has those splits."""
    splits = {split: buckets} if isinstance(buckets[0], list) else {s: [b[s] for b in buckets] for s in buckets[0]}
    sample = next(rows for lists in splits.values() for rows in lists if rows)
    files = {}
    for name, lists in splits.items():
        tables = [pa.Table.from_pylist(rows or sample).slice(0, len(rows)) for rows in lists]
        tables = [table.replace_schema_metadata(AUDIO) if "audio" in sample[0] else table for table in tables]
        named = {f"{name}-{i:02d}.parquet": data.parquet_bytes(table) for i, table in enumerate(tables)}
        files[name] = data.write(Path(f"{out}-in"), named)
    chosen = {"data_files": files, **({"split": split} if len(splits) == 1 else {})}
    prepare("parquet", out=out, load_dataset_opts=chosen, concurrent=len(buckets), num_proc=1, **options)
    return out


def speech(numbers, **more):
    """Rows of a tenth of a second or more, each a recording of its own."""
    return [
        {
            "id": f"u{i:02d}",
            "speaker": f"speaker {i % 3}",
            "gender": "mf"[i % 3 % 2],
            "text": TEXTS[i % len(TEXTS)],
            "duration": (i + 1) / 10,
            "audio": {"bytes": data.clip((i + 1) / 10, format="FLAC", seed=i), "path": f"{i}.flac"},
            **{name: value(i) for name, value in more.items()},
        }
        for i in numbers
    ]


def tree(folder):
    """All files with their bytes, hidden ones too."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def forked(action):
    """Starts `action` in a process of its own. The result waits for that, and gives its exit status."""
    if not (child := os.fork()):
        status = 70
        try:
            status = action() or 0
        finally:
            os._exit(status)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed(action, after, owner=journal.Journal, method="step"):
    """Runs `action` with a commit at each step, and ends it with a real ``kill -9`` after that many calls."""

    def doomed():
        calls, real = [], getattr(owner, method)

        def counted(*args):
            calls.append(real(*args))
            if len(calls) == after:
                os.kill(os.getpid(), signal.SIGKILL)

        journal.FIRST_COMMIT_SECONDS = 0
        setattr(owner, method, counted)
        action()

    assert forked(doomed)() == -signal.SIGKILL


def calls_of(monkeypatch, owner, method):
    calls, real = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: calls.append(args) or real(*args))
    return calls
