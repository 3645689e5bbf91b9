"""A bucket's heartbeat: one small file, so that a thousand buckets can be watched without reading their logs."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import files
from .layout import STORE, is_finished

BEAT_SECONDS = 2
STALE_SECONDS = 120
STATES = ("done", "running", "waiting", "interrupted", "failed")


def write(folder: Path, progress: dict[str, Any]) -> None:
    # Only a hint, so a full disk or a removed store is for the next commit to report.
    with suppress(OSError):
        data = json.dumps({**progress, **files.this_process(), "time": time.time()}).encode()
        files.replace(folder / STORE / "progress.json", data, durable=False)


def read(folder: Path | str) -> dict[str, Any]:
    try:
        with open(os.path.join(folder, STORE, "progress.json"), "rb") as stream:
            return json.load(stream)
    except (OSError, ValueError):
        return {}


def state_of(folder: Path | str, progress: dict[str, Any]) -> str:
    """One of `STATES`."""
    if is_finished(folder):
        return "done"
    if not progress:
        return "waiting"
    if progress.get("error"):
        return "failed"
    gone = progress.get("stopped") or time.time() - progress["time"] > STALE_SECONDS or files.known_dead(progress)
    return "interrupted" if gone else "running"


def clear_error(folder: Path) -> None:
    if progress := read(folder):
        write(folder, {**progress, "error": None, "stopped": True})


def fraction_of(folder: Path | str) -> float:
    """Rises with every commit and every fetched byte, so that Sisyphus sees any task that gets somewhere advance."""
    if is_finished(folder):
        return 1.0
    beat = read(folder)
    commits, fetched = beat.get("commits", 0), beat.get("bytes_fetched", 0)
    return (
        0.98 * min(beat.get("fraction", 0), 1) + 0.01 * commits / (commits + 1e3) + 0.009 * fetched / (fetched + 1e11)
    )
