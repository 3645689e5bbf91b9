"""Picks the origin for a URL, and holds the connections."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import SourceError
from ..redact import public_name
from ..spec import Access
from . import cloud, settings
from .pace import CONNECTIONS, Gate
from .pipe import PipeOrigin
from .retry import Backoff, NetworkCost
from .source import Origin
from .stop import Stop

if TYPE_CHECKING:
    from .http import Http

T = TypeVar("T")


class Client:
    """
    :param spelled: the URLs and commands in the user's own arguments, by their public names. Plans hold public
        names only, so a command can never come from a plan, a card or an index.
    """

    def __init__(self, access: Access, spelled: Mapping[str, str] | None = None) -> None:
        self.access, self.meter = access, NetworkCost()
        self.connections = access.connections or CONNECTIONS
        self.gate, self.stop = Gate(self.connections), Stop()
        self._spelled = spelled or {}
        self._lock = threading.Lock()
        self._http: Http | None = None
        self._systems: dict[str, Any] = {}

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        if self._http:
            self._http.close()

    @property
    def http(self) -> Http:
        from .http import Http

        with self._lock:
            if not self._http:
                options = self.access.storage_options
                token = options.get("hf", {}).get("token") if self.access.token is None else self.access.token
                self._http = Http(self.access.retry.stall_timeout, token)
            return self._http

    def backoff(self, name: str, stop: Stop | None = None) -> Backoff:
        return Backoff(self.access.retry, self.meter, name, stop or self.stop)

    def retrying(self, name: str, action: Callable[[], T]) -> T:
        return self.backoff(name).run(action)

    def file_system(self, url: str) -> tuple[Any, str]:
        root = "/".join(url.split("/")[:3])
        with self._lock:
            if root not in self._systems:
                self._systems[root] = cloud.file_system(url, self.access, self.connections)
        return self._systems[root], self._systems[root]._strip_protocol(url)

    def spelled(self, url: str) -> str:
        """`url` with the secrets that the user gave for it, or for the folder that it is in."""
        if url in self._spelled:
            return self._spelled[url]
        root = "/".join(url.split("/")[:3]) + "/"
        for name, full in self._spelled.items():
            if name.startswith(root):
                return "/".join(full.split("/")[:3]) + "/" + url[len(root) :]
        return url

    def origin(self, url: str) -> Origin:
        name = public_name(url)
        if url.startswith("pipe:"):
            if name not in self._spelled:
                raise SourceError(f"{name}: a command is run only if it stands in your own arguments")
            return PipeOrigin(self._spelled[name].removeprefix("pipe:"), name, self.access.retry.stall_timeout)
        protocol = url.partition("://")[0]
        if protocol not in ("hf", "http", "https"):
            return cloud.CloudOrigin(*self.file_system(self.spelled(url)), name, lambda: self.http)
        from .http_origin import HttpOrigin

        if protocol != "hf":
            options = self.access.storage_options
            return HttpOrigin(self.http, self.spelled(url), name, options.get(protocol, options).get("headers", {}))
        if settings.offline():
            raise SourceError(
                f"{name}: HF_HUB_OFFLINE is set, and the file is in neither source_cache nor {settings.hub_cache()}"
            )
        return HttpOrigin(self.http, settings.HubPath.parse(url).resolve_url, name, {})
