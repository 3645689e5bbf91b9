"""Files that appear whole or not at all, also on NFS. Each is written as a hidden draft, and then gets its name."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Of the small files of an output. Other hidden files may be a user's.
_OUTPUT_FILES = r"(draft|[\w-]+\.(jsonl?|table|arrow))"


def unique() -> str:
    return os.urandom(6).hex()


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, parts: Iterable[bytes], *, durable: bool = True) -> None:
    with open(path, "xb") as stream:
        stream.writelines(parts)
        if durable:
            stream.flush()
            os.fsync(stream.fileno())


def draft_of(target: Path) -> Path:
    """A hidden name beside `target`, of this writer alone."""
    return target.with_name(f".{target.name}.{unique()}")


def publish(draft: Path, target: Path, *, durable: bool = True, replace: bool = True) -> None:
    """
    Give a finished draft its name. Both lie in one folder, since some file systems link no further.

    :param replace: or else a file that is there stays, and so does the draft
    """
    if durable:
        sync(draft)
    if replace:
        os.replace(draft, target)
        return
    try:
        link(draft, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV):
            raise
        if not target.exists():  # a file system without any links
            os.rename(draft, target)


@contextmanager
def drafted(target: Path, *, durable: bool = True, replace: bool = True) -> Iterator[Path]:
    """
    Gives a path to write to, which becomes `target` when the block ends without an error.

        with drafted(folder / "index.npy") as draft:
            draft.write_bytes(data)
    """
    draft = draft_of(target)
    try:
        yield draft
        publish(draft, target, durable=durable, replace=replace)
    finally:
        draft.unlink(missing_ok=True)


def replace(path: Path, data: bytes, *, durable: bool = True) -> None:
    while True:
        is_written = False
        try:
            with drafted(path, durable=False) as draft:
                write_new(draft, [data], durable=durable)
                is_written = True
            return
        except FileNotFoundError:
            if not is_written:  # or else a twin has taken our draft for a leftover
                raise


def remove_drafts(folder: Path, names: str = _OUTPUT_FILES) -> None:
    """
    Remove the drafts of any writer, since one on another node cannot be known to be dead.

    :param names: a regular expression for the files whose drafts these are
    """
    drafts = re.compile(rf"\.+{names}\.[0-9a-f]{{12,}}(\.(part|journal|piece)\b.*)?")
    with suppress(FileNotFoundError):
        for entry in os.scandir(folder):
            if entry.name.startswith(".discarded."):
                shutil.rmtree(entry.path, ignore_errors=True)
            elif drafts.fullmatch(entry.name) and entry.is_file():
                Path(entry.path).unlink(missing_ok=True)


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def replace_json(path: Path, value: Any, *, durable: bool = True) -> None:
    replace(path, as_json(value), durable=durable)


def link(source: Path, target: Path) -> bool:
    """Give `source` the name `target`. False if another file has that name."""
    try:
        os.link(source, target)
    except FileExistsError:
        # NFS repeats a request whose reply was lost, and then reports our own link as taken.
        return os.path.samefile(source, target)
    return True


def publish_once(target: Path, parts: Iterable[bytes], drafts: Path) -> bool:
    """
    Create `target` durably, unless somebody else was first. `drafts` is the writer's own folder on the same file
    system. If that is gone, this raises `FileNotFoundError`.
    """
    name = f".draft.{unique()}"
    draft, beside = drafts / name, target.with_name(name)
    try:
        write_new(draft, parts)
        os.rename(draft, beside)  # AFS, and BeeGFS before 7.4, link only within one folder
        won = link(beside, target)
    finally:
        draft.unlink(missing_ok=True)
        beside.unlink(missing_ok=True)
    if won:
        sync(target.parent)
    return won


def discard(*folders: Path) -> None:
    """Remove folders. Each is renamed first, so that nobody sees or adds to half of it."""
    for folder in folders:
        with suppress(FileNotFoundError):
            os.rename(folder, folder.with_name(f".discarded.{unique()}"))
    for parent in {folder.parent for folder in folders}:
        for trash in parent.glob(".discarded.*"):
            shutil.rmtree(trash, ignore_errors=True)


def read_json(path: Path) -> Any:
    """The file's value, or None if there is no such file."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid()}


def known_dead(process: dict[str, Any]) -> bool:
    """Whether `process` is surely gone. Of one on another host we cannot tell."""
    if process["host"] != socket.gethostname():
        return False
    try:
        os.kill(process["pid"], 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    with suppress(OSError):  # killed, and not yet collected by its parent
        return Path(f"/proc/{process['pid']}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return False
