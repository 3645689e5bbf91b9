"""`s3://`, `gs://` and the other fsspec URLs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..errors import NotFound, SourceError
from .retry import Transient
from .source import Reply

_CHUNK = 8 << 20
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "mtime", "LastModified", "last_modified", "created")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}


def file_system(url: str, options: Mapping[str, Any], stall_timeout: float) -> tuple[Any, str]:
    import fsspec

    protocol = url.partition("://")[0]
    options = dict(options.get(protocol, options))  # `datasets` accepts both forms
    if _EXTRAS.get(protocol) == "s3":
        # Our policy does the retrying.
        ours = {"read_timeout": stall_timeout, "connect_timeout": stall_timeout, "retries": {"max_attempts": 0}}
        options["config_kwargs"] = ours | options.get("config_kwargs", {})
    elif _EXTRAS.get(protocol) == "gs":
        options.setdefault("requests_timeout", stall_timeout)
    try:
        system, path = fsspec.core.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True, **options)
    except (ImportError, ValueError, TypeError) as error:
        hint = f". Install sis-datasets with its [{_EXTRAS[protocol]}] extra" if protocol in _EXTRAS else ""
        raise SourceError(f"cannot open {protocol}:// URLs: {error}{hint}") from None
    if _EXTRAS.get(protocol) == "s3":
        system.retries = 1
    return system, path


@contextmanager
def classified(name: str) -> Iterator[None]:
    """Each backend has its own exceptions, so all count as transient but those known not to be."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError) as error:
        raise NotFound(f"{name}: no such file ({type(error).__name__})") from None
    except Exception as error:
        refused = isinstance(error, PermissionError) or getattr(error, "code", None) in (401, 403)
        if refused or "Credential" in type(error).__name__:
            raise SourceError(f"{name}: {error}. Check the credentials in storage_options or the environment") from None
        if isinstance(error, TypeError | NotImplementedError) or "Validation" in type(error).__name__:
            raise SourceError(f"{name}: {error}. Check the URL and storage_options") from None
        raise Transient(f"{type(error).__name__}: {error}") from None


def version_of(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


class CloudOrigin:
    def __init__(self, system: Any, path: str, name: str) -> None:
        self.name = name
        self._system, self._path = system, path

    def describe(self) -> tuple[int, str | None]:
        with classified(self.name):
            info = self._system.info(self._path)
        return info["size"], version_of(info)

    @contextmanager
    def open(self, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        size, version = self.describe()
        yield Reply(self._chunks(start, min(size, size if end is None else end), size, version), start, size, version)

    def _chunks(self, start: int, end: int, size: int, version: str | None) -> Iterator[bytes]:
        for at in range(start, end, _CHUNK):
            with classified(self.name):
                chunk = self._system.cat_file(self._path, start=at, end=min(at + _CHUNK, end))
            # Not every backend can tie a range to a version, so look again before handing it on.
            if len(chunk) != min(_CHUNK, end - at) or self.describe() != (size, version):
                raise Transient("the file changed, or a range came back short")
            yield chunk
