"""
Speech corpora that are a manifest and recordings.

A file per format turns manifests into entries, which planning stores as a `table`, grouped by recording. A task reads
its recordings' part of that table, and the workers are `loading` their audio.
"""

from ..base import Source
from .formats import Bliss, Kaldi, Lhotse, Nemo

SOURCES: dict[str, Source] = {source.name: source for source in (Kaldi(), Bliss(), Lhotse(), Nemo())}
