"""Lists a Hub repo at one commit: online, or from `source_cache` or `HF_HOME` when offline."""

from __future__ import annotations

import json
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..describe import digest
from ..errors import NotFound, SourceError
from ..transport import settings
from ..transport.cache import SourceCache
from ..transport.client import Client
from ..transport.reader import read_small
from ..transport.settings import HubPath
from ..transport.source import SourceFile, checksum_named
from . import local
from .downloads import lacking_of_series

log = logging.getLogger("sis_datasets")
Entries = dict[str, tuple[int, str | None]]  # size and checksum by path
_PATHS_PER_REQUEST, _MAX_PATH_REQUESTS = 500, 4


class Repo:
    def __init__(self, client: Client, name: str, revision: str, counted: Callable[[int], object]) -> None:
        self._client, self._name, self._counted = client, name, counted
        self._cache = SourceCache(client.access.cache, None) if client.access.cache else None
        self._api = f"{settings.endpoint()}/api/datasets/{name}"
        self._listed: list[str] = []
        self._asked: set[str] = set()
        self.entries: Entries = {}
        self.commit = self._kept(f"commit of {revision}", lambda: self._ask_commit(revision)) or self._local_commit(
            revision
        )
        self.root = str(HubPath(name, self.commit, ""))

    def _kept(self, what: str, ask: Callable[[], Any]) -> Any:
        """Only a whole answer is cached, and the cache is read only when offline."""
        key = f"{self._name}: {what}"
        if settings.offline():
            return json.loads((self._cache and self._cache.recall(key)) or "null")
        answer = ask()
        if self._cache:
            self._cache.remember(key, json.dumps(answer).encode())
        return answer

    def _page(self, method: str, url: str, **request: Any) -> tuple[Any, str | None]:
        name = f"the Hub repo {self._name}"
        return self._client.retrying(
            name, lambda: self._client.http.json(name, method, url, self._client.stop, **request)
        )

    def _ask_commit(self, revision: str) -> str:
        return self._page("GET", f"{self._api}/revision/{quote(revision, safe='')}?expand=sha")[0]["sha"]

    def _local_commit(self, revision: str) -> str:
        ref = HubPath(self._name, revision, "").cached_repo / "refs" / revision
        if re.fullmatch("[0-9a-f]{40}", revision) or ref.is_file():
            return ref.read_text().strip() if ref.is_file() else revision
        raise self._not_offline()

    def _not_offline(self) -> SourceError:
        return SourceError(
            f"{self._name}: HF_HUB_OFFLINE is set, and the repo is in neither source_cache nor {settings.hub_cache()}."
            " Run once online with source_cache, or use `hf download --repo-type dataset`"
        )

    def load(self, paths: Sequence[str], folders: Sequence[str]) -> None:
        """Make `entries` hold these files and all that is below these folders, with few requests."""
        paths = [p for p in paths if p not in self._asked and not p.startswith(tuple(self._listed))]
        folders = [folder for folder in folders if not folder.startswith(tuple(self._listed))]
        if len(paths) > _PATHS_PER_REQUEST * _MAX_PATH_REQUESTS:
            paths, folders = [], [*folders, *{posixpath.join(posixpath.dirname(path), "") for path in paths}]
        if len(set(folders)) > _MAX_PATH_REQUESTS:
            folders = [posixpath.join(posixpath.commonpath(folders), "")]
        for folder in sorted(set(folders)):
            if not folder.startswith(tuple(self._listed)):
                self._load_folder(folder)
        if paths := [path for path in paths if not path.startswith(tuple(self._listed))]:
            found = self._kept(f"paths {self.commit} {digest(repr(paths).encode())}", lambda: self._ask_paths(paths))
            if found is None:
                self._load_folder(posixpath.join(posixpath.commonpath([posixpath.dirname(p) for p in paths]), ""))
            self.entries |= found or {}
            self._asked.update(paths)

    def _load_folder(self, folder: str) -> None:
        found = self._kept(f"tree {self.commit} {folder}", lambda: self._ask_tree(folder))
        if found is None and folder:  # offline: a listing further up may have been kept
            return self._load_folder(posixpath.join(posixpath.dirname(folder[:-1]), ""))
        self.entries |= self._snapshot() if found is None else found
        self._listed.append(folder)

    def _ask_tree(self, folder: str) -> Entries:
        found: Entries = {}
        url: str | None = f"{self._api}/tree/{self.commit}/{quote(folder)}".rstrip("/") + "?recursive=true&limit=1000"
        while url:
            try:
                page, url = self._page("GET", url)
            except NotFound:
                if found or not folder:
                    raise
                break
            found |= _entries(page)
            self._counted(len(page))
        return found

    def _ask_paths(self, paths: Sequence[str]) -> Entries:
        found: Entries = {}
        for at in range(0, len(paths), _PATHS_PER_REQUEST):
            form = {"paths": paths[at : at + _PATHS_PER_REQUEST]}
            found |= _entries(self._page("POST", f"{self._api}/paths-info/{self.commit}", data=form)[0])
        return found

    @property
    def _cached(self) -> Path:
        return HubPath(self._name, self.commit, "").cached_repo

    def _downloaded(self, path: str) -> Path:
        return self._cached / "snapshots" / self.commit / path

    def _snapshot(self) -> Entries:
        """What the Hub library's cache says of the commit. Since version 2 that includes files which it lacks."""
        root = str(self._downloaded(""))
        if not os.path.isdir(root):
            raise self._not_offline()
        with suppress(OSError, ValueError, KeyError, TypeError):
            tree = json.loads((self._cached / "trees" / f"{self.commit}.json").read_bytes())
            if tree["format_version"] == 1:
                return {
                    path: (entry["size"], checksum_named(entry.get("lfs_sha256") or entry["blob_id"]))
                    for path, entry in tree["files"].items()
                }
        if draft := next(self._cached.glob("blobs/*.incomplete"), None):
            raise SourceError(
                f"{self._name}: HF_HUB_OFFLINE is set, and the download is partial, as {draft} shows. Finish it with"
                " `hf download --repo-type dataset`, or remove that file if no wanted file is lacking"
            )
        found: Entries = {}
        for file in local.find(root, self._counted, None):
            # The repo's own blob is named by its checksum. It may link on to a shared one, which is not.
            blob = Path(os.readlink(file.url) if os.path.islink(file.url) else "")
            checksum = checksum_named(blob.name) if blob.parent.name == "blobs" else None
            found[file.url[len(root) + 1 :]] = file.size or 0, checksum
        message = "%s: offline, so using the %d files in %s. A partial download shows only by numbered names"
        log.warning(message, self._name, len(found), root)
        return dict.fromkeys(lacking_of_series(found), (0, None)) | found

    def check_downloaded(self, wanted: Iterable[SourceFile]) -> None:
        """Offline, those of these files that are in this repo must be at hand."""
        ours = {file.url[len(self.root) :]: file for file in wanted if file.url.startswith(self.root)}
        missing = [
            path
            for path, file in ours.items()
            if file.size is not None
            and not self._downloaded(path).is_file()
            and not (self._cache and self._cache.has(file))
        ]
        if missing:
            raise SourceError(
                f"{self._name}: HF_HUB_OFFLINE is set, and the download is partial. {len(missing)} of the wanted files"
                f" are in neither source_cache nor {settings.hub_cache()}, such as {', '.join(missing[:3])}. Finish it"
                " with `hf download --repo-type dataset`, or choose files with data_files"
            )

    def text(self, path: str) -> str | None:
        """A card or an index, or None if the repo has no such file."""
        size, checksum = self.entries.get(path, (None, None))

        def ask() -> list[str | None]:
            try:
                return [
                    read_small(self._client, SourceFile(self.root + path, size, checksum)).decode(
                        "utf-8-sig", "replace"
                    )
                ]
            except NotFound:
                return [None]

        if kept := self._kept(f"text {self.commit} {path}", ask):
            return kept[0]
        if self._downloaded(path).is_file():
            return self._downloaded(path).read_text("utf-8-sig", "replace")
        if (self._cached / "trees").is_dir():  # without its card, a repo could be split in another way
            self.load([path], [])
            self.check_downloaded([SourceFile(self.root + path, *self.entries.get(path, ()))])
        return None


def _entries(page: list[dict[str, Any]]) -> Entries:
    files = (entry for entry in page if entry["type"] == "file")
    return {e["path"]: (e["size"], _checksum(e)) for e in files}


def _checksum(entry: dict[str, Any]) -> str | None:
    # A gated repo masks the sha256 in listings for those without access.
    stamp = f"sha256:{entry['lfs']['oid']}" if entry.get("lfs") else f"git:{entry['oid']}"
    return None if "*" in stamp else stamp
