"""Makes the Hub library's own reads survive transient faults, and never splice or shorten a file."""

from __future__ import annotations

import functools
import importlib
import logging
import random
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ..errors import SourceError
from ..redact import redact

log = logging.getLogger("sis_datasets")
_MARK = "_sis_datasets_limits"  # on each wrapper, shared by all copies of this module


def patch_hf_hub_transient_retries(*, max_retries: int = 8, max_wait_time: float = 30.0) -> None:
    """
    Patch `huggingface_hub` in this process, for reads that go through it: `datasets` streaming and your own code.
    Calling it again only changes the limits. A step that does not fit the installed version is logged and left out.

    :param max_retries: tries after the first, counted anew whenever bytes arrive
    :param max_wait_time: the longest pause between two tries, in seconds
    """
    limits = {"max_retries": max_retries, "max_wait_time": max_wait_time}
    steps: list[tuple[str, Callable[[], None]]] = [("_DEFAULT_RETRY_ON_EXCEPTIONS", _extend_constant)]
    for name in ("_http_backoff_base", "http_backoff", "http_stream_backoff"):
        steps.append((name, functools.partial(_extend_defaults, name, limits)))
    steps.append(("HfFileSystemStreamFile.read", lambda: _wrap("HfFileSystemStreamFile", "read", _stream_read, limits)))
    steps.append(
        ("HfFileSystemFile._fetch_range", lambda: _wrap("HfFileSystemFile", "_fetch_range", _fetch_range, limits))
    )
    for name, step in steps:
        try:
            step()
        except Exception as error:
            log.warning("could not patch %s of huggingface_hub: %r", name, error)


def _http() -> Any:
    return importlib.import_module("huggingface_hub.utils._http")


def _client_library() -> Any:
    """httpx for Hub 1.x, httpx2 for 2.x."""
    return getattr(_http(), "httpx2", None) or _http().httpx


def _with_protocol_error(kinds: Any) -> tuple[type, ...]:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    extra = _client_library().RemoteProtocolError
    return kinds if issubclass(extra, kinds) else (*kinds, extra)


def _extend_constant() -> None:
    _http()._DEFAULT_RETRY_ON_EXCEPTIONS = _with_protocol_error(_http()._DEFAULT_RETRY_ON_EXCEPTIONS)


def _extend_defaults(name: str, limits: dict[str, Any]) -> None:
    # The functions bound the constant when they were defined.
    function = getattr(_http(), name)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    defaults = function.__kwdefaults__
    defaults["retry_on_exceptions"] = _with_protocol_error(defaults["retry_on_exceptions"])
    defaults.update({key: value for key, value in limits.items() if key in defaults})


def _wrap(class_name: str, method: str, replacement: Callable[..., bytes], limits: dict[str, Any]) -> None:
    owner = getattr(importlib.import_module("huggingface_hub.hf_file_system"), class_name)
    original = getattr(owner, method)
    if hasattr(original, _MARK):
        getattr(original, _MARK).update(limits)
        return
    needed = ("_open_connection", "_read_from_stream", "url") if method == "read" else ("url",)
    if lacking := [name for name in needed if not hasattr(owner, name)]:
        raise AttributeError(f"{class_name} has no {lacking[0]}")
    limits = dict(limits)

    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> bytes:
        return replacement(self, limits, *args, **kwargs)

    setattr(wrapper, _MARK, limits)
    setattr(owner, method, wrapper)


class _Short(Exception):
    """The body ended early without an error."""


def _retrying(file: Any, limits: dict[str, Any], action: Callable[[], bytes], progress: Callable[[], int]) -> bytes:
    failures, reached = 0, progress()
    while True:
        try:
            return action()
        except (_client_library().TransportError, _Short) as error:
            failures, reached = failures + 1 if progress() == reached else 1, progress()
            cause = redact(f"{type(error).__name__}: {error}")
            if failures > limits["max_retries"]:
                raise SourceError(f"{file.path}: gave up after {failures} tries. The last fault: {cause}") from error
            log.warning("%s: %s. Trying again", file.path, cause)
            time.sleep(min(limits["max_wait_time"], 0.1 * 2**failures) * random.SystemRandom().uniform(0.5, 1))


def _check_reply(file: Any, response: Any, at: int) -> int:
    """How many bytes of the body precede byte `at`. Refuses another version of the file."""
    etag = response.headers.get("ETag", "").removeprefix("W/")
    known = file.__dict__.setdefault("_sis_etag", etag)
    if etag and known and etag != known:
        raise SourceError(f"{file.path}: the file changed while it was read (ETag {known}, then {etag})")
    found = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    start = int(found[1]) if response.status_code == 206 and found else 0
    if start > at or (response.status_code == 206 and not found):
        raise _Short(f"asked for byte {at} and got {response.headers.get('Content-Range')}")
    return at - start


def _stream_read(file: Any, limits: dict[str, Any], length: int | None = -1) -> bytes:
    """Keeps its own buffer, so that a read that fails loses nothing and the next one goes on at `loc`."""
    state = file.__dict__.setdefault("_sis_stream", {"buffer": bytearray(), "chunks": None, "skip": 0, "ended": False})
    buffer, wanted = state["buffer"], -1 if length is None else length

    def fill() -> bytes:
        while not state["ended"] and (wanted < 0 or len(buffer) < wanted):
            chunks, state["chunks"] = state["chunks"] or _reopen(file, state), None
            if (chunk := next(chunks, None)) is None:
                if file.loc + len(buffer) < (size := file.size or file.fs.info(file.path)["size"]):
                    raise _Short(f"the body ended at byte {file.loc + len(buffer)} of {size}")
                state["ended"] = True
                break
            buffer.extend(chunk[state["skip"] :])
            state["skip"], state["chunks"] = max(state["skip"] - len(chunk), 0), chunks
        data = bytes(buffer if wanted < 0 else buffer[:wanted])
        del buffer[: len(data)]
        file.loc += len(data)
        return data

    return _retrying(file, limits, fill, lambda: len(buffer))


def _reopen(file: Any, state: dict[str, Any]) -> Any:
    if file.response is not None:
        file.response.close()
    loc, file.loc = file.loc, file.loc + len(state["buffer"])
    try:
        file._open_connection()
        if file.response is None:  # HTTP 416: nothing is left
            return iter(())
        state["skip"] = _check_reply(file, file.response, file.loc)
        return file._stream_iterator
    finally:
        file.loc = loc


def _fetch_range(file: Any, limits: dict[str, Any], start: int, end: int) -> bytes:
    library = importlib.import_module("huggingface_hub")
    end = min(end, file.size)

    def fetch() -> bytes:
        headers = {
            **file.fs._api._build_hf_headers(),
            "Range": f"bytes={start}-{end - 1}",
            "Accept-Encoding": "identity",
        }
        timeout = library.constants.HF_HUB_DOWNLOAD_TIMEOUT
        with ExitStack() as stack:
            # Hub 1.x would take an error that leaves its `with` block for a reason to yield a second response.
            opened = _http().http_stream_backoff("GET", file.url(), headers=headers, timeout=timeout)
            response = opened.__enter__()
            stack.callback(opened.__exit__, None, None, None)
            library.utils.hf_raise_for_status(response)
            skip, data = _check_reply(file, response, start), bytearray()
            for chunk in response.iter_bytes():
                data += chunk[skip:]
                skip = max(skip - len(chunk), 0)
                if len(data) > end - start:
                    break
        if len(data) < end - start:
            raise _Short(f"got {len(data)} of the {end - start} bytes from byte {start}")
        return bytes(data[: end - start])

    return _retrying(file, limits, fetch, lambda: 0) if start < end else b""
