"""Progress on stderr: a bar on a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import sys
import time
from typing import Any

LINE_SECONDS = 30


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.0f} B" if unit == "B" else f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def hours_text(hours: float | None) -> str:
    return "-" if hours is None else f"{hours:,.1f}" if hours >= 100 else f"{hours:.3f}"


class Meter:
    def __init__(self, title: str, *, counts: str | None = None) -> None:
        """:param counts: what is counted, if there is no fraction to show"""
        self._title, self._counts, self._count = title, counts, 0
        self._printed = time.monotonic()
        self._bar: Any = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # or it starts a thread, before the workers are forked
            shape = (
                "{desc}: {n:,} " + counts + " [{elapsed}]"
                if counts
                else "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            )
            self._bar = tqdm(
                desc=title, total=None if counts else 1.0, bar_format=shape, leave=False, dynamic_ncols=True
            )

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add(self, count: int) -> None:
        self._count += count
        if self._bar is not None:
            self._bar.update(count)
        else:
            self._line(f"{self._count:,} {self._counts}")

    def show(self, fraction: float, details: str) -> None:
        if self._bar is not None:
            self._bar.n = fraction
            self._bar.set_postfix_str(details)
        else:
            self._line(f"{fraction:.0%}, {details}")

    def _line(self, text: str) -> None:
        if time.monotonic() - self._printed >= LINE_SECONDS:
            self._printed = time.monotonic()
            print(f"{self._title}: {text}", file=sys.stderr, flush=True)
