"""Speech corpora that are a manifest and recordings."""

from ..base import Source

SOURCES: dict[str, Source] = {}
