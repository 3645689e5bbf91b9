"""WebDataset's `pipe:COMMAND`: the file is what a shell command prints."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ..errors import SourceError
from ..redact import redact
from . import shell
from .retry import Transient
from .source import Response
from .stop import Stop

_PERMANENT = re.compile(r"No such file|Permission denied|syntax error|(?i:error:? \(?40[134]\b)")


class PipeOrigin:
    def __init__(self, command: str, name: str, stall_timeout: float) -> None:
        self.name = name
        self._command, self._stall_timeout = command, stall_timeout

    def describe(self, stop: Stop) -> Response:
        return Response(iter(()))

    @contextmanager
    def open(self, start: int, end: int, version: str | None, stop: Stop) -> Iterator[Response]:
        with tempfile.TemporaryFile() as stderr:
            command = shell.bash(self._command)
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
            ) as process:
                try:
                    with stop.calling(lambda: _kill(process)):
                        yield Response(self._output(process, stderr))
                finally:
                    _kill(process)

    def _output(self, process: subprocess.Popen[bytes], stderr: IO[bytes]) -> Iterator[bytes]:
        assert process.stdout
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        while poller.poll(self._stall_timeout * 1000):
            if not (chunk := os.read(process.stdout.fileno(), 1 << 20)):
                break
            yield chunk
        else:
            raise Transient(f"the command stalled (RetryPolicy.stall_timeout). {_last_words(stderr)}")
        try:
            status = process.wait(self._stall_timeout)
        except subprocess.TimeoutExpired:
            raise Transient(f"the command closed its output but did not end. {_last_words(stderr)}") from None
        if shell.has_failed(status, _end_of(stderr)):
            cause = f"the command ended with exit status {status}. {_last_words(stderr)}"
            if status in (126, 127) or _PERMANENT.search(cause):
                raise SourceError(f"{self.name}: {redact(cause)}")
            raise Transient(cause)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _end_of(stderr: IO[bytes]) -> str:
    size = os.fstat(stderr.fileno()).st_size
    return os.pread(stderr.fileno(), 2000, max(size - 2000, 0)).decode(errors="replace")


def _last_words(stderr: IO[bytes]) -> str:
    text = shell.own_words(_end_of(stderr))
    return f"Its stderr: {text}" if text else "It wrote nothing to stderr"
