"""Folders that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import OutputError, SisDatasetsError
from ..threads import in_order
from . import discard, known_dead, sync, this_process, unique

_MARK = ".ours"
_SYNCS_AT_ONCE = 16


@contextmanager
def draft_in(parent: Path, name: str) -> Iterator[Path]:
    """
    A folder of this process alone. Those that killed processes have left are removed: from other nodes only once we
    have succeeded, since nobody can tell that their writers are dead.
    """
    prefix, process = f".{name}.draft@", this_process()
    parent.mkdir(parents=True, exist_ok=True)
    _remove_drafts(parent, prefix, known_dead)
    draft = parent / f"{prefix}{process['host']}@{process['pid']}@{unique()}"
    try:
        draft.mkdir()
        (draft / _MARK).touch()
        yield draft
        _remove_drafts(parent, prefix, lambda other: other["host"] != process["host"])
    except OSError as error:
        if isinstance(error, SisDatasetsError):
            raise
        raise OutputError(f"{error.filename or parent}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_drafts(parent: Path, prefix: str, is_spent: Callable[[dict[str, Any]], bool]) -> None:
    names = [name for name in os.listdir(parent) if name.startswith(prefix)]
    writers = (name.removeprefix(prefix).rsplit("@", 2) for name in names)
    spent = [name for name, (host, pid, _) in zip(names, writers) if is_spent({"host": host, "pid": int(pid)})]
    discard(*(parent / name for name in spent))


def finish_draft(draft: Path) -> None:
    """Call this before the draft is moved. It fails if another process has removed the draft meanwhile."""
    try:
        (draft / _MARK).unlink()
    except FileNotFoundError:
        raise OutputError(f"{draft.parent}: a process on another node has finished the same work meanwhile") from None


def sync_all(folder: Path) -> None:
    """Make all below `folder` durable. Many syncs at once cost a file system little more than one."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in (*names, ""))
    for _ in in_order(sync, paths, _SYNCS_AT_ONCE):
        pass


def move_into_place(draft: Path, target: Path) -> bool:
    """False if `target` is there and not empty. Sisyphus makes a job's output folders beforehand, but empty."""
    try:
        os.rename(draft, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
