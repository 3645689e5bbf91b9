"""Earlier outputs, views and `save_to_disk` folders."""

from ..base import Source

SOURCES: dict[str, Source] = {}
