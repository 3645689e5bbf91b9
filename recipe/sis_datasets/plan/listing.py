"""Turns patterns into files, wherever they are."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import NotFound, SourceError, SpecError
from ..redact import public_name
from ..store.versions import FileVersion, look_at
from ..transport import cloud, settings
from ..transport.client import Client
from ..transport.reader import Download, read_small
from ..transport.settings import HubPath
from ..transport.source import SourceFile, is_remote
from . import local
from .hub import Repo
from .patterns import Glob, expand_braces, is_glob, split_glob

log = logging.getLogger("sis_datasets")


def join(base: str, pattern: str) -> str:
    if is_remote(pattern) or os.path.isabs(pattern := os.path.expanduser(pattern.removeprefix("file://"))):
        return pattern
    if is_remote(base):
        return f"{base.rstrip('/')}/{pattern.removeprefix('./')}"
    return os.path.abspath(os.path.join(base, pattern))


class Lister:
    """
    :param revision: for Hub URLs that name none
    :param counted: told of each batch of files seen, for a progress bar
    :param avoid: a local folder that no wildcard enters
    """

    def __init__(
        self,
        client: Client,
        revision: str | None = None,
        counted: Callable[[int], object] = lambda count: None,
        avoid: str | None = None,
    ) -> None:
        self.client, self._revision, self.counted, self.avoid = client, revision, counted, avoid
        self._repos: dict[tuple[str, str], Repo] = {}
        self.looked_at: dict[str, FileVersion] = {}  # local cards and indexes, also those that were not there

    @property
    def used_hub(self) -> bool:
        return bool(self._repos)

    def _in_repo(self, url: str) -> tuple[Repo, str]:
        place = HubPath.parse(url, self._revision)
        if place[:2] not in self._repos:
            repo = self._repos[place[:2]] = Repo(self.client, place.repo, place.revision, self.counted)
            self._repos.setdefault((place.repo, repo.commit), repo)
        return self._repos[place[:2]], place.path

    def pinned(self, url: str) -> str:
        if not url.startswith("hf://"):
            return url
        repo, path = self._in_repo(url)
        return repo.root + path

    def check_downloaded(self, wanted: Iterable[SourceFile]) -> None:
        """Offline, refuse now a file that the plan needs and that was never downloaded."""
        if self._repos and settings.offline():
            wanted = list(wanted)
            for repo in dict.fromkeys(self._repos.values()):
                repo.check_downloaded(wanted)

    def text(self, url: str) -> str | None:
        if url.startswith("hf://"):
            repo, path = self._in_repo(url)
            return repo.text(path)
        if not is_remote(url):
            self.looked_at[url] = look_at(url)
        try:
            data = read_small(self.client, SourceFile(url)) if is_remote(url) else Path(url).read_bytes()
        except (NotFound, FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        return data.decode("utf-8-sig", "replace")

    def rare_texts(self, urls: Sequence[str]) -> list[str | None]:
        """Of files that are seldom there. A gated repo answers 401 for those, and a plain server may answer 403."""
        if urls[0].startswith("hf://"):
            repo, paths = self._in_repo(urls[0])[0], [self._in_repo(url)[1] for url in urls]
            with suppress(*[SourceError] * settings.offline()):  # a cache that an earlier release has filled
                repo.load(paths, [])
            return [repo.text(path) if path in repo.entries else None for path in paths]
        return [None if url.startswith("http") else self.text(url) for url in urls]

    def find_all(self, splits: dict[str, list[str]], *, lenient: bool = False) -> dict[str, list[SourceFile]]:
        """
        Each pattern's matches in path order, in the order of the patterns. A pattern must match.

        :param lenient: pass over a glob without a match, if its split has other files
        """
        expanded = {name: [url for p in patterns for url in self.expand(p)] for name, patterns in splits.items()}
        found = self.find([pattern for patterns in expanded.values() for pattern in patterns])
        result = {}
        for name, patterns in expanded.items():
            spare = lenient and any(map(found.get, patterns))
            if empty := next((p for p in patterns if not found[p] and not (spare and is_glob(p))), None):
                cause = (
                    "the folder holds no files"
                    if os.path.isdir(empty)
                    else "no file matches"
                    if is_glob(empty)
                    else "no such file"
                )
                raise NotFound(f"{public_name(empty)}: {cause}")
            result[name] = list(chain.from_iterable(found[pattern] for pattern in patterns))
            if len(patterns) > 1 and (repeated := len(result[name]) - len({file.url for file in result[name]})):
                log.warning("split %s: data_files names %d files more than once, so their rows repeat", name, repeated)
        return result

    def expand(self, pattern: str) -> list[str]:
        """Braces in a path that exists are literal."""
        literal = pattern
        while "{" in literal and not os.path.exists(literal):
            literal = os.path.dirname(literal)
        if "{" not in literal:
            return expand_braces(pattern)
        return [literal + rest for rest in expand_braces(pattern[len(literal) :])]

    def find(self, patterns: Sequence[str]) -> dict[str, list[SourceFile]]:
        on_hub: dict[Repo, list[str]] = {}
        for pattern in patterns:
            if pattern.startswith("hf://"):
                repo, path = self._in_repo(pattern)
                on_hub.setdefault(repo, []).append(path)
        for repo, paths in on_hub.items():
            repo.load([p for p in paths if not is_glob(p)], [split_glob(p)[0] for p in paths if is_glob(p)])
        slow = [pattern for pattern in patterns if is_remote(pattern) and not pattern.startswith("hf://")]
        pool = ThreadPoolExecutor(self.client.connections)
        try:
            found = dict(zip(slow, pool.map(self._find_remote, slow)))
            pool.shutdown()  # so that no thread is left when workers are forked
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for pattern in patterns:
            if pattern not in found:
                on_disk = not is_remote(pattern)
                found[pattern] = (
                    local.find(pattern, self.counted, self.avoid) if on_disk else self._find_on_hub(pattern)
                )
        return found

    def _find_on_hub(self, pattern: str) -> list[SourceFile]:
        repo, path = self._in_repo(pattern)
        if path in repo.entries:
            paths = [path]
        else:
            folder, rest = split_glob(path)
            matches = Glob(rest).matches if is_glob(path) else lambda name: False
            paths = sorted(p for p in repo.entries if p.startswith(folder) and matches(p[len(folder) :]))
        return [SourceFile(repo.root + path, *repo.entries[path]) for path in paths]

    def _find_remote(self, pattern: str) -> list[SourceFile]:
        name = public_name(pattern)
        if pattern.startswith(("http://", "https://")) and "*" in pattern.partition("?")[0]:
            raise SpecError(f"{name}: HTTP cannot be listed. Use a list, or braces as in shard-{{000..099}}.tar")
        in_cloud = not pattern.startswith(("pipe:", "http://", "https://"))
        if in_cloud and is_glob(pattern):
            return self._find_in_cloud(*split_glob(pattern))
        if in_cloud and pattern.endswith("/"):
            return self._find_in_cloud(pattern, "**")
        self.counted(1)
        try:
            file = SourceFile(name, *Download(self.client, name).describe())
        except cloud.IsAFolder:
            return self._find_in_cloud(f"{pattern}/", "**")
        may_be_marker = in_cloud and file.size == 0
        return (may_be_marker and self._find_in_cloud(f"{pattern}/", "**")) or [file]

    def _find_in_cloud(self, folder: str, pattern: str) -> list[SourceFile]:
        name, glob = public_name(folder) + pattern, Glob(pattern)
        system, root = self.client.file_system(self.client.spelled(folder))

        def ask(path: str) -> list[dict[str, Any]]:
            with cloud.classified(name):
                return system.ls(path, detail=True)

        # Folder by folder, since fsspec's own find() takes a failed request for an empty folder.
        found, folders = {}, [(root, 0)]
        for path, depth in folders:
            try:
                listing = self.client.retrying(name, partial(ask, path))
            except NotFound:
                continue
            self.counted(len(listing))
            for info in _without_markers(listing):
                below = info["name"].strip("/")[len(root.strip("/")) :].lstrip("/")
                if info["type"] != "directory" and below and glob.matches(below):
                    found[below] = SourceFile(public_name(folder) + below, info["size"], cloud.version_of(info))
                elif info["type"] == "directory" and info["name"].strip("/") != path.strip("/") and depth != glob.depth:
                    folders.append((info["name"], depth + 1))
        return [found[below] for below in sorted(found)]


def _without_markers(listing: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Consoles and Hadoop keep a folder as an empty object: `NAME/`, `NAME_$folder$`, or `NAME` beside its files."""
    folders = {info["name"].rstrip("/") for info in listing if info["type"] == "directory"}

    def is_marker(info: dict[str, Any]) -> bool:
        return info["name"].endswith(("/", "_$folder$")) or (not info["size"] and info["name"] in folders)

    return [info for info in listing if info["type"] == "directory" or not is_marker(info)]
