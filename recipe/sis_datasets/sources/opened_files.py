"""Which files a user's code opens, or looks for in vain."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

_NOT_DATA = tuple({f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/proc/", "/sys/", "/dev/", "/etc/"})

_watching = threading.local()


@contextmanager
def noting_opened_files(note: Callable[[str], None]) -> Iterator[None]:
    """Those of this thread."""
    _watch()
    _watching.note = note
    try:
        yield
    finally:
        _watching.note = None


def _note(file: Any) -> None:
    if not (note := getattr(_watching, "note", None)) or isinstance(file, int):
        return
    path = os.path.abspath(os.fsdecode(file))
    if not path.startswith(_NOT_DATA) and not path.endswith((".py", ".pyc")):
        _watching.note = None  # since noting opens the file too
        try:
            note(path)
        finally:
            _watching.note = note


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _note(arguments[0])


@cache
def _watch() -> None:
    """`exists` and `is_file` raise no audit event, so the `os.stat` under them is wrapped."""
    stat = os.stat

    @wraps(stat)
    def noting_stat(path: Any, **options: Any) -> os.stat_result:
        try:
            return stat(path, **options)
        except FileNotFoundError:
            _note(path)
            raise

    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        functions.update([noting_stat] if stat in functions else ())
    os.stat = noting_stat
    sys.addaudithook(_on_audit)
