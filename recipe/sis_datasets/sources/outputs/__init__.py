"""Earlier outputs, views and `save_to_disk` folders."""

from ..base import Source
from .source import BUILDER, OutputSource

SOURCES: dict[str, Source] = {BUILDER: OutputSource()}
