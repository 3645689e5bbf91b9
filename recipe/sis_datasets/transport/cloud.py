"""`s3://`, `gs://` and the other fsspec URLs."""

from __future__ import annotations

import errno
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..errors import NotFound, SourceError
from ..redact import redact
from ..spec import Access
from .fileobjects import Sequential
from .retry import Transient
from .source import Response
from .stop import Stop

if TYPE_CHECKING:
    from .http import Http

_CHUNK = 8 << 20
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "mtime", "LastModified", "last_modified", "created")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}

# By name and text, since the backends are optional. gcsfs raises a 403 as a plain OSError.
_CREDENTIALS = re.compile(
    r"^\w*(Credential|ProfileNotFound|SSO|TokenRetrieval)\w*:|^OSError: Forbidden|^RefreshError:.*invalid_"
)
_MISCONFIGURED = re.compile(
    r"^\w*(Validation|Config|Region|UnknownEndpoint|InvalidURL)\w*:|CERTIFICATE_VERIFY_FAILED|Proxy\w*:.*\b40[37]\b"
)
_THROTTLED = re.compile(r"SlowDown|reduce your request rate|Too ?Many ?Requests|\b429$")
_PERMANENT_ERRNOS = (errno.EINVAL, errno.EPERM, errno.ENOSYS)  # what s3fs makes of a 400, a 405 and a 501


def file_system(url: str, access: Access, connections: int) -> Any:
    import fsspec

    protocol, stall_timeout = url.partition("://")[0], access.retry.stall_timeout
    options = dict(access.storage_options.get(protocol, access.storage_options))  # `datasets` accepts both forms
    try:
        if _EXTRAS.get(protocol) == "s3":
            # Our policy does the retrying.
            ours = {"read_timeout": stall_timeout, "connect_timeout": stall_timeout, "retries": {"max_attempts": 0}}
            options["config_kwargs"] = ours | {"max_pool_connections": connections} | options.get("config_kwargs", {})
        elif _EXTRAS.get(protocol) == "gs":
            import aiohttp

            # A number would limit the whole request, however well it goes.
            silence = aiohttp.ClientTimeout(sock_connect=stall_timeout, sock_read=stall_timeout)
            options.setdefault("requests_timeout", silence)
        system = fsspec.core.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True, **options)[0]
    except Exception as error:
        missing = isinstance(error, ImportError) and protocol in _EXTRAS
        hint = f"Install sis-datasets with its [{_EXTRAS[protocol]}] extra" if missing else "Check storage_options"
        raise SourceError(f"cannot open {protocol}:// URLs: {redact(str(error))}. {hint}") from None
    if _EXTRAS.get(protocol) == "s3":
        system.retries = 1
    return system


@contextmanager
def classified(name: str) -> Iterator[None]:
    """Each backend has its own exceptions, so all count as transient but those known not to be."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError) as error:
        raise NotFound(f"{name}: no such file ({type(error).__name__})") from None
    except Exception as error:
        raise _verdict(name, error) from None


def _verdict(name: str, error: Exception) -> Exception:
    said = " ".join(f"{type(error).__name__}: {error}".split())
    causes = f"{said} {error.__cause__ or error.__context__ or ''}".strip()
    status = vars(error).get("code") or vars(error).get("status")
    if status == 429 or _THROTTLED.search(said):
        return Transient(said, throttled=True)
    if isinstance(error, PermissionError) or status in (401, 403) or _CREDENTIALS.search(said):
        return SourceError(f"{name}: {redact(said)}. Check the credentials in storage_options or the environment")
    wrong_call = isinstance(error, TypeError | NotImplementedError | ValueError)
    wrong_call &= not isinstance(error, json.JSONDecodeError | UnicodeError)  # a reply that was cut
    refused = status in (400, 405, 407) or (isinstance(error, OSError) and error.errno in _PERMANENT_ERRNOS)
    if wrong_call or refused or _MISCONFIGURED.search(causes) or "PermanentRedirect" in causes:
        return SourceError(f"{name}: {redact(causes)}. Check the URL, storage_options and the proxy")
    return Transient(said)


def version_of(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


class IsAFolder(NotFound):
    """The URL names a folder."""


class CloudOrigin:
    """Several threads can use one."""

    def __init__(self, system: Any, path: str, name: str, http: Callable[[], Http]) -> None:
        self.name = name
        self._system, self._path, self._http = system, path, http
        self._info: Mapping[str, Any] | None = None  # as last seen

    def _look(self) -> Mapping[str, Any]:
        with classified(self.name):
            info = self._system.info(self._path)
        if info["type"] == "directory":
            raise IsAFolder(f"{self.name}: a folder, not a file")
        self._info = info
        return info

    def describe(self, stop: Stop) -> Response:
        info = self._look()
        return Response(iter(()), 0, info["size"], version_of(info))

    @contextmanager
    def open(self, start: int, end: int, version: str | None, stop: Stop) -> Iterator[Response]:
        info = self._info or self._look()
        if info.get("contentEncoding") == "gzip":
            with self._unpacked(info, stop) as chunks:
                yield Response(chunks, 0, None, version_of(info))
        else:
            end = min(end, info["size"])
            yield Response(self._chunks(start, end, info), start, info["size"], version_of(info), end=end)

    def _chunks(self, start: int, end: int, info: Mapping[str, Any]) -> Iterator[bytes]:
        for at in range(start, end, _CHUNK):
            try:
                with classified(self.name):
                    chunk = self._system.cat_file(self._path, start=at, end=min(at + _CHUNK, end))
            except SourceError:
                self._check_unchanged(info)  # a range is refused if the file has shrunk
                raise
            # Not every backend can tie a range to a version, so look again before handing it on.
            self._check_unchanged(info)
            if len(chunk) != min(_CHUNK, end - at):
                raise Transient("a range came back short")
            yield chunk

    def _check_unchanged(self, before: Mapping[str, Any]) -> None:
        now = self._look()
        if (now["size"], version_of(now)) != (before["size"], version_of(before)):
            raise Transient("the file changed")

    @contextmanager
    def _unpacked(self, info: Mapping[str, Any], stop: Stop) -> Iterator[Iterator[bytes]]:
        """GCS unpacks such an object for its readers, so it has no ranges. gcsfs would hold all of it in memory."""
        from .http import body_of, check

        headers = {"Accept-Encoding": "gzip"}
        with classified(self.name):
            self._system.credentials.apply(headers)
        payer = self._system.requester_pays
        payment = f"&userProject={payer if isinstance(payer, str) else self._system.project}" if payer else ""
        with self._http().request("GET", self._system.url(self._path) + payment, headers, stop) as response:
            check(response, self.name)
            self._check_unchanged(info)
            packed = response.headers.get("Content-Encoding") == "gzip"
            yield self._gunzipped(body_of(response)) if packed else body_of(response)

    def _gunzipped(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            with gzip.GzipFile(fileobj=Sequential(self.name, chunks).buffered()) as stream:
                yield from iter(lambda: stream.read(1 << 20), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SourceError(f"{self.name}: its Content-Encoding is gzip, but it does not unpack: {error}") from None
