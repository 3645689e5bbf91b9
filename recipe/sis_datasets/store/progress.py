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
    """One of done, waiting, failed, interrupted and running."""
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
