"""HTTP with our own client. The Hub library's shared one has no timeout on listings, and any thread may close it."""

from __future__ import annotations

import logging
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from http.cookiejar import CookieJar
from typing import Any
from weakref import WeakSet

import httpx

from ..errors import NotFound, SourceError
from ..redact import redact
from . import pace, settings
from .retry import Transient
from .stop import Stop

REDIRECTS = 10
_TRANSIENT = {408, 425, 429}
_PROXY_HINT = "Check https_proxy, http_proxy, all_proxy and no_proxy; a password goes in as http://USER:PASSWORD@HOST"
_sending = threading.local()

# These loggers print URLs and headers with their signatures, so they stay quiet about our requests.
for _name in ("httpx", "httpcore.http11", "httpcore.http2", "httpcore.proxy"):
    logging.getLogger(_name).addFilter(lambda record: not getattr(_sending, "active", False))


class Refused(SourceError):
    """A permanent HTTP error other than 404."""


def host_of(url: str | httpx.URL) -> tuple[str, str, int | None]:
    url = httpx.URL(url)
    return url.scheme, url.host, url.port


_host_of_endpoint = lru_cache(maxsize=1)(host_of)


class _Line:
    """A client for one request at a time, so that its sockets can be cut without harm to any other request."""

    def __init__(self, stall_timeout: float, trust: ssl.SSLContext, cookies: CookieJar) -> None:
        # Without this the Hub compresses text files, and then ignores the range.
        headers = {"Accept-Encoding": "identity", "User-Agent": "sis-datasets"}
        try:
            self.client = httpx.Client(timeout=stall_timeout, headers=headers, verify=trust, cookies=cookies)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise SourceError(f"the proxy cannot be used: {redact(str(error)).rstrip('.')}. {_PROXY_HINT}") from None
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._is_cut = False

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._sockets.add(details["return_value"].get_extra_info("socket"))
            if self._is_cut:  # while it was connecting
                self.cut()

    def cut(self) -> None:
        self._is_cut = True
        for connection in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # TLS's own would pull its state from the reader


class Http:
    def __init__(self, stall_timeout: float, token: str | bool | None) -> None:
        self._stall_timeout, self._token = stall_timeout, token
        self._trust, self._cookies = _trusted(), CookieJar()
        self._idle: dict[int, list[_Line]] = {}  # by process, since a forked one must not use its parent's sockets

    def close(self) -> None:
        for line in self._idle.pop(os.getpid(), []):
            line.client.close()

    @contextmanager
    def _line(self, stop: Stop) -> Iterator[_Line]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            line = idle.pop()
        except IndexError:
            line = _Line(self._stall_timeout, self._trust, self._cookies)
        try:
            with stop.calling(line.cut):
                yield line
        finally:
            if stop.is_set():
                line.client.close()
            else:
                idle.append(line)

    @contextmanager
    def request(
        self, method: str, url: str, headers: Mapping[str, str], stop: Stop, **more: Any
    ) -> Iterator[httpx.Response]:
        """One request with its body unread. The Hub's token goes to the Hub's host alone."""
        with _classified(url):
            target = httpx.URL(url)  # once, since parsing is a good part of a request's cost
            on_hub = host_of(target) == _host_of_endpoint(settings.endpoint())
        if on_hub:
            pace.await_start(stop)
        token = settings.token(self._token) if on_hub else None
        with self._line(stop) as line:

            def send(token: str | None) -> httpx.Response:
                stop.check(target.host)
                signed = {"Authorization": f"Bearer {token}", **headers} if token else headers
                with _classified(url):
                    request = line.client.build_request(
                        method, target, headers=signed, extensions={"trace": line.trace}, **more
                    )
                    return line.client.send(request, stream=True)

            response = send(token)
            if on_hub and response.status_code == 401:
                renewed = settings.token(self._token)
                if renewed != token:
                    response.close()
                    response = send(renewed)
            with closing(response):
                yield response

    def json(self, name: str, method: str, url: str, stop: Stop, **more: Any) -> tuple[Any, str | None]:
        """One page of an API, and the URL of the next."""
        asked = url
        for _ in range(REDIRECTS):
            with self.request(method, url, {"Accept-Encoding": "gzip"}, stop, **more) as response:
                if response.has_redirect_location:  # a renamed repo
                    url = str(response.url.join(response.headers["Location"]))
                    continue
                check(response, name)
                try:
                    response.read()
                    page = response.json()
                except (httpx.HTTPError, ValueError) as error:
                    raise _transient(error) from None
                # A mirror passes on its upstream's link, so only the query is taken from it.
                link = response.links.get("next", {}).get("url")
                return page, link and str(httpx.URL(asked).copy_with(query=httpx.URL(link).query))
        raise SourceError(f"{name}: too many redirects")


def _trusted() -> ssl.SSLContext:
    """The system's certificates, and those that httpx would trust: SSL_CERT_FILE, SSL_CERT_DIR or its own."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise SourceError(f"SSL_CERT_FILE={os.environ.get('SSL_CERT_FILE')} cannot be used: {error}") from None
    context.load_default_certs()
    return context


@contextmanager
def _classified(url: str) -> Iterator[None]:
    _sending.active = True
    try:
        yield
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
        raise SourceError(f"{redact(url)}: not a valid URL or header ({type(error).__name__})") from None
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise SourceError(f"{redact(url)}: {error}. Set SSL_CERT_FILE to your site's certificates") from None
        if isinstance(error, httpx.ProxyError) and re.match(r"4(?!08|25|29)\d\d\b|.*(?i:auth|password)", str(error)):
            raise SourceError(f"{redact(url)}: the proxy refuses: {error}. {_PROXY_HINT}") from None
        raise _transient(error) from None
    finally:
        _sending.active = False


def _transient(error: Exception) -> Transient:
    if isinstance(error, httpx.TimeoutException):
        return Transient("the connection stalled (RetryPolicy.stall_timeout)")
    return Transient(f"{type(error).__name__}: {error}")


def body_of(response: httpx.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_raw()
    except httpx.HTTPError as error:
        raise _transient(error) from None


def check(response: httpx.Response, name: str) -> None:
    status, code = response.status_code, response.headers.get("X-Error-Code", "")
    if status < 300:
        return
    reason = redact(response.headers.get("X-Error-Message", "")).rstrip(".")
    said = f"HTTP {status} {code or response.reason_phrase}" + (f': "{reason}"' if reason not in ("", code) else "")
    if status in _TRANSIENT or (status >= 500 and status != 501):
        raise Transient(said, _asked_wait(response.headers), throttled=status == 429)
    if status in (404, 410):
        raise NotFound(f"{name}: {said}. Check the name, the revision and the path")
    if status == 407:
        raise SourceError(f"{name}: the proxy refuses: {said}. {_PROXY_HINT}")
    if status not in (401, 403):
        raise Refused(f"{name}: {said}")
    if host_of(response.url) != host_of(settings.endpoint()):
        raise Refused(f"{name}: {said}. Check the credentials, or whether a signed URL has expired")
    raise Refused(f"{name}: {said}. {_advice(status, code, 'Authorization' in response.request.headers)}")


def _advice(status: int, code: str, signed: bool) -> str:
    if signed and status == 401:
        return "The Hub does not accept the token that was sent. Run `hf auth login` again, or set another HF_TOKEN"
    gated = "The repo is gated: accept its terms on the Hub. " if code == "GatedRepo" else ""
    if signed:
        return f"{gated}The token that was sent has no access"
    return (
        f"{gated or 'The repo is private or does not exist. '}No token was sent. Run `hf auth login` or set HF_TOKEN."
        " Sisyphus cleans the workers' environment, so call sis_datasets.environment.keep_environment(globals()) in"
        " settings.py"
    )


def _asked_wait(headers: httpx.Headers) -> float:
    waits = [0.0]
    if found := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        waits.append(float(found[1]))
    with suppress(ValueError):
        after = headers.get("Retry-After", "0")
        waits.append(float(after) if after[:1].isdigit() else parsedate_to_datetime(after).timestamp() - time.time())
    return max(waits)
