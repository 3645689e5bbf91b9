"""Every kind of source, by the name that a plan stores as its builder."""

from __future__ import annotations

from . import outputs, referring, speech
from .base import Source
from .files import fallback, formats

# Asked in this order whether a path is theirs.
SOURCES: dict[str, Source] = {
    referring.BUILDER: referring.ReferenceSource(),
    **outputs.SOURCES,
    **speech.SOURCES,
    **formats.SOURCES,
}


def source_of(builder: str) -> Source:
    return SOURCES.get(builder) or fallback.DatasetsSource(builder)
