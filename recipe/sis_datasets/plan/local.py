"""Lists local files."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from operator import attrgetter, itemgetter

from ..errors import SourceError
from ..threads import in_order
from ..transport.source import SourceFile
from .patterns import Glob, is_glob

_AT_ONCE, _THREADS = 1024, 4
_LITTER = re.compile(r"(^|/)(\.[_#]|\.DS_Store$|(\.\w[^/]*|__MACOSX|__pycache__)/)")


def describe(path: str) -> SourceFile | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    return SourceFile(path, info.st_size, str(info.st_mtime_ns)) if stat.S_ISREG(info.st_mode) else None


def find(pattern: str, counted: Callable[[int], object], avoid: str | None) -> list[SourceFile]:
    """The matches in the order of their paths. What exists is literal, even if it holds a wildcard."""
    if file := describe(pattern):
        return [file]
    if os.path.isdir(pattern):
        root, rest = pattern, "**"
    elif not is_glob(pattern):
        return []
    else:
        root, rest = os.path.split(pattern)
        while is_glob(root) and not os.path.isdir(root):
            root, folder = os.path.split(root)
            rest = f"{folder}/{rest}"
    found: list[SourceFile] = []
    if os.path.isdir(root):
        paths = _Walk(Glob(rest), avoid).folder(root, "", ())
        groups = iter(lambda: list(islice(paths, _AT_ONCE)), [])
        try:
            for files in in_order(_described, groups, _THREADS):
                found += files
                counted(len(files))
        except OSError as error:
            raise SourceError(f"{error.filename}: cannot be listed: {error.strerror}") from None
    found.sort(key=itemgetter(0))
    return found


def _described(paths: list[str]) -> list[SourceFile]:
    """Arrow looks at many files without the GIL, so threads overlap. Python tells what is wrong with one."""
    if len(paths) == _AT_ONCE:
        from pyarrow import fs

        with suppress(OSError, ValueError):
            infos = fs.LocalFileSystem().get_file_info(paths)
            sizes, times = list(map(attrgetter("size"), infos)), list(map(attrgetter("mtime_ns"), infos))
            if None not in sizes and None not in times:
                fields = zip(paths, sizes, map(str, times), repeat(0), repeat(None))
                return list(map(tuple.__new__, repeat(SourceFile), fields))
    return [SourceFile(path, info.st_size, str(info.st_mtime_ns)) for path, info in zip(paths, map(os.stat, paths))]


def is_litter(path: str) -> bool:
    """What systems and tools leave among a user's files. A title may begin with a dot too, so other files count."""
    return bool(_LITTER.search(path))


def each_file(folder: str, avoid: str | None) -> Iterator[str]:
    """All but litter, one by one and without a look at each. A folder's files come before its folders."""
    avoided = [os.stat(avoid)] if avoid and os.path.isdir(avoid) else []

    def below(path: str, above: list[os.stat_result]) -> Iterator[str]:
        here = os.stat(path)
        if path != folder and any(os.path.samestat(here, other) for other in above):
            return
        names, folders = _names_in(path)
        yield from (os.path.join(path, name) for name in names if not is_litter(name))
        for name in folders:
            if not is_litter(f"{name}/"):
                yield from below(os.path.join(path, name), [*above, here])

    try:
        yield from below(folder, avoided)
    except OSError as error:
        raise SourceError(f"{error.filename}: cannot be listed: {error.strerror}") from None


def _names_in(path: str) -> tuple[list[str], list[str]]:
    """Of a folder's files and of its folders, each sorted."""
    names, folders = list[str](), list[str]()
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir() else names).append(entry.name)
    return sorted(names), sorted(folders)


class _Walk:
    def __init__(self, glob: Glob, avoid: str | None) -> None:
        self._glob = glob
        self._avoid = [os.stat(avoid)] if avoid and os.path.isdir(avoid) else []

    def folder(self, path: str, prefix: str, above: tuple[os.stat_result, ...]) -> Iterator[str]:
        """The paths that match."""
        glob, here = self._glob, os.stat(path)
        # Neither a loop of links, nor our own output where it lies among the sources.
        if above and any(os.path.samestat(here, other) for other in (*above, *self._avoid)):
            return
        start, matches = os.path.join(path, ""), glob.matches
        names, folders = _names_in(path)
        # In order, so that all later passes over the list go straight through memory.
        yield from [start + name for name in names if matches(prefix + name)]
        for name in folders if glob.depth is None or len(above) < glob.depth else ():
            if glob.names_hidden or not name.startswith((".", "__")):
                yield from self.folder(start + name, f"{prefix}{name}/", (*above, here))
