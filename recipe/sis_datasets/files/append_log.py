"""Lines of JSON that are only ever appended. A kill may cut the last one, which is then passed over."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


def append(path: Path, record: Any, *, durable: bool) -> None:
    with open(path, "ab") as log:
        log.write(b"\n" + json.dumps(record).encode() + b"\n")  # the first break ends a line that was cut
        if durable:
            log.flush()
            os.fsync(log.fileno())


def records(path: Path) -> Iterator[Any]:
    with suppress(FileNotFoundError), open(path, "rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            yield record
