"""Every kind of source, by the name that a plan stores as its builder."""

from __future__ import annotations

from . import own, speech
from .base import Builder
from .files import fallback, formats
from .outputs import referring, source

# Asked in this order whether a path is theirs.
SOURCES: dict[str, Builder] = {
    own.BUILDER: own.OwnBuilder(),
    referring.BUILDER: referring.ReferenceSource(),
    source.BUILDER: source.OutputSource(),
    **speech.SOURCES,
    **formats.SOURCES,
}


def source_of(builder: str) -> Builder:
    return SOURCES.get(builder) or fallback.DatasetsSource(builder)
