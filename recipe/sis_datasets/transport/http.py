"""HTTP with our own client. The Hub library's shared one has no timeout on listings, and any thread may close it."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from ..errors import NotFound, SourceError
from ..redact import redact
from . import settings
from .retry import Transient
from .source import Reply

_TRANSIENT = {408, 425, 429}
_REDIRECTS = 10
_sending = threading.local()

# These loggers print URLs and headers with their signatures, so they stay quiet about our requests.
for _name in ("httpx", "httpcore.http11", "httpcore.http2"):
    logging.getLogger(_name).addFilter(lambda record: not getattr(_sending, "active", False))


class Refused(SourceError):
    """A permanent HTTP error other than 404."""


def _host(url: str | httpx.URL) -> tuple[str, str, int | None]:
    url = httpx.URL(url)
    return url.scheme, url.host, url.port


class Http:
    def __init__(self, stall_timeout: float, token: str | bool | None) -> None:
        self._token = token
        self._client = httpx.Client(
            timeout=httpx.Timeout(stall_timeout, pool=None),
            # Without this the Hub compresses text files, and then ignores the range.
            headers={"Accept-Encoding": "identity", "User-Agent": "sis-datasets"},
        )

    def close(self) -> None:
        self._client.close()

    def send(self, method: str, url: str, headers: Mapping[str, str], **request: Any) -> httpx.Response:
        """One request with its body unread. The Hub's token goes to the Hub's host alone."""
        headers = dict(headers)
        _sending.active = True
        try:
            if _host(url) == _host(settings.endpoint()) and (token := settings.token(self._token)):
                headers.setdefault("Authorization", f"Bearer {token}")
            return self._client.send(self._client.build_request(method, url, headers=headers, **request), stream=True)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
            raise SourceError(f"{redact(url)}: not a valid URL or header ({type(error).__name__})") from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SourceError(f"{redact(url)}: {error}. Set SSL_CERT_FILE to your site's certificates") from None
            raise _transient(error) from None
        finally:
            _sending.active = False

    def json(self, name: str, method: str, url: str, **request: Any) -> tuple[Any, str | None]:
        """One page of an API, and the URL of the next."""
        for _ in range(_REDIRECTS):
            with closing(self.send(method, url, {"Accept-Encoding": "gzip"}, **request)) as response:
                if response.has_redirect_location:  # a renamed repo
                    url = str(response.url.join(response.headers["Location"]))
                    continue
                check(response, name)
                try:
                    response.read()
                    return response.json(), response.links.get("next", {}).get("url")
                except (httpx.HTTPError, ValueError) as error:
                    raise _transient(error) from None
        raise SourceError(f"{name}: too many redirects")


def _transient(error: Exception) -> Transient:
    if isinstance(error, httpx.TimeoutException):
        return Transient("the connection stalled (RetryPolicy.stall_timeout)")
    return Transient(f"{type(error).__name__}: {error}")


def check(response: httpx.Response, name: str) -> None:
    status, code = response.status_code, response.headers.get("X-Error-Code", "")
    if status < 300:
        return
    said = f"HTTP {status} {code or response.reason_phrase}"
    if status in _TRANSIENT or (status >= 500 and status != 501):
        raise Transient(said, _asked_wait(response.headers))
    if status in (404, 410):
        raise NotFound(f"{name}: {said}. Check the name, the revision and the path")
    if status not in (401, 403):
        raise Refused(f"{name}: {said}")
    if _host(response.url) != _host(settings.endpoint()):
        raise Refused(f"{name}: {said}. Check the credentials, or whether a signed URL has expired")
    state = "is gated: accept its terms on the Hub" if code == "GatedRepo" else "is private or does not exist"
    sent = (
        "The token that was sent has no access" if "Authorization" in response.request.headers else "No token was sent"
    )
    raise Refused(
        f"{name}: {said}. The repo {state}. {sent}. Run `hf auth login` or set HF_TOKEN. Sisyphus cleans the"
        " workers' environment, so add HF_TOKEN or HF_HOME to DEFAULT_ENVIRONMENT_KEEP in settings.py"
    )


def _asked_wait(headers: httpx.Headers) -> float:
    waits = [0.0]
    if found := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        waits.append(float(found[1]))
    with suppress(ValueError):
        after = headers.get("Retry-After", "0")
        waits.append(float(after) if after[:1].isdigit() else parsedate_to_datetime(after).timestamp() - time.time())
    return max(waits)


class HttpOrigin:
    def __init__(self, http: Http, url: str, name: str, headers: Mapping[str, str]) -> None:
        self.name = name
        self._http, self._url, self._own_headers = http, url, headers
        # Reused, since the Hub rations its redirects.
        self._resolved: str | None = None
        self._checksum: str | None = None
        self._fresh_refusals = 0

    def describe(self) -> tuple[int | None, str | None]:
        try:
            response = self._request("HEAD", {})
        except Refused:  # a URL that is signed for GET refuses HEAD
            response = self._request("GET", {"Range": "bytes=0-0"})
        with closing(response):
            reply = self._reply(response)
            return reply.size, reply.version

    @contextmanager
    def open(self, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        headers = {}
        if start or end is not None:
            headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
            if version and not version.startswith("W/"):
                headers["If-Range"] = version
        with closing(self._request("GET", headers)) as response:
            reply = self._reply(response)
            if response.status_code == 416:
                reply.start = start
            yield reply

    def _request(self, method: str, headers: dict[str, str]) -> httpx.Response:
        reused, url = self._resolved is not None, self._resolved or self._url
        self._resolved = None
        for _ in range(_REDIRECTS):
            at_origin = _host(url) == _host(self._url)
            response = self._http.send(method, url, {**self._own_headers, **headers} if at_origin else headers)
            if not response.has_redirect_location:
                break
            self._checksum = _linked_checksum(response.headers) or self._checksum
            url = str(response.url.join(response.headers["Location"]))
            with closing(response), suppress(httpx.HTTPError):
                response.read()  # keeps the connection
        else:
            raise SourceError(f"{self.name}: too many redirects")
        try:
            if response.status_code != 416:
                check(response, self.name)
        except SourceError as error:
            response.close()
            self._fresh_refusals += not reused
            if reused or (not at_origin and method == "GET" and self._fresh_refusals < 3):
                raise Transient(f"HTTP {response.status_code} for a signed URL, which may have expired") from None
            raise error
        except Transient:
            response.close()
            self._resolved = url if url != self._url and method == "GET" else None
            raise
        self._fresh_refusals = 0
        self._resolved = url if url != self._url and method == "GET" else None
        return response

    def _reply(self, response: httpx.Response) -> Reply:
        headers = response.headers
        version = headers.get("ETag") or headers.get("Last-Modified")
        if response.status_code == 416:
            total = headers.get("Content-Range", "").rpartition("/")[2]
            return Reply(iter(()), 0, int(total) if total.isdigit() else None, version)
        length = int(headers["Content-Length"]) if "Content-Length" in headers else None
        start, size = 0, length
        if response.status_code == 206:
            found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("Content-Range", ""))
            if not found or length not in (None, int(found[2]) - int(found[1]) + 1):
                response.close()
                raise Transient(f"HTTP 206 with the unusable Content-Range {headers.get('Content-Range')!r}")
            start, size = int(found[1]), None if found[3] == "*" else int(found[3])
        framed = response.status_code == 200 and (
            length is not None or "chunked" in headers.get("Transfer-Encoding", "")
        )
        return Reply(_body(response), start, size, version, self._checksum, framed)


def _body(response: httpx.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_raw()
    except httpx.HTTPError as error:
        raise _transient(error) from None


def _linked_checksum(headers: httpx.Headers) -> str | None:
    """The Hub names a file's checksum when it redirects. The CDN's own ETag only looks like one."""
    etag = headers.get("X-Linked-Etag", "").strip('"')
    kind = {64: "sha256", 40: "git"}.get(len(etag))
    return f"{kind}:{etag}" if kind and re.fullmatch("[0-9a-f]+", etag) else None
