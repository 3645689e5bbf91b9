"""Work that many tasks need and one of them should do. A claim is no lock: if two do the work, that only costs time."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import known_dead, publish_once, this_process

_BEAT_SECONDS = 2
_STALE_SECONDS = 30


def run_once(claim: Path, is_done: Callable[[], object], work: Callable[[], object]) -> None:
    """
    Do `work`, or wait for the process that is doing it. If that one dies, another takes over.

        run_once(root / ".planning", plan.exists, write_plan)
    """
    while not is_done():
        try:
            is_ours = publish_once(claim, [json.dumps(this_process()).encode()], claim.parent)
        except FileNotFoundError:  # the output was finished and swept meanwhile
            if not claim.parent.exists() and not is_done():
                raise
            continue
        if not is_ours:
            _wait(claim, is_done)
            continue
        with _holding(claim):
            if not is_done():
                work()
            return


@contextmanager
def _holding(claim: Path) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(claim)

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield
    finally:
        ended.set()
        beating.join()
        claim.unlink(missing_ok=True)


def _wait(claim: Path, is_done: Callable[[], object]) -> None:
    stamp, since = None, time.monotonic()  # by our own clock, since those of two nodes may differ
    with suppress(FileNotFoundError):
        while not is_done():
            owner = json.loads(claim.read_bytes())
            if stamp != (stamp := claim.stat().st_mtime_ns):
                since = time.monotonic()
            if known_dead(owner) or time.monotonic() - since > _STALE_SECONDS:
                return claim.unlink()
            time.sleep(0.1)
