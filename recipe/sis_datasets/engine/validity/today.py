"""What has become of the files that were read."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ... import files
from ...errors import NotFound, SourceError
from ...spec import Spec
from ...store import layout
from ...store.versions import FileVersion, digest_of, digest_of_file, look_at
from ...transport.client import Client
from ...transport.reader import Download
from ...transport.source import is_remote
from ..listing import client_for

log = logging.getLogger("sis_datasets")
_PATIENCE_SECONDS = 5.0


def impatient(spec: Spec) -> Spec:
    """For a look at sources that no row needs any more, and that may be gone for good."""
    retry = spec.access.retry
    retry = replace(retry, give_up_after=min(retry.give_up_after, _PATIENCE_SECONDS))
    return replace(spec, access=replace(spec.access, retry=retry))


class CurrentFiles:
    """:param client: without it, nothing is known of remote files"""

    def __init__(self, root: Path | None = None, client: Client | None = None) -> None:
        self._root, self._client = root, client
        self._memo: Path | None = None
        self._silent: set[str] = set()  # servers
        self._has_news = False

    @classmethod
    @contextmanager
    def reaching(cls, root: Path, remote: Spec | None) -> Iterator[CurrentFiles]:
        """:param remote: says how to reach remote files, if they are to be looked at"""
        with client_for(impatient(remote)) if remote else nullcontext() as client:
            yield cls(root, client)

    @contextmanager
    def remembering(self, name: str, *, saving: bool = True) -> Iterator[None]:
        """With the digests of touched or copied files that are kept under this name, so that each is read only once."""
        self._memo, self._has_news = self._root and self._root / layout.TOUCHED / f"{name}.json", False
        vars(self).pop("_digests", None)
        yield
        if saving and self._has_news and self._memo:
            with suppress(OSError):
                self._memo.parent.mkdir(exist_ok=True)
                files.replace_json(self._memo, self._digests, durable=False)

    def version(self, url: str) -> FileVersion | None:
        """None if that cannot be learned."""
        if not is_remote(url):
            return look_at(url)
        server = "/".join(url.split("/")[:3])
        if not self._client or url.startswith(("pipe:", "hf://")) or server in self._silent:
            return None
        try:
            return FileVersion(url, *Download(self._client, url).describe())
        except NotFound:
            return FileVersion(url)
        except SourceError as error:
            self._silent.add(server)
            log.warning("%s is taken to be as it was, since it cannot be reached: %s", server, error)
            return None

    def differs(self, then: FileVersion, now: FileVersion | None) -> bool:
        """A file that is gone does not, since it gives no other rows."""
        if now is None or now.size is None or then.spans == []:
            return False
        if is_remote(then.url):
            looks_alike = then.size in (None, now.size) and (then.stamp == now.stamp or None in (then.stamp, now.stamp))
        else:
            looks_alike = then[:3] == now[:3] and (then.ctime == now.ctime or not then.digest)
        if looks_alike or then.size != now.size or not then.digest:
            return not looks_alike
        return self.digest(now._replace(spans=then.spans)) != then.digest

    def digest(self, now: FileVersion) -> str | None:
        key, stamp = f"{now.url} {now.spans or ''}", list(now[1:4])
        if self._digests.get(key, [None])[:3] != stamp:
            found = self._downloaded(now) if is_remote(now.url) else digest_of_file(now.url, now.spans)
            if not found:
                return None
            self._digests[key], self._has_news = [*stamp, found], True
        return self._digests[key][3]

    @cached_property
    def _digests(self) -> dict[str, list]:
        with suppress(OSError, ValueError):
            return (self._memo and files.read_json(self._memo)) or {}
        return {}

    def _downloaded(self, now: FileVersion) -> str | None:
        assert self._client
        download = Download(self._client, now.url, now.size)
        with suppress(SourceError):
            return digest_of(block for span in now.spans or [()] for block in download.chunks(*span))
        return None
