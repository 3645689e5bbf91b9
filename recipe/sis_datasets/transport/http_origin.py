"""A file behind an HTTP URL and its redirects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx

from ..errors import SourceError
from .http import REDIRECTS, Http, Refused, body_of, check, host_of
from .retry import Transient
from .source import Response, checksum_named
from .stop import Stop

_FRESH_REFUSALS = 3


class HttpOrigin:
    """Several threads can use one."""

    def __init__(self, http: Http, url: str, name: str, headers: Mapping[str, str]) -> None:
        self.name = name
        self._http, self._url, self._own_headers = http, url, headers
        # Reused, since the Hub rations its redirects.
        self._resolved: str | None = None
        self._checksum: str | None = None
        self._fresh_refusals = 0

    def describe(self, stop: Stop) -> Response:
        with suppress(Refused), self._request("HEAD", {}, stop) as response:
            reply = self._reply(response)
            response.read()  # keeps the connection
            return reply
        with self.open(0, 1, None, stop) as reply:  # a URL that is signed for GET refuses HEAD
            return reply

    @contextmanager
    def open(self, start: int, end: int, version: str | None, stop: Stop) -> Iterator[Response]:
        headers = {"Range": f"bytes={start}-{end - 1}"}
        if start and version and not version.startswith("W/"):
            headers["If-Range"] = version
        with self._request("GET", headers, stop) as response:
            if response.status_code != 416 or start:
                yield self._reply(response, start)
                return
        # An empty file has no first byte. Or this server refuses a range that ends past the file's end.
        with self._request("GET", {}, stop) as response:
            yield self._reply(response)

    @contextmanager
    def _request(self, method: str, headers: dict[str, str], stop: Stop) -> Iterator[httpx.Response]:
        reused = self._resolved
        url = reused or self._url
        for _ in range(REDIRECTS):
            own = self._own_headers if self._own_headers and self._at_origin(url) else {}
            with self._http.request(method, url, {**own, **headers}, stop) as response:
                if not response.has_redirect_location:
                    self._check(response, url, reused is not None)
                    yield response
                    return
                # The CDN's own ETag only looks like a checksum.
                self._checksum = checksum_named(response.headers.get("X-Linked-Etag", "").strip('"')) or self._checksum
                url = str(response.url.join(response.headers["Location"]))
                with suppress(httpx.HTTPError):
                    response.read()  # keeps the connection
        raise SourceError(f"{self.name}: too many redirects")

    def _at_origin(self, url: str) -> bool:
        return host_of(url) == host_of(self._url)

    def _check(self, response: httpx.Response, url: str, reused: bool) -> None:
        """Keeps the URL that a redirect led to, unless it is refused."""
        is_get = response.request.method == "GET"
        if is_get and not reused and url != self._url:
            self._resolved = url
        try:
            if response.status_code != 416:
                check(response, self.name)
        except SourceError:
            self._resolved = None
            self._fresh_refusals += not reused
            if reused or (is_get and not self._at_origin(url) and self._fresh_refusals < _FRESH_REFUSALS):
                raise Transient(f"HTTP {response.status_code} for a signed URL, which may have expired") from None
            raise
        self._fresh_refusals = 0

    def _reply(self, response: httpx.Response, asked: int = 0) -> Response:
        headers = response.headers
        version = headers.get("ETag") or headers.get("Last-Modified")
        if response.status_code == 416:
            total = headers.get("Content-Range", "").rpartition("/")[2]
            return Response(iter(()), asked, int(total) if total.isdigit() else None, version)
        length = int(headers["Content-Length"]) if "Content-Length" in headers else None
        if response.status_code != 206:
            framed = length is not None or "chunked" in headers.get("Transfer-Encoding", "")
            return Response(body_of(response), 0, length, version, self._checksum, framed)
        found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("Content-Range", ""))
        if not found or length not in (None, int(found[2]) - int(found[1]) + 1):
            raise Transient(f"HTTP 206 with the unusable Content-Range {headers.get('Content-Range')!r}")
        size = None if found[3] == "*" else int(found[3])
        return Response(body_of(response), int(found[1]), size, version, self._checksum, False, int(found[2]) + 1)
