"""Every kind of source, by the name that a plan stores as its builder."""

from __future__ import annotations

from . import own, speech
from .base import Source
from .files import fallback, formats
from .outputs import referring, source

# Asked in this order whether a path is theirs.
SOURCES: dict[str, Source] = {
    own.BUILDER: own.OwnBuilder(),
    referring.BUILDER: referring.ReferenceSource(),
    source.BUILDER: source.OutputSource(),
    **speech.SOURCES,
    **formats.SOURCES,
}


def source_of(builder: str) -> Source:
    return SOURCES.get(builder) or fallback.DatasetsSource(builder)
