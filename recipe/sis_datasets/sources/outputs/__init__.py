"""Earlier outputs, views and `save_to_disk` folders."""

from __future__ import annotations

from typing import Any


def __getattr__(name: str) -> Any:
    """`SOURCES`, on first use. Whoever only reads an output then loads neither the transport nor any format."""
    if name != "SOURCES":
        raise AttributeError(name)
    from .source import BUILDER, OutputSource

    return {BUILDER: OutputSource()}
