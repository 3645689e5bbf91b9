"""Times as people write them."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from ..entries import seconds

_CLOCK = re.compile(r"(?:(\d+):)??(?:(\d+):)?(\d+(?:[.,]\d+)?)")


def seconds_in(value: Any, name: str) -> float:
    """Of ``12.5``, ``12,5``, ``1:02.5`` or ``00:01:02,500``."""
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if not (found := isinstance(value, str) and _CLOCK.fullmatch(value.strip())):
        return seconds(value, name)
    hours, minutes, rest = found.groups("0")
    return float(3600 * int(hours) + 60 * int(minutes) + Decimal(rest.replace(",", ".")))
